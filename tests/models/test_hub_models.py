"""A model goes to the hub and comes back, with the hub's own client and a local server that answers as the hub does."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler

import pytest
from huggingface_hub import constants
from local_hub import local_hub
from support import SMALL, invoke, one_device

import assist_jax
from assist_jax import Tracker, UserError

NAME = "team/tracker"


class Hub(BaseHTTPRequestHandler):
    """It holds one repository."""

    def answer(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def do_GET(self):
        hub = self.server
        if self.path.startswith(f"/api/models/{NAME}"):
            return self.answer({"id": NAME, "private": hub.private, "siblings": [{"rfilename": n} for n in hub.files]})
        if not self.path.startswith(f"/{NAME}/resolve/"):
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        if (content := hub.files.get(self.path.split("/", 5)[5])) is None:
            return self.answer({}, 404, X_Error_Code="EntryNotFound")
        return self.answer(content, X_Repo_Commit=hub.commit, ETag=hashlib.sha1(content).hexdigest())

    do_HEAD = do_GET

    def do_POST(self):
        hub, lines = (
            self.server,
            list(map(json.loads, self.rfile.read(int(self.headers["Content-Length"])).splitlines())),
        )
        if self.path == "/api/repos/create":
            is_private = lines[0].get("private", lines[0].get("visibility") == "private")
            hub.private = is_private if hub.private is None else hub.private
            return self.answer({"url": f"{constants.ENDPOINT}/{NAME}"})
        if "/preupload/" in self.path:
            files = [{"path": own["path"], "uploadMode": "regular", "shouldIgnore": False} for own in lines[0]["files"]]
            return self.answer({"files": files})
        if "/commit/" not in self.path:
            return self.answer({})
        for line in lines[1:]:
            hub.files.pop(line["value"]["path"], None)
            if line["key"] == "file":
                hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        hub.commit = hashlib.sha1(hub.files["settings.json"]).hexdigest()
        return self.answer({"commitOid": hub.commit, "commitUrl": f"{constants.ENDPOINT}/{NAME}/commit/{hub.commit}"})

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with local_hub(Hub, tmp_path / "hub", monkeypatch) as server:
        server.files, server.private, server.commit = {}, None, ""
        monkeypatch.chdir(tmp_path)
        yield server


def test_a_pushed_model_is_private_has_its_card_and_tracks_as_before(hub, run_copy, corpus):
    (run_copy / "primary" / "notes.txt").write_text("not for others")
    done = invoke("push", f"--model={run_copy / 'primary'}", f"--out={NAME}")
    assert (done.returncode, done.stdout) == (0, f"{NAME}@{hub.commit}\n"), done.stderr
    assert hub.private and "notes.txt" not in hub.files
    assert hub.files["README.md"].endswith((run_copy / "primary" / "MODEL_CARD.md").read_bytes())
    with one_device():
        here, there = (Tracker.load(own).track(corpus["test"]) for own in (run_copy / "primary", done.stdout.strip()))
    assert here == there


def test_a_run_starts_from_a_model_on_the_hub(hub, finished, data, tmp_path):
    assist_jax.push_model(finished.folder / "primary", NAME)
    with one_device():
        flags = SMALL | {"init_model": NAME, "max_steps": 1}
        assist_jax.train_model(data, stage="baseline", run_dir=tmp_path / "next", **flags)
    start, trained = (own / "settings.json" for own in (finished.folder / "primary", tmp_path / "next" / "baseline"))
    assert json.loads(trained.read_text())["origin"]["init_model_id"] == json.loads(start.read_text())["id"]


def test_nothing_is_sent_to_a_public_or_a_used_repository_unless_that_is_asked_for(hub, finished):
    hub.private, hub.files = False, {"README.md": b"mine", "checkpoint/old": b"", "data.csv": b"kept"}
    with pytest.raises(UserError, match="is public"):
        assist_jax.push_model(finished.folder / "primary", NAME, overwrite=True)
    with pytest.raises(UserError, match="already holds files"):
        assist_jax.push_model(finished.folder / "primary", NAME, public=True)
    assert hub.files["README.md"] == b"mine"
    assist_jax.push_model(finished.folder / "primary", NAME, public=True, overwrite=True)
    assert "checkpoint/old" not in hub.files and hub.files["data.csv"] == b"kept"


def test_a_missing_model_is_refused_and_a_mistyped_path_is_not_sought_on_the_hub(hub, tmp_path):
    with pytest.raises(UserError, match=r"other/model is not a model folder, and .* the hub has no such model"):
        Tracker.load("other/model")
    (tmp_path / "team").mkdir()
    with pytest.raises(UserError, match=r"it has no settings\.json"):
        Tracker.load(NAME)
