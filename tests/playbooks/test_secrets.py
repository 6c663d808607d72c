"""A secret stops the rollout before the push, and redaction never changes a verdict."""

import base64
from pathlib import Path

import pytest

KEY = "made-up-key-0123456789"
TOKEN = "ghp_" + "a1B2" * 9
PRIVATE_KEY = "-----BEGIN " + "PRIVATE KEY-----\n" + ("MIIE" * 16 + "\n") * 3 + "-----END PRIVATE KEY-----\n"
LOCAL = {"kind": "local"}


def stored_files_with(home, text):
    return [path for path in home.rglob("evidence/*/*") if text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("path", "content", "name"),
    [
        ("settings.py", f"KEY = '{KEY}'\n", "settings.py:OPENAI_API_KEY"),
        ("secret.yaml", base64.b64encode(f"user:{KEY}".encode()), "secret.yaml:OPENAI_API_KEY"),
        ("süd dir/blob.bin", f"\0\1{TOKEN}\0", "süd dir/blob.bin:github-token"),
        ("id.pem", PRIVATE_KEY, "id.pem:private-key"),
        ("db.conf", "url = postgres://app:" + "k3y9Zq77x@db.internal/app\n", "db.conf:url-password"),
    ],
    ids=["variable", "base64", "binary file", "private key", "password in a URL"],
)
def test_a_secret_in_any_commit_stops_the_rollout_before_the_push(project, home, path, content, name):
    project.checkout.commit("Add it", {path: content})
    project.checkout.commit("Remove it", {path: None})
    project.playbook(forge=LOCAL)

    answer = project("run", OPENAI_API_KEY=KEY)

    assert answer.outcome == (1, "SECRET_IN_CHANGE")
    assert name in answer.step("port")["summary"]
    assert project.upstream.git("branch", "--list", "rollproof/*") == ""
    assert stored_files_with(home, KEY) == []


def test_a_secret_in_a_commit_message_stops_the_rollout(project):
    project.checkout.commit(f"Use it\n\ncommit {TOKEN}", {"a.txt": "a\n"})

    assert "(message):github-token" in project("port")["summary"]


def test_a_secret_that_only_the_pushing_process_knows_stops_the_push(project):
    project.checkout.commit("Add it", {"settings.py": f"KEY = '{KEY}'\n"})
    assert project.checked(forge=LOCAL).exit_code == 0

    assert project("pr", OPENAI_API_KEY=KEY).outcome == (1, "SECRET_IN_CHANGE")


def test_a_named_false_alarm_is_allowed_and_listed_in_the_review(project):
    project.checkout.commit("Add a fixture", {"tests/key.pem": PRIVATE_KEY})
    project.playbook(change={"source": "change", "allowSecrets": ["tests/key.pem:private-key"]})
    assert project("run").exit_code == 0
    assert "tests/key.pem:private-key" in " ".join(project("review")["review"]["leftOut"])

    project.checkout.commit("Add a real one", {"deploy/key.pem": PRIVATE_KEY})

    assert project("run").outcome == (1, "SECRET_IN_CHANGE")


def test_examples_and_what_upstream_already_has_are_not_secrets(project):
    project.move_upstream({"fixture.txt": f"{TOKEN}\n"})
    examples = (
        "postgres://user:password@localhost/app https://x-access-token:${TOKEN}@example.test ?token=<your token>\n"
        'connect(password=args.password2, token=next_token)\nHEADER = "-----BEGIN PRIVATE KEY-----"\n'
    )
    project.checkout.commit("Explain it", {"docs/guide.md": examples, "copy.txt": f"{TOKEN}\n"})

    assert project("port").outcome == (0, "PORTED")


def test_a_password_that_is_also_a_name_changes_no_verdict(project):
    project.move_upstream({"test.sh": "echo postgres is not supported; exit 1\n"})
    project.checkout.git("pull", "--rebase", "upstream", "main")
    project.checkout.commit("Support postgres", {"test.sh": "echo postgres works\n"})
    project.playbook(
        name="postgres-support",
        forge=LOCAL | {"requiredChecks": ["postgres"]},
        checks={"postgres": "sh test.sh"},
        witnesses={"it": {"run": "sh test.sh", "failsWith": "postgres is not supported"}},
        criteria=[{"text": "It works with postgres.", "checks": ["postgres"]}],
    )

    answer = project.roll_out(POSTGRES_PASSWORD="postgres")

    assert answer.exit_code == 0
    check = next(item for item in answer.step("check")["checks"] if item["name"] == "postgres")
    assert answer.blob(check["log"]) == "[redacted] works\n"
    assert project("evidence.verify").exit_code == 0


def test_a_servers_own_log_file_is_redacted(deployment, project, home):
    runtime = deployment.runtime()
    reload = {"run": f"echo the key is $SERVICE_API_KEY; {runtime['reload']}", "env": {"SERVICE_API_KEY": KEY}}
    project.playbook(forge=LOCAL, runtime=runtime | {"reload": reload})

    assert project.roll_out().exit_code == 0

    (log,) = Path(home).rglob("reload.log")
    assert "the key is [redacted]" in log.read_text()


def test_a_private_key_that_replaces_a_placeholder_stops_the_rollout(project):
    header, *_, footer = PRIVATE_KEY.splitlines()
    project.move_upstream({"key.pem": f"{header}\nput it here\n{footer}\n"})
    project.checkout.git("pull", "--rebase", "upstream", "main")
    project.checkout.commit("Fill it in", {"key.pem": PRIVATE_KEY})

    assert project("port").outcome == (1, "SECRET_IN_CHANGE")
