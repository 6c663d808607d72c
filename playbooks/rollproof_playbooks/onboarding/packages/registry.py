"""The list of kinds of package."""

from rollproof_playbooks.onboarding.packages import cargo, go, node, python
from rollproof_playbooks.onboarding.packages.interface import PackageKind

KINDS: tuple[PackageKind, ...] = (node, python, cargo, go)
