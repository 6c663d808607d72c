"""Point each agent program at the scripted model, with a fresh HOME, a dummy key, and no other traffic."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from rollproof_evidence.diagnostics import suppress_and_log

_DUMMY_KEY = "scripted-dummy-key"
_CODEX_CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
"""
_OPENCODE_DISABLED_FEATURES = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
_LOOPBACK_HOST = r"(127(\.\d+)+|0\.0\.0\.0|localhost|\[::1\])(?![\w.-])"
_LOOPBACK_BASE_URL = re.compile(rf"""^[^#\n]*base[_-]?url["']?[\s:=]+["']?https?://{_LOOPBACK_HOST}""", re.I | re.M)


def uses_loopback_model(command: Iterable[str], variables: Mapping[str, str], settings: Iterable[str]) -> bool:
    """Return whether a program's arguments, variables or settings files name a model on loopback, as `wire` does."""
    texts = [" ".join(command), *(f"{name}={value}" for name, value in variables.items())]
    for path in settings:
        with suppress_and_log(OSError):
            texts.append(Path(path).read_text(errors="replace"))
    return any(map(_LOOPBACK_BASE_URL.search, texts))


def wire(program: str, url: str, home: Path) -> dict[str, str]:
    """Write the program's settings under `home`, and return the variables to run it with."""
    files: dict[str, object] = {}
    provider: dict[str, object]
    variables = {"HOME": str(home)}
    match program:
        case "claude":
            variables |= {
                "ANTHROPIC_BASE_URL": url,
                "ANTHROPIC_API_KEY": _DUMMY_KEY,
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            }
        case "codex":
            files[".codex/config.toml"] = _CODEX_CONFIG.format(url=url)
            variables["SCRIPTED_KEY"] = _DUMMY_KEY
        case "opencode":
            options = {"baseURL": f"{url}/v1", "apiKey": _DUMMY_KEY}
            provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": {}, "other": {}}}
            files[".config/opencode/opencode.json"] = {
                "$schema": "https://opencode.ai/config.json",  # OpenCode rewrites a file that lacks this key.
                "model": "scripted/scripted",
                "provider": {"scripted": provider},
                "enabled_providers": ["scripted"],
            }
            variables |= {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_DISABLED_FEATURES}
            # OpenCode would otherwise install its plugin library from the registry for each new HOME.
            variables["npm_config_offline"] = "true"
            # An inherited value would hide the file above, and OpenCode would fall back to a hosted model.
            variables["XDG_CONFIG_HOME"] = str(home / ".config")
        case "pi":
            provider = {
                "baseUrl": f"{url}/v1",
                "api": "openai-completions",
                "apiKey": _DUMMY_KEY,
                "models": [{"id": "scripted"}, {"id": "other"}],
            }
            files[".pi/agent/models.json"] = {"providers": {"scripted": provider}}
            files[".pi/agent/settings.json"] = {"defaultProvider": "scripted", "defaultModel": "scripted"}
            variables["PI_OFFLINE"] = "1"
        case "gemini":
            files[".gemini/settings.json"] = {
                "model": {"name": "gemini-2.5-flash"},
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": {"usageStatisticsEnabled": False},
                "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            }
            variables |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": _DUMMY_KEY}
        case _:
            raise ValueError(f"{program} cannot be pointed at the scripted model, and would call its real model.")
    home.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return variables
