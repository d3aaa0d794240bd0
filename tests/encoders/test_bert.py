"""Our BERT against transformers' PyTorch one, and the ways to get an encoder."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from flax import nnx
from support import hub_encoder

from assist_jax import UserError
from assist_jax.encoders.loading import load_encoder, params_from_torch, split_bert

PAIRS = [("i need a cheap hotel in the north", "for 3 nights from friday"), ("a taxi to the café", "by 17:15 , please")]


def assert_agrees(encoder, reference, ids, segments):
    """Ours packs the sequences into one padded row; theirs reads each alone."""
    lengths, padding = [len(x) for x in ids], 5
    row = [np.concatenate([*x, [0] * padding]).astype(np.int32)[None] for x in (ids, map(np.arange, lengths), segments)]
    place = np.repeat([*range(len(ids)), -1], [*lengths, padding])[None]
    probe = np.random.default_rng(0).normal(size=(sum(lengths), encoder.shape.hidden_size)).astype(np.float32)
    probe /= np.sqrt(probe.size)
    graph, _ = split_bert(encoder.shape)

    def loss(params):
        hidden = nnx.merge(graph, params)(*row, place)[0, :-padding]
        return jnp.sum(hidden * probe), hidden

    gradients, hidden = jax.jit(jax.grad(loss, has_aux=True))(encoder.params)
    expected = torch.cat(
        [
            reference.eval()(torch.tensor([x]), token_type_ids=torch.tensor([s])).last_hidden_state[0]
            for x, s in zip(ids, segments, strict=True)
        ]
    )
    (expected * torch.from_numpy(probe)).sum().backward()
    theirs = {name: p.grad.numpy() for name, p in reference.named_parameters() if p.grad is not None}
    np.testing.assert_allclose(hidden, expected.detach().numpy(), atol=1e-4, rtol=0)
    expected_gradients = params_from_torch(theirs, encoder.shape, "gradients")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4, rtol=0), gradients, expected_gradients)
    assert np.abs(expected_gradients["layers"][0]["query"]["kernel"]).max() > 1e-3, "too small for 1e-4 to mean much"


@pytest.mark.parametrize(
    "name", ["google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2", "bert-base-uncased"]
)
def test_hub_models_agree_with_pytorch(name):
    """Two layers show that a checkpoint's names and layout are read rightly. Every further one has the same."""
    encoder = hub_encoder(f"{name}:L-2")
    inputs = transformers.AutoTokenizer.from_pretrained(name)(*map(list, zip(*PAIRS, strict=True)))
    first, second = encoder.tokenizer.encode(PAIRS[1])
    assert inputs["input_ids"][1] == [encoder.tokenizer.cls_id, *first, 102, *second, encoder.tokenizer.sep_id]
    reference = transformers.BertModel.from_pretrained(name, num_hidden_layers=2)
    assert_agrees(encoder, reference, inputs["input_ids"], inputs["token_type_ids"])


def test_a_hub_tokenizer_neither_cuts_nor_obeys_typed_markers():
    tokenizer = hub_encoder("sentence-transformers/all-MiniLM-L6-v2").tokenizer  # Its file asks for 128 tokens.
    long, short, markers = tokenizer.encode(["hotel " * 300, "hotel", "[SEP] [CLS]"])
    assert (len(long), len(short)) == (300, 1)
    assert not {tokenizer.sep_id, tokenizer.cls_id} & set(markers)


def save_bert(folder, dtype=torch.float32, **config):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    model = transformers.BertForMaskedLM(
        transformers.BertConfig(vocab_size=9, initializer_range=0.3, **sizes, **config)
    )
    model.to(dtype).save_pretrained(folder)
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\ncheap\nhotel\n##s\n")
    return model.bert.float()


@pytest.mark.parametrize(
    ("dtype", "config"),
    [(torch.float32, {}), (torch.bfloat16, {"hidden_act": "relu", "layer_norm_eps": 1e-3}), (torch.float16, {})],
)
def test_a_folder_with_a_task_head_agrees_with_pytorch(tmp_path, dtype, config):
    reference = save_bert(tmp_path, dtype, **config)
    encoder = load_encoder(str(tmp_path))
    assert encoder.tokenizer.encode(["A cheap HOTELS"]) == [[5, 6, 7, 8]]
    assert_agrees(encoder, reference, [[2, 5, 6, 3, 7, 3], [2, 8, 3]], [[0, 0, 0, 0, 1, 1], [0, 0, 0]])


def test_an_ending_keeps_the_first_layers(tmp_path):
    reference = save_bert(tmp_path)
    del reference.encoder.layer[1]
    assert_agrees(load_encoder(f"{tmp_path}:L-1"), reference, [[2, 5, 6, 3], [2, 8, 3]], [[0, 0, 1, 1], [0, 0, 0]])
    with pytest.raises(UserError, match="asks for 3 layers, but the model has 2"):
        load_encoder(f"{tmp_path}:L-3")


def test_a_hub_revision_is_recorded_and_can_be_pinned(tmp_path, monkeypatch):
    repository, (old, new) = tmp_path / "models--some--bert", (digit * 40 for digit in "12")
    save_bert(repository / "snapshots" / old, hidden_act="relu")
    save_bert(repository / "snapshots" / new)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(new)
    (repository / "refs" / "v1").write_text(old)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    latest, folder = load_encoder("some/bert"), load_encoder(str(repository / "snapshots" / new))
    assert (latest.revision, folder.revision, latest.fingerprint) == (new, "", folder.fingerprint)
    for revision in (old, "v1"):
        pinned = load_encoder("some/bert", revision=revision)
        assert (pinned.revision, pinned.shape.hidden_act) == (old, "relu")
    with pytest.raises(UserError, match="could not be downloaded at --encoder_revision=v2"):
        load_encoder("some/bert", revision="v2")
    for name in (str(tmp_path), "scratch:L-1_H-8_A-1"):
        with pytest.raises(UserError, match="leave out --encoder_revision"):
            load_encoder(name, revision=old)


def test_the_fingerprint_follows_the_weights(tmp_path):
    save_bert(tmp_path)
    before = load_encoder(str(tmp_path)).fingerprint
    assert load_encoder(str(tmp_path)).fingerprint == before
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    tensors["bert.encoder.layer.1.output.dense.bias"][3] += 1
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    assert load_encoder(str(tmp_path)).fingerprint != before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "deberta-v2"}, "model_type 'deberta-v2'.*one of bert, roberta, "),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"num_hidden_layers": 3}, "encoder.layer.2.* is missing"),
        ({"vocab_size": 5}, "more tokens than embeddings"),
        ("model.safetensors", "has no .*safetensors"),
        ("vocab.txt", "has no tokenizer"),
        (b"cut short", "damaged"),
    ],
)
def test_an_unusable_folder_is_refused(tmp_path, change, message):
    save_bert(tmp_path)
    if isinstance(change, dict):
        (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | change))
    elif isinstance(change, bytes):
        (tmp_path / "model.safetensors").write_bytes(change)
    else:
        (tmp_path / change).unlink()
    with pytest.raises(UserError, match=message):
        load_encoder(str(tmp_path))


@pytest.mark.parametrize("name", ["scratch:small", "scratch:L-2_H-30_A-4", "./no/such/folder"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(UserError, match=f"--encoder={name}"):
        load_encoder(name)
