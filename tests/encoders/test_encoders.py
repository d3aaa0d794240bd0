"""The families of encoder beyond BERT, with small random weights, against transformers' PyTorch ones."""

import json
import shutil
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from flax import nnx
from support import labelled
from vocabularies import byte_level, sentencepiece, wordpiece

from assist_jax import UserError
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.encoders.bert import Bert
from assist_jax.encoders.cache import Cache
from assist_jax.encoders.loading import load_encoder, params_from_torch, split_bert
from assist_jax.models.model import Architecture, Model
from assist_jax.models.registry import TRACKERS
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import choose_kernel
from assist_jax.runtime.devices import Devices

WINDOW, LENGTHS = 100, (7, 100)
"""The longer input uses the last position, and every one of MPNet's distances."""
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
LIKE_ROBERTA = SIZES | {"max_position_embeddings": WINDOW + 2, "layer_norm_eps": 1e-3}
MODERN = {"max_position_embeddings": WINDOW, "local_attention": 8, "global_attn_every_n_layers": 2, "norm_eps": 1e-3}
MARKER_IDS = {"cls_token_id": 0, "bos_token_id": 0, "sep_token_id": 2, "eos_token_id": 2}
FAMILIES = {
    "roberta": (byte_level, LIKE_ROBERTA | {"type_vocab_size": 1}),
    "xlm-roberta": (sentencepiece, LIKE_ROBERTA | {"type_vocab_size": 1, "hidden_act": "relu"}),
    "distilbert": (
        wordpiece,
        {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, "max_position_embeddings": 100},
    ),
    "mpnet": (wordpiece, LIKE_ROBERTA),
    "modernbert": (byte_level, SIZES | MODERN | MARKER_IDS | {"global_rope_theta": 500.0, "local_rope_theta": 20.0}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each family's folder, saved with a task head, and the PyTorch encoder in it. No weight is zero or one."""
    made = {}
    for family, (vocabulary, settings) in FAMILIES.items():
        folder, backend = tmp_path_factory.mktemp(family), vocabulary()
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            family, vocab_size=backend.get_vocab_size(), pad_token_id=1, **settings
        )
        model = transformers.AutoModelForMaskedLM.from_config(config).eval()
        for weight in model.parameters():
            weight.data += 0.3 * torch.randn_like(weight)
        model.save_pretrained(folder)
        if family == "roberta":
            backend.model.save(str(folder))  # vocab.json and merges.txt alone, as in older checkpoints.
        else:
            markers = {"cls_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>"}
            transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **markers).save_pretrained(folder)
        made[family] = folder, model.base_model
    return made


def rows_of(ids, probes, groups):
    """Lays the inputs of each group end to end in one row, with the vectors that weigh their outputs."""
    token, position, segment_ids = np.zeros((3, len(groups), sum(LENGTHS) + 5), np.int32)
    segment_ids -= 1
    probe = np.zeros((*token.shape, 16), np.float32)
    for row, group in enumerate(groups):
        start = 0
        for place, number in enumerate(group):
            own = row, slice(start, start := start + LENGTHS[number])
            token[own], position[own] = ids[number], np.arange(LENGTHS[number])
            segment_ids[own], probe[own] = place, probes[number]
    return token, position, segment_ids, probe


@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_and_gradients_agree_with_pytorch_packed_and_unpacked(saved, family):
    folder, reference = saved[family]
    encoder, rng = load_encoder(str(folder)), np.random.default_rng(0)
    assert encoder.shape.max_position_embeddings == WINDOW
    [text] = encoder.tokenizer.encode(["the Acorn"])
    assert text == FAMILIES[family][0]().encode(" the Acorn", add_special_tokens=False).ids
    ids = [rng.integers(2, encoder.shape.vocab_size, length) for length in LENGTHS]
    probes = [rng.normal(0, 0.1, (length, 16)).astype(np.float32) for length in LENGTHS]
    expected = torch.cat([reference(torch.tensor(x)[None]).last_hidden_state[0] for x in ids])
    (expected * torch.from_numpy(np.concatenate(probes))).sum().backward()
    theirs = {name: weight.grad.numpy() for name, weight in reference.named_parameters()}
    expected_gradients = params_from_torch(theirs, encoder.shape, "gradients")
    assert len(jax.tree.leaves(expected_gradients)) == len(theirs)
    graph, _ = split_bert(encoder.shape)

    def loss(params, token, position, segment_ids, probe):
        hidden = nnx.merge(graph, params)(token, position, position > 3, segment_ids)
        return jnp.sum(hidden * probe), hidden

    layouts = [rows_of(ids, probes, groups) for groups in ([(0, 1), ()], [(0,), (1,)])]
    both = jax.jit(jax.vmap(jax.grad(loss, has_aux=True), (None, 0, 0, 0, 0)))
    gradients, hidden = jax.device_get(both(encoder.params, *map(np.stack, zip(*layouts, strict=True))))
    for number, (_, _, segment_ids, _) in enumerate(layouts):
        np.testing.assert_allclose(hidden[number][segment_ids >= 0], expected.detach().numpy(), atol=2e-5, rtol=0)
        for ours, wanted in zip(*map(jax.tree.leaves, (gradients, expected_gradients)), strict=True):
            np.testing.assert_allclose(ours[number], wanted, atol=2e-5, rtol=0)
    assert min(np.abs(gradient).max() for gradient in theirs.values() if gradient.ndim == 2) > 2e-3


