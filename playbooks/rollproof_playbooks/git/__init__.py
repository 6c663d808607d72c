"""Replaying a change onto upstream."""
