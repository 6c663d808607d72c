"""Inject a bug into a real Rollproof process, through a sitecustomize module on its PYTHONPATH."""

_SITECUSTOMIZE = """
import os, pkgutil, sys, threading

if {process!r} in sys.orig_argv:
    owner = pkgutil.resolve_name({owner!r})
    original = getattr(owner, {function!r})

    def faulty(*arguments, **options):
        if os.path.exists({trigger!r}) and {condition}:
            {fault}
        return original(*arguments, **options)

    setattr(owner, {function!r}, faulty)
"""


class Fault:
    """A bug in one function of one kind of process. It has no effect until it is switched on.

    `process` is an argument on the command line of the processes to affect. `target` is the function's dotted name.
    `condition` and `fault` are Python source, and can use the call's `arguments`.
    """

    def __init__(self, folder, process, target, condition="True", fault="raise KeyError('injected bug')"):
        self._trigger = folder / "fault" / "on"
        self.variables = {"PYTHONPATH": str(folder / "fault")}
        owner, _, function = target.rpartition(".")
        source = _SITECUSTOMIZE.format(
            process=process,
            owner=owner,
            function=function,
            trigger=str(self._trigger),
            condition=condition,
            fault=fault,
        )
        (folder / "fault").mkdir()
        (folder / "fault" / "sitecustomize.py").write_text(source)

    def switch_on(self):
        self._trigger.touch()

    def switch_off(self):
        self._trigger.unlink()
