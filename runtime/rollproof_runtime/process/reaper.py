"""The parent of one command. It exits only when every descendant of that command is gone.

It is a process of its own so that it outlives its owner: when the lifeline closes, for whatever
reason, it kills everything. As a subreaper it inherits each orphan, so "no children" is proof.
It runs as a script under `python -I -S`, and imports next to nothing, to start fast.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

GRACE_SECONDS = 0.5
_GIVE_UP_SECONDS = 10.0
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> bool:
    """Become a subreaper, where the system has them."""
    return _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_descendants() -> bool:
    """Kill and reap until no child is left. An unreaped child's id cannot have been reused."""
    give_up = time.monotonic() + _GIVE_UP_SECONDS
    while time.monotonic() < give_up:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return True
        for child in _list_children():
            _send_signal(child, signal.SIGKILL)
        time.sleep(0.0005)
    return False


def _prctl(option: int, value: int) -> bool:
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _list_children() -> list[int]:
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as file:
            return [int(pid) for pid in file.read().split()]
    except FileNotFoundError:
        import site

        site.main()
        import psutil

        return [child.pid for child in psutil.Process().children()]


def _send_signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return


def _launch(argv: list[str], folder: str, environment: dict[str, str]) -> tuple[int, str]:
    """The child's id, and why it could not become the command, if so."""
    failure, report = os.pipe()
    if pid := os.fork():
        os.close(report)
        return pid, os.read(failure, 4096).decode(errors="replace")
    culprit = folder
    try:
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(folder)
        culprit = argv[0]
        os.execvpe(argv[0], argv, environment)
    except (OSError, ValueError) as error:
        os.write(report, f"{culprit}: {getattr(error, 'strerror', error)}".encode(errors="replace"))
    finally:
        os._exit(127)


def _reap(pid: int) -> int | None:
    """Reap what has ended, and return the command's exit code if it is among them."""
    while (found := os.waitpid(-1, os.WNOHANG))[0]:
        if found[0] == pid:
            return os.waitstatus_to_exitcode(found[1])
    return None


def _wait_for_command(pid: int, wakeup: int, lifeline: int, stops: list[int], seconds: float) -> tuple[str, int | None]:
    poller = select.poll()
    for descriptor in (wakeup, lifeline, *stops):
        poller.register(descriptor, select.POLLIN)
    deadline = time.monotonic() + seconds
    while (code := _reap(pid)) is None:
        if (left := deadline - time.monotonic()) <= 0:
            return "timeout", None
        for descriptor, _ in poller.poll(min(left, 3600) * 1000):
            if descriptor in stops:
                return "stopped", None
            if descriptor == lifeline or set(os.read(wakeup, 4096)) != {signal.SIGCHLD}:
                return "killed", None
    return "exited", code


def _is_readable(descriptors: list[int]) -> bool:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def _run_command(lifeline: int, report: int, stops: list[int]) -> tuple[str, int | None, str, bool]:
    wakeup, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    adopting = adopt_orphans()
    with open(lifeline, "rb", closefd=False) as file:
        argv, folder, environment, seconds = marshal.load(file)
    if _is_readable([lifeline, *stops]):
        return "stopped", None, "", True

    pid, failure = _launch(argv, folder, environment)
    if failure:
        return "launch_failed", None, failure, end_descendants()
    try:
        os.write(report, b"%d\n" % pid)
        ending, code = _wait_for_command(pid, wakeup, lifeline, stops, seconds)
        if ending in ("timeout", "stopped"):
            _send_signal(-pid, signal.SIGTERM)
            code = _wait_for_command(pid, wakeup, lifeline, [], GRACE_SECONDS)[1]
        # Once the leader is reaped its group's id may be reused, so a subreaper goes by children alone.
        if code is None or not adopting:
            _send_signal(-pid, signal.SIGKILL)
    finally:
        gone = end_descendants()
    return ending, code if ending == "exited" else None, "", gone and adopting


def _main() -> None:
    lifeline, report, *stops = descriptors = [int(argument) for argument in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    try:
        os.write(report, b"\0" + marshal.dumps(_run_command(lifeline, report, stops)))
    except (EOFError, BrokenPipeError):
        os._exit(1)  # The owner has gone.
    os._exit(0)


if __name__ == "__main__":
    _main()
