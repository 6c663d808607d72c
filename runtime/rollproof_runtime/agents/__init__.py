"""Agents and their turns: admission, supervision and the Candidate."""
