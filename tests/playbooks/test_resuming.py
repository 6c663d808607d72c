"""From a dirty checkout through a fork's pull request to a verified E2E, killed wherever it can be."""

import json
import time
from pathlib import Path

CALLS = [{"tool": "new", "arguments": {"a": 1, "b": 2}, "expect": {"sum": 3}}]


def test_a_rollout_that_is_killed_everywhere_has_one_pr_one_merge_and_one_reload(github, deployment, project, tmp_path):
    deployment.start()
    project.checkout.commit("Add a tool", {"tools.txt": "old new\n"})
    project.checkout.write("tools.txt", "uncommitted\n")
    project.move_upstream({"meanwhile": "x\n"})
    before = project.checkout.everything()
    deeds = f'install "$ROLLPROOF_COMMIT"; stop; touch {tmp_path}/reloading; sleep 0.3; start'
    project.playbook(
        forge=github.forge,
        checks={"unit": "grep -q new tools.txt"},
        runtime=deployment.runtime(reload=deployment.script(deeds)),
        schema={"require": "new.a"},
        e2e={"calls": CALLS},
    )
    records, killed_at = Path(project("status")["evidenceDir"], "records"), set()
    for name in ("push", "pulls_create", "pulls_update", "graphql", "pulls_merge"):
        github.after[name].append(lambda name=name: (killed_at.add(name), run.kill(), run.wait()))

    def reached():
        """The steps that have a record, but the reload only once its command is under way, and again at its end."""
        steps = [path.stem.partition("-")[2] for path in records.glob("*.json")]
        found = {step for step in steps if step != "reload" or steps.count(step) > 2}
        return found | {path.name for path in tmp_path.glob("reloading")}

    exits = []
    while exits[-1:] != [0]:
        with project.spawn("run") as run:
            while run.poll() is None:
                if new := reached() - killed_at:
                    killed_at |= new
                    run.kill()
                time.sleep(0.002)
        exits.append(run.returncode)
        assert run.returncode in (-9, 0, 4), json.dumps(project("status").json)
        if run.returncode == 4:
            assert project.approve().exit_code == 0

    assert killed_at >= {"push", "pulls_create", "graphql", "pulls_merge", "reloading", "schema"}
    assert exits.count(-9) >= 12  # A busy machine may let two records pass as one boundary.
    assert [github.count(name) for name in ("push", "pulls_create", "pulls_merge")] == [1, 1, 1]
    assert deployment.installs == [deployment.first, project.upstream.head] == [deployment.first, deployment.version()]
    assert project("status").exit_code == 0
    assert project("evidence.verify").exit_code == 0
    assert project.checkout.everything() == before
