"""The manifest of pinned tasks, and the sources that a pin refers to: a git repository or a public benchmark."""
