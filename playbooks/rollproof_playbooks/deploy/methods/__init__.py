"""The ways to deploy a commit. To add one, write a module that follows `interface` and list it in `registry`."""
