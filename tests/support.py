"""Small things that many tests build."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

from assist_jax import UserError
from assist_jax.config import ModelConfig, RunConfig
from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.schema import build_schema
from assist_jax.encoders.cache import build_cache
from assist_jax.encoders.loading import load_encoder
from assist_jax.inference.rollout import tokenize
from assist_jax.runs.run import Run
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.model import Model
from assist_jax.training.labels import training_set

ROOT = Path(__file__).parents[1]
ADDITIONS = {"value_vectors": "whitened", "carry_logit": True, "mention_logit": True, "token_tags": True}
SMALL = {
    **ADDITIONS,
    "encoder": "scratch:L-1_H-32_A-2",
    "history_turns": 0,
    "max_length": 64,
    "batch_size": 16,
    "aux_epochs": 3,
    "primary_epochs": 2,
    "aux_learning_rate": 0.005,
    "primary_learning_rate": 0.005,
}


def small_config(data, run_dir, **changes):
    return RunConfig.from_flat(**{**SMALL, "data": str(data), "run_dir": str(run_dir), **changes})


def small_run(config, devices=1):
    return Run(config, Devices(jax.devices()[:devices]))


def small_flags(data, run_dir):
    return [f"--{name}={value}" for name, value in {**SMALL, "data": data, "run_dir": run_dir}.items()]


def command(*arguments, cwd=None, wait=True, output=subprocess.DEVNULL, **environment):
    """Runs `assist-jax ...` in a new process with one device."""
    env = {**os.environ, "PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": "1", **environment}
    argv = [sys.executable, "-m", "assist_jax", *map(str, arguments)]
    if not wait:
        return subprocess.Popen(argv, cwd=cwd, env=env, stdout=output, stderr=output, text=True)
    return subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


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
