"""Work with environments: deploy, verify and roll back, for a rollout or for any commit that is upstream."""
