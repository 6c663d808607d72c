"""Grading a patch by running a task's held-out tests in a sandbox."""
