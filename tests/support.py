"""Small things that many tests build."""

import contextlib
import functools
import io
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from absl.testing import flagsaver
from flax import nnx

from assist_jax import UserError, commands
from assist_jax.__main__ import main
from assist_jax.config import ModelConfig, RunConfig
from assist_jax.console import log
from assist_jax.corpus.intake import read_corpus
from assist_jax.corpus.prepared import corpus_schema, save_prepared
from assist_jax.corpus.schema import build_schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.encoders.cache import build_cache
from assist_jax.encoders.loading import load_encoder
from assist_jax.models.model import Model
from assist_jax.runs import executor
from assist_jax.runs.evaluation import evaluate
from assist_jax.runs.executor import train_stage
from assist_jax.runs.initial_model import slot_value_cache
from assist_jax.runs.provenance import stage_provenance
from assist_jax.runs.pseudo_labels import write_labels
from assist_jax.runs.run import Run
from assist_jax.runs.training_data import training_data
from assist_jax.runtime.devices import Devices, compiler_options
from assist_jax.storage.files import stops_cleanly
from assist_jax.trackers.interface import tokenize
from assist_jax.training import trainer
from assist_jax.training.batches import training_set

ROOT = Path(__file__).parents[1]
# A PYTHONPATH for a command that trains: tensorboardX would spend seconds on importing PyTorch, which users may lack.
WITHOUT_TORCH = os.pathsep.join(map(str, (ROOT, ROOT / "tests" / "without_torch")))
ADDITIONS = {"value_vectors": "whitened", "carry_logit": True, "mention_logit": True, "token_tags": True}
AUX_DST = {"aux_model": "aux_dst", "primary_model": "aux_dst"}
SIZES = {
    **ADDITIONS,
    "encoder": "scratch:L-1_H-32_A-2",
    "history_turns": 0,
    "max_length": 64,
    "batch_size": 16,
}
# It sets every flag that a run would choose, so that `small_config`, the commands and the API all make the same run.
SMALL = {
    **SIZES,
    "aux_model": "read_once",
    "primary_model": "read_once",
    "aux_init": "encoder",
    "primary_init": "encoder",
    "baseline_epochs": 3,
    "aux_epochs": 8,
    "primary_epochs": 3,
    "finish_epochs": 0,
    **{f"{stage}_learning_rate": 0.015 for stage in ("baseline", "aux", "primary", "finish")},
    "optimiser": "adamw",
    "head_rate_scale": 1.0,
    "attention_dropout": 0.1,
    "alpha": 0.4,
    "pseudo_state_share": 0.0,
    "train_on_clean": False,
    "heldout_share": 0.25,
    "select_metric": "jga",
    "patience": 8,
    "safeguards": False,
    "forecast": False,
    "pseudo_candidates": False,
    "init_model": "",
    "variant_share": 0.0,
}


def small_config(data, run_dir, **changes):
    return RunConfig.from_flat(**{**SMALL, "data": str(data), "run_dir": str(run_dir), **changes})


def small_run(config, devices=1):
    return Run(config, Devices(jax.devices()[:devices]))


def small_flags(data, run_dir, **changes):
    return [f"--{name}={value}" for name, value in {**SMALL, "data": data, "run_dir": run_dir, **changes}.items()]


def read_splits(corpus, files):
    return {split: part.dialogues for split, part in read_corpus(corpus, files).items()}


def write_prepared(out, splits, candidates="train_dev", schema_file=None, overwrite=False):
    schema = corpus_schema(splits, candidates, schema_file, 0.0)
    save_prepared(out, splits, schema, overwrite, [schema_file])
    return schema


def command(*arguments, cwd=None, wait=True, output=subprocess.DEVNULL, **environment):
    """Runs `assist-jax ...` in a new process with one device."""
    env = {**os.environ, "PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": "1", **environment}
    argv = [sys.executable, "-m", "assist_jax", *map(str, arguments)]
    if not wait:
        return subprocess.Popen(argv, cwd=cwd, env=env, stdout=output, stderr=output, text=True)
    return subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


@functools.cache
def optimised(step, **options):
    """The tests compile without optimising. This is for a jitted function that runs often enough to be worth it."""
    level = compiler_options() | {"xla_backend_optimization_level": 1}
    return jax.jit(getattr(step, "__wrapped__", step), compiler_options=level, **options)


def optimised_stages():
    """A patch that optimises the step of each stage that is long enough to repay it. Stages of one shape share it."""
    fit, train_step = executor.fit, trainer.train_step

    def quick_fit(model, data, job, devices):
        if min(len(data.examples) * job.epochs / job.config.batch_size, job.max_steps or np.inf) < 40:
            return fit(model, data, job, devices)
        with mock.patch.object(trainer, "train_step", lambda *own: optimised(train_step(*own), donate_argnums=0)):
            return fit(model, data, job, devices)

    return mock.patch.object(executor, "fit", quick_fit)


