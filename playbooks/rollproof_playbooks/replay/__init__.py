"""Replaying landed fixes as tasks: pinning them, running worker profiles on them, and grading the patches."""
