"""Write docs/api-reference.md from the docstrings of the public API: `python -m docs.update_reference`."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dermascale

PAGE_PATH = Path(__file__).with_name("api-reference.md")
_INTRODUCTION = """# API reference

Every name of `import dermascale`, generated from its docstring by `python -m docs.update_reference`.
[Python API](python-api.md) is the guide, with examples.
"""
_SECTION_PATTERN = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY_PATTERN = re.compile(r"^(\S.*)((?:\n +.*)*)", re.MULTILINE)


def render_page() -> str:
    """Return the page."""
    names = sorted(set(dermascale.__all__) - {"__version__"}, key=str.lower)
    contents = textwrap.fill(
        ", ".join(f"[`{name}`](#{name.lower()})" for name in names), 120, break_on_hyphens=False
    )
    blocks = [block for name in names for block in _render_object(name, getattr(dermascale, name))]
    return "\n\n".join([_INTRODUCTION + f"\n{contents}", *blocks]) + "\n"


def _render_object(name: str, value: Any) -> Iterator[str]:
    yield f"## {name}"
    if inspect.isfunction(value) or "\n    Parameters\n" in textwrap.indent(
        inspect.getdoc(value) or "", "    "
    ):
        yield _render_signature(name, value)
    yield from _render_docstring(value)
    for member_name, member in vars(value).items() if inspect.isclass(value) else ():
        function = getattr(member, "func", None) or getattr(member, "fget", member)
        if inspect.isfunction(function) and function.__doc__ and not member_name.startswith("_"):
            yield f"### {name}.{member_name}"
            if function is member:
                yield _render_signature(member_name, member)
            yield from _render_docstring(function)


def _render_signature(name: str, function: Callable[..., Any]) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = textwrap.fill(f"{name}{inspect.Signature(parameters)}", 100, subsequent_indent="    ")
    return f"```text\n{signature}\n```"


def _render_docstring(value: Any) -> Iterator[str]:
    """Convert numpydoc to Markdown."""
    summary, *sections = _SECTION_PATTERN.split((inspect.getdoc(value) or "").replace("``", "`"))
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        else:
            yield "\n".join(_render_entry(*entry) for entry in _ENTRY_PATTERN.findall(body))


def _render_entry(heading: str, description: str) -> str:
    name, _, type_name = heading.partition(" : ")
    parts = [
        f"- `{name}`",
        type_name and f" ({type_name})",
        description and f": {' '.join(description.split())}",
    ]
    return "".join(parts)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
