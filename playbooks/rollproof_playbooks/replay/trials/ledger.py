"""Adding up what was spent. No I/O. If any part is unknown, the total is unknown, and never zero."""

from collections.abc import Iterable
from typing import Self

from rollproof_evidence.model import Model
from rollproof_runtime.providers.interface import Usage


class TokenPrice(Model):
    """Prices in US dollars for a million tokens."""

    input: float
    output: float
    cached_input: float


class Spend(Model):
    """The tokens and money that were spent. Unless `complete` is set, the token counts are only lower bounds."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    complete: bool = False
    cost_usd: float | None = None

    @classmethod
    def from_usage(
        cls, usage: Usage | None, reported_cost: float | None = None, price: TokenPrice | None = None
    ) -> Self:
        """Convert a worker's usage. A price from the plan takes precedence over the cost that the program reports."""
        if usage is None:
            return cls()
        cost = reported_cost
        if price:
            cached = usage.cached_input_tokens
            fresh = usage.input_tokens - cached
            cost = (fresh * price.input + cached * price.cached_input + usage.output_tokens * price.output) / 1e6
        return cls(**vars(usage), cost_usd=cost if usage.complete else None)

    @property
    def known_tokens(self) -> int:
        """The tokens that are known to have been spent."""
        return self.input_tokens + self.output_tokens

    @property
    def tokens(self) -> int | None:
        """The exact total, or None if it is unknown."""
        return self.known_tokens if self.complete else None

    def __str__(self) -> str:
        if self.complete:
            return f"{self.known_tokens:,}"
        return f"unknown (at least {self.known_tokens:,})" if self.known_tokens else "unknown"


def sum_spend(spends: Iterable[Spend]) -> Spend:
    parts = list(spends)
    costs = [part.cost_usd for part in parts if part.cost_usd is not None]
    return Spend(
        input_tokens=sum(part.input_tokens for part in parts),
        output_tokens=sum(part.output_tokens for part in parts),
        cached_input_tokens=sum(part.cached_input_tokens for part in parts),
        complete=all(part.complete for part in parts),
        cost_usd=sum(costs) if len(costs) == len(parts) else None,
    )
