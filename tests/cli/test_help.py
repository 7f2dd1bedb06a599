"""Help, suggestions and completion."""

import re
import shlex
import subprocess
import sys
import zipfile

import pytest

from embcli.cli.app import COMMANDS
from embcli.core.extras import install_command
from tests.support import ROOT, SAMPLES, run, shell, spawn


@pytest.mark.parametrize("command", COMMANDS)
def test_the_short_help_fits_on_a_screen(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, whole = run(command, "-h").ok().out, run(command, "--help").ok().out
    assert len(short.splitlines()) <= 23
    assert max(map(len, whole.splitlines())) <= 80
    assert re.search(r"^Options:\n +-", short, re.MULTILINE)
    assert "--debug" in whole
    assert "--debug" not in short


def test_the_main_help_starts_with_the_core_commands():
    listed = re.findall(r"^  ([a-z][a-z-]+)  +[A-Z]", run("--help").ok().out, re.MULTILINE)
    assert listed[:4] == ["lookup", "show-table", "padding", "compare-onehot"]
    assert sorted(listed) == sorted(COMMANDS)


def test_the_short_main_help_fits_on_a_screen_and_names_every_command(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short = run("-h").ok().out
    assert short == run().ok().out
    assert len(short.splitlines()) <= 23
    assert set(COMMANDS) <= set(re.findall(r"[a-z-]+", short))


@pytest.mark.parametrize("command", [(), *([name] for name in COMMANDS)], ids="".join)
def test_help_fits_in_40_columns_and_keeps_its_examples(command, monkeypatch):
    wide = examples_of(*command)
    monkeypatch.setenv("COLUMNS", "40")
    assert [*map(shlex.split, examples_of(*command))] == [*map(shlex.split, wide)]
    lines = (run(*command, "-h").ok().out + run(*command, "--help").ok().out).splitlines()
    too_long = [line for line in lines if len(line) > 40]
    # One argument of an example cannot be broken.
    assert [line for line in too_long if len(shlex.split(line.rstrip("\\"))) > 1] == []


def examples_of(*command):
    text = re.sub(r"\\\n", " ", run(*command, "--help").ok().out)
    return re.findall(r"^ {4}(\S*.*embcli .*)$", text.partition("\nOptions:")[0], re.MULTILINE)


@pytest.mark.parametrize("command", [(), *([name] for name in COMMANDS)], ids="".join)
def test_every_example_runs_from_any_folder(command, tmp_path, monkeypatch, cache_dir):
    """Those that name a hub model or need a terminal are run by their command's own tests."""
    monkeypatch.chdir(tmp_path)
    assert examples_of(*command)
    for example in examples_of(*command):
        if "hf:" in example or example.startswith("embcli browse"):
            continue
        is_plain = example.startswith("embcli ") and not re.search(r" [|<>] ", example)
        result = run(*shlex.split(example, True)[1:]) if is_plain else shell(example, tmp_path)
        assert result.code in (0, 1), f"{example}\n{result.err}"


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("-f", "--format"),
        ("--embedding-dim", "Did you mean --dim?"),
        ("--embedding_dim", "Did you mean --dim?"),
        ("--padding_idx", "Did you mean --padding-idx?"),
        ("--num-embeddings", "random:4x5"),
        ("--fromat", "Did you mean --format?"),
        ("-1", "Put -- before"),
    ],
)
def test_an_unknown_option_gets_advice_that_fits(given, advice):
    run("lookup", "sample:tiny", given, 4).fails(advice)


def test_an_unrelated_option_gets_no_guess():
    assert "Did you mean" not in run("lookup", "sample:tiny", "--banana").fails("--help").err


def completed(words):
    place = len(words.split()) - (not words.endswith(" "))
    given = {"_EMBCLI_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(place)}
    return spawn(env=given).ok().out.split()


def test_tab_offers_an_options_values(tmp_path):
    import numpy as np
    from safetensors.numpy import save_file

    save_file(
        {"wte.weight": np.ones((3, 2)), "wpe.weight": np.ones((2, 2))},
        tmp_path / "model.safetensors",
    )
    assert completed("embcli lookup --format js") == ["json", "jsonl"]
    assert completed("embcli lookup x --format t") == ["table", "tsv", "torch"]
    assert completed("embcli lookup x --source-format gl") == ["glove-text"]
    assert {"head", "position"} <= set(completed("embcli lookup x --tensor "))
    assert completed(f"embcli info {tmp_path} --tensor w") == ["wte.weight", "wpe.weight"]


def test_an_extra_is_installed_by_its_own_packages():
    words = shlex.split(install_command("plot", "matplotlib"))
    assert words == [sys.executable, "-m", "pip", "install", "matplotlib>=3.9"]


def test_the_wheel_holds_the_samples(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    shipped = {path.name for path in (tmp_path / "installed/embcli/samples").iterdir()}
    assert shipped == {path.name for path in SAMPLES.iterdir()}
    script = (
        "python -m embcli lookup sample:tiny cat --debug; python -c 'import embcli; print(embcli)'"
    )
    result = shell(script, tmp_path, {"PYTHONPATH": str(tmp_path / "installed")}).ok()
    assert "\tcat\t" in result.out
    assert "installed" in result.out


@pytest.mark.parametrize("command", COMMANDS)
def test_the_short_help_explains_every_option_of_its_examples(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    examples, _, options = run(command, "-h").ok().out.partition("\nOptions:\n")
    examples = "\n".join(re.findall(f"embcli {command} .*", examples))
    # An option for one side, such as --dtype-b, is explained by --help alone.
    used = {flag for flag in re.findall(r" (--[a-z-]+)", examples) if flag[-2:] not in ("-a", "-b")}
    assert used <= set(re.findall(r"^  (?:-\w, )?(--[a-z-]+)", options, re.MULTILINE))
