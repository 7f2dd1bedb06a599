"""What holds for the function of every command."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import embcli
from embcli.cli.app import COMMANDS, make_app
from tests.support import run
from tests.trust import keywords

NAMES = [name.replace("-", "_") for name in COMMANDS if name not in ("browse", "cache")]
# These say how to print an answer, which a function does not do.
FOR_PRINTING = {"format", "no_header", "precision", "full", "quiet", "debug", "h", "help"}


@pytest.mark.parametrize("name", NAMES)
def test_each_option_is_a_keyword(name):
    command = typer.main.get_command(make_app()).commands[name.replace("_", "-")]
    flags = [each.opts for each in command.params if each.param_type_name == "option"]
    spellings = [{flag.lstrip("-").replace("-", "_") for flag in each} for each in flags]
    known = {*inspect.signature(getattr(embcli, name)).parameters, *FOR_PRINTING, "output", "force"}
    assert [each for each in spellings if not each & known] == []


@pytest.mark.parametrize("name", NAMES)
def test_each_is_compared_with_its_command(name):
    tests = (Path(__file__).parent.parent / name).glob("test_*.py")
    assert any("assert_same_as_command(" in test.read_text(encoding="utf-8") for test in tests)


def test_type_checkers_see_every_shared_keyword():
    written = keywords.MODULE.read_text(encoding="utf-8")
    assert written == keywords.module_text(), "Run python -m tests.trust.promises."


@pytest.mark.parametrize("name", ["lookup", "padding", "check", "diff", "usage", "info"])
def test_the_help_lists_metadata_only_where_it_is_taken(name):
    arguments = ["sample:tiny"] * (2 if name in ("diff", "usage") else 1)
    is_refused = "no effect" in run(name, *arguments, "--metadata", "sample:titles").err
    assert ("  --metadata FILE" in run(name, "--help").out) != is_refused


def test_python_help_explains_each_keyword():
    assert "lr: The learning rate." in embcli.padding.__doc__
    assert inspect.signature(embcli.padding).parameters["lr"].annotation is float


def test_none_imports_typer():
    script = "import embcli, sys; from embcli import *; sys.exit('typer' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
