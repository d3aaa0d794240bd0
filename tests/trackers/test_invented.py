"""What the read-once tracker is trained on: the counts of its candidates, and the names that are invented."""

from dataclasses import replace

import numpy as np
import pytest
from read_once_support import CHATTER, booking, counted, rare_name_of, whole_epoch
from support import labelled, random_model
from vocabularies import byte_level, sentencepiece, wordpiece, wrapped

from assist_jax.corpus.schema import build_schema
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.trackers.read_once.inputs import FIRST, ID, LABEL_SPAN, LABELLED, LAST, SAID, SLOT
from assist_jax.trackers.read_once.invented import with_inventor
from assist_jax.trackers.read_once.turns import BEGINS, ENDS
from assist_jax.trackers.read_once.value_ids import value_id

DIALOGUES = [booking(number, rare_name_of) for number in range(60)]
AREA, NAME, TAXI = range(3)


@pytest.fixture(scope="module")
def model():
    model = random_model(DIALOGUES, "read_once", max_length=48)
    return counted(replace(model, schema=replace(model.schema, about={"hotel-area": About(is_open=False)})), DIALOGUES)


def before_and_after(model, dialogues, share=1.0):
    examples = labelled(model, dialogues).examples
    return whole_epoch(model, examples), whole_epoch(model, with_inventor(model, examples, share))


def label_spans(batch, slot):
    """Yields the row, the tokens and the id of each span that spells a label of the slot."""
    for row, mentions in enumerate(batch["mentions"]):
        for mention in mentions[(mentions[:, SLOT] == slot) & (mentions[:, SAID] == LABEL_SPAN)]:
            yield row, slice(mention[FIRST], mention[LAST] + 1), mention[ID]


def test_a_name_changes_in_the_text_and_in_every_label_and_nothing_else_does(model):
    before, after = before_and_after(model, DIALOGUES)
    old, new = (batch["token"].reshape(len(batch["token"]), -1) for batch in (before, after))
    is_name, pairs = np.zeros(old.shape, bool), zip(label_spans(before, NAME), label_spans(after, NAME), strict=True)
    for (row, tokens, old_id), (_, same_tokens, new_id) in pairs:
        is_name[row, tokens] = True
        assert tokens == same_tokens and (old_id == new_id) == (old[row, tokens] == new[row, tokens]).all()
        for name in ("targets", "previous"):
            assert np.array_equal(before[name][row] == old_id, after[name][row] == new_id)
    assert (old != new)[is_name].mean() > 0.9 and (old == new)[~is_name].all()
    assert np.array_equal(before["targets"][..., AREA], after["targets"][..., AREA]), "a closed slot keeps its values"
    assert np.array_equal(after["targets"][..., TAXI] != 0, before["targets"][..., TAXI] != 0)


def test_invented_names_include_ordinary_words_and_pieces_of_words(model):
    _, after = before_and_after(model, DIALOGUES)
    tokens, shapes = (after[name].reshape(len(after[name]), -1) for name in ("token", "shape"))
    spans = [(row, own) for row, own, _ in label_spans(after, NAME)]
    names = [[model.tokenizer.vocabulary[token] for token in tokens[span]] for span in spans]
    assert {word for name in names for word in name} & set(CHATTER.lower().split())
    assert 0 < sum(any(word.startswith("##") for word in name) for name in names) < len(names) / 2
    for name, span in zip(names, spans, strict=True):
        assert (shapes[span] & BEGINS > 0).tolist() == [not word.startswith("##") for word in name]
        assert shapes[span][-1] & ENDS


def test_some_invented_names_are_marked_as_a_catalogues_and_each_epoch_has_others(model):
    twice = counted(model, DIALOGUES * 2)
    examples = with_inventor(twice, labelled(twice, DIALOGUES * 2).examples, 1.0)
    mentions = whole_epoch(twice, examples)["mentions"]
    names = mentions[mentions[..., SLOT] == NAME]
    assert 0.1 < (names[:, SAID] != LABEL_SPAN).sum() / (names[:, SAID] == LABEL_SPAN).sum() < 0.5
    packer = twice.architecture.spec.packer(examples, 32, None, 0)
    first, again, second = (packer.build(np.array([[0, seed]]), packer.layout)["token"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, second)


def test_a_value_that_only_its_own_dialogue_has_is_no_candidate_in_training(model):
    areas = [dialogue.states[0]["hotel-area"] for dialogue in DIALOGUES]
    assert model.schema.counts["hotel-area"]["north"] == [areas.count("north")] * 2
    mentions = labelled(model, DIALOGUES).examples.mentions
    listed = mentions[mentions[:, SAID] != LABEL_SPAN]
    assert set(listed[listed[:, ID] == value_id("north"), LABELLED]) == {areas.count("north") - 1}
    own = [dialogue.states[-1]["hotel-name"] for dialogue in DIALOGUES]
    once = [value_id(name) for name in own if " ".join(own).count(name) == 1]
    assert len(once) > 50 and not np.isin(listed[:, ID], once).any() and np.isin(once, mentions[:, ID]).all()


@pytest.mark.parametrize("vocabulary", [byte_level, sentencepiece, wordpiece])
@pytest.mark.parametrize(("text", "value"), [("the {} house", "in acorn {}"), ("我住在{}", "北京{}"), ("{}", "17:{}")])
def test_names_are_invented_with_any_vocabulary_and_script_and_numbers_stay(model, vocabulary, text, value):
    values = [value.format(number) for number in range(10, 40)]
    dialogues = [Dialogue(own, (Turn("", text.format(own), {"name": own}),)) for own in values]
    other = replace(model, tokenizer=wrapped(vocabulary()), schema=build_schema(dialogues, (), "train", {}))
    before, after = before_and_after(counted(other, dialogues), dialogues)
    replaced = other.tokenizer.spelling.texts(before["token"][before["token"] != after["token"]].tolist())
    assert not any(map(str.isdigit, "".join(replaced)))
    assert np.array_equal(before["targets"], after["targets"]) == (not replaced)
