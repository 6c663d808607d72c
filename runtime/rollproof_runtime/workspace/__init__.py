"""Attribution: finding what differs in a workspace from a baseline.

`baseline` records the workspace before a worker or a command starts, and `storage` saves that record. `scanner`
compares the workspace with the baseline, `scope` judges the differences against a contract, and `patch` exports them.
"""
