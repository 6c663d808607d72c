"""Rollproof's clone, the user's repository, checkouts, and the rebase that ports a change onto upstream."""
