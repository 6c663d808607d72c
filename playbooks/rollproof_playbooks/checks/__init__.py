"""Run a playbook's commands on a tree that exactly matches a commit."""
