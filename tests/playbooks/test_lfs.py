"""Git LFS: checks see a file's content, and the forge gets its object."""

import hashlib
import json
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.programs import search_path
from tests.support.repositories import Repo

ATTRIBUTES = {"assets/.gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}
CHECKS = {"content": "grep -x old assets/old.bin && grep -x weights assets/new.bin"}


class LfsHandler(BaseHTTPRequestHandler):
    """The batch API with basic transfers."""

    def do_POST(self):
        if not self.path.endswith("/objects/batch"):
            self.send_error(404)
            return
        request = json.loads(self.read_body())
        for entry in request["objects"]:
            entry["actions"] = {request["operation"]: {"href": f"{self.server.url}/{entry['oid']}"}}
        self.answer(json.dumps({"objects": request["objects"]}).encode())

    def do_PUT(self):
        self.server.objects[self.path[1:]] = self.read_body()
        self.answer(b"")

    def do_GET(self):
        self.answer(self.server.objects[self.path[1:]])

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        return


def pointer(content):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid(content)}\nsize {len(content)}\n"


def oid(content):
    return hashlib.sha256(content).hexdigest()


def object_path(git_dir, content):
    name = oid(content)
    return Path(git_dir, "lfs/objects", name[:2], name[2:4], name)


def store_object(git_dir, content):
    object_path(git_dir, content).parent.mkdir(parents=True)
    object_path(git_dir, content).write_bytes(content)


@pytest.fixture
def lfs_project(project, monkeypatch):
    """Only upstream has the old file's object, and only the user has the new file's."""
    if not shutil.which("git-lfs"):
        monkeypatch.setenv("PATH", search_path())
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed: see tests/programs/install")
    project.move_upstream(ATTRIBUTES | {"assets/old.bin": pointer(b"old\n")})
    store_object(project.upstream.path, b"old\n")
    project.checkout.commit("Add a draft", {"assets/new.bin": pointer(b"draft\n")})
    project.checkout.commit("Add the model", {"assets/new.bin": pointer(b"weights\n")})
    for content in (b"draft\n", b"weights\n"):
        store_object(project.checkout.path / ".git", content)
    project.playbook(forge={"kind": "local"}, checks=CHECKS)
    return project


def test_checks_see_the_content_and_upstream_gets_every_object(lfs_project):
    project = lfs_project
    before = project.checkout.everything()
    assert project("rehearse").exit_code == 0
    assert not object_path(project.upstream.path, b"weights\n").exists()
    project.move_upstream({"later.txt": "later\n"})

    assert project.roll_out().exit_code == 0

    assert object_path(project.upstream.path, b"weights\n").read_bytes() == b"weights\n"
    assert object_path(project.upstream.path, b"draft\n").exists()
    assert project.checkout.everything() == before


def test_the_server_in_lfsconfig_is_used_but_not_by_a_rehearsals_push(lfs_project):
    project = lfs_project
    with ThreadingHTTPServer(("127.0.0.1", 0), LfsHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.objects = {oid(b"old\n"): b"old\n"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shutil.rmtree(project.upstream.path / "lfs")
        project.move_upstream({".lfsconfig": f"[lfs]\nurl = {server.url}\n"})

        assert project("rehearse").exit_code == 0
        assert len(server.objects) == 1
        assert project("run").exit_code == 4
        server.shutdown()

    assert sorted(server.objects.values()) == [b"draft\n", b"old\n", b"weights\n"]


def test_an_lfs_fetch_that_makes_no_progress_gets_the_limit_of_a_fetch(lfs_project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from rollproof_playbooks.git import transfer\ntransfer.MAX_FETCH_SILENCE_SECONDS = 3\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        lfs_project.move_upstream({".lfsconfig": f"[lfs]\nurl = http://127.0.0.1:{silent.getsockname()[1]}\n"})
        assert lfs_project("port").exit_code == 0

        assert lfs_project("check", PYTHONPATH=str(tmp_path)).outcome == (3, "REMOTE_STALLED")


def test_a_check_that_edits_an_lfs_file_changes_the_tree(lfs_project):
    assert lfs_project.checked(checks={"edit": "echo WEIGHTS > assets/new.bin"}).outcome == (1, "TREE_CHANGED")
    assert lfs_project.checked(checks=CHECKS).exit_code == 0


def test_an_object_that_nobody_has_stops_the_port(lfs_project):
    object_path(lfs_project.checkout.path / ".git", b"draft\n").unlink()

    answer = lfs_project("port")

    assert answer.outcome == (3, "LFS_UNAVAILABLE")
    assert "assets/new.bin" in answer["summary"]


def test_without_git_lfs_a_change_with_lfs_files_is_refused(lfs_project, tmp_path):
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("git", "sh", "cp"):
        os.symlink(shutil.which(name), folder / name)

    assert lfs_project("port", PATH=str(folder)).outcome == (3, "LFS_REQUIRED")
    Repo(lfs_project.checkout.path).git("reset", "--hard", "HEAD~2")
    assert lfs_project("port", PATH=str(folder))["lfsPointers"] is True
