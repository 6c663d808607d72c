"""Reading a plan's results for its report."""

from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.report import rows, summary
from rollproof_playbooks.replay.trials import results
from rollproof_playbooks.replay.trials.plan import ReplayPlan


def load_report(plan: ReplayPlan, folders: list[Path], imports: list[Path]) -> summary.ReplayReport:
    for folder in folders:
        if not results.find_chains([folder]):
            raise RollproofError("NO_EVIDENCE", f"{folder} holds no results of replay.run.")
    own = [
        rows.row_for_trial(plan, status)
        for status in results.read_trial_statuses(plan, folders or [plan.folder]).values()
    ]
    return summary.summarize(plan, [*own, *rows.read_imported_rows(plan, imports)])
