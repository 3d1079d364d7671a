"""Checks the manual against the product."""

import re
import shlex
from importlib import import_module
from typing import get_type_hints, is_typeddict

import pytest

import dermascale
from docs.update_settings import iterate_fields, render_page
from jobs.__main__ import COMMAND_NAMES
from jobs.settings.loading import load_settings
from jobs.settings.model import Settings
from jobs.workflows.synthetic_data import write_lesions
from tests.features.embedding.models import save_numpy_dinov2
from tests.support import ROOT, run_command

PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
COMMAND_PATTERN = re.compile(
    r"(?:python -m jobs[. ]|(?<![\w-])dermascale )([a-z]+)(?: (.*?))?(?: (?:>>?|\|) .*)?$"
)


def find_commands(page):
    """Return `(name, arguments)` for every command in the page's code blocks."""
    blocks = re.findall(r"```\w*\n(?s:(.*?))```|^ {4}(.*)", PAGES[page], re.MULTILINE)
    code = "\n".join(map("".join, blocks)).replace("\\\n", " ")
    # A Kubernetes manifest has the command as a YAML list.
    code = re.sub(r"command: \[(.*)\]", lambda match: match[1].replace(",", ""), code)
    matches = (COMMAND_PATTERN.search(line) for line in code.splitlines() if not line.startswith("from "))
    return [(match[1], shlex.split(match[2] or "", comments=True)) for match in matches if match]


def get_command(name):
    return import_module(f"jobs.{name}").command


def find_undocumented(names, page):
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` .]", PAGES[page])]


@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)])
def test_example_commands_are_valid(page):
    for name, arguments in find_commands(page):
        if "--help" not in arguments:
            context = get_command(name).make_context(name, arguments)
            load_settings(None, context.params.get("overrides"))


def test_settings_tables_are_current():
    assert PAGES["configuration.md"] == render_page(), "Run `python -m docs.update_settings`."
    assert find_undocumented(dict(iterate_fields(Settings)), "configuration.md") == []


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_command_options_and_result_keys_are_documented(name):
    flags = [flag for parameter in get_command(name).params for flag in parameter.opts if flag[0] == "-"]
    result_type = get_type_hints(getattr(dermascale, name))["return"]
    result_classes = [result_type] if is_typeddict(result_type) else result_type.__args__
    keys = [key for result_class in result_classes for key in result_class.__annotations__]
    assert find_undocumented([name, *flags], "commands.md") == []
    assert (
        find_undocumented(set(keys) - {"out"}, "metrics.md" if "leaderboard" in keys else "commands.md") == []
    )


def test_public_api_is_documented():
    assert find_undocumented(set(dermascale.__all__) - {"__version__", *COMMAND_NAMES}, "python-api.md") == []


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    directory = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = directory / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], (
                target
            )


@pytest.mark.slow
def test_readme_commands_run(tmp_path, tmp_path_factory):
    write_lesions(tmp_path / "my-images", 90, width=160)
    write_lesions(tmp_path / "new-images", 3, seed=500, width=160)
    assert "python run.py demo" in PAGES["README.md"]
    for name, arguments in [("demo", []), *find_commands("README.md")]:
        if "embedding" in arguments:  # A tiny local model replaces the download.
            arguments += ["--set", f"embedding.model={save_numpy_dinov2(tmp_path_factory.mktemp('weights'))}"]
        process = run_command(name, *arguments, cwd=tmp_path)
        assert process.returncode == 0, process.stderr
    for output in ("demo/model/report.html", "model/report.html", "scores.csv", "features.parquet"):
        assert (tmp_path / output).stat().st_size > 0