def blank_model(kind, encoder):
    """A tracker whose head is all zeros, which needs nothing compiled."""
    encoder = encoder.with_new_tokens(TRACKERS[kind].quirks.new_tokens, 0)
    architecture = Architecture(kind, encoder.shape, ModelConfig(max_length=WINDOW, token_tags=True))
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), architecture.split()[1]) | {"encoder": encoder.params}
    cache = Cache("", np.ones((1, 16), np.float32), np.ones((2, 16), np.float32), np.array([[0, 1]], np.int32))
    return Model(architecture, params, encoder.tokenizer, Schema({"name": ("acorn",)}), cache)


@pytest.mark.parametrize(
    ("kind", "family"),
    [("aux_dst", "mpnet"), ("star", "modernbert"), ("som_dst", "modernbert"), ("read_once", "mpnet")],
)
def test_each_tracker_traces_its_losses_in_bfloat16_on_a_family_with_its_own_network(saved, kind, family):
    model = blank_model(kind, load_encoder(str(saved[family][0])))
    examples = labelled(model, [Dialogue("d", (Turn("", "The Acorn", {"name": "acorn"}),))]).examples
    packer, (graph, _) = TRACKERS[kind].packer(examples, 1, None, 0), model.architecture.split(jnp.bfloat16)
    batch = packer.build(packer.plan(), packer.layout)

    def losses(params, batch, constants):
        return nnx.merge(graph, params).slot_losses(batch, constants, NO_DROPOUT)

    traced = jax.eval_shape(losses, model.params, batch, model.constants)
    assert (traced.shape, traced.dtype) == (batch["targets"].shape, jnp.float32)


def test_a_model_folder_holds_the_family_and_the_tokenizer(saved, tmp_path):
    model = blank_model("aux_dst", load_encoder(str(saved["modernbert"][0])))
    model.save(tmp_path / "model", {"id": "", "encoder": {}, "origin": {}, "training": {}})
    loaded = Model.load(tmp_path / "model")
    assert loaded.architecture == model.architecture
    assert loaded.tokenizer.fingerprint == model.tokenizer.fingerprint
    jax.tree.map(np.testing.assert_array_equal, loaded.params, model.params)
    settings = tmp_path / "model" / "settings.json"
    settings.write_text(settings.read_text().replace('"modernbert"', '"later"'))
    with pytest.raises(UserError, match=r"a later encoder.*upgrade"):
        Model.load(tmp_path / "model")


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_a_family_with_its_own_attention_gets_neither_a_fused_kernel_nor_berts_network(saved, family):
    shape, devices = load_encoder(str(saved[family][0])).shape, Devices(jax.devices()[:1])
    case = Architecture("aux_dst", shape, ModelConfig()).attention(512, jnp.float32)
    assert [choose_kernel(name, devices, case).name for name in ("auto", "plain")] == ["plain", "plain"]
    for name in ("turnwise", "cudnn"):
        with pytest.raises(UserError, match=f"--attention={name} cannot be used.*relative bias or a sliding window"):
            choose_kernel(name, devices, case)
    with pytest.raises(UserError, match="call build_encoder"):
        Bert(shape, jnp.float32, None)


class AbsentError(OSError):
    response = SimpleNamespace(status_code=404)


@pytest.fixture
def hub(saved, tmp_path, monkeypatch):
    """Stands in for the hub. It returns a function that publishes a changed model, and gives the cache's folder."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    cache.mkdir()

    def hf_hub_download(name, file, revision, local_files_only=False):
        if not local_files_only and not (remote / file).exists():
            raise AbsentError
        return (cache / file).resolve(strict=True) if local_files_only else shutil.copy(remote / file, cache)

    def publish(family, **changes):
        config = shutil.copytree(saved[family][0], remote) / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
        return cache

    monkeypatch.setattr("huggingface_hub.hf_hub_download", hf_hub_download)
    return publish


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("roberta", {"model_type": "deberta-v2"}, "model_type 'deberta-v2'.*one of bert, roberta, "),
        ("roberta", {"is_decoder": True}, "is_decoder"),
        ("distilbert", {"activation": "mish"}, "activation 'mish'"),
        ("mpnet", {"relative_attention_num_buckets": 64}, "num_buckets 64"),
        ("modernbert", {"mlp_bias": True}, "mlp_bias"),
        ("modernbert", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, "rope_type 'linear'"),
    ],
)
def test_what_is_not_supported_is_refused_before_its_weights_are_fetched(hub, family, changes, message):
    cache = hub(family, **changes)
    with pytest.raises(UserError, match=f"--encoder=some/model has .*{message}"):
        load_encoder("some/model")
    assert [file.name for file in cache.iterdir()] == ["config.json"]


def test_a_file_that_the_network_loses_is_not_taken_for_an_absent_one(hub, monkeypatch):
    hub("roberta")
    monkeypatch.setattr(AbsentError.response, "status_code", 503)
    with pytest.raises(UserError, match="could not be downloaded"):
        load_encoder("some/model")


def test_a_download_brings_all_that_a_byte_level_tokenizer_needs(hub, saved):
    hub("roberta")
    assert load_encoder("some/model").fingerprint == load_encoder(str(saved["roberta"][0])).fingerprint


def test_a_tokenizer_without_markers_is_refused(saved, tmp_path):
    shutil.copytree(saved["modernbert"][0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    with pytest.raises(UserError, match="a tokenizer with no cls_token"):
        load_encoder(str(tmp_path))
