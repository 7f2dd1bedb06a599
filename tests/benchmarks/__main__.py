"""Race embcli against its peers, as whole processes, and print Markdown tables.

python -m tests.benchmarks speed     each race: medians, their ratio, and peak memory
python -m tests.benchmarks memory    each whole-table command on each table, cache empty
python -m tests.benchmarks scale     the same at ten times the rows, capped at 2 GB (needs 25 GB)
python -m tests.benchmarks NAME      one topic: overheads, auditing, editing, sharding, frameworks,
                                     metadata, browsing, training or migration
"""

import argparse
import compileall
import os
import re
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from statistics import median

import embcli
from tests.benchmarks import printing, races, reordering, searches
from tests.benchmarks.data import Data
from tests.benchmarks.measure import measure, warm

RACES = races.RACES | printing.RACES | reordering.RACES | searches.RACES
# Each is a module here, with a HEADER and a function that yields the rows under it.
TOPICS = (
    "overheads",
    "auditing",
    "editing",
    "sharding",
    "frameworks",
    "metadata",
    "browsing",
    "training",
    "migration",
)
EMBCLI = str(Path(sys.executable).with_name("embcli"))
MEMORY_CAP = 2 * 10**9
# A peer that takes longer than this runs once.
SLOW_SECONDS = 60


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def summary(runs):
    seconds, peak = median(run.seconds for run in runs), max(run.peak_bytes for run in runs)
    return f"{seconds:.{2 if seconds < 10 else 1}f} s, {peak / 1e6:,.0f} MB"


def empty_cache(data):
    shutil.rmtree(data.folder / "cache", ignore_errors=True)


def speed(data, wanted, rounds):
    print_header("Work", "embcli", "Peer", "Its time", "Faster by", "Goal")
    outputs = [data.folder / "ours.out", data.folder / "theirs.out"]
    for name in filter(wanted, RACES):
        race = RACES[name](data)
        command = [EMBCLI, *race.ours, *([] if "--format" in race.ours else ["--no-header"])]
        warm([*command, *race.peer])
        measure(command, race.stdin, exit_codes=race.exit_codes)
        ours, theirs = [], []
        for _ in range(rounds):
            if race.first:
                empty_cache(data)
            ours.append(measure(command, race.stdin, outputs[0], exit_codes=race.exit_codes))
            if not theirs or theirs[0].seconds < SLOW_SECONDS:
                theirs.append(
                    measure(race.peer, race.peer_stdin, outputs[1], exit_codes=race.exit_codes)
                )
        if not race.agree(*outputs):
            raise SystemExit(f"{name}: the answers differ; see {outputs[0]} and {outputs[1]}")
        ratio = median(run.seconds for run in theirs) / median(run.seconds for run in ours)
        goal = f"{race.must_reach}x" + ("" if ratio >= race.must_reach else ", missed")
        print_row(name, summary(ours), race.peer_name, summary(theirs), f"{ratio:.1f}x", goal)


def whole_table_commands(data, kind):
    table, last = data.table(kind), data.rows(kind) - 1
    return {
        "lookup": ["lookup", table, last],
        "neighbors": ["neighbors", table, last],
        "check": ["check", table],
        "diff": ["diff", table, table],
        "convert": ["convert", table, "--to", "safetensors", "-o", os.devnull],
        "show-table": ["show-table", table],
    }


def memory(tables, wanted):
    print_header(
        "Table", "lookup", "lookup again", "neighbors", "check", "diff", "convert", "show-table"
    )
    for name, (data, kind) in tables.items():
        if not wanted(name):
            continue
        commands, cells = whole_table_commands(data, kind), []
        warm(commands["lookup"])
        for command, arguments in commands.items():
            empty_cache(data)
            for _ in range(2 if command == "lookup" else 1):
                cells.append(summary([measure([EMBCLI, *arguments], memory_cap=MEMORY_CAP)]))
        print_row(name, *cells)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "part", choices=["speed", "memory", "scale", *TOPICS], nargs="?", default="speed"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", type=float, default=1.0, help="a factor on every table's rows")
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir(), "embcli-benchmark")
    )
    options = parser.parse_args()
    data, wanted = Data(options.data, options.size), re.compile(options.only).search
    data.folder.mkdir(parents=True, exist_ok=True)
    os.environ["EMBCLI_CACHE_DIR"] = str(data.folder / "cache")
    os.environ.pop("PYTHONUNBUFFERED", None)
    # An installed package has its bytecode, and so do the peers.
    compileall.compile_dir(Path(embcli.__file__).parent, quiet=1)
    if options.part == "speed":
        speed(data, wanted, options.rounds)
    elif options.part in TOPICS:
        topic = import_module(f"tests.benchmarks.{options.part}")
        print_header(*topic.HEADER)
        for row in topic.rows(data, wanted, options.rounds):
            print_row(*row)
    elif options.part == "memory":
        memory({kind: (data, kind) for kind in ("TEXT", "BIN", "LLM", "FT")}, wanted)
    else:
        larger = Data(options.data, 10 * options.size)
        memory({f"{kind} x 10": (larger, kind) for kind in ("LLM", "BIN")}, wanted)


if __name__ == "__main__":
    main()
