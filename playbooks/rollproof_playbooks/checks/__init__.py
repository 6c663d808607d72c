"""Running a playbook's commands on an exact commit, and on nothing else."""
