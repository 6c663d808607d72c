"""One rollout: its paths, what its playbook requires, its status, and its report."""
