"""port: fetch upstream now, and replay the change onto it in our own clone."""

from collections import Counter

from rollproof_evidence.errors import RollproofError
from rollproof_evidence.record import Subject
from rollproof_evidence.verdict import Verdict
from rollproof_playbooks.checks.command_runner import CommandRunner
from rollproof_playbooks.details import PortDetails, PortedCommit
from rollproof_playbooks.git import commit_selection, port_state, user_repo
from rollproof_playbooks.git.port_state import PortState
from rollproof_playbooks.git.rebase import Rebase, forget_resolutions
from rollproof_playbooks.outcome import Outcome, Step, StepFailedError
from rollproof_playbooks.rollout.requirements import definition_digest
from rollproof_playbooks.rollout.rollout import Rollout
from rollproof_playbooks.rollout.status import RolloutStatus
from rollproof_runtime.git import Git, readable

_EMPTIED = "empty or skipped after a conflict was resolved"


def run(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    playbook, clone, worktree = rollout.playbook, rollout.clone, rollout.worktree
    source = user_repo.resolve_source(rollout.file.repository, playbook.change.source)
    url = user_repo.remote_url(rollout.file.repository, playbook.upstream.remote)
    clone.ensure()
    commands.command_lines.append(f"git fetch {url} {playbook.upstream.branch}")
    base = clone.fetch_branch(url, playbook.upstream.branch)
    clone.fetch_source(source)

    inputs = (base, str(source), definition_digest(playbook, Step.PORT))
    earlier, work = port_state.read(worktree), port_state.find_user_changes(worktree)
    if earlier and (earlier.base, earlier.source, earlier.definition) == inputs:
        if earlier.head:
            if not work:
                worktree.check_out(earlier.head, known_clean=True)
            return _judge(rollout, earlier, commands)
        if work:
            return _stopped(rollout, earlier, "Your resolution is still there.")
    if work and earlier and not earlier.head:
        advice = "Finish it with `rollproof port --continue`, or drop it with `rollproof port --discard`."
        raise StepFailedError("WORKTREE_DIRTY", f"{worktree.path} has {work}. {advice}")
    port_state.abandon(worktree)

    chosen = commit_selection.select(clone.git, base, source, playbook.change)
    attempt = PortState(
        base=base,
        source=str(source),
        definition=inputs[2],
        picks=chosen.picks,
        dropped=chosen.dropped,
        excluded=tuple(sorted(chosen.excluded)),
    )
    if not chosen.picks or _is_on_top_already(clone.git, attempt):
        head = source.tip if chosen.picks else base
        worktree.check_out(head, known_clean=not work)
        return _finish(rollout, attempt, head, commands)
    worktree.check_out(base, known_clean=not work)
    attempt.write(port_state.state_path(worktree))
    rebase = Rebase(worktree, source.tip)
    return _after_rebase(rollout, attempt, rebase, rebase.start(list(chosen.picks.values())), commands)


def resume(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """port --continue"""
    attempt = port_state.read(rollout.worktree)
    if attempt is None or attempt.untouched is None or attempt.head or not rollout.worktree.path.exists():
        raise RollproofError("NO_CONFLICT", "No port is stopped at a conflict. Run `rollproof port`.")
    if attempt.definition != definition_digest(rollout.playbook, Step.PORT):
        message = "The playbook's upstream or change was edited during this port. Undo that, or use --discard."
        raise RollproofError("PLAYBOOK_CHANGED", message)
    rebase = Rebase(rollout.worktree, attempt.tip)
    if unresolved := rebase.conflicts():
        stopped = attempt.model_copy(update={"conflicts": unresolved})
        return _stopped(rollout, stopped, "They are not marked as resolved.")
    if unstaged := rebase.unstaged():
        return _stopped(rollout, attempt, f"Edits to {_listed(unstaged)} are not staged.")
    touched = rollout.worktree.git.fields("diff-index", "--cached", "--name-only", "-z", attempt.base)
    if marked := rebase.with_markers(touched, [attempt.base, attempt.tip]):
        return _stopped(rollout, attempt, f"Conflict markers are left in {_listed(marked)}.")
    if not rebase.is_stopped() and rollout.worktree.git.commit("HEAD") == attempt.base:
        raise RollproofError("NO_CONFLICT", "The rebase was aborted. Run `rollproof port --discard`.")
    resolved = attempt.model_copy(update={"resolved_by_hand": (*attempt.resolved_by_hand, *attempt.conflicts)})
    return _after_rebase(rollout, resolved, rebase, rebase.resume(attempt.conflicts), commands)


def discard(rollout: Rollout, status: RolloutStatus, commands: CommandRunner) -> Outcome:
    """port --discard"""
    port_state.abandon(rollout.worktree)
    rollout.worktree.discard()
    port_state.state_path(rollout.worktree).unlink(missing_ok=True)
    forget_resolutions(rollout.clone.path)
    return run(rollout, status, commands)


def _is_on_top_already(git: Git, attempt: PortState) -> bool:
    """Then the user's own commits, with their signatures, are the port."""
    own = git.line("rev-list", "--reverse", f"{attempt.base}..{attempt.tip}").split()
    return own == list(attempt.picks.values()) and git.is_ancestor(attempt.base, attempt.tip)


def _after_rebase(
    rollout: Rollout, attempt: PortState, rebase: Rebase, conflicts: dict[str, str], commands: CommandRunner
) -> Outcome:
    attempt = attempt.model_copy(update={"conflicts": conflicts, "reused": (*attempt.reused, *rebase.reused)})
    if not conflicts:
        head = rollout.worktree.git.line("rev-parse", "HEAD")
        rollout.worktree.update_state(placed=head)
        return _finish(rollout, attempt, head, commands)
    attempt = attempt.model_copy(update={"untouched": rebase.fingerprint()})
    attempt.write(port_state.state_path(rollout.worktree))
    subject = _commits(rollout.clone.git, [rebase.stopped_at()])[0][0].subject
    return _stopped(rollout, attempt, f'It stopped at "{subject}".')


def _stopped(rollout: Rollout, attempt: PortState, remark: str) -> Outcome:
    summary = (
        f"Conflicts in {_listed(list(attempt.conflicts))}. {remark} Resolve them in {rollout.worktree.path}, "
        "`git add` them, and run `rollproof port --continue`."
    )
    return Outcome(
        Verdict.FAIL, "PORT_CONFLICT", summary, _details(rollout, attempt), subject=Subject(base=attempt.base)
    )


def _finish(rollout: Rollout, attempt: PortState, head: str, commands: CommandRunner) -> Outcome:
    rollout.clone.keep_commit(head)
    attempt = attempt.model_copy(update={"head": head})
    attempt.write(port_state.state_path(rollout.worktree))
    return _judge(rollout, attempt, commands)


def _judge(rollout: Rollout, attempt: PortState, commands: CommandRunner) -> Outcome:
    git, base, head = rollout.clone.git, attempt.base, str(attempt.head)
    subject = rollout.clone.subject(head, base)
    ported = _commits(git, git.line("rev-list", "--reverse", f"{base}..{head}").split())
    # A pick that came out empty is gone. The others are known by their author, date and message.
    dropped, left = dict(attempt.dropped), Counter(identity for _, identity in ported)
    for commit, identity in _commits(git, list(attempt.picks)):
        left[identity] -= 1
        if left[identity] < 0:
            dropped[commit.commit] = (
                _EMPTIED if attempt.resolved_by_hand or attempt.reused else commit_selection.ALREADY_UPSTREAM
            )
    details = _details(rollout, attempt).model_copy(
        update={
            "commits": tuple(commit for commit, _ in ported),
            "dropped": tuple(
                c.model_copy(update={"reason": dropped[c.commit]}) for c, _ in _commits(git, list(dropped))
            ),
        }
    )
    forbidden = commit_selection.forbidden_paths(git, [c.commit for c, _ in ported], rollout.playbook.change)
    leaked = {path for paths in forbidden.values() for path in paths}
    if not git.is_ancestor(base, head):
        code, summary = "NOT_ON_UPSTREAM", "The worktree's HEAD is not on top of upstream."
    elif leaked:
        code, summary = "EXCLUDED_PATH", f"The port changes {_listed(list(leaked))}, which the playbook keeps out."
    elif subject.tree == rollout.clone.subject(base, None).tree:
        code, summary = "NOTHING_TO_PORT", f"{rollout.playbook.change.source} leaves nothing that upstream lacks."
    else:
        commands.store_blob("port.patch", git.run("diff-tree", "--patch", "--binary", "--find-renames", base, head))
        summary = f"{len(ported)} commit{'s' * (len(ported) != 1)} on {base[:12]}, as {head[:12]}."
        summary += f" Dropped {len(dropped)}: {', '.join(sorted(set(dropped.values())))}." if dropped else ""
        summary += f" Reused the resolution of {_listed(list(set(attempt.reused)))}." if attempt.reused else ""
        has_lfs = b"filter=lfs" in git.attempt("cat-file", "blob", f"{head}:.gitattributes").output
        summary += " Git LFS files are checked out as pointers." * has_lfs
        details = details.model_copy(update={"head": head, "tree": subject.tree, "lfs_pointers": has_lfs})
        return Outcome(Verdict.PASS, "PORTED", summary, details, subject=subject)
    if code != "NOTHING_TO_PORT":
        port_state.state_path(rollout.worktree).unlink()
    return Outcome(Verdict.FAIL, code, summary, details, subject=Subject(base=base))


def _details(rollout: Rollout, attempt: PortState) -> PortDetails:
    return PortDetails(
        base=attempt.base,
        source=attempt.source,
        worktree=readable(str(rollout.worktree.path)),
        conflicts=tuple(map(readable, sorted(attempt.conflicts))),
        excluded=tuple(map(readable, attempt.excluded)),
        resolved_by_hand=tuple(map(readable, dict.fromkeys(attempt.resolved_by_hand))),
        reused_resolutions=tuple(map(readable, dict.fromkeys(attempt.reused))),
    )


def _commits(git: Git, commits: list[str]) -> list[tuple[PortedCommit, str]]:
    if not commits:
        return []
    log = ("log", "-z", "--no-walk=unsorted", "--stdin", "--format=%H%n%at %ae%n%s")
    found = [readable(entry).split("\n", 2) for entry in git.fields(*log, stdin="\n".join(commits).encode())]
    return [(PortedCommit(commit=commit, subject=subject), f"{author} {subject}") for commit, author, subject in found]


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
    return ", ".join(map(readable, sorted(paths)[:5])) + more
