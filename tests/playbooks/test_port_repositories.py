"""Ports of ordinary repositories with settings of their own: line endings, encodings, signing and credentials."""

import os
import shutil
import subprocess

import pytest

from tests.support.repositories import Repo

LOCAL = {"kind": "local"}


def test_a_file_that_was_committed_with_crlf_before_it_was_marked_as_text_stops_nothing(project):
    project.move_upstream({"old.txt": "a\r\nb\r\n", "odd [name].txt": "a\r\n"})
    project.move_upstream({".gitattributes": "*.txt text\n"})
    project.checkout.commit("Add another", {"new.txt": "a\r\n"})
    project.checkout.commit("Edit it", {"new.txt": "a\r\nb\r\n"})
    project.playbook(forge=LOCAL, checks={"touch": "touch old.txt new.txt"})
    assert project("run").exit_code == 4
    project.move_upstream({"later.md": "later\n"})

    assert project("port").exit_code == 0
    assert project.roll_out().exit_code == 0
    assert project.upstream.git("cat-file", "-s", "main:old.txt") == "6"


def test_files_are_checked_out_again_when_their_attributes_change(project):
    checks = {"endings": "test $(wc -c < README.md) = 7"}
    assert project.checked(checks=checks).exit_code == 0
    project.move_upstream({".gitattributes": "*.md text eol=crlf\n"})

    assert project.checked(checks=checks).outcome == (1, "CHECK_FAILED")


def test_a_commit_with_a_latin1_message_is_not_listed_as_dropped(project, tmp_path):
    raw = project.checkout.git("cat-file", "commit", "HEAD").replace("Add the feature", "déjà vu")
    (tmp_path / "raw").write_bytes(raw.encode("latin-1") + b"\n")
    project.checkout.git("reset", "--hard", project.checkout.git("hash-object", "-w", "-t", "commit", tmp_path / "raw"))
    project.move_upstream({"later.txt": "later\n"})

    answer = project("port")

    assert [commit["subject"] for commit in answer["commits"]] == ["déjà vu"]
    assert answer["dropped"] == []


def test_a_rollout_works_where_git_refuses_implicit_bare_repositories(project, tmp_path):
    wrapper = tmp_path / "bin/git"
    wrapper.parent.mkdir()
    wrapper.write_text(
        "#!/bin/sh\n"
        "env | grep -qi '^GIT_CONFIG_KEY_[0-9]*=safe.bareRepository' || set -- -c safe.bareRepository=explicit \"$@\"\n"
        f'exec {shutil.which("git")} "$@"\n'
    )
    wrapper.chmod(0o755)
    project.move_upstream({"later.txt": "later\n"})
    project.playbook(forge=LOCAL)
    path = f"{wrapper.parent}:{os.environ['PATH']}"

    assert project("rehearse", PATH=path).exit_code == 0
    assert project.roll_out(PATH=path).exit_code == 0


def test_transport_settings_from_a_conditional_include_are_used(project, tmp_path):
    home = Repo(tmp_path / "home")
    home.write("work.inc", f'[url "{project.upstream.path}"]\ninsteadOf = work:widget\n')
    home.write(".gitconfig", f'[includeIf "gitdir:{project.checkout.path}/"]\npath = ~/work.inc\n')
    project.playbook(upstream={"remote": "work:widget"})

    assert project("port", HOME=str(home.path)).outcome == (0, "PORTED")


@pytest.fixture
def signing_key(project, tmp_path):
    if not shutil.which("ssh-keygen"):
        pytest.skip("ssh-keygen is not installed")
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "signers").write_text(f"tester@localhost {key.with_suffix('.pub').read_text()}")
    for name, value in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "true")):
        project.checkout.git("config", name, value)
    return key


def test_the_pushed_commits_are_signed_if_the_users_git_signs(project, signing_key, tmp_path):
    project.checkout.commit("Second\n\nWith a body.\n", {"src/second.txt": "second\n"})
    project.move_upstream({"later.txt": "later\n"})
    project.playbook(forge=LOCAL)

    head = project("run")["head"]

    signers = f"gpg.ssh.allowedSignersFile={tmp_path / 'signers'}"
    assert project.upstream.git("-c", signers, "log", "--format=%G?", "main..rollproof/feature").split() == ["G", "G"]
    log = ("log", "-2", "--format=%an %ae %ad %B")
    assert project.upstream.git(*log, head) == project.checkout.git(*log)
    signing_key.unlink()
    assert project("port", "--discard")["head"] == head


def test_a_port_that_cannot_be_signed_does_not_pass(project, signing_key):
    signing_key.unlink()

    assert project("port").outcome == (3, "SIGNING_FAILED")


def test_signatures_that_a_port_drops_are_mentioned(project, signing_key):
    project.checkout.commit("Signed", {"src/signed.txt": "signed\n"})
    project.checkout.git("config", "commit.gpgSign", "false")
    project.move_upstream({"later.txt": "later\n"})

    assert "signatures were dropped" in project("port")["summary"]
