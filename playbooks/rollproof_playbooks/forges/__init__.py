"""Forges: where a pull request, its CI and its merge happen. A new one follows `interface` and joins `registry`."""
