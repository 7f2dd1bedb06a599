import csv
import io
import json

import numpy as np
import pytest

from tests.support import TINY, run, same_bits, save_table

AWKWARD = [
    "007",
    "1e5",
    " the",
    "a\tb",
    "l\nf",
    "c\r",
    "back\\n",
    "\x01",
    "\x1b[31m",
    "caf\udcc3",
    "\ufeffx",
]


@pytest.fixture
def table_of(tmp_path):
    def make(tokens, values=None):
        values = [[row] for row in range(len(tokens))] if values is None else values
        return save_table(tmp_path / "t.safetensors", values, tokens)

    return make


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_number_reads_back_to_the_same_bits(table_of, dtype):
    noise = np.random.default_rng(0).bytes(8 * 4000)
    values = np.frombuffer(noise, dtype).reshape(-1, 8).copy()
    values[0] = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 7.038530691851209e-26, 16777216]
    source = table_of([], values)
    assert same_bits(
        [list(map(float, row[2:])) for row in run("show-table", source).tsv()[1:]], values
    )
    text = run("show-table", source, "--format", "json").out
    rows = json.loads(text, parse_constant=pytest.fail)
    assert rows[0]["vector"][2:5] == ["Infinity", "-Infinity", "NaN"]
    assert same_bits([list(map(float, row["vector"])) for row in rows], values)


def test_tsv_escapes_only_what_would_break_it_and_stdin_undoes_that(table_of):
    source = table_of(AWKWARD)
    cells = [row[1] for row in run("show-table", source, "--no-header").tsv()]
    assert cells[:7] == ["007", "1e5", " the", r"a\tb", r"l\nf", r"c\r", r"back\\n"]
    assert cells[7:10] == ["\x01", "\x1b[31m", r"caf\xc3"]
    back = run("lookup", source, "--tokens", "--no-header", stdin="\n".join(cells[::-1]))
    assert [int(row[2]) for row in back.tsv()] == list(range(len(AWKWARD)))[::-1]


def test_json_marks_a_token_that_is_not_utf8(table_of):
    (row,) = run("show-table", table_of(["caf\udcc3"]), "--format", "json").json()
    assert (row["token"], row["token_hex"]) == ("caf\ufffd", "636166c3")


def test_csv_guards_formulas_and_quotes(table_of):
    tokens = ["=1+1", "+x", "-x", "@x", "\t=x", "'=x", "'s", 'a,"b', "l\nf", "x;=1"]
    text = run("show-table", table_of(tokens, [[-1]] * len(tokens)), "--format", "csv").out
    _, *rows = csv.reader(io.StringIO(text, newline=""))
    assert [row[1] for row in rows] == [f"'{token}" for token in tokens[:6]] + tokens[6:]
    assert {row[2] for row in rows} == {"-1.0"}
    assert '"x;=1"' in text


def test_markdown_keeps_tokens_literal(table_of):
    lines = run("show-table", table_of(["a|b", "<b>", "*x*", "l\nf"]), "--format", "markdown").out
    assert lines.splitlines() == [
        "| id | token | d0 |",
        "| ---: | --- | ---: |",
        r"| 0 | a\|b | 0.0000 |",
        "| 1 | &lt;b&gt; | 1.0000 |",
        r"| 2 | \*x\* | 2.0000 |",
        r"| 3 | l\\nf | 3.0000 |",
    ]


def test_a_table_keeps_tokens_as_text(table_of):
    lines = (
        run("show-table", table_of(AWKWARD), "--format", "table")
        .out.partition("-\n")[2]
        .partition("\\xc3 is one byte")[0]
        .splitlines()
    )
    shown = [line[4:].rsplit(None, 1)[0] for line in lines]
    assert shown[:3] == ["007", "1e5", '" the"']
    assert shown[7:] == [r"\x01", r"\x1b[31m", r"caf\xc3", r"\ufeffx"]


@pytest.mark.parametrize(
    ("suffix", "format_name"),
    [
        ("tsv", "tsv"),
        ("CSV", "csv"),
        ("json", "json"),
        ("jsonl", "jsonl"),
        ("md", "markdown"),
        ("npy", "npy"),
        ("txt", "tsv"),
    ],
)
def test_the_suffix_implies_the_format(tmp_path, suffix, format_name):
    path = tmp_path / f"out.{suffix}"
    assert run("show-table", TINY, "-o", path).ok().out == ""
    assert path.read_bytes() == run("show-table", TINY, "--format", format_name).stdout


def test_an_unknown_suffix_is_not_filled_with_tsv(tmp_path):
    run("show-table", TINY, "-o", tmp_path / "out.safetensors").fails("--format", "convert")


def test_reports_come_in_every_format_but_npy():
    assert run("padding", TINY, "--full", "--format", "markdown").ok().out.startswith("## 1. The")
    assert run("padding", TINY, "--format", "csv").ok().out.startswith("id,token,")
    assert run("padding", TINY, "--format", "jsonl").out.count("\n") == 1
    run("padding", TINY, "--format", "npy").fails("lookup and show-table")


def test_precision_never_rounds_piped_data():
    result = run("lookup", TINY, 1, "--precision", 1)
    assert result.out == run("lookup", TINY, 1).out
    assert "--format table" in result.err
