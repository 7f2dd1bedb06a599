"""What the four core commands teach, and the options that show more or less of it."""

import numpy as np
import pytest
import torch
from wcwidth import wcswidth

import embcli
from embcli.core.matrix import LazyMatrix
from embcli.output.vector_columns import VectorText
from tests.support import TINY, on_terminal, run, same_bits, save_table, spawn

WEIGHT = np.random.default_rng(0).normal(size=(40, 8)).astype(np.float32)


@pytest.fixture
def stored(tmp_path):
    return save_table(tmp_path / "t.safetensors", WEIGHT, [f"w{n}" for n in range(40)], 0)


def prose(*arguments):
    return " ".join(run(*arguments, "--format", "table").ok().out.split())


def data(*arguments):
    return run(*arguments, "--format", "json").json()


def test_a_lookup_names_its_axes_and_its_repeat(stored):
    text = prose("lookup", TINY, 0, 1, 2, 0, 1, "--dim", 3)
    assert "[1, 5, 3] float32 on cpu: 1 sequence x 5 IDs x 3 numbers per ID" in text
    assert "ID 1 (the) appears twice, and gets the same row" in text
    assert "same row" not in prose("lookup", stored, 1, 2)
    assert 'nn.EmbeddingBag(mode="sum")' in prose("lookup", TINY, 1, "--pool", "sum")


@pytest.mark.parametrize("command", ["lookup", "show-table", "padding", "compare-onehot"])
def test_only_people_are_told_that_a_new_table_is_untrained(command, stored):
    assert "random and untrained" in prose(command, TINY, 1)
    assert "untrained" not in prose(command, stored, 1)
    for format_name in ("json", "tsv"):
        result = run(command, TINY, 1, "--format", format_name).ok()
        assert "untrained" not in result.out + result.err


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_max_norm_agrees_with_torch_and_changes_no_table(dtype):
    weight = torch.tensor(WEIGHT).to(getattr(torch, dtype))
    before, ids = weight.clone(), torch.arange(40)[None]
    ours = embcli.lookup(weight, ids, max_norm=2.5).vectors
    theirs = torch.nn.Embedding.from_pretrained(weight.clone(), max_norm=2.5)(ids)
    np.testing.assert_allclose(ours, theirs.double(), rtol=1e-2 if dtype == "bfloat16" else 1e-6)
    assert torch.equal(weight, before)


def test_max_norm_says_that_torch_would_rewrite_the_row():
    text = prose("lookup", TINY, 1, "--max-norm", 1, "--dim", 3)
    assert "(shortened)" in text
    assert "rewrite the row" in text
    assert "rewrite the row" in run("lookup", TINY, 1, "--max-norm", 1).err


def test_lookup_takes_side_length_columns_and_norm(stored):
    rows = data("lookup", stored, 5, "--side", "left", "--length", 2, "--columns", "6:", "--norm")
    assert [row["id"] for row in rows] == [0, 5]
    assert same_bits(rows[1]["vector"], WEIGHT[5, 6:])
    assert rows[1]["norm"] == pytest.approx(np.linalg.norm(WEIGHT[5]))
    run("lookup", stored, 5, "--pool", "sum", "--length", 2).fails("--length")


@pytest.mark.parametrize("arguments", [["lookup", TINY, 0, 1, 2, 3], ["show-table", TINY]])
def test_fields_pick_and_order_columns_and_read_no_vector(arguments, monkeypatch):
    whole = run(*arguments).tsv()
    assert run(*arguments, "--fields", "vector").tsv() == [row[-8:] for row in whole]
    monkeypatch.setattr(LazyMatrix, "_inner", lambda self: pytest.fail("a vector was read"))
    assert run(*arguments, "--fields", "token,id").tsv()[:2] == [["token", "id"], ["<pad>", "0"]]
    assert data(*arguments, "--fields", "id")[3] == {"id": 3}
    assert "sat" in prose(*arguments, "--fields", "token")
    run(*arguments, "--fields", "tok").fails("'tok'", "id, token")
    run(*arguments, "--fields", "vector,id").fails("--fields id,vector")


def test_fields_give_the_stored_and_the_readable_token_apart(write):
    source = write("vocab.json", '{"king": 0, "Ġking": 1}')
    assert data("lookup", source, 1, "--fields", "token") == [{"token": "Ġking"}]
    assert data("lookup", source, 1, "--fields", "text") == [{"text": " king"}]
    pooled = data("lookup", source, 0, 1, "--pool", "sum", "--fields", "seq,count")
    assert pooled == [{"seq": 0, "count": 2}]


def test_the_multiplication_is_shown_whole_or_around_the_row(stored):
    small = prose("compare-onehot", "[[0,0],[1,2],[3,4]]", 2, "--section", "product")
    assert "1 0 x 1.0000 2.0000 2 1 x 3.0000 4.0000 sum = 3.0000 4.0000" in small
    large = prose("compare-onehot", stored, 20, "--section", "product")
    assert [word for word in large.split() if word in {f"w{n}" for n in range(40)}] == [
        f"w{row}" for row in range(18, 23)
    ]
    assert "35 rows that are not shown" in large


def test_full_shows_a_wide_one_hot_vector(stored):
    text = prose("compare-onehot", stored, 38, "--full")
    assert "Too wide" not in text
    assert f"38 w38 {'0 ' * 38}1 0" in text


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("padding", "row batch gradient step mean"),
        ("compare-onehot", "onehot product values gradient differences"),
    ],
)
def test_each_section_is_one_part_of_the_whole(command, names):
    whole, keys = run(command, TINY, "--section", "all").out, set(data(command, TINY))
    parts = [run(command, TINY, "--section", name).ok().out for name in names.split()]
    places = [whole.index(part) for part in parts]
    assert places == sorted(set(places))
    assert sum(map(len, parts)) < len(whole)
    for name in names.split():
        assert set() < set(data(command, TINY, "--section", name)) < keys
        assert len(run(command, TINY, "--section", name, "--format", "tsv").tsv()) > 1


