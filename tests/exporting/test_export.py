"""An exported tracker gives the states of the model that it came from, without JAX and without this package."""

import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from support import invoke, one_device
from vocabularies import byte_level, wordpiece, wrapped

from assist_jax import Turn, UserError, export_model
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.cache import Cache
from assist_jax.exporting import api, converter, folder
from assist_jax.exporting.onnx_tracker import Catalogue, OnnxTracker
from assist_jax.models.loading import checked_catalogues, load_model, tokens_of
from assist_jax.models.model import Architecture, Model
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.interface import UNLIKELY, History

SCHEMA = Schema(
    {
        "hotel-name": ("acorn house", "Köln", "the guest house", "dontcare"),
        "hotel-price range": ("cheap",),
        "taxi-at": tuple(f"17:{minute}" for minute in range(10, 30)),
        "taxi-to": ("acorn house", "北京"),
    },
    counts={"hotel-name": {"acorn house": [7, 9]}, "taxi-to": {"acorn house": [1, 9]}},
)
NEW_SLOTS = {"spa-name": [], "spa-day": ["Monday", "Friday"]}
CATALOGUE = {slot: ["Copper  Ridge", "none", "The ACORN", "C++"] for slot in ("hotel-name", "spa-name", "taxi-to")}
TURNS = (
    Turn("", "The Acorn House, please"),
    Turn("in  Köln?", "I'd like a cheaper guesthouse"),
    Turn("at 17:15 " * 9, "at 5:20pm"),
    Turn("copper ridge (east)", "c++ on friday"),
    Turn("</s> <s>", "北京 " * 20 + "do not care"),
    Turn(),
    Turn("acorn house?", "the acorn"),
)


def small_model(family, vocabulary, kind="read_once", seed=0, shape=None, **config):
    """A model with random weights and vectors, which takes no compiling to make."""
    tokenizer, rng = wrapped(vocabulary()), np.random.default_rng(seed)
    sizes = BertShape(tokenizer.first_free_id, 16, 1, 2, 24, 48, 1 + (family == "bert"), family=family)
    architecture = Architecture(kind, replace(sizes, **shape or {}), ModelConfig(max_length=48, **config))
    params = jax.tree.map_with_path(
        lambda path, x: rng.normal(path[-1].key == "scale", 0.2, x.shape).astype(np.float32), architecture.split()[1]
    )
    if kind != "aux_dst" and not config.get("earlier"):
        params["gates"]["bias"][0] = -2.5  # An untrained slot would hardly ever give up its value.
    rows, numbers = np.full((len(SCHEMA.slots), SCHEMA.width), -1, np.int32), {None: 0}
    rows[:, 0] = 0
    for (_, value), cell in SCHEMA.index.items():
        rows[cell] = numbers.setdefault(value, len(numbers))
    slots, values = (rng.normal(0, 1, (count, 16)).astype(np.float32) for count in (len(rows), len(numbers)))
    return Model(
        architecture, params, tokenizer, SCHEMA, Cache("", slots, values, rows).with_encoder(params["encoder"])
    )


def saved(model, path):
    model.save(path, {"id": "0123", "encoder": "random", "origin": {}, "training": {}})
    return path


def same_readings(model, tracker, catalogues=(), turns=TURNS, **options):
    """Returns the exported tracker's readings, after comparing them with those of the model with these catalogues."""
    predictor = model.predictor(Devices(jax.devices()[:1]), attention="plain", ranked=True)
    (expected,) = predictor.read([History(tokens_of(model, turns, checked_catalogues(model, *catalogues)))])
    readings, memory = [], None
    for turn, theirs in zip(turns, expected, strict=True):
        readings.append(ours := tracker.step(turn.system, turn.user, memory, services=turn.services, **options))
        assert ours.state == theirs.state and not ours.is_cut
        assert ours.confidence == pytest.approx(theirs.confidence, abs=1e-4)
        for slot, ranking in ours.rankings.items():
            likely = {value: share for value, share in ranking if share >= UNLIKELY}
            assert likely == pytest.approx(dict(theirs.rankings.get(slot, [(None, ranking[0][1])])), abs=1e-4)
        np.savez(stored := io.BytesIO(), **ours.memory)
        memory = dict(np.load(io.BytesIO(stored.getvalue())))
    assert len({str(reading.state) for reading in readings}) > 2, "it must depend on its input"
    return readings


