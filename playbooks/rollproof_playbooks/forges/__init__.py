"""Forges: where a pull request, its CI and its merge happen."""
