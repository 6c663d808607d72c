"""A session's calls to its model, each counted once however often it is mentioned."""

from dataclasses import replace

from rollproof_runtime.providers.interface import Usage


class Calls:
    def __init__(self) -> None:
        self._by_id: dict[str, tuple[int, ...]] = {}

    def note(self, call: str, input_tokens: int, output_tokens: int, cached: int) -> None:
        """A call is first mentioned as it begins, so its figures only grow."""
        figures = (input_tokens, output_tokens, cached)
        self._by_id[call] = tuple(map(max, figures, self._by_id.get(call, (0, 0, 0))))

    def total(self) -> tuple[int, int, int]:
        calls = list(self._by_id.values())  # Another thread may be adding one.
        return sum(call[0] for call in calls), sum(call[1] for call in calls), sum(call[2] for call in calls)

    def under(self, reported_usage: Usage | None) -> Usage | None:
        """The program's own total, unless the calls come to more: then that is only the least that was spent."""
        input_tokens, output_tokens, cached = self.total()
        known = reported_usage or Usage()
        if input_tokens <= known.input_tokens and output_tokens <= known.output_tokens:
            return reported_usage
        return replace(
            known,
            input_tokens=max(input_tokens, known.input_tokens),
            output_tokens=max(output_tokens, known.output_tokens),
            cached_input_tokens=max(cached, known.cached_input_tokens),
            complete=False,
        )