def ranked_values(readings):
    return {value for reading in readings for own in reading.rankings.values() for value, p in own if p >= UNLIKELY}


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    """A cased model with new slots, its folder without them, and the command's export with them and a catalogue."""
    root = tmp_path_factory.mktemp("roberta")
    (saved(small_model("roberta", byte_level), root / "model") / "MODEL_CARD.md").write_text("# The card\n")
    for name, content in (("slots.json", NEW_SLOTS), ("names.json", CATALOGUE)):
        (root / name).write_text(json.dumps(content))
    flags = "--format=onnx --model=model --out=exported --schema=slots.json --catalogue=names.json"
    done = invoke("export", *flags.split(), cwd=root)
    assert done.returncode == 0, done.stderr
    return load_model(root / "model", NEW_SLOTS), root / "model", root / "exported"


@pytest.fixture(scope="module")
def tracker(roberta):
    return OnnxTracker(roberta[2])


@pytest.fixture
def earlier(roberta, tmp_path, monkeypatch):
    """A copy of the export. Further exports take its graph instead of converting again."""

    def copy_graph(_, draft):
        for name in ("model.onnx", "model.onnx.data", "empty_memory.npz"):
            shutil.copy(roberta[2] / name, draft)

    monkeypatch.setattr(folder, "write_graph", copy_graph)
    with one_device():
        yield shutil.copytree(roberta[2], tmp_path / "earlier")


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_the_folder_has_its_catalogue_its_new_slots_and_its_card(roberta, tracker):
    model, _, exported = roberta
    readings = same_readings(model, tracker, [CATALOGUE])
    assert {"Copper Ridge", "C++", "Friday"} <= ranked_values(readings)
    assert (exported / "MODEL_CARD.md").read_text() == "# The card\n"


def test_without_a_catalogue_it_copies_from_this_turn_and_from_earlier_ones_and_reads_long_turns_whole(roberta):
    model, _, exported = roberta
    readings = same_readings(model, OnnxTracker(exported, catalogue={}))
    listed = {None, *(value for own in model.schema.values.values() for value in own)}
    assert {value for reading in readings for value in reading.state.values()} - listed
    silent = TURNS.index(Turn())
    assert ranked_values([readings[silent]]) - listed - set(readings[silent - 1].state.values())
    assert max(len(turn.pieces) for turn in model.inputs.tokenize(TURNS)) > 2


def test_a_copy_is_written_as_the_same_well_known_value(roberta, earlier, tmp_path):
    own, turns = (
        replace(SCHEMA, counts={"hotel-name": {"acorn house": [70, 90]}}),
        [Turn("house", "acorn")] * 3 + [*TURNS],
    )
    source = saved(replace(load_model(roberta[1]), schema=own), tmp_path / "known")
    export_model(source, tmp_path / "exported", schema=NEW_SLOTS)
    readings = same_readings(load_model(source, NEW_SLOTS), OnnxTracker(tmp_path / "exported"), turns=turns)
    assert {value for value, _ in readings[0].rankings["hotel-name"]} & {"acorn", "house", "acorn house"} == {
        "acorn house"
    }


def test_a_catalogue_of_one_dialogue_comes_before_that_of_the_tracker(roberta, tracker):
    own = {slot: ["COPPER  RIDGE"] for slot in CATALOGUE}
    for given in (own, Catalogue(own)):
        assert "COPPER RIDGE" in ranked_values(same_readings(roberta[0], tracker, [own, CATALOGUE], catalogue=given))


def test_only_the_slots_of_a_turns_services_change(roberta, tracker):
    services = [("hotel",), ("spa", "hotel"), (), ("taxi",), ("spa",), None, ("hotel",)]
    turns = [replace(turn, services=own) for turn, own in zip(TURNS, services, strict=True)]
    states = [reading.state for reading in same_readings(roberta[0], tracker, [CATALOGUE], turns)]
    assert states[1] == states[2] and not any(slot.startswith("taxi") for slot in states[2])


