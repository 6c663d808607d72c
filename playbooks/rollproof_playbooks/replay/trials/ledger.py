"""Adding up what was spent. No I/O. A gap anywhere makes a total unknown, and never zero."""

from collections.abc import Iterable
from typing import Self

from rollproof_evidence.model import Model
from rollproof_runtime.providers.interface import Usage


class TokenPrice(Model):
    """In US dollars for a million tokens."""

    input: float
    output: float
    cached_input: float


class Spend(Model):
    """Unless it is complete, the figures are only the least that was spent."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    complete: bool = False
    cost_usd: float | None = None

    @classmethod
    def from_usage(cls, usage: Usage | None, own_cost: float | None = None, price: TokenPrice | None = None) -> Self:
        """A price that the plan gives comes before the program's own reckoning."""
        if usage is None:
            return cls()
        cost = own_cost
        if price:
            fresh, cached = usage.input_tokens - usage.cached_input_tokens, usage.cached_input_tokens
            cost = (fresh * price.input + cached * price.cached_input + usage.output_tokens * price.output) / 1e6
        return cls(**vars(usage), cost_usd=cost if usage.complete else None)

    @property
    def known_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def tokens(self) -> int | None:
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
