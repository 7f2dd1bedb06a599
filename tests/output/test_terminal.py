"""What a person sees, on a real pseudo-terminal."""

import json
import sys

import numpy as np
import pytest
from wcwidth import wcswidth

from tests.support import TINY, on_terminal, run_on_terminal, save_table, without_colour

PLAIN = {"NO_COLOR": "1"}


@pytest.fixture
def wide(tmp_path):
    values = np.random.default_rng(0).normal(size=(500, 300)).astype(np.float32)
    tokens = ["猫", "日本語のとても長いトークン" * 9, "e\u0301", *(f"w{row}" for row in range(497))]
    return save_table(tmp_path / "t.safetensors", values, tokens, padding_idx=3)


def test_a_lookup_shows_shapes_four_decimals_and_the_padding_row():
    screen = without_colour(on_terminal("lookup", TINY, 0, 1, 2, 3, 1, "--dim", 5).ok().out)
    assert "[1, 5] int64 on cpu" in screen
    assert "[1, 5, 5] float32 on cpu" in screen
    assert "0.0000  (padding)\n" in screen
    assert screen.partition("The output")[2].count("the    -1.5551  -0.3414") == 2


@pytest.mark.parametrize("columns", [60, 80, 200])
@pytest.mark.parametrize("option", [[], ["--heatmap"], ["--norm"]])
def test_a_big_table_is_cut_to_fit_and_says_so(wide, columns, option):
    screen = without_colour(on_terminal("show-table", wide, *option, columns=columns, lines=40).out)
    lines = screen.splitlines()[2:]
    assert max(map(wcswidth, lines[:-1])) <= columns  # The last is a command, to be copied whole.
    assert len(lines) <= 40
    assert "30 of 500 rows" in screen
    assert "of 300 columns" in screen
    assert "--full" in screen


def test_cjk_and_combining_marks_line_up(wide):
    lines = on_terminal("show-table", wide, "--rows", "0:3", "--columns", "0:2", env=PLAIN).out
    table = lines.partition("\n\n")[2].splitlines()[:5]
    assert len({wcswidth(line) for line in table}) == 1


def test_full_shows_everything_and_precision_is_obeyed(wide):
    screen = on_terminal("show-table", wide, "--full", "--precision", 2, env=PLAIN).out
    last = screen.partition("\n\nNext: ")[0].splitlines()[-1].split()
    assert (last[:2], len(last)) == (["499", "w496"], 302)
    assert {len(cell.partition(".")[2]) for cell in last[2:]} == {2}
    assert "…" not in screen


def test_a_heatmap_is_coloured_unless_no_color_is_set(wide):
    assert "48;5;" in on_terminal("show-table", wide, "--heatmap", "--columns", "0:3").out
    assert "\x1b" not in on_terminal("show-table", wide, "--heatmap", env=PLAIN).out


@pytest.mark.parametrize("format_name", ["table", "tsv", "csv", "json", "markdown"])
def test_tokens_never_act_on_the_terminal(tmp_path, format_name):
    tokens = ["\x1b]0;title\x07", "\x9b2J", "\u202eabc", "a\rb", "\x7f"]
    source = save_table(tmp_path / "t.safetensors", [[1]] * 5, tokens)
    screen = on_terminal("show-table", source, "--format", format_name, env=PLAIN).ok().out
    assert all(character.isprintable() or character in "\t\n" for character in screen)
    if format_name == "json":
        assert [row["token"] for row in json.loads(screen)] == tokens


def test_errors_escape_tokens_too(wide):
    assert r"'\x1b[2J'" in on_terminal("lookup", wide, "\x1b[2J", env=PLAIN).out


def test_with_no_items_on_a_terminal_it_says_what_it_needs(wide):
    result = on_terminal("lookup", wide)
    assert result.code == 2
    assert "--text" in result.out


def test_npy_is_not_poured_onto_a_terminal(wide):
    assert "-o FILE.npy" in on_terminal("show-table", wide, "--format", "npy").out


@pytest.mark.parametrize(
    ("steps", "quiet", "shown"), [(15, False, True), (15, True, False), (0, False, False)]
)
def test_a_bar_appears_for_long_work_only(steps, quiet, shown):
    script = f"""
import time
from embcli.output.console import Console
console = Console()
console.quiet = {quiet}
with console.progress("counting", 100, "rows") as advance:
    for _ in range({steps}):
        time.sleep(0.2)
        advance(1)
"""
    assert ("counting" in run_on_terminal([sys.executable, "-c", script]).ok().out) == shown
