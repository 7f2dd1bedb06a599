import re

import pytest

from tests.commands.browse.terminal import Terminal
from tests.support import run, save_table, spawn

termios = pytest.importorskip("termios", reason="this system has no pseudo-terminals")
LEAVE_THE_SCREEN = "\x1b[?1049l"


@pytest.mark.parametrize(("no_colour", "key", "code"), [("", "q", 0), ("1", "\x03", 130)])
def test_a_session_leaves_the_terminal_as_it_was(tmp_path, no_colour, key, code):
    tokens = ["\x1b]0;title\x07", "king", "queen"]
    path = save_table(tmp_path / "t.safetensors", [[1, -2], [3, 4], [3, 5]], tokens)
    with Terminal("browse", path, env={"NO_COLOR": "1"} if no_colour else {}) as terminal:
        terminal.wait_for("5.0000")
        terminal.type("/queen\r")  # In one burst, as over SSH.
        terminal.wait_for("queen  ID 2")
        terminal.type(key)
        terminal.wait_for(LEAVE_THE_SCREEN)
        assert terminal.process.wait(60) == code
        assert termios.tcgetattr(terminal.follower) == terminal.modes_before
    assert b"\x1b]0;title" not in terminal.seen
    assert bool(re.search(rb"\x1b\[[0-9;]*38;[25];", terminal.seen)) != bool(no_colour)


def test_a_slow_pattern_is_stopped_and_the_next_search_works(tmp_path):
    path = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4]], ["a" * 60 + "!", "king"])
    with Terminal("browse", path) as terminal:
        terminal.wait_for("5.0000")
        terminal.type("/(a+)+$")
        terminal.wait_for("too slow")
        terminal.type("\x15k.ng\r")  # Ctrl+U clears the prompt.
        terminal.wait_for("king  ID 1")


def test_with_no_terminal_it_says_so():
    spawn("browse", "sample:vectors").fails("needs a terminal")
    assert "--against" in run("browse", "-h").ok().out
