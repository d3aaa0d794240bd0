"""From a user's files, or a corpus's name, to splits."""

import http.server
import json
import logging
import re
import socket
import threading
import zipfile
from dataclasses import replace

import pytest
from samples import LAYOUTS, OWN, convlab, lines, ours, pretty, raw, sgd, table
from support import ROOT, command, dialogue, write_prepared

from assist_jax import UserError
from assist_jax.corpus import demo
from assist_jax.corpus.files import downloads
from assist_jax.corpus.intake import read_corpus
from assist_jax.corpus.prepared import Prepared
from assist_jax.options import SplitOptions

TEN = [dialogue(f"d{i}", {"Shop-Name": f"v{i % 3}"}) for i in range(10)]


def ids(parts):
    return {split: [d.id for d in part.dialogues] for split, part in parts.items()}


def folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, encoding="utf-8")
    return str(root)


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return str(path)


def some(start, end, record=ours):
    return pretty(list(map(record, TEN[start:end])))


SPLIT_IDS = {"train": ["d0", "d1", "d2"], "dev": ["d3"], "test": ["d4"]}
ARRANGEMENTS = {
    "by name": {"train.jsonl": some(0, 3), "val.csv": table(TEN[3:4]), "test.json": some(4, 5), "train_old.json": "x"},
    "by a word": {"a/train_dials.json": some(0, 3), "a/my-dev.json": some(3, 4), "a/test_v2.json": some(4, 5)},
    "by folder": {
        "train/dialogues_001.json": some(0, 2, sgd),
        "train/dialogues_002.json": some(2, 3, sgd),
        "train/schema.json": "[]",
        "dev/dialogues_001.json": some(3, 4, sgd),
        "test/dialogues_001.json": some(4, 5, sgd),
    },
    "by lists": {
        "c/data.json": pretty({d.id: raw(d) for d in TEN[:5]}),
        "c/valListFile.json": "d3\n",
        "c/testListFile.txt": "d4\nd99\n",
        "c/ontology.json": "{}",
        "c/README.pdf": "%PDF",
    },
    "by field": {
        "data/dialogues.json": pretty(
            [convlab(d) | {"data_split": s} for d, s in zip(TEN, ["train"] * 3 + ["validation", "test"], strict=False)]
        ),
        "data/ontology.json": "{}",
    },
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_splits_are_found_in_a_folder_and_in_a_zip(name, tmp_path):
    for corpus in (
        folder(tmp_path / "test" / "c", ARRANGEMENTS[name]),
        zipped(tmp_path / "dev.zip", ARRANGEMENTS[name]),
    ):
        assert ids(read_corpus(corpus, {})) == SPLIT_IDS
        assert ids(read_corpus(None, dict.fromkeys(SPLIT_IDS, corpus))) == SPLIT_IDS


def test_each_split_may_have_another_layout(tmp_path):
    folder(tmp_path, {"a": LAYOUTS["chat log"], "b": LAYOUTS["spreadsheet"], "c": LAYOUTS["TRADE"]})
    parts = read_corpus(str(tmp_path / "a"), {"dev": str(tmp_path / "b"), "test": str(tmp_path / "c")})
    assert [(part.layout, part.dialogues) for part in parts.values()] == [
        (n, OWN) for n in ("chat log", "spreadsheet", "TRADE")
    ]


def test_files_that_could_each_be_the_split_are_refused(tmp_path):
    with pytest.raises(UserError, match="several train files"):
        read_corpus(folder(tmp_path, {"train.json": some(0, 1), "train.csv": table(), "dev.json": some(1, 2)}), {})


def test_a_zip_writes_nothing_outside_the_prepared_folder(tmp_path):
    (tmp_path / "in").mkdir()
    files = {"../train.json": some(0, 3), str(tmp_path / "dev.json"): some(3, 4)}
    parts = read_corpus(zipped(tmp_path / "in" / "c.zip", files), {})
    write_prepared(tmp_path / "in" / "out", {split: part.dialogues for split, part in parts.items()})
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(
    "listed",
    [
        "d1\nd2\nd3\nd4\n",
        '\ufeffDialogue ID,by\r\n"d1",x\r\n\r\n d2 ,y\r\nd3\r\nd4\r\nd4',
        '["d1", "d2", "d3", "d4"]',
        "d1, d2, d3, d4",
    ],
)
def test_one_file_and_a_list_of_checked_ids_make_three_splits(tmp_path, listed):
    folder(tmp_path, {"all.csv": table(TEN), "checked": listed})
    found = ids(read_corpus(str(tmp_path / "all.csv"), {}, options=SplitOptions(str(tmp_path / "checked"))))
    assert found["train"] == ["d0", "d5", "d6", "d7", "d8", "d9"]
    assert (len(found["test"]), sorted(found["dev"] + found["test"])) == (1, ["d1", "d2", "d3", "d4"])


def test_the_test_split_can_be_listed_or_left_out(tmp_path):
    folder(tmp_path, {"all.csv": table(TEN), "checked": "d1\nd2\nd3", "held": "d3\nd4", "typo": "d1\nd22"})
    corpus, options = str(tmp_path / "all.csv"), SplitOptions(str(tmp_path / "checked"))
    found = ids(read_corpus(corpus, {}, options=replace(options, test_ids=str(tmp_path / "held"))))
    assert (len(found["train"]), found["dev"], sorted(found["test"])) == (6, ["d1", "d2"], ["d3", "d4"])
    assert "test" not in read_corpus(corpus, {}, options=replace(options, test_share=0))
    with pytest.raises(UserError, match=r"1 id.* that the corpus lacks: d22"):
        read_corpus(corpus, {}, options=SplitOptions(str(tmp_path / "typo")))
    assert list(read_corpus(corpus, {})) == ["train"]
    with pytest.raises(UserError, match=r"train split is missing .*read as spreadsheet, 10 dialogues.*--train"):
        read_corpus(None, {"dev": corpus})


def test_labels_that_look_like_changes_earn_a_warning(tmp_path, caplog):
    changes = [dialogue(f"d{i}", {"a": "1"}, {"b": "2"}, {}) for i in range(9)]
    read_corpus(folder(tmp_path, {"train.json": lines(map(ours, changes)), "dev.json": some(0, 1)}), {})
    assert "--only_changes" in caplog.text


def test_injected_noise_spoils_that_share_of_training_changes_and_no_other_label(tmp_path):
    true = demo.generate({"train": 300, "dev": 5}, noisy=False)
    corpus = folder(tmp_path, {f"{split}.jsonl": lines(map(ours, own)) for split, own in true.items()})
    parts = read_corpus(corpus, {}, options=SplitOptions(label_noise=0.3))
    assert parts["dev"].dialogues == true["dev"]
    kept = [
        pair in noisy.states[turn].items()
        for noisy, d in zip(parts["train"].dialogues, true["train"], strict=True)
        for turn, before in enumerate([{}, *d.states[:-1]])
        for pair in d.states[turn].items() - before.items()
    ]
    assert sum(kept) / len(kept) == pytest.approx(0.7, abs=0.04)


def test_prepare_says_what_it_read_and_leaves_nothing_after_a_refusal(tmp_path):
    test = [TEN[0], dialogue("new", {"Shop-Name": "unseen"})]
    files = {"train.csv": table(TEN), "dev.json": LAYOUTS["chat log"], "test.json": lines(map(ours, test))}
    flags = ["prepare", f"--input={folder(tmp_path / 'c', files)}", f"--out={tmp_path / 'out'}", "--label_noise=0.1"]
    text, account = command(*flags).stdout, json.loads(command(*flags, "--json").stdout)
    for words in ("train  spreadsheet", "50.00% of test turns", "1 dialogue(s) are in both train and test", "injected"):
        assert words in text
    assert {key: account["splits"]["dev"][key] for key in ("format", "turns", "slots")} == {
        "format": "chat log",
        "turns": 4,
        "slots": 4,
    }
    assert account["notes"][str(tmp_path / "c" / "dev.json")][0]["count"] == 2
    assert Prepared(tmp_path / "out").schema.label_noise == 0.1
    folder(tmp_path / "c", {"test.json": LAYOUTS["JSON"].replace('"true"', "{}")})
    refused = command(*flags, f"--out={tmp_path / 'other'}")
    assert (refused.returncode, sorted(path.name for path in tmp_path.iterdir())) == (2, ["c", "out"])
    assert "test.json, line 30, dialogue d2" in refused.stderr


@pytest.mark.parametrize(
    ("corpus", "schema", "slot", "value"),
    [
        ("convlab_multiwoz21_sample.json", "raw_multiwoz24_side_files/ontology.json", "hotel-type", "guest house"),
        ("multiwoz22", "multiwoz22/schema.json", "hotel-book day", "sunday"),
        ("sgd", "sgd/dev/schema.json", "Hotels_4-star_rating", "5"),
    ],
)
def test_a_published_schema_declares_slots_under_the_labels_names(real_data, tmp_path, corpus, schema, slot, value):
    parts = read_corpus(None, dict.fromkeys(("train", "dev"), str(real_data / "formats" / corpus)))
    splits = {split: part.dialogues for split, part in parts.items()}
    made = write_prepared(tmp_path / "out", splits, schema_file=str(real_data / "formats" / schema))
    assert value in made.declared[slot]
    assert len(made.slots) == 30 or corpus == "sgd"


def test_earlier_multiwoz_versions_are_said_to_be_noisy(real_data, caplog):
    clean, formats = str(real_data / "multiwoz24.zip"), real_data / "formats"
    train = str(formats / "multiwoz22")
    read_corpus(train, {"dev": clean, "test": str(formats / "assist_multiwoz24_test.zip")})
    assert "noisy" not in caplog.text
    read_corpus(train, {"dev": str(formats / "sumbt_multiwoz20_dev.tsv"), "test": str(real_data / "multiwoz21.zip")})
    assert "are noisy" in caplog.text
    assert "--dev=multiwoz2.4 --test=multiwoz2.4" in caplog.text


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a corpus as `multiwoz2.4`, after the faults that a test puts in `script`."""
    path, script, seen, release = tmp_path / "served.zip", [], [], threading.Event()
    zipped(path, ARRANGEMENTS["by lists"])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            fault, body = script.pop(0) if script else None, path.read_bytes()
            if fault == "stall":
                release.wait(5)
                return
            self.send_response(fault if isinstance(fault, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"cut": body[:99], "altered": body[::-1]}.get(fault, body))

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ASSIST_JAX_MIRROR", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setitem(downloads.CORPORA, "multiwoz2.4", downloads.Download("data/M.zip", downloads.blob_id(path)))
        monkeypatch.setattr(downloads, "PAUSES", (0, 0))
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
        yield script, seen
        release.set()
        running.shutdown()


def test_the_hash_is_gits_blob_id(tmp_path):
    (tmp_path / "f").write_bytes(b"hello\n")
    assert downloads.blob_id(tmp_path / "f") == "ce013625030ba8dba906f756967f9e9ca394464a"


@pytest.mark.parametrize("faults", [[], [503, "cut"], ["stall", "altered"]])
def test_a_name_is_downloaded_once_despite_faults_and_again_if_damaged(server, faults, caplog, capsys):
    caplog.set_level(logging.INFO, "assist_jax")
    script, seen = server
    script += faults
    assert ids(read_corpus("multiwoz2.4", {})) == ids(read_corpus("MultiWOZ2.4", {})) == SPLIT_IDS
    assert seen == ["/data/M.zip"] * (len(faults) + 1)
    assert "multiwoz2.4: 100%" in capsys.readouterr().err
    downloads.fetch("multiwoz2.4").write_bytes(b"damaged")
    assert ids(read_corpus("multiwoz2.4", {})) == SPLIT_IDS


@pytest.mark.parametrize(("faults", "reason"), [([404], "answered 404"), (["altered"] * 3, "expected hash")])
def test_a_failed_download_keeps_nothing(server, tmp_path, faults, reason):
    server[0].extend(faults)
    with pytest.raises(UserError, match=reason):
        read_corpus("multiwoz2.4", {})
    assert (len(server[1]), list((tmp_path / "cache").rglob("*.zip*"))) == (len(faults), [])


def test_offline_the_message_says_what_to_get_and_how_to_pass_it(server, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ASSIST_JAX_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UserError, match=r"get http://\S+/data/MULTIWOZ2.0.zip .*--input=MULTIWOZ2.0.zip"):
            read_corpus("multiwoz2.0", {})
    with pytest.raises(UserError, match=r"the names are multiwoz2\.4"):
        read_corpus("multiwoz2.3", {})


def test_the_guides_spreadsheet_prepares_as_the_guide_says(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "own-data.md").read_text(), re.DOTALL))
    folder(tmp_path, {"turns.csv": blocks["csv"], "checked.txt": blocks["text"]})
    done = command(*blocks["sh"].split()[1:], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    data = Prepared(tmp_path / "data" / "mine")
    assert data.schema.slots == ("area", "food", "price")
    assert [len(data.split(split)) for split in ("train", "dev", "test")] == [1, 2, 1]
