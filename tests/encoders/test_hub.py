"""Downloads, with the hub's own client and a local server that answers as the hub does."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, hf_hub_download
from jax.tree import leaves_with_path
from local_hub import local_hub
from tokenizers import BertWordPieceTokenizer

from assist_jax import UserError
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.loading import load_encoder, split_bert, torch_name

NAME, COMMIT = "some/bert", "1" * 40
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hotel", "Hotel"]
UNCASED, CASED = [[5]], [[6]]


@pytest.fixture(scope="module")
def bert():
    """The files of a cased BERT."""
    sizes = {
        "vocab_size": 7,
        "hidden_size": 4,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 4,
    }
    weights = {
        torch_name(part.key for part in path): np.ones(leaf.shape, np.float32)
        for path, leaf in leaves_with_path(split_bert(BertShape(**sizes))[1])
    }
    return {
        "config.json": json.dumps(sizes).encode(),
        "model.safetensors": safetensors.numpy.save(weights),
        "vocab.txt": "\n".join(WORDS).encode(),
        "tokenizer_config.json": b'{"do_lower_case": false}',
    }


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        content = self.server.files.get(self.path.rpartition("/")[2])
        # Like a mirror, it does not name the commit in a 404, so the hub's client does not record the absence.
        status, code = self.server.refusal or ((404, "EntryNotFound") if content is None else (200, None))
        self.send_response(status)
        found = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()} if status == 200 else {}
        for name, value in (found | {"X-Error-Code": code, "Content-Length": len(content) if found else 0}).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        return content if found else b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(bert, tmp_path, monkeypatch):
    with local_hub(Answer, tmp_path / "hub", monkeypatch) as server:
        server.files, server.asked, server.refusal = dict(bert), [], None
        yield server


def read(name=NAME):
    return load_encoder(str(name)).tokenizer.encode(["Hotel"])


def leave_in_cache(*files):
    for file in ("config.json", "model.safetensors", *files):
        hf_hub_download(NAME, file)


@pytest.mark.parametrize("cached", ["vocab.txt", "tokenizer_config.json"])
@pytest.mark.parametrize("lowers", [False, True])
def test_a_partial_cache_is_completed_at_its_commit_and_then_needs_no_network(hub, cached, lowers):
    hub.files["tokenizer_config.json"] = json.dumps({"do_lower_case": lowers}).encode()
    leave_in_cache(cached)
    hub.asked.clear()
    assert read() == (UNCASED if lowers else CASED)
    assert hub.asked and all(f"/{COMMIT}/" in path for path in hub.asked)
    hub.asked.clear()
    assert read() == (UNCASED if lowers else CASED)
    assert hub.asked == []


def test_a_partial_cache_keeps_its_capitals_offline_and_is_completed_later(hub, monkeypatch, caplog):
    leave_in_cache("vocab.txt")
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert read() == CASED
        with pytest.raises(UserError, match="HF_HUB_OFFLINE is set"):
            read("other/bert")
    assert "whether some/bert has a tokenizer_config.json" in caplog.text
    read()
    assert f"/{NAME}/resolve/{COMMIT}/tokenizer_config.json" in hub.asked


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "GatedRepo", "is gated; accept its terms.*HF_TOKEN"),
        (403, "GatedRepo", "is gated; accept its terms.*HF_TOKEN"),
        (401, "RepoNotFound", "no such model, or does not let you read it"),
        (403, None, "no such model, or does not let you read it"),
        (404, "RevisionNotFound", "no such revision"),
        (404, "EntryNotFound", "no config.json"),
    ],
)
def test_a_refusal_of_the_hub_is_not_blamed_on_the_network(hub, status, code, message):
    hub.refusal = status, code
    with pytest.raises(UserError, match=message) as raised:
        read()
    assert "network" not in str(raised.value)


def of_class(name, **more):
    return {"tokenizer_config.json": json.dumps({"tokenizer_class": name, **more}).encode()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.safetensors": None, "pytorch_model.bin": b"a pickle"}, "pytorch_model.bin.*save_pretrained"),
        (of_class("BertJapaneseTokenizer"), r"not supported \(BertJapaneseTokenizer"),
        (of_class("Own", auto_map={"AutoTokenizer": ["own.Own", None]}), r"not supported \(Own"),
        (of_class("RobertaTokenizer"), "finds no vocabulary"),
    ],
)
def test_what_is_whole_but_not_supported_is_not_called_damaged(hub, changes, message):
    hub.files |= changes
    with pytest.raises(UserError, match=message) as raised:
        read()
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize("lowers", [False, True, None])
def test_a_folder_without_settings_keeps_the_case_that_its_other_files_show(bert, tmp_path, lowers):
    for name in bert.keys() - {"tokenizer_config.json"}:
        (tmp_path / name).write_bytes(bert[name])
    if lowers is not None:
        BertWordPieceTokenizer(str(tmp_path / "vocab.txt"), lowercase=lowers).save(str(tmp_path / "tokenizer.json"))
    assert read(tmp_path) == (UNCASED if lowers else CASED)
    (tmp_path / "tokenizer.json").write_text('{"cut sh')
    with pytest.raises(UserError, match=r"tokenizer\.json is damaged"):
        read(tmp_path)
