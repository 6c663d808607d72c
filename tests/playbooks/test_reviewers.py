"""People other than the machine: one who attests, and a second one who has only the exported evidence."""

import json

import pytest

from tests.support.projects import rollproof, typing

KEYS = {"forge": {"kind": "local"}, "checks": {"unit": {"run": "true", "env": {"API_TOKEN": "declared-secret"}}}}


@pytest.fixture
def reviewer(tmp_path):
    """Another home, with no repository."""
    (tmp_path / "reviewer").mkdir()
    own = {"HOME": str(tmp_path / "reviewer"), "ROLLPROOF_HOME": "", "cwd": tmp_path / "reviewer"}
    return lambda *arguments, **options: rollproof(*arguments, **own, **options)


def test_an_export_verifies_and_renders_elsewhere_and_knows_when_it_is_stale(project, reviewer, tmp_path):
    project.playbook(**KEYS)
    head, archive, page = project("run")["head"], tmp_path / "evidence.zip", tmp_path / "report.html"
    digest = project("evidence.export", "--out", archive)["digest"]
    report = ("evidence.report", "--dir", archive, "--expect-head", digest, "--out", page)
    assert reviewer(*report).outcome == (3, "UNTRUSTED_KEY")
    assert "not trusted" in page.read_text()

    (tmp_path / "signer.pub").write_text(rollproof("evidence.key")["publicKey"])
    reviewer("evidence.trust", "--key", tmp_path / "signer.pub")
    answer = reviewer(*report, PATH="/nowhere")
    assert answer.exit_code == 0
    assert answer["head"] == head
    assert answer["review"] == project("evidence.report")["review"]
    assert "declared-secret" not in page.read_text()

    project.playbook(**KEYS | {"checks": {"unit": "true", "more": "true"}})
    project("evidence.export", "--out", archive)
    answer = reviewer(*report)
    assert answer["state"] == "STALE"
    assert answer["verification"]["laterRecords"] == ["000009-review.json"]


def test_a_second_person_signs_an_approval_of_the_export(project, reviewer, tmp_path):
    project.playbook(**KEYS, approval={"allowSelf": False})
    head, archive, signed = project("run")["head"], tmp_path / "evidence.zip", tmp_path / "approval.json"
    project("evidence.export", "--out", archive)
    (tmp_path / "signer.pub").write_text(rollproof("evidence.key")["publicKey"])
    sign = ("approve", "--dir", archive, "--out", signed)
    with typing(head) as terminal:
        assert rollproof(*sign, stdin=terminal).outcome == (2, "BAD_CALL")
        assert reviewer(*sign, stdin=terminal).outcome == (3, "UNTRUSTED_KEY")
        assert reviewer(*sign, "--key", tmp_path / "signer.pub").outcome == (4, "NO_TERMINAL")
        assert reviewer(*sign, "--key", tmp_path / "signer.pub", stdin=terminal).exit_code == 0

    assert project("approve", "--approval", signed).outcome == (3, "UNTRUSTED_KEY")
    (tmp_path / "reviewer.pub").write_text(reviewer("evidence.key")["publicKey"])
    rollproof("evidence.trust", "--key", tmp_path / "reviewer.pub")
    envelope = json.loads(signed.read_text())
    signed.write_text(json.dumps(envelope | {"payload": "e30="}))
    assert project("approve", "--approval", signed).outcome == (2, "BAD_APPROVAL")
    signed.write_text("\ufeff" + json.dumps(envelope, indent=2), newline="\r\n")
    approval = project("approve", "--approval", signed)
    assert approval.exit_code == 0
    assert approval["selfApproval"] is False

    project.playbook(**KEYS | {"checks": {"unit": "false"}})
    project("check")
    project.playbook(**KEYS, approval={"allowSelf": False})
    assert project("run").exit_code == 4
    assert "before a failure" in project("approve", "--approval", signed).text
    project.playbook(**KEYS | {"checks": {}}, approval={"allowSelf": False})
    assert project("run").exit_code == 4
    assert "earlier playbook" in project("approve", "--approval", signed).text
    project.checkout.commit("More", {"more": "x\n"})
    assert project("run").exit_code == 4
    assert "another head" in project("approve", "--approval", signed).text


def test_a_person_attests_a_criterion_for_one_head(project):
    project.playbook(
        **KEYS, criteria=[{"text": "Tested.", "checks": "unit"}, {"text": "It reads well.", "attest": True}]
    )

    def attest(*flags, **options):
        with typing(project.checkout.head) as terminal:
            return project("attest", *flags, stdin=terminal, **options)

    def state():
        return project("review")["review"]["criteria"][1]["verdict"]

    assert project("rehearse").exit_code == 0
    answer = project("run")
    assert answer.outcome == (3, "REVIEW_NOT_PASSED")
    assert answer["next"].split()[1] == "attest"
    assert state() == "UNKNOWN"
    assert project("attest").outcome == (4, "NO_TERMINAL")
    assert attest("--criterion", "1").exit_code == 2
    assert attest(ROLLPROOF_MARK="a-worker").outcome == (2, "MARKED_CALLER")
    assert attest("--note", "Read it twice")["attester"] == "Tester <tester@localhost>"
    assert project("run").exit_code == 4
    project.approve()
    assert attest("--criterion", "READS", "--deny").exit_code == 1
    assert project("merge").exit_code == 1
    assert state() == "FAIL"
    attest()
    project.checkout.commit("More", {"more": "x\n"})
    assert project("run").exit_code == 3
    assert state() == "STALE"
