"""Bringing a commit into service, proving that it serves, and taking it back."""
