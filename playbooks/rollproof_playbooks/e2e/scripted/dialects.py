"""As much of four model APIs as agent programs need: reading a request, and streaming one answer."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollproof_playbooks.e2e.scripted.script import INPUT_TOKENS, OUTPUT_TOKENS, Conversation, Say, Use

Json = dict[str, Any]
_NAMESPACE = "/"


@dataclass(frozen=True)
class Dialect:
    read: Callable[[Json], Conversation]
    events: Callable[[Say | Use, Json], list[Json]]


def for_path(path: str) -> Dialect | None:
    return next((dialect for ending, dialect in _BY_ENDING.items() if path.partition("?")[0].endswith(ending)), None)


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content if isinstance(content, str) else json.dumps(content)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


def _read_messages(request: Json) -> Conversation:
    found = Conversation(tools={tool["name"]: tool.get("input_schema") for tool in request.get("tools", ())})
    for content in (message["content"] for message in request["messages"] if message["role"] == "user"):
        found.prompts.append(_text(content))
        parts = content if isinstance(content, list) else []
        found.results.extend(_text(part.get("content")) for part in parts if part["type"] == "tool_result")
    return found


def _messages_events(reply: Say | Use, request: Json) -> list[Json]:
    block: Json = {"type": "text", "text": ""}
    if isinstance(reply, Use):
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": reply.tool, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}, "tool_use"
    else:
        delta, stop = {"type": "text_delta", "text": reply.text}, "end_turn"
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": request["model"], "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _read_responses(request: Json) -> Conversation:
    found = Conversation()
    for tool in request.get("tools", ()):
        prefix = f"{tool['name']}{_NAMESPACE}" if "tools" in tool else ""
        found.tools.update({prefix + t["name"]: t.get("parameters") for t in tool.get("tools", [tool]) if "name" in t})
    for item in request["input"]:
        if item.get("role") == "user":
            found.prompts.append(_text(item["content"]))
        elif item.get("type") == "function_call_output":
            found.results.append(_text(item["output"]))
    return found


def _responses_events(reply: Say | Use, request: Json) -> list[Json]:
    item: Json
    if isinstance(reply, Use):
        namespace, _, name = reply.tool.rpartition(_NAMESPACE)
        item = {
            "type": "function_call",
            "call_id": _new_id("call"),
            "name": name,
            "arguments": json.dumps(reply.arguments),
        }
        item |= {"namespace": namespace} if namespace else {}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    response = {"id": _new_id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": _new_id("item")}},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def _read_chat(request: Json) -> Conversation:
    def said_by(role: str) -> list[str]:
        return [_text(message["content"]) for message in request["messages"] if message["role"] == role]

    tools = {tool["function"]["name"]: tool["function"].get("parameters") for tool in request.get("tools", ())}
    return Conversation(said_by("user"), said_by("tool"), tools)


def _chat_events(reply: Say | Use, request: Json) -> list[Json]:
    delta: Json
    if isinstance(reply, Use):
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        delta = {"tool_calls": [{"index": 0, "id": _new_id("call"), "type": "function", "function": function}]}
    else:
        delta = {"content": reply.text}
    chunk = {"id": _new_id("chat"), "object": "chat.completion.chunk", "created": 0, "model": request["model"]}
    finish = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if isinstance(reply, Use) else "stop"}
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    return [
        chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]},
        chunk | {"choices": [finish], "usage": usage},
    ]


def _read_gemini(request: Json) -> Conversation:
    declared = [each for tool in request.get("tools", ()) for each in tool.get("functionDeclarations", ())]
    parts = [part for content in request["contents"] if content.get("role") == "user" for part in content["parts"]]
    return Conversation(
        prompts=[part["text"] for part in parts if "text" in part],
        results=[_text(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part],
        tools={tool["name"]: tool.get("parametersJsonSchema") for tool in declared},
    )


def _gemini_events(reply: Say | Use, request: Json) -> list[Json]:
    part = (
        {"functionCall": {"name": reply.tool, "args": reply.arguments}}
        if isinstance(reply, Use)
        else {"text": reply.text}
    )
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    return [
        {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": usage,
        }
    ]


_BY_ENDING = {
    "/messages": Dialect(_read_messages, _messages_events),
    "/responses": Dialect(_read_responses, _responses_events),
    "/chat/completions": Dialect(_read_chat, _chat_events),
    ":streamGenerateContent": Dialect(_read_gemini, _gemini_events),
}
