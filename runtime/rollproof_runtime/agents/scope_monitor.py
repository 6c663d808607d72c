"""Watching a workspace during a turn, to prove a violation as early as it can be proved.

Events say where to look, and the survey decides. A change counts once it has lasted: a moment
for a file that git or an editor may be putting back, longer for one that may be temporary.
"""

import os
import time

from rollproof_runtime.agents import attribution
from rollproof_runtime.workspace import scope
from rollproof_runtime.workspace.observation import ChangeKind
from rollproof_runtime.workspace.scanner import WorkspaceScanner
from rollproof_runtime.workspace.scope import Bounds, Judgment, ScopeState
from rollproof_runtime.workspace.watch import Watch

CONFIRM_SECONDS = 0.01
SETTLE_SECONDS = 0.5
# Seconds between scans: at least the first figure, and the second times as long as a scan takes.
_WITHOUT_EVENTS = (0.1, 4)
_WITH_EVENTS = (5.0, 300)  # For writes that raise no event here, such as through a hard link.


class ScopeMonitor:
    def __init__(
        self, scanner: WorkspaceScanner, watch: Watch, bounds: Bounds, foreign: dict[str, str], scan_cost: float
    ) -> None:
        self.changed: dict[str, ChangeKind] = {}
        self.state = ScopeState.UNKNOWN
        self._scanner = scanner
        self._watch = watch
        self._bounds = bounds
        self._foreign = foreign
        self._top = os.path.join(scanner.baseline.top, "")
        self._since: dict[str, float] = {}
        self._writing: dict[str, float] = {}
        self._scanned, self._scan_cost = time.monotonic(), scan_cost
        self._next_ripe: float | None = None
        self._watch_git()
        self._judge(time.monotonic())

    @property
    def mechanism(self) -> str:
        return "scan" if self._watch.descriptor is None else "events"

    def due(self) -> float:
        """When `check` has something to do, should no event come first."""
        return min(self._next_scan(), self._next_ripe or float("inf"), *self._writing.values())

    def check(self) -> Judgment | None:
        """Returns a violation that is proven."""
        now = time.monotonic()
        events = self._watch.read()
        for path in events.writing:
            self._writing.setdefault(path.removeprefix(self._top), now + SETTLE_SECONDS)
        for path in (each.removeprefix(self._top) for each in events.removed):
            if self.changed.get(path) is ChangeKind.NEW:
                self._since.pop(path, None)
        paths = {path.removeprefix(self._top) for path in events.finished}
        paths |= {path for path, due in self._writing.items() if due <= now}
        for path in paths:
            self._writing.pop(path, None)

        if events.lost or now >= self._next_scan():
            if events.lost:
                self._writing.clear()
            self._scanner.scan()
            self._scanned = time.monotonic()
            self._scan_cost = self._scanned - now
        else:
            self._scanner.look(paths)
            if events.in_git:
                self._watch_git()
                self._scanner.read_git()
        if (found := self._judge(now)) is None:
            return None
        self._scanner.look(list(self.changed) if found.too_many else found.unexpected)
        if not all(map(self._scanner.has_other_content, found.unexpected)):
            self._scanner.read_git()
        return self._judge(now)

    def _judge(self, now: float) -> Judgment | None:
        seen = self._scanner.observation()
        self.changed = attribution.worker_changes(self._scanner, seen, self._foreign)
        found_at = time.monotonic()
        self._since = {path: self._since.get(path, found_at) for path in self.changed}
        ripe_at = {path: self._since[path] + self._patience(path, change) for path, change in self.changed.items()}
        self._next_ripe = min((at for at in ripe_at.values() if at > now), default=None)
        # A file that is open for writing may be half-way back to what it was.
        ripe = {
            path: change
            for path, change in self.changed.items()
            if ripe_at[path] <= now and (change is ChangeKind.NEW or path not in self._writing)
        }
        workspace = self._scanner.baseline.workspace
        found = scope.judge(ripe, self._bounds, workspace, unknown=False)
        if found.state is ScopeState.SCOPE_VIOLATION:
            self.state = found.state
            return found
        whole = scope.judge(self.changed, self._bounds, workspace, unknown=bool(seen.unknown)).state
        self.state = whole if whole is ScopeState.WITHIN_SCOPE else ScopeState.UNKNOWN
        return None

    def _patience(self, path: str, change: ChangeKind) -> float:
        if change is ChangeKind.NEW or (change is ChangeKind.PROTECTED and self._scanner.stamp_before(path) is None):
            return SETTLE_SECONDS
        if self._watch.descriptor is not None:
            return CONFIRM_SECONDS
        # With no events to say that it is still open, a file that has shrunk may be half written.
        before, now = self._scanner.stamp_before(path), self._scanner.stamp_now(path)
        return SETTLE_SECONDS if before and now and now[1] < before[1] else CONFIRM_SECONDS

    def _next_scan(self) -> float:
        least, factor = _WITHOUT_EVENTS if self._watch.descriptor is None else _WITH_EVENTS
        return self._scanned + max(least, factor * self._scan_cost)

    def _watch_git(self) -> None:
        for origin in self._scanner.baseline.origins:
            own, common = origin.repository.git_dir, origin.repository.common_dir
            for folder in (own, f"{own}/logs", common, f"{common}/refs/heads", *origin.hooks):
                self._watch.add_git(folder)
