"""The new folder appears whole or not at all, the source is safe, and wrong work is refused."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from embcli.storage import output_folder
from tests import tiny_models
from tests.commands.edit.models import (
    BERT,
    GPT2,
    LLAMA,
    OLD_BERT,
    change_settings,
    fingerprint,
    load,
)
from tests.support import run, spawn

ADD = ("--add-special", "<|new|>")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

# The real command, which signals itself once the weights are in the unfinished folder.
STOPPED_MID_WRITE = """
import os
from embcli.__main__ import main
from embcli.storage.output_folder import OutputFolder

write = OutputFolder.write

def fatal_write(self, name, chunks):
    write(self, name, chunks)
    if name.endswith(".safetensors"):
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))

OutputFolder.write = fatal_write
main()
"""


@pytest.fixture
def old_output(saved, corpus, out):
    """A trimmed, sharded model with some files of the user's in its folder."""
    run("edit", saved(LLAMA), "-o", out, "--trim-to", corpus).ok()
    (out / "runs").mkdir()
    for name in ("notes.txt", "probe.safetensors", "runs/log.json"):
        (out / name).write_text(name)
    return fingerprint(out)


def neighbours(out):
    return [path.name for path in out.parent.iterdir() if path.name.startswith(".")]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_force_replaces_the_whole_model_and_nothing_else(
    saved, out, old_output, monkeypatch, can_exchange
):
    if not can_exchange:
        monkeypatch.setattr(output_folder, "_exchange", lambda first, second: False)
    run("edit", saved(OLD_BERT), "-o", out, *ADD).fails("already exists", "--force")
    run("edit", saved(OLD_BERT), "-o", out, *ADD, "--force").ok()
    users = {"notes.txt", "probe.safetensors", "runs/log.json"}
    models = {"config.json", "model.safetensors", "vocab.txt", "tokenizer_config.json"}
    now = fingerprint(out)
    assert set(now) == users | models
    assert all(now[name] == old_output[name] for name in users)
    assert neighbours(out) == []
    load(out)


def test_force_does_not_replace_a_folder_with_no_model(saved, write, out):
    write("out/config.json", "{}")
    run("edit", saved(GPT2), "-o", out, *ADD, "--force").fails("holds no model")
    assert fingerprint(out) == {"config.json": b"{}"}


@posix_only
def test_the_source_is_never_written_to(copy_of, tmp_path):
    source = copy_of(GPT2)
    before = fingerprint(source)
    (tmp_path / "link").symlink_to(source)
    for out in (source, source / "inner", source / ".." / "source", tmp_path / "link", tmp_path):
        run("edit", source, "-o", out, *ADD, "--force").fails("source")
    links = tmp_path / "links"
    links.mkdir()
    for path in source.iterdir():
        (links / path.name).symlink_to(path)
    run("edit", links, "-o", source, *ADD, "--force").fails("a source of this command")
    assert fingerprint(source) == before
    run("edit", links, "-o", tmp_path / "out", *ADD).ok()
    files = [path.lstat() for path in (tmp_path / "out").iterdir() if not path.is_symlink()]
    assert [status.st_nlink for status in files] == [1] * len(before)


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_kill_leaves_the_old_folder_whole(saved, out, old_output, name):
    arguments, number = ["edit", saved(GPT2), "-o", out, *ADD, "--force"], getattr(signal, name)
    command = [sys.executable, "-c", STOPPED_MID_WRITE, *map(str, arguments)]
    environment = {**os.environ, "SIGNAL": str(int(number))}
    assert subprocess.run(command, env=environment, check=False).returncode == -number
    assert fingerprint(out) == old_output
    assert len(neighbours(out)) == (name == "SIGKILL")
    run(*arguments).ok()
    assert neighbours(out) == []


@posix_only
def test_a_full_disk_leaves_the_old_folder_whole(saved, out, old_output):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = spawn("edit", saved(GPT2), "-o", out, *ADD, "--force", preexec_fn=limit)
    result.fails("cannot write", "Nothing was replaced")
    assert (fingerprint(out), neighbours(out)) == (old_output, [])


def test_other_files_are_copied_unless_they_would_be_stale(copy_of, out):
    source = copy_of(GPT2)
    stale = ["pytorch_model.bin", "onnx/model.onnx", "optimizer.pt", "tekken.json"]
    tiny_models.write_folder(source, dict.fromkeys([*stale, "README.md", "docs/a.txt"], b"x"))
    planned = run("edit", source, "-o", out, *ADD, "--dry-run", "--format", "json").json()
    assert not out.exists()
    report = run("edit", source, "-o", out, *ADD, "--format", "json").json()
    assert planned == report | {"dry_run": True, "proved": ["tokens", "splits", "settings"]}
    written = {file["name"]: file["bytes"] for file in report["files"] if file["bytes"]}
    assert written == {name: len(data) for name, data in fingerprint(out).items()}
    assert {"README.md", "docs/a.txt"} <= set(written)
    left_out = [file["name"] for file in report["files"] if file["change"] == "left out"]
    assert left_out == ["onnx/", "optimizer.pt", "pytorch_model.bin", "tekken.json"]


