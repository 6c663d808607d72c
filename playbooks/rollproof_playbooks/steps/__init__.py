"""The steps. Each observes, and returns an outcome for the runner to record."""
