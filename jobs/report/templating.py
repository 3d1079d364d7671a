"""Rendering of the Jinja templates in `jobs/report/templates`."""

import base64
import json
import re
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from jobs.report.training_text import format_p_value, format_parameters, format_score

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def render_template(template_name: str, /, **context: Any) -> str:
    """Render an HTML or a Markdown template, in which every value is escaped unless it is marked `safe`."""
    is_markdown = template_name.endswith(".md")
    environment = Environment(
        loader=PackageLoader("jobs.report"),
        autoescape=not is_markdown,
        finalize=_escape_markdown if is_markdown else None,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        score=format_score,
        p_value=format_p_value,
        base64=lambda data: base64.b64encode(data).decode(),
        json=partial(json.dumps, indent=1, ensure_ascii=False),
        parameters=format_parameters,
    )
    return environment.get_template(template_name).render(context)


def _escape_markdown(value: object) -> object:
    if hasattr(value, "__html__"):
        return value
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", re.sub(r"\s+", " ", str(value)))