def test_a_bert_corrector_with_multiwoz_text_gives_the_same_readings(tmp_path):
    model = small_model("bert", wordpiece, "corrector", multiwoz_text=True)
    same_readings(model, OnnxTracker(export_model(saved(model, tmp_path / "model"), tmp_path / "exported")))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"catalogue": {"bus-to": ["Ely"]}}, "names bus-to, and this tracker has no such slot"),
        ({"catalogue": {"taxi-to": "Ely"}}, "values of taxi-to are not a list of texts"),
        ({"catalogue": ["Ely"]}, "does not list slots"),
        ({"services": "bus"}, "no slot of the service bus"),
    ],
)
def test_a_bad_catalogue_or_service_is_refused(tracker, options, words):
    with pytest.raises(ValueError, match=words):
        tracker.step("", "hello", **options)


def test_the_example_runs_without_this_package_and_a_used_export_can_be_replaced(roberta, tracker, earlier):
    program = (
        "import runpy, sys; sys.dont_write_bytecode = False; "
        "sys.modules.update(dict.fromkeys(['assist_jax', 'jax', 'onnx', 'transformers'])); "
        "runpy.run_path('example.py', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=earlier)
    said = "I need a cheap hotel in the north."
    assert done.stdout.startswith(f"{said} {tracker.step('', said).state}\n"), done.stderr
    assert list(earlier.rglob("*.pyc"))
    assert not list(export_model(roberta[1], earlier, schema=NEW_SLOTS).rglob("*.pyc"))


@pytest.mark.parametrize("name", ["example.py", "notes.txt", "onnx_tracker/mine.py"])
def test_a_file_that_the_user_edited_or_added_is_never_replaced(roberta, earlier, name):
    (earlier / name).write_text("mine")
    before = contents(earlier)
    with pytest.raises(UserError, match=f"holds {name}, which export did not write"):
        export_model(roberta[1], earlier)
    assert contents(earlier) == before


def test_a_graph_that_disagrees_with_its_model_is_not_written(earlier, tmp_path):
    other = saved(small_model("roberta", byte_level, seed=1), tmp_path / "other")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="roberta encoder, cannot be exported: the converted tracker's probabilities"):
        export_model(other, earlier, schema=NEW_SLOTS, catalogue=CATALOGUE)
    assert contents(tmp_path) == before


def test_an_operation_that_the_converter_lacks_is_named(roberta, tmp_path, monkeypatch):
    monkeypatch.delitem(converter._RULES, "unstack")
    with pytest.raises(UserError, match=r"cannot be exported: jax2onnx lacks an operation .*unstack"):
        export_model(roberta[1], tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kind": "aux_dst"}, "is aux_dst, and only read_once can be"),
        ({"earlier": True, "open_values": True}, "is a copying tracker of an earlier release"),
        ({"earlier": True, "kind": "corrector"}, "is a corrector of an earlier release"),
    ],
)
def test_other_trackers_are_refused(tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        export_model(saved(small_model("bert", wordpiece, **settings), tmp_path / "model"), tmp_path / "out")


def test_bad_flags_and_a_missing_extra_are_refused(roberta, tmp_path, monkeypatch):
    source, out = roberta[1], tmp_path / "out"
    for flags, words in (
        ({"out": None}, "--out is missing"),
        ({"out": source}, "which export did not write"),
        ({"out": source / "schema.json"}, "is a file"),
        ({"out": "memory://exported"}, "is a URL"),
        ({"model": tmp_path}, "is not a model folder"),
        ({"format": "tflite"}, "--format"),
        ({"catalogue": CATALOGUE}, "names spa-name, and this tracker has no such slot"),
    ):
        with pytest.raises(UserError, match=words):
            export_model(**{"model": source, "out": out} | flags)
    monkeypatch.setattr(api, "find_spec", lambda name: name != "jax2onnx")
    with pytest.raises(UserError, match=r"export needs jax2onnx; .*\[onnx\]"):
        export_model(source, out)


def test_a_folder_of_a_later_version_is_refused(earlier):
    settings = json.loads((earlier / "export.json").read_bytes())
    (earlier / "export.json").write_text(json.dumps(settings | {"format_version": 3}))
    with pytest.raises(ValueError, match="has format version 3"):
        OnnxTracker(earlier)
