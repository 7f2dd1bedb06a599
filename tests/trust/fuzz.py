"""Feed damaged files to whole commands. Each must give a result, or exit 2 with a message.

    python -m tests.trust.fuzz COUNT [SEED]

That is the long run: a cut at every length, then COUNT mutations, under a 2 GB memory cap.
"""

import os
import random
import re
import signal
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support import run
from tests.trust import frame_specimens, specimens

_SECONDS = 20
_NUMBERS = [
    0,
    1,
    2,
    127,
    255,
    256,
    2**15,
    2**31 - 1,
    2**31,
    2**32 - 1,
    10**12,
    2**63 - 1,
    2**64 - 1,
]
_PIECES = [b"\n", b"\r", b"\t", b" ", b",", b";", b'"', b"\\", b"\0", b"\xff", b"[", b"{", b"-"]
_JSON_VALUES = [
    b"null",
    b"-1",
    b"1e999",
    b"[]",
    b"{}",
    b'""',
    b"true",
    b"1.5",
    b"[[1]]",
    b'"\\ud800"',
]
_QUESTIONS = [
    ["show-table", "{}", "--format", "json"],
    ["lookup", "{}", "cat", "猫", "--missing", "zero", "--format", "table"],
    ["lookup", "{}", "--text", "the cat"],
    ["info", "{}"],
    ["check", "{}", "--format", "json"],
]
_PAIRS = "# word pairs\nthe\tcat\t1.5\ncat\tsat\t2\nsat\tthe\t0.1\n"
_ANALOGIES = ": section\nthe cat sat 猫\ncat the 猫 sat\n"
_TAGGED = "the\tDET\ncat\tNOUN\n\ncat\tNOUN\nsat\tVERB\n\nthe\tDET\n"
_CONLLU = "# text\n1\tthe\t_\tDET\t_\t_\t0\t_\t_\t_\n2-3\tx\t_\t_\t_\t_\t_\t_\t_\t_\n\n" * 3
_TITLES = 'id,title\n5,"a, ""b"""\n4,"c\nd"\n3,\n2,é\n1,1.5\n0,e\n'
_DATA_SET = '{"input_ids": [1, 2, 9]}\n{"input_ids": [0]}\n'


class Target(NamedTuple):
    path: Path
    commands: list[list[str]]


def targets(folder):
    """Each file that embcli parses, with the commands that read it."""
    specimens.make_all(folder)

    def asking(source):
        return [[argument.format(source) for argument in question] for question in _QUESTIONS]

    found = [
        Target(path, asking(source))
        for source in map(folder.joinpath, specimens.SOURCES)
        for path in (sorted(source.iterdir()) if source.is_dir() else [source])
    ]
    found += [Target(folder / "metadata.tsv", asking(folder / "tensors.tsv"))]
    table = folder / "saved.safetensors"
    frame_specimens.make_all(folder, specimens.TOKENS, specimens.VALUES)
    found += [Target(folder / name, asking(folder / name)) for name in frame_specimens.SOURCES]
    years = folder / "years.csv"
    found.append(Target(years, [["show-table", table, "--metadata", years]]))
    train = ["--epochs", 1, "--held-out", 0, "-o", folder / "trained.safetensors", "--force"]
    for name, text, before, after in [
        ("pairs.tsv", _PAIRS, ["evaluate", table], []),
        ("analogies.txt", _ANALOGIES, ["evaluate", table], []),
        ("titles.csv", _TITLES, ["show-table", table, "--metadata"], []),
        ("ids.jsonl", _DATA_SET, ["check", table, "--input"], []),
        ("tagged.tsv", _TAGGED, ["train", table], train),
        ("tagged.conllu", _CONLLU, ["train", table], train),
    ]:
        (folder / name).write_text(text, encoding="utf-8")
        found.append(Target(folder / name, [[*before, folder / name, *after]]))
    return found


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 1, 2, 4])):
        start = generator.randrange(len(data) + 1)
        stop = min(len(data), start + generator.choice([1, 1, 2, 8, 40]))
        number, size = generator.choice(_NUMBERS), generator.choice([1, 2, 4, 8])
        match generator.randrange(7):
            case 0:
                data[start:stop] = generator.randbytes(stop - start)
            case 1:
                data[start : start + size] = (number % 256**size).to_bytes(size, "little")
            case 2:
                del data[start:stop]
            case 3:
                data[start:start] = data[start:stop] * generator.choice([1, 3, 200])
            case 4:
                data[start : start + generator.randrange(2)] = generator.choice(_PIECES)
            case 5:
                _replace(
                    data, rb"-?[0-9]+", b"%d" % (number * generator.choice([1, 1, -1])), generator
                )
            case 6:
                _replace(
                    data,
                    rb'(?<=[:\[,]) ?(?:"[^"]*"|[\w.]+|\[[^][]*\])',
                    generator.choice(_JSON_VALUES),
                    generator,
                )
    return bytes(data)


def _replace(data, pattern, replacement, generator):
    if spans := [found.span() for found in re.finditer(pattern, bytes(data))]:
        data[slice(*generator.choice(spans))] = replacement


def fault(target, data, command):
    """What went wrong when the command met those bytes in the target's place, if anything."""
    original = target.path.read_bytes()
    target.path.write_bytes(data)
    try:
        with _deadline():
            result = run(*command)
    finally:
        target.path.write_bytes(original)
    if result.code in (0, 1):
        return None
    is_clear = re.search(
        r"^error: (?!internal error|there is not enough memory).", result.err, re.M
    )
    blames_the_disk = "Check the disk's free space" in result.err
    return None if result.code == 2 and is_clear and not blames_the_disk else result.err


@contextmanager
def _deadline():
    def hang(*_):
        raise SystemError(f"no answer after {_SECONDS} seconds")

    if not hasattr(signal, "SIGALRM"):
        yield
        return
    previous = signal.signal(signal.SIGALRM, hang)
    signal.alarm(_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def cuts(target, step=1):
    data = target.path.read_bytes()
    return ((target, data[:length], target.commands[0]) for length in range(0, len(data), step))


def mutations(candidates, count, seed):
    generator = random.Random(seed)
    for _ in range(count):
        target = generator.choice(candidates)
        yield (
            target,
            mutated(target.path.read_bytes(), generator),
            generator.choice(target.commands),
        )


def main(count, seed=0):
    import resource

    folder = Path(tempfile.mkdtemp(prefix="embcli-fuzz-"))
    os.environ["EMBCLI_CACHE_DIR"] = str(folder / "cache")
    candidates, tried, faults = targets(folder), 0, Counter()
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
    for cases in [*map(cuts, candidates), mutations(candidates, count, seed)]:
        for target, data, command in cases:
            tried += 1
            if message := fault(target, data, command):
                kind = re.sub(r"\d+|'.*'", "", message.partition("error: ")[2])[:80]
                faults[kind] += 1
                if faults[kind] <= 2:
                    kept = folder / f"fault-{tried}-{target.path.name}"
                    kept.write_bytes(data)
                    print(f"{kept}, with {command[0]}:\n{message}", flush=True)
    print(f"{tried:,} inputs, {faults.total()} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