def one_device():
    """Hides the other virtual devices, so that a call shares its compiled programs with the other tests."""
    first = jax.devices()[:1]
    return mock.patch.object(jax, "devices", lambda: first)


def invoke(*arguments, cwd="."):
    """Like `command`, but in this process, which saves starting JAX and compiling again."""
    argv, printed, said, status = ["assist-jax", *map(str, arguments)], io.StringIO(), io.StringIO(), 0
    with contextlib.ExitStack() as stack:
        for context in (
            flagsaver.flagsaver(),
            one_device(),
            contextlib.chdir(cwd),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(said),
            mock.patch.object(sys, "argv", argv),
            mock.patch.dict(os.environ),
            mock.patch.multiple(log, handlers=[], propagate=True),
            mock.patch.object(commands, "keep_freed_memory"),
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # The module may be imported already.
        ):
            stack.enter_context(context)
        stack.callback(log.setLevel, log.level)
        stack.callback(stops_cleanly.clear)
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return subprocess.CompletedProcess(argv, status, printed.getvalue(), said.getvalue())


def train(run, name):
    return train_stage(run, run.stages[name])


def label(run):
    return write_labels(run, run.stages["aux"])


def embed(run):
    return slot_value_cache(run, run.config)


def scores(run, name, split):
    return evaluate(run, run.stages[name], split)


def provenance(run, name):
    return stage_provenance(run, run.stages[name])


def training_data_of(run, name, model):
    return training_data(run, run.stages[name], model)


def python_of(page):
    """The code blocks of a page of the docs, as one program."""
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


def dialogue(name, *states):
    return Dialogue(name, tuple(Turn("", f"turn {i} of {name}", state) for i, state in enumerate(states)))


def states_of(dialogues):
    return [d.states for d in dialogues]


def random_model(dialogues, kind="aux_dst", **config):
    """An untrained tracker in which no weight is zero or one, so that leaving any out would show."""
    schema = build_schema(dialogues, (), "train_dev", {})
    texts = [text for d in dialogues for turn in d.turns for text in (turn.system, turn.user)]
    encoder = load_encoder("scratch:L-2_H-16_A-2", lambda: texts)
    settings = ModelConfig(**{"history_turns": 1, "max_length": 96, **config})
    model = Model.fresh(kind, settings, encoder, schema, build_cache(encoder, schema, settings.value_vectors), 0)
    rng = np.random.default_rng(0)
    model.params.update(jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape).astype(np.float32), model.params))
    return model


def plain_encoder(model):
    """BERT, which test_bert.py checks, on one turn alone."""
    graph, window = model.architecture.split()[0], model.architecture.config.max_length
    bert = jax.jit(lambda *inputs, extra: nnx.merge(graph, model.params).encoder(*inputs, extra=extra))

    def encode(token, segment, extra):
        length = len(token)
        padded = (np.pad(x, (0, window - length))[None] for x in (token, np.arange(length), segment, [1] * length))
        hidden = bert(*padded, extra=np.pad(extra, ((0, window - length), (0, 0)))[None])
        return np.asarray(hidden, np.float64)[0, :length]

    return encode


def plain_tags(model, tokens):
    """What --token_tags adds to one turn's embeddings."""
    slots, p = model.cache.slots.astype(np.float64), model.params
    tags = np.zeros((len(tokens["token"]), slots.shape[1]))
    if model.architecture.config.token_tags:
        mentioned = model.constants["mention_table"][tokens["mention"]]
        for position, role in enumerate(tokens["role"]):
            named = slots[mentioned[position] > 0].sum(0) / slots.shape[1]
            tags[position] = p["role_tags"]["kernel"][role] + named @ p["slot_tags"]["kernel"]
    return tags


def turn_tokens(examples):
    spans = zip(examples.starts, examples.lengths, strict=True)
    return [
        {name: values[start : start + length] for name, values in examples.per_token.items()} for start, length in spans
    ]


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def linear(layer, x):
    return x @ layer["kernel"].astype(np.float64) + layer.get("bias", 0)


def labelled(model, dialogues, pseudo=None, alpha=0.0):
    return training_set(model.inputs, dialogues, tokenize(model.inputs, dialogues), pseudo, alpha)


def assert_close(ours, theirs, tolerance):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance, rtol=tolerance), ours, theirs)


def hub_encoder(name):
    try:
        return load_encoder(name)
    except UserError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
