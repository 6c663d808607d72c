"""One rollout: its folders, what it has proved, and running what it has not."""
