"""Rendering a page that extends base.html. Every value is escaped, and a page has no script and loads nothing."""

from jinja2 import BaseLoader, ChainableUndefined, ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup

from rollproof_evidence.text import escape_controls, plain_text, truncate

_LONGEST_VALUE = 20_000


def render(name: str, *loaders: BaseLoader, **values: object) -> str:
    """`loaders` find the templates of other packages."""
    environment = Environment(
        loader=ChoiceLoader([*loaders, PackageLoader("rollproof_evidence.report")]),
        autoescape=True,
        finalize=_shown,
        undefined=ChainableUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "code": escape_controls,
        "duration": _duration,
        "clipped": lambda text, length: truncate(str(text), length),
    }
    return environment.get_template(name).render(values)


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else truncate(plain_text(str(value)), _LONGEST_VALUE)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
