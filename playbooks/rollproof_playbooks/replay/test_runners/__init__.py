"""The test runners that can grade a task: one Protocol, one module for each runner, and one registry.

To add a runner, write a module that implements `interface.TestRunner`, add its name to `pins.manifest.RunnerName`,
and list it in `registry.RUNNERS`. Then name it in the help of `replay.pin` and in docs/replay.md.
"""
