"""A project with one committed playbook, as a release engineer works with it."""

import json
import shlex
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.processes import free_port
from tests.support.projects import rollproof, typing

SERVER = Path(__file__).with_name("plain_server.py").read_text()


class Releases:
    def __init__(self, project):
        self.project = project
        self.checkout = project.checkout
        self.upstream = project.upstream
        self.folder = project.upstream.path.parent
        self.ports = {}

    def environment(self, name, **keys):
        """Return the settings of a managed server. The same name always gets the same port."""
        port = self.ports.setdefault(name, free_port())
        return {"start": [sys.executable, "server.py", "{port}"], "url": f"http://127.0.0.1:{port}/mcp", **keys}

    def deployed_by_script(self, name, **keys):
        """Return the settings of a server that a script installs and restarts. It logs each run in NAME/installs."""
        port = self.ports.setdefault(name, free_port())
        (self.folder / name).mkdir(exist_ok=True)
        script = f"""cd {self.folder / name}; echo "$ROLLPROOF_COMMIT" >> installs
            [ ! -e pid ] || kill -9 "$(cat pid)" || true; sleep 0.05; rm -rf tools
            git -C {self.upstream.path} archive "$ROLLPROOF_COMMIT" | tar -x; echo "$ROLLPROOF_COMMIT" > revision
            {sys.executable} server.py {port} </dev/null >log 2>&1 & echo $! > pid"""
        return {"reload": script, "url": f"http://127.0.0.1:{port}/mcp", **keys}

    def playbook(self, **keys):
        defaults = {"version": 1, "upstream": {"remote": "upstream"}, "forge": {"kind": "local"}}
        playbook = defaults | {"checks": {"unit": "test ! -e broken"}} | keys
        return json.dumps({key: value for key, value in playbook.items() if value is not None}, indent=1)

    def begin(self, files=(), **keys):
        """Put the server and the playbook upstream, check that out, and return the commit."""
        keys.setdefault("environments", {"staging": self.environment("staging")})
        initial = {"server.py": SERVER, "tools/hello": "hello", "rollout.yaml": self.playbook(**keys), **dict(files)}
        commit = self.project.move_upstream(initial, "Add the server")
        self.checkout.sh("git fetch -q upstream; git checkout -qB main upstream/main")
        return commit

    def branch(self, name, files=None, start="upstream/main"):
        """Check out a new branch, whose commit adds the tool NAME unless `files` says otherwise."""
        self.checkout.sh(f"git fetch -q upstream; git checkout -q --no-track -B {name} {start}")
        return self.checkout.commit(f"Change {name}", files or {f"tools/{name}": name})

    def merge_by_hand(self, name, files=None):
        return self.project.move_upstream(files or {f"tools/{name}": name}, f"Add {name}")

    def __call__(self, *arguments, cwd=None, **options):
        return rollproof(*arguments, cwd=cwd or self.checkout.path, **options)

    def follow(self, answer, **options):
        """Run the answer's next command, and type the commit's id if it asks."""
        _program, *arguments = shlex.split(answer["next"])
        commit = answer["commit"] if "--env" in arguments else answer.json.get("head")
        with typing(commit or "") as terminal:
            return self(*arguments, stdin=terminal, **options)

    def ship(self, *flags, **options):
        """Run, approve the merge, and run again."""
        waiting = self("run", *flags, **options)
        assert waiting.outcome == (4, "WAITING"), waiting.text
        approved = self.follow(waiting, **options)
        assert approved.outcome == (0, "APPROVED"), approved.text
        return self.follow(approved, **options)

    def call(self, name, method, /, **parameters):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.ports[name]}/mcp", body) as reply:
            return json.load(reply)["result"]

    def tools(self, name="staging"):
        return [tool["name"] for tool in self.call(name, "tools/list")["tools"]]

    def add_note(self, note, name="staging"):
        """Return all the notes that the server has afterwards."""
        return self.call(name, "tools/call", name="hello", arguments={"note": note})["content"][0]["text"].split()

    def servers(self):
        """Return the servers that run in this test's own folder."""
        return [
            process
            for process in psutil.process_iter(["cwd", "cmdline"])
            if (process.info["cwd"] or "").startswith(f"{self.folder}/")
            and any(str(port) in (process.info["cmdline"] or ()) for port in self.ports.values())
        ]

    def stop_servers(self):
        servers = self.servers()
        for server in servers:
            with suppress(psutil.NoSuchProcess):
                server.kill()
        psutil.wait_procs(servers, 0.2)
