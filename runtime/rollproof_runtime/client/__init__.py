"""The MCP client, for any server. It records every call, so that a verdict can be based on the calls.

Importing this package does not import the MCP SDK, which is slow. `connect` does that while a stdio server starts.
"""

from rollproof_runtime.client.connecting import connect
from rollproof_runtime.client.endpoint import Endpoint, OAuthLogin
from rollproof_runtime.client.exchange import Exchange

__all__ = ["Endpoint", "Exchange", "OAuthLogin", "connect"]
