"""The parts of four model APIs that agent programs need: parsing a request, and streaming one answer."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollproof_playbooks.e2e.scripted.script import INPUT_TOKENS, OUTPUT_TOKENS, Conversation, Say, Use

Json = dict[str, Any]
_NAMESPACE_SEPARATOR = "/"


@dataclass(frozen=True)
class Dialect:
    """One model API."""

    parse_request: Callable[[Json], Conversation]
    build_events: Callable[[Say | Use, Json], list[Json]]


def find_dialect(request_path: str) -> Dialect | None:
    """Return the API that a request's path belongs to."""
    path, _, _ = request_path.partition("?")
    for suffix, dialect in _DIALECTS_BY_SUFFIX.items():
        if path.endswith(suffix):
            return dialect
    return None


def _extract_text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content if isinstance(content, str) else json.dumps(content)


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


def _parse_messages(request: Json) -> Conversation:
    conversation = Conversation()
    for tool in request.get("tools", ()):
        conversation.add_tool(tool["name"], tool, "input_schema")
    for content in (message["content"] for message in request["messages"] if message["role"] == "user"):
        conversation.prompts.append(_extract_text(content))
        parts = content if isinstance(content, list) else []
        conversation.results.extend(
            _extract_text(part.get("content")) for part in parts if part["type"] == "tool_result"
        )
    return conversation


def _build_messages_events(reply: Say | Use, request: Json) -> list[Json]:
    block: Json
    if isinstance(reply, Use):
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        stop_reason = "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": reply.text}
        stop_reason = "end_turn"
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": request["model"], "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _parse_responses(request: Json) -> Conversation:
    conversation = Conversation()
    for tool in request.get("tools", ()):
        prefix = f"{tool['name']}{_NAMESPACE_SEPARATOR}" if "tools" in tool else ""
        for function in tool.get("tools", [tool]):
            if "name" in function:
                conversation.add_tool(prefix + function["name"], function, "parameters")
    for item in request["input"]:
        if item.get("role") == "user":
            conversation.prompts.append(_extract_text(item["content"]))
        elif item.get("type") == "function_call_output":
            conversation.results.append(_extract_text(item["output"]))
    return conversation


def _build_responses_events(reply: Say | Use, request: Json) -> list[Json]:
    item: Json
    if isinstance(reply, Use):
        namespace, _, name = reply.tool.rpartition(_NAMESPACE_SEPARATOR)
        item = {
            "type": "function_call",
            "call_id": _new_id("call"),
            "name": name,
            "arguments": json.dumps(reply.arguments),
        }
        if namespace:
            item["namespace"] = namespace
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    response = {"id": _new_id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": _new_id("item")}},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def _parse_chat(request: Json) -> Conversation:
    def texts_from(role: str) -> list[str]:
        return [_extract_text(message["content"]) for message in request["messages"] if message["role"] == role]

    conversation = Conversation(texts_from("user"), texts_from("tool"))
    for tool in request.get("tools", ()):
        conversation.add_tool(tool["function"]["name"], tool["function"], "parameters")
    return conversation


def _build_chat_events(reply: Say | Use, request: Json) -> list[Json]:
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


def _parse_gemini(request: Json) -> Conversation:
    declared = [function for tool in request.get("tools", ()) for function in tool.get("functionDeclarations", ())]
    parts = [part for content in request["contents"] if content.get("role") == "user" for part in content["parts"]]
    conversation = Conversation(
        prompts=[part["text"] for part in parts if "text" in part],
        results=[_extract_text(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part],
    )
    for tool in declared:
        conversation.add_tool(tool["name"], tool, "parametersJsonSchema")
    return conversation


def _build_gemini_events(reply: Say | Use, request: Json) -> list[Json]:
    part: Json
    if isinstance(reply, Use):
        part = {"functionCall": {"name": reply.tool, "args": reply.arguments}}
    else:
        part = {"text": reply.text}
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


_DIALECTS_BY_SUFFIX = {
    "/messages": Dialect(_parse_messages, _build_messages_events),
    "/responses": Dialect(_parse_responses, _build_responses_events),
    "/chat/completions": Dialect(_parse_chat, _build_chat_events),
    ":streamGenerateContent": Dialect(_parse_gemini, _build_gemini_events),
}
