"""Run the `console` blocks of a Markdown page on an 80-column terminal.

`python -m tests.examples PAGE...` rewrites each block with its real output. In a block, a line
that is just `...` stands for any lines, and such a block is left as it is while it still matches.

The commands run offline. A page that needs a hub model says so with `<!-- hub: ORG/NAME -->`, and
the model is fetched first. A block whose first line is a comment such as `# train.py` is saved
under that name, so that a command can run it.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT, SAMPLES, fetch_model, run_on_terminal

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_BLOCK = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_HUB_MODEL = re.compile(r"^<!-- hub: (\S+) -->$", re.MULTILINE)
_FILE = re.compile(r"^```\w+\n(# ([\w-]+\.\w+)\n.*?)^```$", re.MULTILINE | re.DOTALL)
_TIME = re.compile(r" +[\d,.]+ ms +| time +|(?<=^-------  )-+", re.MULTILINE)
_ROUNDING = re.compile(r"\d\.\de-0[7-9]")


def steps(page):
    """Each command of the page, with the output that the page shows for it."""
    blocks = _BLOCK.findall(page.read_text(encoding="utf-8"))
    return [step for block in blocks for step in _STEP.findall(block)]


def prepare(folder, page):
    shutil.copytree(SAMPLES, folder / "samples")
    text = page.read_text(encoding="utf-8")
    for name in _HUB_MODEL.findall(text):
        fetch_model(name)
    for content, name in _FILE.findall(text):
        (folder / name).write_text(content, encoding="utf-8")


def output_of(command, folder):
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NO_COLOR": "1",
        "HF_HUB_OFFLINE": "1",
        "COLUMNS": "80",
        "TQDM_DISABLE": "1",  # Whether a bar appears depends on the machine's speed.
    }
    screen = run_on_terminal(["bash", "-c", command], env=environment, cwd=folder).out
    return "".join(f"{line.rstrip()}\n" for line in screen.split("\n")[:-1])


def matches(shown, actual):
    """Only measured times may differ, and rounding errors, which depend on the processor."""
    shown, actual = (_ROUNDING.sub(" 0.0000", _TIME.sub(" ", text)) for text in (shown, actual))
    parts = re.split(r"^\.\.\.\n", shown, flags=re.MULTILINE)
    return re.fullmatch("(?:.*\n)*".join(map(re.escape, parts)), actual) is not None


def refresh(page):
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), page)

        def step(found):
            actual = output_of(found[1], scratch)
            return f"$ {found[1]}\n{found[2] if matches(found[2], actual) else actual}"

        text = _BLOCK.sub(
            lambda block: f"```console\n{_STEP.sub(step, block[1])}```",
            page.read_text(encoding="utf-8"),
        )
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name))
