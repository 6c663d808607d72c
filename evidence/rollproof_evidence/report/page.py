"""Render a page that extends base.html. Every value is escaped, and a page has no script and loads nothing."""

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rollproof_evidence.text import escape_controls, plain_text, truncate

_MAX_VALUE_LENGTH = 20_000


def render(name: str, *loaders: BaseLoader, **values: object) -> str:
    """Render a template. `loaders` find the templates of other packages."""
    environment = Environment(
        loader=ChoiceLoader([*loaders, PackageLoader("rollproof_evidence.report")]),
        autoescape=True,
        finalize=_clean_value,
        undefined=StrictUndefined,  # A renamed field must fail, and not leave a gap in the page.
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "code": escape_controls,
        "duration": _format_duration,
        "clipped": lambda text, length: truncate(str(text), length),
    }
    return environment.get_template(name).render(values)


def _clean_value(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return "" if value is None else truncate(plain_text(str(value)), _MAX_VALUE_LENGTH)


def _format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, whole_seconds = divmod(int(seconds), 60)
    return f"{minutes} min {whole_seconds} s"
