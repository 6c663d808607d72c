"""Loading a plan's results and summarizing them as a report."""

from pathlib import Path

from rollproof_evidence.errors import RollproofError
from rollproof_playbooks.replay.report import rows, summary
from rollproof_playbooks.replay.trials import results
from rollproof_playbooks.replay.trials.plan import ReplayPlan


def load_report(plan: ReplayPlan, folders: list[Path], imports: list[Path]) -> summary.ReplayReport:
    """Build the report from result folders and imported files. With no folders, the plan's default folder is read."""
    for folder in folders:
        if not results.find_chains([folder]):
            raise RollproofError("NO_EVIDENCE", f"{folder} contains no results of replay.run.")
    statuses = results.read_trial_statuses(plan, folders or [plan.folder])
    own_rows = [rows.row_for_trial(plan, status) for status in statuses.values()]
    return summary.summarize(plan, [*own_rows, *rows.read_imported_rows(plan, imports)])
