"""Installing the delegation guard, and answering its questions about rollouts."""
