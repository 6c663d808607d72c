"""The agent programs that can be workers.

An adapter turns a turn's request into a command line, and the program's output into a report.

- `interface` has the `Provider` protocol that every adapter implements.
- `registry` is the registry of the providers that a profile can name.
- `claude`, `codex`, `gemini`, `pi`, `acp` and `command` have one adapter each.
- `acp_client` and `opencode` support the ACP adapter.
- `event_stream`, `transcripts` and `model_calls` are shared by the adapters whose programs print JSON events.

To add a provider:

1. Write its adapter in a new module here. Subclass `EventStreamAdapter` if the program prints one JSON event per
   line, as `pi` does, or else implement `Provider`, as `command` does. A program that speaks ACP needs no new adapter.
2. In `registry`, add a function that imports and creates the adapter, and an entry in `PROGRAMS`.
3. Add the provider to docs/providers.md.
"""
