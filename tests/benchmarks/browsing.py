"""The browser on a real terminal: its first screen, a key, and its memory."""

import re
import time
from pathlib import Path
from statistics import median

from tests.benchmarks.data import Data, word
from tests.benchmarks.measure import measure, warm
from tests.commands.browse.terminal import Terminal
from tests.support import EMBCLI

HEADER = ("Table", "A lookup", "First screen", "Ratio (goal 4)", "A key", "Peak, after a sort")


def _seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _session(path, rows, sort):
    started = time.perf_counter()
    with Terminal("browse", path) as terminal:
        terminal.wait_for("█")
        first_screen, keys = time.perf_counter() - started, []
        for key, row in [("G", rows - 1), ("g", 0)] * 5:
            terminal.type(key)
            keys.append(_seconds(lambda row=row: terminal.wait_for(f"ID {row}")))
        if sort:
            terminal.type("s")
            terminal.wait_for("shortest first", 600)
            terminal.type(f"/{word(rows - 1)[:4]}")
            terminal.wait_for("Matches")
            time.sleep(3)
        status = Path(f"/proc/{terminal.process.pid}/status").read_text()
    return first_screen, median(keys), 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def rows(data, wanted, rounds):
    tables = {"LLM": (data, "LLM"), "BIN": (data, "BIN")}
    tables["BIN x 10"] = (Data(data.folder, 10 * data.scale), "BIN")
    for name in filter(wanted, tables):
        owner, kind = tables[name]
        path, lookup = owner.table(kind), [*EMBCLI, "lookup", owner.table(kind), 0]
        warm(lookup)
        measure(lookup)
        lookups = median(measure(lookup).seconds for _ in range(rounds))
        runs = [_session(path, owner.rows(kind), sort=not each) for each in range(rounds)]
        first, key = (median(run[place] for run in runs) for place in range(2))
        times = f"{lookups:.2f} s", f"{first:.2f} s", f"{first / lookups:.1f}x"
        yield name, *times, f"{1000 * key:.0f} ms", f"{runs[0][2] / 1e6:.0f} MB"
