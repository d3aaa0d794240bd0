import math
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import hub_encoder

from assist_jax.batching import Examples, Layout, build_batch, pack, training_layout
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import build_schema
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.paper.aux_dst_inputs import HistoryInputs
from assist_jax.training.batches import prefetch, training_set

LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=80).map(np.array)


@given(LENGTHS, st.integers(40, 100), st.integers(1, 6), st.integers(0, 9))
def test_every_turn_comes_out_whole_exactly_once(lengths, tokens, turns, seed):
    examples = Examples(lengths, {"token": np.arange(lengths.sum())}, {"number": np.arange(len(lengths))})
    plan = pack(lengths, Layout(0, tokens, turns), np.random.default_rng(seed))
    assert len(plan) == len(pack(lengths, Layout(0, tokens, turns))), "every epoch must have as many steps"
    batch = build_batch(examples, plan, Layout(len(plan) + 1, tokens, turns))
    assert sorted(batch["number"][batch["real"]]) == list(range(len(lengths)))
    assert (batch["segment_ids"] >= 0).sum() == lengths.sum()
    for row, place in np.argwhere(batch["real"]):
        own, number = batch["segment_ids"][row] == place, batch["number"][row, place]
        assert batch["position"][row, own].tolist() == list(range(lengths[number]))
        assert (batch["token"][row, own] == examples.starts[number] + np.arange(lengths[number])).all()


@given(LENGTHS, st.integers(1, 200))
def test_any_corpus_gets_a_layout_that_holds_it(lengths, batch_size):
    layout = training_layout(lengths, batch_size)
    assert layout.rows >= 1
    assert (pack(lengths, layout) >= 0).sum() == len(lengths)


@pytest.mark.parametrize(("history", "window"), [(20, 512), (1, 160), (0, 128)])
def test_multiwoz_packs_to_over_nine_tenths_at_the_batch_size_asked_for(multiwoz, history, window):
    tokenizer = hub_encoder("sentence-transformers/all-MiniLM-L6-v2:L-1").tokenizer
    for dialogues in (multiwoz["train"][:2000], multiwoz["dev"]):
        inputs = HistoryInputs(tokenizer, build_schema(dialogues, (), "all", {}), ModelConfig(history, window))
        lengths = training_set(inputs, dialogues, tokenize(inputs, dialogues)).examples.lengths
        for batch_size in (8, 32, 128):
            layout = training_layout(lengths, batch_size)
            steps = math.ceil(len(pack(lengths, layout)) / layout.rows)
            assert lengths.sum() / (steps * layout.rows * layout.tokens) >= 0.9
            assert len(lengths) / steps == pytest.approx(batch_size, rel=0.12)


def test_prefetch_works_ahead_keeps_order_and_passes_errors_on():
    third_built = threading.Event()

    def build(number):
        if number == 2:
            third_built.set()
        return 12 // (4 - number)

    results = prefetch(build, range(5), ahead=2)
    assert next(results) == 3
    assert third_built.wait(10)
    assert [next(results) for _ in range(3)] == [4, 6, 12]
    with pytest.raises(ZeroDivisionError):
        next(results)
