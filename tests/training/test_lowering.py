"""The steps for BERT-base lower for accelerators, which shows that they hold no operation that only a CPU has."""

import math
import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from support import ADDITIONS, ROOT, labelled, random_model

from assist_jax import Tracker
from assist_jax.config import ModelConfig, TrainingConfig
from assist_jax.corpus import demo
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.loading import split_bert
from assist_jax.models.model import Architecture, Model
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.fused import has_pallas
from assist_jax.nn.kernels import Execution, Kernel
from assist_jax.runtime.devices import Devices
from assist_jax.serving import tracker
from assist_jax.trackers.paper.turn_by_turn import predict_step
from assist_jax.training.batches import Batches
from assist_jax.training.meta import Meta, initial_meta_state, meta_step
from assist_jax.training.step import Controls, TrainState, initial_state, train_step
from assist_jax.training.trainer import Trainer


def shaped(*shape, dtype=np.int32):
    return jax.ShapeDtypeStruct(shape, dtype)


@pytest.mark.parametrize(
    ("platform", "kernel", "call"),
    [("cuda", "cudnn", "__cudnn$fmha"), ("cuda", "pallas", "triton"), ("tpu", "splash", "tpu_custom_call")],
)
def test_two_layers_of_bert_base_lower_in_bfloat16_with_a_fused_kernel_on_four_devices(
    platform, kernel, call, monkeypatch
):
    if kernel == "pallas" and not has_pallas():
        pytest.skip("this JAX has no Pallas attention for GPUs")
    # JAX asks the GPU for these two before it lowers a call of cuDNN.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    devices = Devices()
    execution = Execution(Kernel(kernel, devices.mesh, offsets=kernel == "cudnn"), remat=platform == "tpu")
    architecture = Architecture(
        "aux_dst", BertShape(30522, 768, 2, 12, 3072), ModelConfig(**ADDITIONS, open_values=True)
    )
    params, number = architecture.split()[1], shaped(dtype=np.float32)
    batch = dict.fromkeys(("token", "role", "mention", "position", "segment_ids"), shaped(8, 512))
    batch |= {"real": shaped(8, 6, dtype=bool), "previous": shaped(8, 6, 30), "targets": shaped(8, 6, 2, 30)}
    batch |= {"spans": shaped(8, 6, 2, 30, 2)}
    batch = {name: x.update(sharding=devices.by_rows) for name, x in batch.items()}
    constants = {
        "is_open": shaped(30, dtype=bool),
        "slot_vectors": shaped(30, 768, dtype=np.float32),
        "value_vectors": shaped(30, 250, 768, dtype=np.float32),
        "is_candidate": shaped(30, 250, dtype=bool),
        "mention_table": shaped(800, 30),
    }
    state = TrainState(params, optax.ScaleByAdamState(shaped(), params, params))
    rates, weights = shaped(1024, dtype=np.float32), shaped(2, 1, dtype=np.float32)
    controls = Controls(rates, number, number, weights, shaped(dtype=np.uint32), shaped())
    for step, arguments in (
        (
            train_step(architecture, TrainingConfig(attention_dropout=0), jnp.bfloat16, execution),
            (state, batch, constants, controls),
        ),
        (predict_step(architecture, jnp.bfloat16, execution), (params, constants, batch)),
    ):
        program = step.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
        assert any("custom_call" in line and call in line for line in program.splitlines())
        assert "x512x512x" not in program, "no scores over whole rows"
        products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
        feed_forward = [line for line in products if "3072" in line]
        assert len(feed_forward) >= 4
        for line in feed_forward:  # Only a weight's gradient is written in float32.
            operands, result = line.rsplit("->", 1)
            assert operands.count("xbf16>") == 2
            assert ("xf32>" in result) == ("4096x" not in result)
        distances = [line for line in products if "30x250x768" in line]
        assert distances
        assert all("HIGHEST" in line and "bf16" not in line for line in distances)


def test_bfloat16_keeps_no_float32_activation_of_a_layer_for_the_gradient():
    graph, params = split_bert(BertShape(50, 24, 2, 2, 56), jnp.bfloat16)
    ids = np.zeros((3, 10), np.int32)

    def saved(params):
        layer, x = nnx.merge(graph, params).layers[0], jnp.ones((30, 24), jnp.bfloat16)
        graphdef, weights = nnx.split(layer)
        dropout = Dropout(jax.random.key(0), 0.1)
        return jax.vjp(lambda weights, x: nnx.merge(graphdef, weights)(x, ids, dropout), weights, x)

    output, backward = jax.eval_shape(saved, params)
    kept = [x for x in jax.tree.leaves(backward) if x.shape[:1] == (30,) and x.shape != (30, 1)]
    assert {x.shape[1] for x in kept} == {24, 56}
    assert {x.dtype for x in [output, *kept]} == {jnp.dtype(jnp.bfloat16)}


