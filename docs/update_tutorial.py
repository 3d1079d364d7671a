"""Run docs/tutorial.md, and replace its output blocks with what the commands print.

    python -m docs.update_tutorial DIRECTORY

DIRECTORY holds the downloads, as the tutorial describes, and receives the stores and models.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE_PATH = Path(__file__).with_name("tutorial.md")
STEP_PATTERN = re.compile(
    r"(?P<head>```(?P<language>sh|python)\n(?P<code>[^`]*)```\n\n```text\n)(?P<output>(?s:.*?))(?=^```$)",
    re.MULTILINE,
)
"""A code block that is followed by its output. A block without one is not run."""


def run_tutorial(directory: Path) -> str:
    """Run every step in `directory`, and return the page with the new output."""
    directory = directory.resolve()
    environment = os.environ | {"PYTHONPATH": str(PAGE_PATH.resolve().parents[1])}

    def run_step(step: re.Match[str]) -> str:
        commands = [["-c", step["code"]]]
        if step["language"] == "sh":
            commands = [["-m", *shlex.split(line)] for line in step["code"].replace("\\\n", " ").splitlines()]
        output = "".join(
            subprocess.check_output([sys.executable, *arguments], cwd=directory, env=environment, text=True)
            for arguments in commands
        )
        return step["head"] + output.replace(f"{directory}/", "")

    return STEP_PATTERN.sub(run_step, PAGE_PATH.read_text("utf-8"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    PAGE_PATH.write_text(run_tutorial(parser.parse_args().directory), "utf-8")
