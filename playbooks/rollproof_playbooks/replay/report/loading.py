"""Reading a plan's results for its report."""

from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.report import rows, summary
from rollproof_playbooks.replay.trials import results
from rollproof_playbooks.replay.trials.plan import Plan


def gather(plan: Plan, folders: list[Path], imports: list[Path]) -> summary.Summary:
    for folder in folders:
        if not results.chains([folder]):
            raise RollproofError("NO_EVIDENCE", f"{folder} holds no results of replay.run.")
    own = [rows.of_standing(plan, standing) for standing in results.read(plan, folders or [plan.folder]).values()]
    return summary.summarize(plan, [*own, *rows.imported(plan, imports)])
