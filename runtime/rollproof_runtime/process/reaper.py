"""The reaper: the parent process of one command. It exits only when every descendant of that command is gone.

It is a separate process so that it outlives its owner: when the command pipe closes, for whatever reason, it kills
everything. As a subreaper it inherits each orphan, so having no children proves that everything has ended.

Its arguments are descriptors: the command pipe, the report pipe, and any that stop the command when they become
readable. It reports the command's process id, a NUL byte and then the marshalled result.
It runs as a script under `python -I -S`. To start fast, it imports very little, and nothing of Rollproof.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

_GRACE_SECONDS = 0.5
_KILL_TIMEOUT_SECONDS = 10.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

# The values of boundary.Ending, which this script cannot import.
_EXITED = "exited"
_TIMEOUT = "timeout"
_STOPPED = "stopped"
_KILLED = "killed"
_LAUNCH_FAILED = "launch_failed"


def adopt_orphans() -> bool:
    """Make this process a subreaper. Return False if the system has no subreapers."""
    return _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_descendants() -> bool:
    """Kill and reap until no child is left, and return whether that succeeded.

    Killing by process id is safe here, because the id of an unreaped child cannot have been reused.
    """
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            _reap_children()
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
        import site  # `python -S` left site-packages off the path.

        site.main()
        import psutil

        return [child.pid for child in psutil.Process().children()]


def _send_signal(pid: int, signal_number: int) -> None:
    try:
        os.kill(pid, signal_number)
    except (ProcessLookupError, PermissionError):
        return


def _launch(argv: list[str], folder: str, environment: dict[str, str]) -> tuple[int, str]:
    """Fork and execute the command. Return the child's process id, and an error message if the launch failed."""
    error_read_fd, error_write_fd = os.pipe()
    if pid := os.fork():
        os.close(error_write_fd)
        return pid, os.read(error_read_fd, 4096).decode(errors="replace")
    failing_path = folder
    try:
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(signal_number, signal.SIG_DFL)
        os.chdir(folder)
        failing_path = argv[0]
        os.execvpe(argv[0], argv, environment)
    except (OSError, ValueError) as error:
        os.write(error_write_fd, f"{failing_path}: {getattr(error, 'strerror', error)}".encode(errors="replace"))
    finally:
        os._exit(127)


def _reap_children(command_pid: int | None = None) -> int | None:
    """Reap the children that have ended. If the command is among them, stop there and return its exit code."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return None
        if pid == command_pid:
            return os.waitstatus_to_exitcode(status)


def _wait_for_command(
    pid: int, signal_fd: int, command_fd: int, stop_fds: list[int], timeout: float
) -> tuple[str, int | None]:
    """Wait until the command exits or must be ended. Return the ending, and the exit code if the command exited."""
    poller = select.poll()
    for descriptor in (signal_fd, command_fd, *stop_fds):
        poller.register(descriptor, select.POLLIN)
    deadline = time.monotonic() + timeout
    while (code := _reap_children(pid)) is None:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return _TIMEOUT, None
        for descriptor, _ in poller.poll(min(remaining, 3600) * 1000):
            if descriptor in stop_fds:
                return _STOPPED, None
            if descriptor == command_fd or set(os.read(signal_fd, 4096)) != {signal.SIGCHLD}:
                return _KILLED, None
    return _EXITED, code


def _is_any_readable(descriptors: list[int]) -> bool:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def _open_signal_pipe() -> int:
    """Return a descriptor from which the number of each received signal can be read."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    for signal_number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: None)
    return read_fd


def _build_result(ending: str, *, all_gone: bool, code: int | None = None, failure: str = "") -> dict[str, object]:
    return {"ending": ending, "code": code, "failure": failure, "all_gone": all_gone}


def _run_command(command_fd: int, report_fd: int, stop_fds: list[int]) -> dict[str, object]:
    signal_fd = _open_signal_pipe()
    is_subreaper = adopt_orphans()
    with open(command_fd, "rb", closefd=False) as file:
        argv, folder, environment, timeout = marshal.load(file)
    if _is_any_readable([command_fd, *stop_fds]):
        return _build_result(_STOPPED, all_gone=True)

    pid, failure = _launch(argv, folder, environment)
    if failure:
        return _build_result(_LAUNCH_FAILED, all_gone=end_descendants(), failure=failure)
    try:
        os.write(report_fd, b"%d\n" % pid)
        ending, code = _wait_for_command(pid, signal_fd, command_fd, stop_fds, timeout)
        if ending in (_TIMEOUT, _STOPPED):
            _send_signal(-pid, signal.SIGTERM)
            _, code = _wait_for_command(pid, signal_fd, command_fd, [], _GRACE_SECONDS)
        # Once the group's leader is reaped, the group's id may be reused. A subreaper then kills only its children.
        if code is None or not is_subreaper:
            _send_signal(-pid, signal.SIGKILL)
    finally:
        no_children_left = end_descendants()
    return _build_result(ending, all_gone=no_children_left and is_subreaper, code=code if ending == _EXITED else None)


def _main() -> None:
    descriptors = [int(argument) for argument in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    command_fd, report_fd, *stop_fds = descriptors
    try:
        result = _run_command(command_fd, report_fd, stop_fds)
        os.write(report_fd, b"\0" + marshal.dumps(result))
    except (EOFError, BrokenPipeError):
        os._exit(1)  # The owner is gone.
    os._exit(0)


if __name__ == "__main__":
    _main()
