"""The playbook file."""