def test_the_only_large_collective_is_the_gradient():
    dialogues = demo.generate({"train": 40})["train"]
    model = random_model(dialogues, **ADDITIONS, open_values=True)
    trainer = Trainer(
        model, labelled(model, dialogues), TrainingConfig(batch_size=128, accumulate=2), 1, 1e-3, Devices()
    )
    trainer.start()
    program = trainer.lower(trainer.batch(0)[0]).compile().as_text()
    moved = Counter()
    for shapes, kind in re.findall(r"= (.*?) (all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\(", program):
        for sizes in re.findall(r"\[([\d,]*)\]", shapes):
            moved[kind] += math.prod(int(size) for size in sizes.split(",") if size)
    weights = sum(leaf.size for leaf in jax.tree.leaves(trainer.state.params))
    assert 0.8 * weights < moved.pop("all-reduce") < 1.2 * weights
    assert moved.total() < 100


@pytest.mark.parametrize("kind", ["star", "som_dst"])
def test_the_other_trackers_and_their_meta_step_lower_too(kind):
    dialogues = demo.generate({"train": 3})["train"]
    model = random_model(dialogues, kind, som_dst_length=128)
    data = labelled(model, dialogues)
    batch, meta = Batches(model.architecture, data.examples, 8, 0, 1)[0], Meta("meta_s3", data.examples, 8, 1e-3)
    state = initial_meta_state(initial_state(model.params), meta, len(model.schema.slots), 0)
    controls = Controls(np.ones(8, np.float32), 1.0, 0.01, data.weights, np.uint32(0), 1)
    learn = meta_step(model.architecture, TrainingConfig(), jnp.bfloat16, meta)
    for step, arguments in (
        (learn, (state, batch | {"clean": batch}, model.constants, controls)),
        (predict_step(model.architecture, jnp.bfloat16), (model.params, model.constants, batch)),
    ):
        assert "xbf16>" in jax.export.export(step, platforms=("cuda", "tpu"))(*arguments).mlir_module()


@pytest.mark.parametrize("model", ["read_once", "v1/run/primary", "v2/stopped/rounds/primary_1", "v2/models/copying"])
def test_what_a_tracker_compiles_on_a_gpu_lowers_for_cuda_and_tpu(model, monkeypatch):
    """A GPU calls its platform `gpu`, while JAX lowers for it as `cuda`."""
    gpu, programs, make = Devices(jax.devices()[:1]), [], Model.predictor
    gpu.platform = "gpu"

    def lowering_predictor(*arguments, **options):
        predictor = make(*arguments, **options)
        step = predictor._step

        def lower(*arguments):
            lowered = step.trace(*arguments).lower(lowering_platforms=("cuda", "tpu"))
            programs.append(lowered.as_text())
            return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), lowered.out_info)

        predictor._step = lower
        return predictor

    monkeypatch.setattr(tracker, "Devices", lambda _: gpu)
    monkeypatch.setattr(Model, "predictor", lowering_predictor)
    if model == "read_once":
        Tracker(random_model(demo.generate({"train": 3})["train"], model))
    else:
        Tracker.load(ROOT / "tests" / "stored" / model)
    assert len(set(programs)) >= 2, "a shape for whole dialogues, and one for live turns"
    assert all("stablehlo.dot_general" in program and "callback" not in program for program in programs)


def test_float32_training_asks_for_true_float32_in_every_product():
    dialogues = demo.generate({"train": 3})["train"]
    model = random_model(dialogues)
    data = labelled(model, dialogues)
    batch, meta = Batches(model.architecture, data.examples, 8, 0, 1)[0], Meta("meta_s2", data.examples, 8, 1e-3)
    state, config = initial_state(model.params), TrainingConfig()
    controls = Controls(np.ones(8, np.float32), 1.0, 0.01, data.weights, np.uint32(0), 1)
    for step, start in (
        (train_step(model.architecture, config, jnp.float32), state),
        (
            meta_step(model.architecture, config, jnp.float32, meta),
            initial_meta_state(state, meta, len(model.schema.slots), 0),
        ),
    ):
        program = step.lower(start, batch | {"clean": batch}, model.constants, controls).as_text()
        products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
        assert len(products) > 30
        assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize(("platform", "dtype"), [("cpu", jnp.float32), ("gpu", jnp.bfloat16), ("tpu", jnp.bfloat16)])
def test_auto_precision_follows_the_platform(platform, dtype):
    devices = Devices()
    devices.platform = platform
    assert devices.dtype("auto") == dtype
