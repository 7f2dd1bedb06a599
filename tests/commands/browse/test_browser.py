"""The browser through Textual's pilot: keys in, and the text of the screen out."""

import asyncio
import re
import subprocess
import threading

import numpy as np
import pytest
import torch
from rich.cells import cell_len

from embcli.commands.browse.app import Browser
from embcli.commands.browse.listings import OpenedAs, command_lines
from embcli.commands.browse.queries import Explorer
from embcli.core.matrix import Matrix
from embcli.core.table import Table
from embcli.sources.source import Source
from tests.support import run, save_table

ODD = ["<pad>", "猫", "[bold red]x[/]", "\x1b[31mred", "it's", "東京特許許可局長の長い名前です"]
TOKENS = [*ODD, "making", "kingdom", "king", "7", *(f"w{row}" for row in range(290))]
VALUES = np.random.default_rng(0).normal(size=(300, 32)).astype(np.float32)
VALUES[0] = 0


@pytest.fixture
def path(tmp_path):
    return save_table(tmp_path / "my table.safetensors", VALUES, TOKENS, 0)


class User:
    def __init__(self, browser, pilot):
        self.browser, self.pilot, self.session = browser, pilot, browser.session

    async def press(self, *keys, wait=True):
        await self.pilot.press(*keys)
        await self.pilot.pause()
        for _ in range(6000 * wait):
            if not self.session.is_busy:
                await self.pilot.pause()
                if not self.session.is_busy:
                    break
            await asyncio.sleep(0.01)

    @property
    def lines(self):
        return [strip.text for strip in self.browser.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    def listed(self, count=10):
        return self.session.listing.ids(0, count).tolist()

    def ids_from_the_footer(self):
        header, *rows = run(*self.browser.command, "--format", "tsv").tsv()
        return [int(row[header.index("id")]) for row in rows]


def browse(source, script, against=None, size=(80, 24), explorer=None):
    async def go():
        started = OpenedAs(str(source), against=against and str(against))
        browser = Browser(explorer or Explorer.open(source, {}, against), started)
        async with browser.run_test(size=size) as pilot:
            user = User(browser, pilot)
            await user.press(wait=explorer is None)
            await script(user)

    asyncio.run(go())


def test_the_first_screen_and_moving(path):
    async def script(user):
        assert "300 x 32 float32" in user.lines[0]
        assert user.lines[3].split()[:5] == [">", "0", "<pad>", "pad", "0.0000"]
        assert f"{np.linalg.norm(VALUES[1]):.4f}" in user.lines[4]
        for token in ("猫", "[bold red]x[/]", "\\x1b[31mred", "東京特許"):
            assert token in user.screen
        assert "\x1b" not in user.screen
        for keys, row in (("jjk", 1), ("G", 299), ("k", 298), ("g", 0)):
            await user.press(*keys)
            assert user.session.selected_id == row
            assert row in user.ids_from_the_footer()
        for width, height in ((40, 12), (200, 40), (80, 24)):
            await user.pilot.resize_terminal(width, height)
            await user.press()
            assert {cell_len(line) for line in user.lines} == {width}
            assert user.lines[-1].strip()
        await user.press("?")
        assert "sort by norm" in user.screen

    browse(path, script)


def test_search_puts_an_exact_match_first(path):
    async def script(user):
        await user.press("/", *"king")
        assert user.listed() == [8, 7, 6]
        assert sorted(user.ids_from_the_footer()) == [6, 7, 8]
        await user.press("enter")
        assert (user.session.selected_id, len(user.session.listing)) == (8, 300)
        await user.press("n")
        assert user.session.selected_id == 7
        for query in ("King", "299", "999"):
            await user.press("/", *query)
            assert sorted(user.listed(300)) == sorted(user.ids_from_the_footer()), query
            await user.press("escape")
        for query, row in (("7", 7), ("^w28.$", 290), ("[bold", 2), ("KING", 8)):
            await user.press("/", *query, "enter")
            assert user.session.selected_id == row, query
        await user.press("/", *"zebra", "enter")
        assert (user.session.selected_id, "Nothing matches" in user.screen) == (8, True)
        await user.press("/", "w", "escape")
        assert (user.session.selected_id, len(user.session.listing)) == (8, 300)

    browse(path, script)


def test_the_word_comes_before_the_suffix(hub_model):
    explorer = Explorer.open(hub_model("openai-community/gpt2"), {})
    for query, first in (
        ("king", ["Ġking", "king"]),
        ("King", ["ĠKing", "King"]),
        ("Ġking", ["Ġking"]),
        (".", [".", "Ġ."]),
    ):
        ids = explorer.matches(query)[: len(first)].tolist()
        assert explorer.table.vocab.tokens.at(ids) == first


def test_no_match_says_so_before_enter(path):
    async def script(user):
        await user.press("/", *"kingz")
        assert "Nothing matches 'kingz'" in user.screen
        await user.press("backspace")
        assert "Nothing matches" not in user.screen

    browse(path, script)


def test_the_legend_and_the_way_out_are_always_shown(path):
    async def script(user):
        scale = user.session.scale
        assert f"{-scale:.2g} {'█' * 11} {scale:+.2g}" in user.screen
        for width, height in ((80, 24), (30, 10)):
            await user.pilot.resize_terminal(width, height)
            for keys, way_out in (("n", "q"), ("/", "Ctrl+C"), ("?", "q")):
                await user.press(keys)
                assert f"{way_out} quit" in user.lines[0]
                await user.press("escape")

    browse(path, script)


def test_walking_to_neighbours_and_back(path):
    unit = VALUES[1:] / np.linalg.norm(VALUES[1:], axis=1, keepdims=True)
    nearest = (np.argsort(-unit @ unit[7])[1:11] + 1).tolist()

    async def script(user):
        await user.press("/", *"king", "enter")
        await user.press("tab", "j")
        assert [row.id for row in user.session.neighbors] == nearest
        assert user.lines[-1].rstrip().endswith(" king")
        assert user.ids_from_the_footer() == nearest
        await user.press("enter")
        assert user.session.selected_id == nearest[1]
        await user.press("escape")
        assert (user.session.selected_id, user.session.neighbor_cursor.place) == (8, 1)
        await user.press("escape")
        assert user.browser.command[0] == "show-table"

    browse(path, script)


def test_a_sentence_and_the_order_of_norms(path):
    by_norm = np.argsort(np.linalg.norm(VALUES.astype(float), axis=1)).tolist()

    async def script(user):
        await user.press("t", *"it's 猫 king", "enter")
        assert user.listed() == user.ids_from_the_footer() == [4, 1, 8]
        await user.press("t", *"zebra", "enter")
        assert "unknown token 'zebra'" in user.screen
        for expected in (by_norm, by_norm[::-1]):
            await user.press("s")
            assert user.listed() == user.ids_from_the_footer()[:10] == expected[:10]

    browse(path, script)


def test_findings_lead_to_their_rows_in_any_table(tmp_path):
    head = torch.tensor(VALUES + 1)
    head[12] = torch.nan
    weights = {"embed_tokens.weight": torch.tensor(VALUES - 1), "lm_head.weight": head}
    torch.save(weights, tmp_path / "model.pt")

    async def script(user):
        await user.press("m")
        await user.press("j", "enter")
        assert "lm_head.weight" in user.lines[0]
        assert user.browser.command[-2:] == ["--tensor", "lm_head.weight"]
        await user.press("escape")
        assert "embed_tokens.weight" in user.lines[0]
        await user.press("c")
        assert "non-finite" in user.screen
        await user.press("enter")
        assert (user.listed(), "lm_head.weight" in user.lines[0]) == ([12], True)

    browse(tmp_path / "model.pt", script)


def test_with_a_tensor_named_the_findings_are_those_of_the_table_on_the_screen(tmp_path, write):
    path, items = tmp_path / "model.pt", torch.tensor(VALUES + 1)
    items[12] = torch.nan
    users = torch.tensor(np.random.default_rng(1).normal(size=VALUES.shape))
    torch.save({"user.weight": users, "item.weight": items}, path)
    options = {
        "tensor": "user.weight",
        "vocab": str(write("users.txt", "\n".join([*TOKENS[1:], "z"]))),
    }

    async def script(user):
        await user.press("c")
        assert "found nothing in this table" in user.screen
        await user.press("m")
        await user.press("j", "enter")
        assert "kingdom" not in user.screen  # The vocabulary is that of the users.
        await user.press("c")
        await user.press("enter")
        assert user.listed() == [12]
        assert user.browser.command == ["check", str(path), "--tensor", "item.weight"]

    browse(path, script, explorer=Explorer.open(path, options))


def test_each_table_gets_the_options_that_fit_it(tmp_path, write):
    old, new, bias = tmp_path / "old.pt", tmp_path / "new.pt", torch.zeros(300)
    table, positions, bias[250] = torch.tensor(VALUES + 1), torch.tensor(VALUES[1:9]), torch.nan
    torch.save({"wte.weight": table[:299] + 1}, old)
    head = {"lm_head.weight": -table, "lm_head.bias": bias}
    torch.save({"wte.weight": table, "wpe.weight": positions, **head}, new)
    titles = write("titles.csv", "title\n" + "doc\n" * 300)
    options = {"padding_idx": 200, "metadata": str(titles), "encoding": "latin-1"}

    async def switch_to(user, tensor):
        await user.press("m")
        await user.press(*"g" + "j" * list(user.session.explorer.tables()).index(tensor), "enter")
        assert tensor in user.lines[0]

    async def script(user):
        await switch_to(user, "wpe.weight")
        assert user.ids_from_the_footer() == list(range(8))
        assert "moved" not in user.screen
        await user.press("c")
        await user.press("enter")
        assert (user.listed(), "wte.weight" in user.lines[0]) == ([250], True)
        assert "lm_head.bias" in run(*user.browser.command).out
        await user.press("d")
        assert "Rows that went furthest" in run(*user.browser.command).out

    browse(new, script, against=old, explorer=Explorer.open(new, options, old))


def test_a_title_is_found_even_if_it_reads_as_a_pattern():
    explorer = Explorer.open(VALUES[:3], {"metadata": {"title": ["a", "Price (USD)", "c++"]}})
    assert explorer.matches("price (usd)").tolist() == [1]


def test_against_shows_how_far_each_row_moved(path, tmp_path):
    moved = VALUES.copy()
    moved[20, 0] += 3
    moved[30, :2] += (3, 4)
    after = save_table(tmp_path / "after.safetensors", moved[::-1], ["new", *TOKENS[-2::-1]])

    async def script(user):
        assert user.lines[3].split()[2:5:2] == ["new", "new"]
        await user.press("d")
        assert user.listed(2) == [269, 279]
        assert ["5.0000" in user.lines[3], "3.0000" in user.lines[4]] == [True, True]
        assert user.browser.command[:3] == ["diff", str(path), str(after)]

    browse(after, script, against=path)


def test_metadata_shows_beside_the_rows(path, write):
    titles = write(
        "titles.csv", "title,year\n" + "".join(f"doc {row},19{row}\n" for row in range(300))
    )

    async def script(user):
        await user.press("j")
        assert "doc 5" in user.screen
        assert "year: 191" in user.screen

    browse(path, script, size=(120, 30), explorer=Explorer.open(path, {"metadata": str(titles)}))


def test_documents_go_by_their_titles():
    async def script(user):
        await user.press("tab")
        beside = "\n".join(line.partition("│")[2] for line in user.lines)
        assert re.search(r"0\.7797 +7 How do I reset", beside)
        await user.press("slash", *"REFUND")
        assert "How do I get a refund" in user.screen
        assert "I forgot my password" not in user.screen
        assert {"13", "16"} <= set(user.browser.command[3].split(","))

    explorer = Explorer.open("sample:documents", {"metadata": "sample:titles"})
    browse("sample:documents", script, explorer=explorer)


class Stalling(Matrix):
    """Ten million rows. A scan waits at the gate, and a screenful does not."""

    shape, dtype = (10**7, 4), "float32"

    def __init__(self):
        self.gate, self.scanned, self.looked_up = threading.Event(), 0, 0

    def rows(self, ids):
        self.looked_up += len(ids)
        return np.repeat(ids[:, None] + 1, 4, axis=1).astype(np.float32)

    def read(self, start, stop):
        self.gate.wait(60)
        self.scanned += stop - start
        return np.ones((stop - start, 4), np.float32)


def test_keys_never_wait_for_a_scan_and_esc_stops_it(monkeypatch):
    monkeypatch.setattr("embcli.commands.browse.session._MOST_VALUES_SCANNED_UNASKED", 0)
    matrix = Stalling()
    table = Table(matrix)

    async def script(user):
        await user.press("s", "G", wait=False)
        while 9_999_999 not in user.session.rows:
            await user.press(wait=False)
        await user.press(wait=False)
        assert "sorting" in user.screen
        assert "9999999" in user.screen
        await user.press("escape", wait=False)
        matrix.gate.set()
        while user.session.scanner._running:
            await user.press(wait=False)
        assert (user.session.listing.kind, "Stopped" in user.screen) == ("all", True)
        assert matrix.looked_up < 500
        assert matrix.scanned < 10**7 / 2

    browse("big", script, explorer=Explorer(Source("big", table.contents), table))


@pytest.mark.parametrize("word", ["it's", "a b", "$(touch x)", "\x1b[31m'\\", "猫\n", "!x", ""])
@pytest.mark.parametrize(("repeats", "width"), [(1, 200), (1, 20), (30, 41)])
def test_the_shell_reads_the_footer_back_as_it_was(word, repeats, width, tmp_path):
    words = [word * repeats, "--rows", "x" * 45, word]
    lines = command_lines(["embcli", *words], width)
    assert all(line.isprintable() and cell_len(line) <= width for line in lines)
    script = 'embcli() { printf "%s|" "$@"; };' + "\n".join(lines).removeprefix("$")
    echoed = subprocess.run(["bash", "-c", script], capture_output=True, check=True, cwd=tmp_path)
    assert echoed.stdout.decode().split("|")[:-1] == words
