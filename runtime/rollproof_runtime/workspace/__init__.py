"""Attribution: what differs in a workspace from a baseline."""
