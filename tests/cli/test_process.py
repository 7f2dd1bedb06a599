"""The command as a real process: help, pipes, signals and locales."""

import json
import os
import signal
import subprocess
import sys

import pytest

import embcli
from embcli.cli.app import COMMANDS
from tests.support import EMBCLI, SAMPLES, TINY, run, save_table, shell, spawn

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and a POSIX shell")


@pytest.fixture
def source(tmp_path):
    return save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4]], ["a", "猫"])


def start(*args):
    pipe = subprocess.PIPE
    return subprocess.Popen([*EMBCLI, *map(str, args)], stdin=pipe, stdout=pipe, stderr=pipe)


def test_version_by_either_name():
    assert spawn("--version").ok().out == f"embcli {embcli.__version__}\n"
    assert shell("embcli --version").ok().out == f"embcli {embcli.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_commands_help_has_an_example(command):
    assert f"embcli {command} " in run(command, "-h").ok().out.partition("Example")[2]
    assert f"  {command}  " in run("--help").ok().out


def test_help_keeps_words_in_brackets_and_cuts_no_summary():
    assert "[PAD]" in run("lookup", "--help").out
    assert (
        "..."
        not in run()
        .ok()
        .out.partition("See what an embedding layer does:")[2]
        .partition("Options:")[0]
    )


@pytest.mark.parametrize(
    ("words", "expected"), [("embcli loo", "lookup"), ("embcli lookup x --po", "--pool")]
)
def test_shell_completion(words, expected):
    place = str(len(words.split()) - 1)
    environment = {"_EMBCLI_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": place}
    assert spawn(env=environment).ok().out.split() == [expected]


def test_bad_usage_is_exit_2_with_a_pointer_to_help():
    run("lookup").fails("SOURCE", "embcli lookup --help")
    run("lokup").fails("lookup")


def test_a_traceback_needs_debug():
    assert run("lookup", "absent.txt", 0).fails().err.count("\n") == 2
    for arguments in (
        ["--debug", "lookup", "absent.txt", 0],
        ["lookup", "absent.txt", 0, "--debug"],
    ):
        assert "Traceback" in run(*arguments).err


@pytest.mark.parametrize("error", [EOFError("surprise"), KeyError("surprise")])
def test_a_fault_of_embclis_own_is_exit_2(monkeypatch, error):
    def fail(*args):
        raise error

    monkeypatch.setattr("embcli.sources.source.read_contents", fail)
    result = run("lookup", TINY, 0)
    assert result.code == 2
    assert "surprise" in result.err
    assert "--debug" in result.err


@pytest.mark.parametrize("format_name", ["tsv", "csv", "jsonl"])
def test_a_program_that_writes_a_line_and_waits_gets_its_answer(source, format_name):
    with start("lookup", source, "--format", format_name) as process:
        for token_id, value in ((1, b"3.0"), (0, b"1.0")):
            process.stdin.write(b"%d\n" % token_id)
            process.stdin.flush()
            line = process.stdout.readline()
            assert value in (process.stdout.readline() if line.startswith(b"seq") else line)
        process.stdin.close()
        assert process.wait() == 0


@pytest.mark.parametrize(
    "arguments", [["lookup", "{}", "0"], ["show-table", "{}"], ["--help"], ["cache"]]
)
def test_a_pipe_that_is_already_closed_is_silent(source, arguments):
    with start(*(argument.format(source) for argument in arguments)) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_verdict_survives_a_closed_pipe(source):
    with start("compare-onehot", source, 1, "--max-norm", 1) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


@posix
def test_endless_input_stops_when_the_reader_does(source):
    result = shell(f'yes 1 | embcli lookup "{source}" | head -2; exit ${{PIPESTATUS[1]}}')
    assert (len(result.tsv()), result.err) == (2, "")


@posix
def test_ctrl_c_is_exit_130(source):
    with start("lookup", source) as process:
        process.stdin.write(b"0\n")
        process.stdin.flush()
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stdout_is_exit_2(source):
    shell(f'embcli show-table "{source}" > /dev/full').fails("No space")


@posix
def test_a_source_may_be_a_pipe():
    result = shell(f'embcli lookup <(gzip -c "{SAMPLES}/tiny.txt") cat')
    assert result.out == run("lookup", TINY, "cat").out


def test_piped_output_is_utf8_in_any_locale(source):
    ascii_only = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONIOENCODING": "ascii",
    }
    assert spawn("lookup", source, "猫", env=ascii_only).tsv()[1][3] == "猫"
    result = spawn("lookup", source, "--format", "jsonl", stdin="猫\n", env=ascii_only)
    assert json.loads(result.stdout)["id"] == 1
    spawn("lookup", source, "犬", env=ascii_only).fails("犬")


def test_the_hub_token_is_never_printed(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up-secret")
    result = run("lookup", "made-up-secret.txt", 0, "--debug")
    assert "***.txt" in result.err
    assert "made-up-secret" not in result.err
