"""The base tracker works with a schema alone, is a run's default start, and can be made again."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
from support import hub_encoder, one_device, python_of

import assist_jax
from assist_jax import Tracker, UserError
from assist_jax.base.corpus import write_base_corpus
from assist_jax.base.generated import generate
from assist_jax.corpus.prepared import Prepared
from assist_jax.dialogue import DONTCARE, Dialogue, Turn
from assist_jax.models import base_file
from assist_jax.models.loading import load_model
from assist_jax.models.locations import BASE, BASE_FILE, start_folder
from assist_jax.models.model import text_digest
from assist_jax.runs.choices import choose


@pytest.fixture
def _encoder():
    hub_encoder(base_file.described(BASE_FILE)["encoder"])


@pytest.mark.usefixtures("_encoder")
def test_the_example_of_the_docs_tracks_a_conversation_with_no_training():
    names = {}
    with one_device():
        exec(python_of("base.md"), names)
    assert names["state"] == {"city": "Leeds", "date": "tomorrow", "time": "19:00", "guests": "4"}
    assert names["dialogue"].update("Certainly.", "Sorry, half past six would be better")["time"] == "18:30"


@pytest.mark.usefixtures("_encoder")
def test_it_needs_a_schema():
    with pytest.raises(UserError, match="has no slots of its own"):
        Tracker.load(BASE)


def test_its_file_is_small_and_has_neither_the_word_table_nor_any_text():
    arrays = safetensors.numpy.load_file(BASE_FILE)
    assert BASE_FILE.stat().st_size < 15e6 and not [name for name in arrays if "words" in name]
    assert base_file.described(BASE_FILE).keys() == {
        "encoder",
        "encoder_revision",
        "encoder_content",
        "config",
        "format_version",
    }


@pytest.mark.usefixtures("_encoder")
def test_packing_it_again_gives_the_same_weights_and_the_same_record_of_dialogues(tmp_path):
    folder = start_folder(BASE)
    base_file.pack(folder, tmp_path / "again.safetensors")
    before, after = map(safetensors.numpy.load_file, (BASE_FILE, tmp_path / "again.safetensors"))
    assert before.keys() == after.keys() and all(np.array_equal(before[name], after[name]) for name in before)
    model = load_model(tmp_path / "again.safetensors", {"area": ["north"]})
    assert model.schema.values == {"area": ("north", DONTCARE)}
    assert model.learned.own & set(map(text_digest, generate(20)))


@pytest.mark.usefixtures("_encoder")
def test_a_run_on_english_text_starts_from_it(data, tmp_path):
    with one_device():
        trained = assist_jax.train_model(data, stage="baseline", run_dir=tmp_path, max_steps=1, max_length=64)
    assert (
        json.loads((tmp_path / "baseline" / "settings.json").read_text())["origin"]["init_model_id"]
        == start_folder(BASE).name
    )
    assert max(trained["validation_scores"]) > 20, "a head that starts from nothing scores under 1 here"


@pytest.mark.parametrize(
    ("text", "given", "start"),
    [
        ("what is the price", {}, BASE),
        ("what is the price", {"max_length": 48, "alpha": 0.2}, BASE),
        ("was kostet es", {}, ""),
        ("what is the price", {"encoder": "bert-base-uncased"}, ""),
        ("what is the price", {"aux_flags": "encoder=bert-base-uncased"}, ""),
        ("what is the price", {"init_model": ""}, ""),
    ],
)
def test_it_is_chosen_only_where_it_fits(text, given, start):
    splits = {"train": [Dialogue("d", (Turn("", text, {"area": "north"}),))]}
    assert choose(splits, given, "cpu")["init_model"].value == start


def test_a_generated_name_is_said_before_it_is_labelled():
    for dialogue in generate(300):
        said = ""
        for turn in dialogue.turns:
            said += f" {turn.system} {turn.user}"
            assert all(value in said for value in turn.state.values() if re.fullmatch(r"([A-Z][a-z]+ ?)+", value))


def test_its_corpus_has_no_restaurants_and_names_slots_in_three_ways(real_data, tmp_path):
    # The sample's training split is all about restaurants, so a file of its dev split joins it.
    source = shutil.copytree(real_data / "formats" / "sgd", tmp_path / "sgd", copy_function=shutil.copyfile)
    for folder in source.iterdir():
        folder.chmod(0o700)
    (source / "dev" / "dialogues_020.json").rename(source / "train" / "dialogues_020.json")
    services = [own for path in source.glob("*/schema.json") for own in json.loads(path.read_text())]
    (source / "train" / "schema.json").write_text(json.dumps(list({s["service_name"]: s for s in services}.values())))
    write_base_corpus(str(source), tmp_path / "data")
    made, public = Prepared(tmp_path / "data"), assist_jax.load_corpus(source).splits
    learned = set(map(text_digest, made.split("train") + made.split("dev")))
    left_out = [d for d in public["train"] if any("Restaurants" in name for turn in d.turns for name in turn.services)]
    assert left_out and not learned & set(map(text_digest, left_out + public["dev"]))
    described = [slot for slot, about in made.schema.about.items() if about.description]
    assert described and {"-" in slot for slot in made.schema.slots if slot not in described} == {True, False}
    assert [d.states for d in made.split("noisy_dev")] != [d.states for d in made.split("dev")]
