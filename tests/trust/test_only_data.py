"""No text from a file, nor a file's name, acts on what shows it. No model folder runs code."""

import csv
import io
import os
import re
from xml.etree import ElementTree

import pytest
from safetensors.numpy import save_file

from tests.hub_server import Hub
from tests.support import SAMPLES, run, save_table, spawn
from tests.tiny_models import as_json, model_files, values, write_folder
from tests.trust.commands import command_lines

# A formula, a window title, a cleared screen by its one-byte code, reversed text, and markup.
LOUD = "=1+1\x1b]0;x\x07\x9b2J\u202e<script>$x$"
ACTING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs control characters in file names")


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """Every command, with loud tokens, tensor names, tags, sections, folders and file names."""
    folder = tmp_path_factory.mktemp("loud") / LOUD
    folder.mkdir()
    rows = values(5, 4)
    rows[4] = rows[0]
    tokens = [LOUD, "the", "sat", f"@{LOUD}", f"-{LOUD}"]
    save_table(folder / LOUD, rows, tokens)
    save_file({LOUD: rows, f"+{LOUD}": rows[:2]}, folder / f"{LOUD}.tensors")
    (folder / f"{LOUD}.tags").write_text(f"the\t{LOUD}\nsat\t@{LOUD}\n\n" * 20, encoding="utf-8")
    (folder / f"{LOUD}.tests").write_text(f": {LOUD}\nthe sat {LOUD} x{LOUD}\n", encoding="utf-8")
    (folder / f"{LOUD}.png").write_bytes((SAMPLES / "shapes.png").read_bytes())
    tensors, tagger = [f"{LOUD}.tensors", "--tensor", LOUD], f"{LOUD}.safetensors"
    train = ["train", LOUD, f"{LOUD}.tags", "--epochs", 1, "--held-out", 0, "-o", tagger, "--force"]
    return folder, {
        **command_lines(LOUD, folder, LOUD),
        "tensors": ["info", *tensors],
        "check a tensor": ["check", *tensors],
        "plot a tensor": ["plot", *tensors, "-o", folder / "out.svg", "--force"],
        "arithmetic": ["neighbors", LOUD, "--plus", LOUD, "--minus", "the"],
        "sections": ["evaluate", LOUD, f"{LOUD}.tests"],
        "tags": train,
        "predicted tags": ["trace", tagger, "the", "sat"],
        "patches": ["patches", f"{LOUD}.png"],
        "cache": ["cache"],
    }


@pytest.fixture
def outputs(lines, monkeypatch):
    folder, commands = lines
    monkeypatch.chdir(folder)
    monkeypatch.setenv("EMBCLI_CACHE_DIR", str(folder / "cache"))

    def in_format(format_name):
        for name, line in commands.items():
            result = run(*line, "--format", format_name)
            assert result.code in (0, 1), (name, result.err)
            assert not ACTING.search(result.err), name
            yield name, result.out

    return in_format


def test_nothing_acts_on_a_terminal_or_in_a_picture(outputs, lines):
    for name, text in outputs("table"):
        assert not ACTING.search(text), name
        if name.startswith("plot"):
            picture = ElementTree.parse(lines[0] / "out.svg").getroot()
            assert not [part.tag for part in picture.iter() if "script" in part.tag]
            assert not ACTING.search("".join(picture.itertext())), name


def test_nothing_acts_in_markdown(outputs):
    for name, text in outputs("markdown"):
        outside_code = re.sub(r"(?s)```.*?```", "", text)
        assert not ACTING.search(text), name
        assert not re.search(r"(?<!\\)<script", outside_code), name


def test_no_cell_starts_a_formula(outputs):
    for name, text in outputs("csv"):
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert not [cell for cell in cells if re.match(r"\s*[=+@-].*script", cell)], name


def test_errors_and_tracebacks_are_escaped(lines, monkeypatch):
    monkeypatch.chdir(lines[0])
    for line in (
        ["info", f"{LOUD}.absent"],
        ["info", f"{LOUD}.tensors", "--tensor", "absent"],
        ["lookup", LOUD, LOUD[:-1]],
        ["lookup", LOUD, f"--x{LOUD[4:]}"],
        [LOUD],
    ):
        assert not ACTING.search(run(*line).fails("script").err)
        assert not ACTING.search(run(*line, "--debug").err)


def test_tokenizer_settings_run_no_code_and_name_no_outside_file(tmp_path):
    marker, outside = tmp_path / "marker", tmp_path / "outside.json"
    files = model_files(values(4, 2))
    outside.write_bytes(files["tokenizer.json"].replace(b"w1", b"outside"))
    settings = {
        "tokenizer_class": "Own",
        "auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]},
        "fast_tokenizer_files": ["../outside.json"],
        **dict.fromkeys(("tokenizer_file", "vocab_file", "merges_file"), str(outside)),
    }
    files["own.py"] = f"open({str(marker)!r}, 'w')".encode()
    files["tokenizer_config.json"] = as_json(settings)
    rows = run("lookup", write_folder(tmp_path / "model", files), "--text", "w1 w2").tsv()
    assert [row[3] for row in rows[1:]] == ["w1", "w2"]
    assert not marker.exists()


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_token_that_the_server_echoes_is_neither_shown_nor_kept(tmp_path, cache_dir, is_saved):
    secret, hub = "made-up-secret-0123456789", Hub()
    hub.push(model_files(values(4, 2)))
    (tmp_path / "token").write_text(secret)
    env = {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_TOKEN": "" if is_saved else secret,
        "HF_HUB_OFFLINE": "0",
    }
    try:
        for hub.token, code in (("another", 2), (secret, 0)):
            result = spawn("lookup", "hf:org/model", 1, "--debug", env=env)
            assert result.code == code, result.err
            assert secret not in result.out + result.err
    finally:
        hub.close()
    assert f"Bearer {secret}" in {request.authorization for request in hub.requests}
    assert not [path for path in cache_dir.iterdir() if secret.encode() in path.read_bytes()]