@pytest.mark.parametrize("side", ["right", "left"])
def test_padding_changes_an_lstm_unless_it_is_packed(stored, side):
    report = data("padding", stored, "[[1, 2, 3], [4]]", "--lstm", "--side", side, "--seed", 5)
    torch.manual_seed(5)
    lstm = torch.nn.LSTM(8, 2, batch_first=True, bidirectional=True)
    padded = lstm(torch.tensor(WEIGHT[report["ids"][1]]))[0][0 if side == "right" else 2]
    expected = (padded - lstm(torch.tensor(WEIGHT[[4]]))[0][0]).abs().max().item()
    assert report["lstm"]["padded_max_diff"] == pytest.approx(expected, abs=1e-6)
    assert report["lstm"]["packed_max_diff"] < 1e-6 < 1e-3 < expected
    run("padding", stored, "[[1], [0]]", "--lstm").fails("sequence 1")


def test_a_sparse_gradient_has_an_entry_for_each_real_lookup(stored):
    sparse = data("padding", stored, "[[7, 2, 7], [4]]", "--sparse")["sparse"]
    assert sparse == {
        "ids": [7, 2, 7, 4],
        "values": [1] * 4,
        "stored_values": 32,
        "dense_values": 320,
    }


def test_a_batch_left_on_standard_input_is_pointed_out():
    arguments = ("padding", TINY, "--code")
    assert "Add - to read it" in spawn(*arguments, stdin="1 2\n3\n").ok().err
    assert spawn(*arguments, "-", stdin="1 2\n3\n").ok().err == ""
    assert "This made-up batch" in prose("padding", TINY)


def test_markdown_keeps_the_shapes_and_the_padding_mark():
    text = run("lookup", TINY, 0, 1, "--format", "markdown").ok().out
    assert r"- out: \[1, 2, 8\] float32" in text
    assert "| &lt;pad&gt; *(padding)* |" in text


COMMANDS = [
    ["lookup", "--text", "the elephant sat", "a dog", "--pad"],
    ["show-table", TINY, "--norm"],
    ["padding", TINY, "--section", "all"],
    ["compare-onehot", TINY],
    ["compare-onehot", TINY, "--section", "all"],
]


@pytest.mark.parametrize("arguments", COMMANDS)
def test_eight_columns_fit_in_80_uncut(arguments, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = run(*arguments, "--format", "table").ok().out
    assert max(map(len, text.splitlines())) <= 80
    assert "d7" in text
    assert "Showing" not in text


@pytest.mark.parametrize(
    "arguments",
    [*COMMANDS, ["trace", TINY], ["neighbors", "sample:vectors", "king"], ["info", TINY]],
)
def test_nothing_overflows_at_40(arguments, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert max(map(wcswidth, run(*arguments, "--format", "table").ok().out.splitlines())) <= 40


def test_a_chosen_precision_and_small_values_keep_their_decimals(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "72")
    assert "Showing" not in prose("lookup", TINY, 1)
    assert "of 8 columns" in prose("lookup", TINY, 1, "--precision", 4)
    assert "-0.0004" in prose("lookup", save_table(tmp_path / "t.safetensors", [[-4e-4] * 8]), 0)


def test_a_long_table_lines_up_throughout(tmp_path):
    source = save_table(tmp_path / "t.safetensors", WEIGHT[:3], ["<pad>", "猫", "long-word"], 0)
    lines = run("lookup", source, *[0, 1, 2] * 60, "--format", "table").out.split("\n\n")[1]
    rows = [line[len("seq  pos") :] for line in lines.splitlines()[2:]]
    assert rows == rows[:3] * 60


@pytest.mark.parametrize("precision", [0, 1, 4, 8, 12])
@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_numbers_are_rounded_as_python_rounds_them(precision, scale):
    values = np.vstack([WEIGHT * np.float32(scale), np.float32([[-0.0, 0.25, -9.99996, 0.5] * 2])])
    text = VectorText(values, precision)
    expected = [[f"{value:.{precision}f}" for value in row] for row in values.tolist()]
    assert [line.split() for line in text.lines(text.widths, 1)] == expected


def test_csv_on_a_terminal_keeps_each_row_on_one_line(tmp_path):
    source = save_table(tmp_path / "t.safetensors", [[1]], ["a\nb"])
    assert on_terminal("show-table", source, "--format", "csv").out.endswith('0,"a\\nb",1.0\n')
    assert '"a\nb"' in run("show-table", source, "--format", "csv").out


def test_a_range_past_the_end_is_noted():
    assert "cut to 2:4" in run("show-table", TINY, "--rows", "2:99").ok().err
    assert run("show-table", TINY, "--rows", "2:4").ok().err == ""


def test_a_table_with_no_vocabulary_shows_people_no_token_column():
    assert "token" not in run("lookup", "random:4x5", 1, "--format", "table").ok().out
    assert "token" in run("lookup", "random:4x5", 1).ok().out


def test_a_narrow_terminal_gets_another_column_before_more_decimals(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert "Showing 2 of 8" in run("lookup", "sample:tiny", 1, 2, "--format", "table").ok().out


def test_an_error_is_wrapped_on_a_narrow_terminal():
    screen = on_terminal("lookup", "[[1, 2]]", columns=40, env={"NO_COLOR": "1"}).out
    assert max(map(len, screen.splitlines())) <= 40
    assert "taken as a table's weights" in " ".join(screen.split())
