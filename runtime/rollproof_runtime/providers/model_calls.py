"""A session's calls to its model. Each call is counted once, however often the program mentions it."""

from dataclasses import replace

from rollproof_runtime.providers.interface import TokenCounts, Usage


class ModelCalls:
    def __init__(self) -> None:
        self._tokens_by_call_id: dict[str, TokenCounts] = {}

    def record(self, call_id: str, input_tokens: int, output_tokens: int, cached_tokens: int) -> None:
        """Record a call. The highest counts are kept, since a call is first mentioned when it begins."""
        known = self._tokens_by_call_id.get(call_id, TokenCounts(0, 0, 0))
        self._tokens_by_call_id[call_id] = TokenCounts(
            max(input_tokens, known.input), max(output_tokens, known.output), max(cached_tokens, known.cached)
        )

    def total(self) -> TokenCounts:
        calls = list(self._tokens_by_call_id.values())  # A copy, because another thread may be adding a call.
        return TokenCounts(
            sum(call.input for call in calls), sum(call.output for call in calls), sum(call.cached for call in calls)
        )

    def reconcile(self, reported: Usage | None) -> Usage | None:
        """Return the program's own total, or an incomplete lower bound if the calls add up to more than that."""
        total = self.total()
        known = reported or Usage()
        if total.input <= known.input_tokens and total.output <= known.output_tokens:
            return reported
        return replace(
            known,
            input_tokens=max(total.input, known.input_tokens),
            output_tokens=max(total.output, known.output_tokens),
            cached_input_tokens=max(total.cached, known.cached_input_tokens),
            complete=False,
        )
