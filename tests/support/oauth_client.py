"""Rollproof's client, as the conformance suite runs one: python oauth_client.py URL"""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

from rollproof_runtime import client
from tests.support.surfaces import FOLLOWING_BROWSER

scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
with tempfile.TemporaryDirectory() as folder:
    login = client.OAuthLogin(
        folder=Path(folder),
        browser=() if "client-credentials" in scenario else shlex.split(FOLLOWING_BROWSER),
        client_id=context.get("client_id"),
        client_secret=context.get("client_secret"),
        private_key=context.get("private_key_pem"),
        client_metadata_url="https://conformance-test.local/client-metadata.json" if "cimd" in scenario else None,
    )
    with client.connect(client.Endpoint(url=sys.argv[1], oauth=login, environment=os.environ), 20) as session:
        for tool in session.list_tools():
            session.call(tool["name"], {})
