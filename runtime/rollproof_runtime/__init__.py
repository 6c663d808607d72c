"""Runs local coding agents under an execution contract, and reports what physically changed."""
