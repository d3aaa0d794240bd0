"""An exported tracker gives the states of the model that it came from, without JAX and without this package."""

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

from assist_jax import Dialogue, Turn, UserError, export_model
from assist_jax.api import exporting
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.cache import Cache
from assist_jax.exporting import folder, rewriting
from assist_jax.exporting.onnx_tracker import OnnxTracker
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.model import Architecture, Model

SCHEMA = Schema(
    {
        "hotel-name": ("acorn house", "Köln", "the guest house", "dontcare"),
        "hotel-price range": ("cheap",),
        "taxi-at": tuple(f"17:{minute}" for minute in range(10, 30)),
        "taxi-to": ("acorn house", "北京"),
    }
)
TURNS = (
    Turn("", "The Acorn House, please"),
    Turn("in  Köln?", "I'd like a cheaper guesthouse"),
    Turn("at 17:15 " * 9, "at 5:20pm"),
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
    rows, numbers = np.full((len(SCHEMA.slots), SCHEMA.width), -1, np.int32), {None: 0}
    rows[:, 0] = 0
    for (_, value), cell in SCHEMA.index.items():
        rows[cell] = numbers.setdefault(value, len(numbers))
    slots, values = (rng.normal(0, 1, (count, 16)).astype(np.float32) for count in (len(rows), len(numbers)))
    return Model(architecture, params, tokenizer, SCHEMA, Cache("", slots, values, rows))


def saved(model, path):
    model.save(path, {"id": "0123", "encoder": "random", "origin": {}, "training": {}})
    return path


def assert_same_readings(model, exported):
    (expected,) = model.predictor(Devices(jax.devices()[:1]), attention="plain", ranked=True).rollout(
        [Dialogue("d", TURNS)]
    )
    assert len({str(state) for state in expected.states}) > 3, "it must depend on its input"
    tracker, memory, cuts = OnnxTracker(exported), None, []
    for turn in expected.turns:
        reading = tracker.step(turn.system, turn.user, memory)
        assert reading.state == turn.state
        assert reading.confidence == pytest.approx(turn.confidence, abs=1e-4)
        memory, cuts = reading.memory, [*cuts, reading.is_cut]
    assert cuts == [tokens.is_cut for tokens in model.inputs.tokenize(TURNS)] and 0 < sum(cuts) < len(cuts)


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    """A cased model, its folder, and what the command exported from that."""
    model, root = small_model("roberta", byte_level), tmp_path_factory.mktemp("roberta")
    (saved(model, root / "model") / "MODEL_CARD.md").write_text("# The card\n")
    done = invoke("export", "--format=onnx", "--model=model", "--out=exported", cwd=root)
    assert done.returncode == 0, done.stderr
    return model, root / "model", root / "exported"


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


def test_a_roberta_tracker_gives_the_same_readings_and_keeps_its_card(roberta):
    model, _, exported = roberta
    assert_same_readings(model, exported)
    assert (exported / "MODEL_CARD.md").read_text() == "# The card\n"


def test_a_bert_tracker_with_multiwoz_text_gives_the_same_readings(tmp_path):
    model = small_model("bert", wordpiece, multiwoz_text=True)
    assert_same_readings(model, export_model(saved(model, tmp_path / "model"), tmp_path / "exported"))


def test_the_example_runs_without_this_package_and_a_used_export_can_be_replaced(roberta, earlier):
    program = (
        "import runpy, sys; sys.dont_write_bytecode = False; "
        "sys.modules.update(dict.fromkeys(['assist_jax', 'jax', 'onnx', 'transformers'])); "
        "runpy.run_path('example.py', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=earlier)
    said = "I need a cheap hotel in the north."
    assert done.stdout.startswith(f"{said} {OnnxTracker(earlier).step('', said).state}\n"), done.stderr
    assert list(earlier.rglob("*.pyc"))
    assert not list(export_model(roberta[1], earlier).rglob("*.pyc"))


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
        export_model(other, earlier)
    assert contents(tmp_path) == before


def test_an_operation_that_the_converter_lacks_is_named(roberta, tmp_path, monkeypatch):
    monkeypatch.delitem(rewriting._RULES, "scatter-add")
    with pytest.raises(UserError, match=r"cannot be exported: jax2onnx lacks an operation .*scatter"):
        export_model(roberta[1], tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"kind": "aux_dst"}, "is aux_dst, and only read_once can be"), ({"open_values": True}, "has --open_values")],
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
    ):
        with pytest.raises(UserError, match=words):
            export_model(**{"model": source, "out": out} | flags)
    monkeypatch.setattr(exporting, "find_spec", lambda name: name != "jax2onnx")
    with pytest.raises(UserError, match=r"export needs jax2onnx; .*\[onnx\]"):
        export_model(source, out)


def test_a_folder_of_a_later_version_is_refused(earlier):
    settings = json.loads((earlier / "export.json").read_bytes())
    (earlier / "export.json").write_text(json.dumps(settings | {"format_version": 2}))
    with pytest.raises(ValueError, match="has format version 2"):
        OnnxTracker(earlier)
