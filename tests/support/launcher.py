"""Run `rollproof` in a new process that is forked from one which has imported everything.

Importing takes most of a short command's time. A call that depends on how Python starts gets the real program.
With KILL_AT_WRITE=N, the process is killed just before it stores its Nth record or state file, or just after for -N.
"""

import atexit
import itertools
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from functools import cache
from importlib import import_module

from tests.support.processes import ROLLPROOF

_TIMEOUT_SECONDS = 180
_STARTUP_VARIABLES = ("PYTHON", "LC_", "LANG", "TMP", "TZ", "ROLLPROOF_MARK")
is_enabled = True
"""The benchmarks turn it off, because a user waits for the imports too."""
_in_use = threading.Lock()


def run(argv, cwd, variables, stdin):
    connection, its_variables = _start_parent() if is_enabled else (None, None)
    is_usual = argv[0] == ROLLPROOF and _startup_variables(variables) == its_variables
    if not (is_usual and _in_use.acquire(blocking=False)):
        options = {"capture_output": True, "text": True, "timeout": _TIMEOUT_SECONDS, "check": False}
        return subprocess.run(argv, cwd=cwd, env=variables, stdin=stdin, **options)
    try:
        with open(os.devnull) as nothing, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            request = json.dumps([argv, str(cwd or os.getcwd()), dict(variables)]).encode()
            descriptors = [nothing.fileno() if stdin == subprocess.DEVNULL else stdin, out.fileno(), err.fileno()]
            socket.send_fds(connection, [request], descriptors)
            code = int(connection.recv(100))
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(argv, code, out.read(), err.read())
    finally:
        _in_use.release()


def _startup_variables(variables):
    return {name: value for name, value in variables.items() if name.startswith(_STARTUP_VARIABLES)}


@cache
def _start_parent():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        top = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        argv = [sys.executable, "-m", __name__, str(theirs.fileno())]
        parent = subprocess.Popen(argv, cwd=top, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
    atexit.register(parent.wait)
    atexit.register(ours.close)
    return ours, _startup_variables(os.environ)


def _kill_at_write(number):
    from rollproof_evidence import durable

    move = durable.move
    writes = itertools.count(1)

    def killing_move(source, target):
        counts = target.parent.name == "records" or ("served" in target.parts and "evidence" not in target.parts)
        is_due = counts and next(writes) == abs(number)
        if not is_due or number < 0:
            move(source, target)
        if is_due:
            os.kill(os.getpid(), signal.SIGKILL)

    durable.move = killing_move


def _serve(connection):
    """Fork for each request, until the tests end."""
    import rollproof_playbooks
    import rollproof_runtime.client
    from rollproof_playbooks.cli.program import main

    for package in (rollproof_playbooks, rollproof_runtime.client):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                import_module(module.name)
    while True:
        request, descriptors, _, _ = socket.recv_fds(connection, 1 << 20, 3)
        if not request:
            return
        child = os.fork()
        if not child:
            connection.close()
            sys.argv, cwd, variables = json.loads(request)
            for target, descriptor in enumerate(descriptors):
                os.dup2(descriptor, target)
                os.close(descriptor)
            os.chdir(cwd)
            os.environ.clear()
            os.environ.update(variables)
            if "KILL_AT_WRITE" in variables:
                _kill_at_write(int(variables["KILL_AT_WRITE"]))
            signal.alarm(_TIMEOUT_SECONDS)
            sys.exit(main())
        for descriptor in descriptors:
            os.close(descriptor)
        connection.send(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])).encode())


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