def with_tensor(name, make):
    def damage(folder):
        tensors = load_file(folder / "model.safetensors")
        tensors[name] = make(len(tensors["transformer.wte.weight"]))
        save_file(tensors, folder / "model.safetensors")

    return damage


def without_tokenizer_json(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text('{"a": 0, "b": 1}')
    change_settings(folder, "tokenizer_config.json", tokenizer_class="MarianTokenizer")


def with_stray_added_token(folder):
    text = (folder / "tokenizer.json").read_text()
    (folder / "tokenizer.json").write_text(text.replace('"added_tokens": [', _STRAY))


_STRAY = """"added_tokens": [{"id": 9, "content": "<x>", "single_word": false, "lstrip": false,
    "rstrip": false, "normalized": false, "special": true},"""
REFUSED = {
    "quantised": lambda folder: change_settings(folder, quantization_config={"bits": 4}),
    "holds int8 codes": with_tensor("h.0.weight", lambda rows: torch.ones(4, 4, dtype=torch.int8)),
    "'router.weight'": with_tensor("router.weight", lambda rows: torch.ones(rows, 16)),
    "'h.0.mlp.counts'": with_tensor("h.0.mlp.counts", lambda rows: torch.ones(2, rows, 3)),
    "cannot rewrite the tokenizer": without_tokenizer_json,
    "it really gets": with_stray_added_token,
    "own code": lambda folder: change_settings(folder, "tokenizer_config.json", auto_map={"a": 1}),
    "has no vocabulary": lambda folder: (folder / "tokenizer.json").unlink(),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_done_rightly_is_refused(copy_of, out, reason):
    source = copy_of(GPT2)
    REFUSED[reason](source)
    run("edit", source, "-o", out, *ADD).fails(reason)
    assert list(out.parent.iterdir()) == [source]


def test_other_kinds_of_source_are_refused_by_name(saved, tmp_path, out):
    gguf = tmp_path / "model.gguf"
    tiny_models.write_gguf(gguf, tiny_models.values(3, 4), ["a", "b", "c"])
    run("edit", gguf, "-o", out, *ADD).fails("GGUF")
    run("edit", "sample:vectors", "-o", out, *ADD).fails("cannot edit", "embcli convert")
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["query"])
    peft.get_peft_model(load(saved(BERT))[1], config).save_pretrained(tmp_path / "adapter")
    beside = shutil.copytree(saved(BERT), tmp_path / "adapter", dirs_exist_ok=True)
    run("edit", beside / "model.safetensors", "-o", out, *ADD).fails("goes with an adapter")
    assert not out.exists()


def tensors_in_shards(folder):
    return {name: t for path in folder.glob("model-*") for name, t in load_file(path).items()}


def test_force_keeps_the_users_files_that_are_named_like_a_models(saved, out, old_output):
    for name in ("model.backup.safetensors", "modeling_notes.py"):
        (out / name).write_text(name)
    halves = {name: tensor.half() for name, tensor in tensors_in_shards(out).items()}
    save_file(halves, out / "model.fp16.safetensors")
    run("edit", saved(GPT2), "-o", out, *ADD, "--force").ok()
    assert {"model.backup.safetensors", "modeling_notes.py"} <= set(fingerprint(out))
    assert not (out / "model.fp16.safetensors").exists()


def test_force_never_leaves_old_weights_in_place_of_the_new(copy_of, out):
    source = copy_of(GPT2)
    (source / "model.safetensors").rename(source / "weights.safetensors")
    (source / "README.md").write_text("the source's")
    run("edit", source, "-o", out, *ADD).ok()
    (out / "README.md").write_text("mine")
    again = ("edit", source, "-o", out, *ADD, "--add-special", "<|more|>", "--force")
    report = run(*again, "--format", "json").ok().json()
    assert (
        len(load_file(out / "weights.safetensors")["transformer.wte.weight"])
        == report["rows_after"]
    )
    assert (out / "README.md").read_text() == "mine"
    assert [f["change"] for f in report["files"] if f["name"] == "README.md"] == ["left out"]

    (out / "model.safetensors").write_bytes((out / "weights.safetensors").read_bytes())
    before = fingerprint(out)
    run(*again).fails("needs weights.safetensors")
    assert fingerprint(out) == before


def test_a_mounted_file_system_is_not_replaced_or_emptied(saved, out, old_output, monkeypatch):
    def link_across_file_systems(old, new):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", link_across_file_systems)
    run("edit", saved(GPT2), "-o", out, *ADD, "--force").fails("another file system")
    monkeypatch.setattr(os.path, "ismount", lambda path: path == out.resolve())
    run("edit", saved(GPT2), "-o", out, *ADD, "--force").fails("mount point")
    assert (fingerprint(out), neighbours(out)) == (old_output, [])


def test_a_replaced_table_loses_its_id_map(saved, corpus, tmp_path):
    table, new = tmp_path / "table.safetensors", tmp_path / "new.safetensors"
    run("convert", saved(GPT2), "-o", table).ok()
    run("edit", table, "-o", new, "--trim-to", corpus).ok()
    assert (tmp_path / "new.id_map.json").exists()
    run("edit", table, "-o", new, *ADD, "--force").ok()
    assert not (tmp_path / "new.id_map.json").exists()
