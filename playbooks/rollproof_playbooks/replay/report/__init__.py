"""The report that compares the arms of a plan."""
