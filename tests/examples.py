"""Run the examples of a Markdown page, in order and in one folder, on an 80-column terminal.

A `console` block shows each command with its output, in which a line that is just `...` stands for
any lines, and a last line `Next: ...` may be left out.
An `sh` or `python` block has only to succeed. The commands run offline, but a model that
one names as `hf:ORG/NAME` is fetched first.

`python -m tests.examples PAGE...` puts the real output wherever a page's no longer matches.
"""

import io
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from unittest import mock

# It reads HF_HUB_OFFLINE once, and must not do so while an example has that set.
import huggingface_hub.constants  # noqa: F401

from embcli.cli.app import run
from tests.support import ROOT, Result, fetch_model, run_on_terminal

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guides"]

# These install embcli and run this suite, so they cannot run inside it.
_SETUP = ("python3 -m venv ", "tests/run")

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_HUB_MODEL = re.compile(r"\bhf:([\w.-]+/[\w.-]+)")
_PLAIN_COMMAND = re.compile(r"""embcli(?:[\w ,.:/@=+、-]|\\\n|'[^']*'|"[^"$`\\]*")*""")
_TIME = re.compile(r" +[\d,.]+ ms +| time +|(?<=^-------  )-+", re.MULTILINE)
_ROUNDING = re.compile(r"\d\.\de-0[7-9]")
_ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "NO_COLOR": "1",
    "HF_HUB_OFFLINE": "1",
    "COLUMNS": "80",
    "LINES": "24",
}


class _Terminal(io.BytesIO):
    def isatty(self):
        return True


def _run_in_process(arguments):
    """Much faster than a new process, which would import torch again."""
    screen = _Terminal()
    stream = io.TextIOWrapper(screen, encoding="utf-8", write_through=True)
    keyboard = io.TextIOWrapper(_Terminal())
    with mock.patch.multiple(sys, stdin=keyboard, stdout=stream, stderr=stream):
        code = run(arguments)
    return Result(code, screen.getvalue(), "")


def on_screen(command):
    """The exit code of a command, and what it leaves on the screen."""
    for name in _HUB_MODEL.findall(command):
        fetch_model(name)
    with mock.patch.dict(os.environ, _ENVIRONMENT):
        if _PLAIN_COMMAND.fullmatch(command):
            result = _run_in_process(shlex.split(command.replace("\\\n", ""))[1:])
        else:
            result = run_on_terminal(["bash", "-eo", "pipefail", "-c", command])
    # A progress bar, which appears only on a slow machine, erases itself with carriage returns.
    lines = (line.rpartition("\r")[2].rstrip() for line in result.out.split("\n")[:-1])
    return result.code, "".join(f"{line}\n" for line in lines)


def matches(shown, actual):
    """Only measured times may differ, and rounding errors, which depend on the processor."""
    if "Next: " not in shown:
        actual = re.sub(r"(?m)^\n?Next: .*\n\Z", "", actual)
    shown, actual = (_ROUNDING.sub(" 0.0000", _TIME.sub(" ", text)) for text in (shown, actual))
    parts = re.split(r"^\.\.\.\n", shown, flags=re.MULTILINE)
    return re.fullmatch("(?:.*\n)*".join(map(re.escape, parts)), actual) is not None


def with_real_output(text):
    """Run a page in the working folder. Its text comes back unchanged if every output matches."""
    names = {}

    def step(found):
        command, shown = found.groups()
        code, actual = on_screen(command)
        # `...` must not hide a failure.
        is_right = matches(shown, actual) and (code < 2 or "error: " in shown)
        return f"$ {command}\n{shown if is_right else actual}"

    def block(found):
        language, body = found.groups()
        if language == "console":
            return f"```console\n{_STEP.sub(step, body)}```"
        if language == "python":
            exec(body, names)
        elif not body.startswith(_SETUP):
            assert language == "sh", f"no test can run this block:\n{found[0]}"
            code, screen = on_screen(body.strip())
            assert code == 0, f"{body}{screen}"
        return found[0]

    return _BLOCK.sub(block, text)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            page.write_text(with_real_output(page.read_text(encoding="utf-8")), encoding="utf-8")
