"""Watch a workspace during a turn, to prove a scope violation as early as possible.

File events say where to look, and the scanner decides what changed. A change counts once it has settled: after a
moment for a file that git or an editor may be putting back, and after longer for a file that may be temporary.
"""

import os
import time

from rollproof_runtime.agents import attribution
from rollproof_runtime.workspace import scope
from rollproof_runtime.workspace.files import get_size
from rollproof_runtime.workspace.observation import ChangeKind
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import Bounds, Judgment, ScopeState
from rollproof_runtime.workspace.watch import FileWatcher

_SHORT_SETTLE_SECONDS = 0.01
_LONG_SETTLE_SECONDS = 0.5

# The pause between two full scans has a minimum, and grows with the time that a scan takes.
_MIN_PAUSE_SECONDS_WITHOUT_EVENTS = 0.1
_PAUSE_FACTOR_WITHOUT_EVENTS = 4
# With events, scans are still needed for writes that raise no event in the workspace, such as through a hard link.
_MIN_PAUSE_SECONDS_WITH_EVENTS = 5.0
_PAUSE_FACTOR_WITH_EVENTS = 300


class ScopeMonitor:
    """The worker's changes so far, and whether they stay within the contract. Times are from `time.monotonic`."""

    def __init__(
        self,
        scanner: WorkspaceScanner,
        watch: FileWatcher,
        bounds: Bounds,
        foreign: dict[str, str],
        scan_seconds: float,
    ) -> None:
        self.changed: dict[str, ChangeKind] = {}
        self.scope = ScopeState.UNKNOWN
        self._scanner = scanner
        self._watch = watch
        self._bounds = bounds
        self._foreign = foreign
        self._top_prefix = os.path.join(scanner.baseline.top, "")
        self._first_seen_at: dict[str, float] = {}
        self._open_files: dict[str, float] = {}
        """The files that are open for writing, each with the time at which to check it even if it is still open."""
        self._last_scan_at = time.monotonic()
        self._scan_seconds = scan_seconds
        self._next_settle_at = float("inf")
        self._watch_git_folders()
        self._judge(time.monotonic())

    @property
    def mechanism(self) -> str:
        return "scan" if self._watch.descriptor is None else "events"

    def next_check_at(self) -> float:
        """Return the time at which `check` has work to do, if no event comes first."""
        return min(self._next_scan_at(), self._next_settle_at, *self._open_files.values())

    def check(self) -> Judgment | None:
        """Process the pending events, scan if a scan is due, and return the violation if one is proven."""
        now = time.monotonic()
        events = self._watch.read()
        for path in events.writing:
            self._open_files.setdefault(path.removeprefix(self._top_prefix), now + _LONG_SETTLE_SECONDS)
        for absolute_path in events.removed:
            path = absolute_path.removeprefix(self._top_prefix)
            if self.changed.get(path) is ChangeKind.NEW:
                self._first_seen_at.pop(path, None)
        paths = {path.removeprefix(self._top_prefix) for path in events.finished}
        paths |= {path for path, check_at in self._open_files.items() if check_at <= now}
        for path in paths:
            self._open_files.pop(path, None)

        if events.lost or now >= self._next_scan_at():
            if events.lost:
                self._open_files.clear()
            self._scanner.scan()
            self._last_scan_at = time.monotonic()
            self._scan_seconds = self._last_scan_at - now
        else:
            self._scanner.scan_paths(paths)
            if events.in_git:
                self._watch_git_folders()
                self._scanner.read_git()
        violation = self._judge(now)
        if violation is None:
            return None
        return self._confirm(violation, now)

    def _confirm(self, violation: Judgment, now: float) -> Judgment | None:
        """Read the offending paths once more, and return the violation that still holds."""
        self._scanner.scan_paths(list(self.changed) if violation.too_many else violation.unexpected)
        if not all(map(self._scanner.differs_on_disk, violation.unexpected)):
            self._scanner.read_git()
        return self._judge(now)

    def _judge(self, now: float) -> Judgment | None:
        """Update `changed` and `scope`, and return the violation among the changes that have settled."""
        observation = self._scanner.observation()
        self.changed = attribution.worker_changes(self._scanner, observation, self._foreign)
        seen_at = time.monotonic()
        self._first_seen_at = {path: self._first_seen_at.get(path, seen_at) for path in self.changed}
        settles_at = {
            path: self._first_seen_at[path] + self._settle_seconds(path, change)
            for path, change in self.changed.items()
        }
        self._next_settle_at = min((at for at in settles_at.values() if at > now), default=float("inf"))
        # A file that is open for writing may be half-way back to its original content.
        settled = {
            path: change
            for path, change in self.changed.items()
            if settles_at[path] <= now and (change is ChangeKind.NEW or path not in self._open_files)
        }
        workspace = self._scanner.baseline.workspace
        judgment = scope.judge(settled, self._bounds, workspace, unknown=False)
        if judgment.state is ScopeState.SCOPE_VIOLATION:
            self.scope = ScopeState.SCOPE_VIOLATION
            return judgment
        with_unsettled = scope.judge(self.changed, self._bounds, workspace, unknown=bool(observation.unknown))
        self.scope = ScopeState.WITHIN_SCOPE if with_unsettled.state is ScopeState.WITHIN_SCOPE else ScopeState.UNKNOWN
        return None

    def _settle_seconds(self, path: str, change: ChangeKind) -> float:
        """Return how long a change must last before it counts."""
        if change is ChangeKind.NEW or (change is ChangeKind.PROTECTED and self._scanner.stamp_before(path) is None):
            return _LONG_SETTLE_SECONDS
        # With no events to say that a file is still open, a file that has shrunk may be half written.
        if self._watch.descriptor is None and self._has_shrunk(path):
            return _LONG_SETTLE_SECONDS
        return _SHORT_SETTLE_SECONDS

    def _has_shrunk(self, path: str) -> bool:
        stamp_before = self._scanner.stamp_before(path)
        stamp_now = self._scanner.stamp_now(path)
        if not stamp_before or not stamp_now:
            return False
        return get_size(stamp_now) < get_size(stamp_before)

    def _next_scan_at(self) -> float:
        if self._watch.descriptor is None:
            pause = max(_MIN_PAUSE_SECONDS_WITHOUT_EVENTS, _PAUSE_FACTOR_WITHOUT_EVENTS * self._scan_seconds)
        else:
            pause = max(_MIN_PAUSE_SECONDS_WITH_EVENTS, _PAUSE_FACTOR_WITH_EVENTS * self._scan_seconds)
        return self._last_scan_at + pause

    def _watch_git_folders(self) -> None:
        for origin in self._scanner.baseline.origins:
            git_dir = origin.repository.git_dir
            common_dir = origin.repository.common_dir
            for folder in (git_dir, f"{git_dir}/logs", common_dir, f"{common_dir}/refs/heads", *origin.hooks):
                self._watch.add_git(folder)
