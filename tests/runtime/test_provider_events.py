"""Adapters skip a program's malformed output, and never hide a bug of their own. No program runs here."""

import copy
import json

import pytest

from rollproof_runtime.providers import registry
from rollproof_runtime.providers.interface import TurnRequest, Usage
from rollproof_runtime.providers.model_calls import ModelCalls

pytestmark = pytest.mark.quick


TEXT_PARTS = [{"type": "text", "text": "Done."}]
CODEX_USAGE = {"input_tokens": 10, "output_tokens": 2, "cached_input_tokens": 0}
CLAUDE_USAGE = {"inputTokens": 10, "outputTokens": 2, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
CLAUDE_MESSAGE = {"id": "call", "content": TEXT_PARTS, "usage": {"input_tokens": 10, "output_tokens": 2}}
PI_USAGE = {"input": 10, "output": 2, "cacheRead": 0, "cacheWrite": 0}

# For each adapter, the events of a successful turn.
TURNS = {
    "claude": [
        {"type": "system", "subtype": "init", "session_id": "s"},
        {"type": "system", "subtype": "api_retry", "error_status": 401, "attempt": 1},
        {"type": "assistant", "parent_tool_use_id": None, "message": CLAUDE_MESSAGE},
        {
            "type": "result",
            "subtype": "success",
            "is_error": False,
            "permission_denials": [{"tool_name": "Web"}],
            "modelUsage": {"model": CLAUDE_USAGE | {"costUSD": 0.5}},
        },
    ],
    "codex": [
        {"type": "thread.started", "thread_id": "s"},
        {"type": "error", "message": "Retrying."},
        {"type": "item.completed", "item": {"tool": "spawn_agent", "receiver_thread_ids": []}},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "Done."}},
        {"type": "turn.completed", "usage": CODEX_USAGE},
    ],
    "gemini": [
        {"type": "init", "session_id": "s"},
        {"type": "error", "message": "Retrying."},
        {"type": "message", "role": "assistant", "content": "Done."},
        {
            "type": "result",
            "status": "success",
            "error": {},
            "stats": {"input_tokens": 10, "total_tokens": 12, "cached": 0},
        },
    ],
    "pi": [
        {"type": "session", "id": "s"},
        {"type": "auto_retry_start", "errorMessage": "Retrying."},
        {
            "type": "message_end",
            "message": {"role": "assistant", "stopReason": "stop", "content": TEXT_PARTS, "usage": PI_USAGE},
        },
    ],
    "acp": [
        {"session": "s"},
        {"refused": ["README.md"]},
        {"text": "Done."},
        {"used": [10, 2, 0], "isTotal": True},
        {"failure": "model", "detail": "Retrying."},
        {"finished": True},
    ],
}
# For each adapter that reads transcripts, a transcript's path and its entries.
TRANSCRIPTS = {
    "claude": ("project/s.jsonl", [{"type": "assistant", "message": CLAUDE_MESSAGE}]),
    "codex": (
        "2030/01/01/rollout-1-s.jsonl",
        [
            {"payload": {"id": "s"}},
            {"type": "token_usage_record", "payload": {"thread_id": "s", "response_id": "call", "usage": CODEX_USAGE}},
        ],
    ),
    "gemini": (
        "project/chats/session-1-s.jsonl",
        [{"type": "gemini", "id": "call", "tokens": {"input": 10, "total": 12, "cached": 0}}],
    ),
}
WRONG_VALUES = (None, "text", 7, 1.5, [], [None], {}, {"key": None})


def create_adapter(provider, **fields):
    return registry.create_adapter(TurnRequest(provider, (provider,), "", "", **fields))


def to_lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def corrupt(value):
    """Yield a copy of a JSON object or list for each way to remove or replace one value inside it."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        without = copy.copy(value)
        del without[key]
        yield without
        nested = corrupt(value[key]) if isinstance(value[key], dict | list) else ()
        for replacement in (*WRONG_VALUES, *nested):
            replaced = copy.copy(value)
            replaced[key] = replacement
            yield replaced


def read_transcript(folder, provider, name, entries):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(to_lines(entries))
    adapter = create_adapter(provider, session="s", transcripts=str(folder))
    adapter.read_transcripts()
    return adapter.report(None)


@pytest.mark.parametrize("provider", registry.PROGRAMS)
def test_every_registered_provider_has_an_adapter(provider):
    invocation = create_adapter(provider).build_invocation()

    assert invocation.argv


@pytest.mark.parametrize("provider", TURNS)
def test_lines_that_are_not_events_are_skipped(provider):
    adapter = create_adapter(provider)

    adapter.feed_stdout(b"junk\n\xff\n5\n[]\n" + b"[" * 100_000 + b"\n" + to_lines(TURNS[provider]))
    report = adapter.report(0)

    assert report.failure is None
    assert report.session == "s"
    assert report.response == "Done."
    assert report.usage == Usage(10, 2, 0)


@pytest.mark.parametrize("provider", TURNS)
def test_a_malformed_field_does_not_stop_later_events_from_being_read(provider):
    for events in corrupt(TURNS[provider]):
        adapter = create_adapter(provider)

        adapter.feed_stdout(to_lines([*events, *TURNS[provider]]))
        report = adapter.report(0)

        assert report.session == "s", events
        assert report.response.endswith("Done."), events


@pytest.mark.parametrize("provider", TRANSCRIPTS)
def test_a_malformed_transcript_entry_does_not_stop_later_entries_from_being_read(tmp_path, provider):
    name, entries = TRANSCRIPTS[provider]
    for malformed_entry in corrupt(entries[-1]):
        report = read_transcript(tmp_path, provider, name, [*entries[:-1], malformed_entry, entries[-1]])

        assert report.usage.input_tokens >= 10, malformed_entry


@pytest.mark.parametrize("header", [5, {}, {"payload": 5}, {"payload": {}}, {"payload": {"id": []}}], ids=json.dumps)
def test_a_codex_transcript_with_a_malformed_header_is_not_counted(tmp_path, header):
    name, entries = TRANSCRIPTS["codex"]

    report = read_transcript(tmp_path, "codex", name, [header, entries[-1]])

    assert report.usage is None


@pytest.mark.parametrize("provider", TURNS)
@pytest.mark.parametrize("bug", [TypeError, KeyError, AttributeError])
def test_a_bug_in_an_adapter_propagates(monkeypatch, provider, bug):
    def fail(*arguments, **options):
        raise bug("ours")

    adapter = create_adapter(provider)
    monkeypatch.setattr(adapter, "record_usage", fail)

    with pytest.raises(bug, match="ours"):
        adapter.feed_stdout(to_lines(TURNS[provider]))


@pytest.mark.parametrize("provider", TRANSCRIPTS)
def test_a_bug_in_reading_a_transcript_propagates(monkeypatch, tmp_path, provider):
    def fail(*arguments):
        raise TypeError("ours")

    name, entries = TRANSCRIPTS[provider]
    monkeypatch.setattr(ModelCalls, "record", fail)

    with pytest.raises(TypeError, match="ours"):
        read_transcript(tmp_path, provider, name, entries)
