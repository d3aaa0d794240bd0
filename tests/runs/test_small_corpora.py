"""What a small corpus gets that a large one does not: fresh variants for each epoch, and `dontcare` for every slot."""

from dataclasses import replace

import numpy as np
import pytest
from support import dialogue, small_config, small_run, training_data_of, write_prepared

from assist_jax.corpus.schema import Schema
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import DONTCARE, count_turns
from assist_jax.runs.initial_model import starting_model, with_pseudo_candidates
from assist_jax.training.batches import Batches


@pytest.mark.parametrize("is_small", [True, False])
def test_each_epoch_takes_its_own_part_of_the_variants(data, tmp_path, is_small):
    run = small_run(small_config(data, tmp_path, variant_share=0.3, baseline_epochs=3))
    run.is_small = is_small
    model = starting_model(run, run.stages["baseline"])
    made, turns = training_data_of(run, "baseline", model).data, count_turns(run.dialogues("train"))
    assert made.copies == (3 if is_small else 1)
    batches = Batches(model.architecture, made.examples, 32, 0, 1, copies=made.copies)
    epochs = np.array([batches.turns(step) for step in range(3 * batches.steps)]).reshape(3, -1)
    assert epochs.min() > 0 and (turns < epochs.sum(1)).all() and (epochs.sum(1) < 1.6 * turns).all()
    assert epochs[: made.copies].sum() >= made.examples.per_turn["is_last"].sum()


def test_a_slot_whose_labels_lack_dontcare_can_take_it_if_another_has_it(tmp_path):
    train = [dialogue("a", {"area": DONTCARE, "food": "thai"}), dialogue("b", {"area": "north"})]
    write_prepared(tmp_path / "data", {"train": train, "dev": [replace(d, id=f"clean {d.id}") for d in train]})
    run = small_run(small_config(tmp_path / "data", tmp_path / "run"))
    model = starting_model(run, run.stages["baseline"])
    assert (run.schema.values["food"], model.schema.values["food"]) == (("thai",), ("thai", DONTCARE))
    assert (model.cache.rows >= 0).sum(1).tolist() == [3, 3]
    assert with_pseudo_candidates(run, model, train).schema.values["food"] == ("thai", DONTCARE)


def test_dontcare_is_not_added_to_a_closed_slot_nor_to_a_corpus_that_never_uses_it():
    closed = Schema({"area": (DONTCARE,), "food": ("thai",)}, about={"food": About(is_open=False)})
    unused = Schema({"area": ("north",), "food": ("thai",)})
    assert (closed.with_dontcare(), unused.with_dontcare()) == (closed, unused)
