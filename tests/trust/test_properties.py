"""What must hold for any vocabulary and any matrix."""

import io
import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import embcli
from embcli.core import escapes, matrix
from tests.support import run, same_bits, save_table

pytestmark = pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")
seeded = settings(
    derandomize=True,
    max_examples=120,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

TROUBLE = [
    "007",
    "1e5",
    "nan",
    "-1",
    "token",
    "id",
    "d0",
    "#",
    '"',
    "'",
    "=1",
    ",",
    ";",
    "\\",
    "\\x80",
]
TROUBLE += [
    " ",
    "\t",
    "\r",
    "\n",
    "\ufeff",
    "\u2028",
    "\x85",
    "\xa0",
    "\0",
    "[",
    "{",
    "Ġ",
    "▁",
    "a",
]
any_token = st.one_of(
    st.text(max_size=6),
    st.lists(st.sampled_from(TROUBLE), max_size=3).map("".join),
    st.binary(max_size=4).map(escapes.from_bytes),
)
word = any_token.filter(lambda token: token and not set(token) & set(" \t\r\n\0\ufeff"))


@st.composite
def tables(draw, token=any_token, dtypes=("float32", "float64"), unique=False, least_width=1):
    tokens = draw(st.lists(token, min_size=1, max_size=8, unique=unique))
    shape = (len(tokens), draw(st.integers(least_width, 4)))
    return tokens, draw(arrays(draw(st.sampled_from(dtypes)), shape))


@contextmanager
def saved(table):
    with tempfile.TemporaryDirectory() as folder:
        yield save_table(Path(folder, "source.safetensors"), table[1], table[0])


def assert_holds(path, table, **options):
    tokens, values = table
    read = embcli.open_table(path, **options)
    assert not read.is_fresh
    assert list(read.vocab.tokens) == tokens
    assert same_bits(read.matrix.to_array(), values)


def options_named_in(notices):
    """A writer says how to read a file back, where that takes an option."""
    words = notices.replace("\n", " ").split(" ")
    named = {
        flag: words[words.index(flag) + 1].strip(".,;")
        for flag in ("--source-format", "--dtype")
        if flag in words
    }
    return {flag[2:].replace("-", "_"): value for flag, value in named.items()}


@pytest.mark.parametrize("to", ["safetensors", "torch", "npy", "projector"])
@seeded
@given(st.data())
def test_any_table_survives_the_formats_that_hold_any_token(to, data):
    table = data.draw(tables(least_width=2 if to == "projector" else 1))
    with saved(table) as source:
        out = source.with_name("out.tsv" if to == "projector" else "out.data")
        result = run("convert", source, "--to", to, "-o", out).ok()
        assert_holds(out, table, **options_named_in(result.err))


@pytest.mark.parametrize("to", ["word2vec-text", "glove-text", "word2vec-binary"])
@seeded
@given(st.one_of(tables(), tables(word, ["float32"])))
@example((["\f", "0"], np.zeros((2, 1), np.float32)))
def test_word_vectors_survive_or_are_refused_aloud(to, table):
    with saved(table) as source:
        result = run("convert", source, "--to", to, "-o", source.with_name("out"))
        if result.code:
            result.fails()
            assert not source.with_name("out").exists()
        else:
            assert_holds(source.with_name("out"), table, **options_named_in(result.err))


@pytest.mark.parametrize("suffix", ["tsv", "csv"])
@seeded
@given(tables(any_token.filter(bool)))
def test_what_show_table_prints_reads_back(suffix, table):
    # Text does not say its type. A float64 table of short numbers reads as float32 unless told.
    dtype = {"dtype": "float64"} if table[1].dtype == np.float64 else {}
    with saved(table) as source:
        run("show-table", source, "-o", source.with_name(f"out.{suffix}")).ok()
        assert_holds(source.with_name(f"out.{suffix}"), table, **dtype)


@seeded
@given(tables(unique=True))
def test_tokens_out_and_tokens_in_give_the_same_rows(table):
    with saved(table) as source:
        rows = run("show-table", source, "--no-header").tsv()
        back = run(
            "lookup",
            source,
            "--tokens",
            "--no-header",
            stdin="".join(f"{row[1]}\n" for row in rows),
        )
        assert [row[2:] for row in back.tsv()] == rows


@seeded
@given(st.lists(any_token, min_size=1, max_size=8))
def test_any_vocabulary_survives_as_exact_lines(tokens):
    assume(not any(set(token) & set("\r\n") or escapes.has_raw_bytes(token) for token in tokens))
    assume(not tokens[0].startswith(("\ufeff", "PK", "BZh")))  # marks of an encoding or an archive
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocab.txt")
        path.write_bytes("".join(f"{token}\n" for token in tokens).encode())
        assert list(embcli.open_table(path, source_format="lines").vocab.tokens) == tokens


@seeded
@given(st.integers(1, 40), st.integers(1, 20), st.integers(0, 2**64 - 1), st.data())
def test_lookup_equals_nn_embedding(rows, dim, seed, data):
    padding_idx = data.draw(st.none() | st.integers(-rows, rows - 1))
    ids = data.draw(
        arrays(
            np.int64,
            st.tuples(st.integers(1, 3), st.integers(1, 5)),
            elements=st.integers(0, rows - 1),
        )
    )
    padding = "none" if padding_idx is None else padding_idx
    options = ("--dim", dim, "--seed", seed, "--padding-idx", padding, "--format", "npy")
    result = run("lookup", f"random:{rows}", ids.tolist(), *options).ok()
    torch.manual_seed(seed)
    expected = torch.nn.Embedding(rows, dim, padding_idx)(torch.from_numpy(ids)).detach()
    assert same_bits(np.load(io.BytesIO(result.stdout)), expected)


@seeded
@given(any_token)
def test_escapes_undo_exactly_and_leave_nothing_active(token):
    assert escapes.unescape_tsv(escapes.escape_tsv(token)) == token
    assert escapes.unguard_csv(escapes.guard_csv(token)) == token
    assert not escapes.guard_csv(token).lstrip().startswith(("=", "+", "-", "@"))
    assert escapes.visible(token).isprintable()


@pytest.mark.parametrize(
    "command",
    [
        ["show-table", "{}", "--norm", "--sort", "norm", "--limit", "300"],
        ["lookup", "{}", "[[5, 5, 11999, 7], [3]]", "--pool", "mean"],
        ["neighbors", "{}", "w5", "w11999", "--center"],
        ["similarity", "{}", "w1", "w2", "w9000", "--center"],
        ["check", "{}"],
        ["diff", "{}", "{}", "--dtype-b", "bfloat16"],
        ["info", "{}", "--stats"],
    ],
    ids=lambda command: command[0],
)
def test_answers_and_warnings_depend_on_neither_block_size_nor_cache(
    command, large_text, monkeypatch, cache_dir
):
    def answer(*options):
        result = run(
            *(argument.format(large_text) for argument in command), "--format", "json", *options
        )
        assert result.code in (0, 1), result.err
        # A float64 sum over the whole table may end in another digit with other blocks.
        return json.loads(result.out, parse_float=lambda text: f"{float(text):.9g}"), result.err

    expected = answer("--no-cache")
    assert "red fig" in expected[1]
    assert not cache_dir.exists()
    assert answer() == expected
    assert list(cache_dir.iterdir())
    assert answer() == expected
    for values in (997, 1 << 24):
        monkeypatch.setattr(matrix, "BLOCK_VALUES", values)
        assert answer() == expected


@pytest.fixture(scope="module")
def large_text(tmp_path_factory):
    """Large enough to be cached, with a repeated row, a zero row and a token that warns."""
    values = np.random.default_rng(0).normal(size=(12_000, 16)).round(5)
    values[100], values[200] = values[5], 0
    tokens = ["red fig", *(f"w{row}" for row in range(1, len(values)))]
    path = tmp_path_factory.mktemp("large") / "vectors.txt"
    rows = (
        f"{token} {' '.join(map(str, row))}\n" for token, row in zip(tokens, values, strict=True)
    )
    path.write_text("".join(rows))
    return path


@pytest.mark.parametrize("value", [0.1, 1e300])
def test_the_projectors_files_say_how_to_get_short_float64_values_back(value):
    table = (["fig"], np.full((1, 2), value))
    with saved(table) as source:
        out = source.with_name("out.tsv")
        result = run("convert", source, "--to", "projector", "-o", out).ok()
        assert_holds(out, table, **options_named_in(result.err))
