"""No file is lost or laid open, and `--fix` leaves what it cannot mend."""

import json
import os
import shutil
import stat

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import embcli
from tests import tiny_models
from tests.commands.check.support import change_tensors
from tests.commands.edit import models
from tests.commands.edit.models import BERT, GPT2, LLAMA, OLD_BERT, T5, fingerprint, load
from tests.support import run, save_table
from tests.web_server import WebServer

ADD = ("--add-special", "<|new|>")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


def edit(source, out, *arguments):
    return run("edit", source, "-o", out, *arguments, "--format", "json").ok().json()


def left_out(report):
    return [file["name"] for file in report["files"] if file["change"] == "left out"]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_force_deletes_only_what_belongs_to_the_old_model(copy_of, saved, out):
    source = copy_of(BERT)
    modules = json.dumps([{"path": ""}, {"path": "1_Pooling"}]).encode()
    tiny_models.write_folder(source, {"modules.json": modules, "1_Pooling/config.json": b"{}"})
    shutil.copy(saved(OLD_BERT) / "pytorch_model.bin", source / "pytorch_model.bin")
    edit(source, out, "--fix")
    # Other forms of the same model go with it.
    torch.save(models.tensors_in(out), out / "pytorch_model.bin")
    (out / "vocab.txt").write_text("\n".join(embcli.open_table(out).vocab.tokens))
    names = ["adapter_model.safetensors", "model.h5", "dict.txt", "1_Pooling/notes.txt"]
    users = {name: name.encode() for name in (*names, "modeling_mine.py", "bpe.codes")}
    tiny_models.write_folder(out, users)
    edit(saved(GPT2), out, *ADD, "--force")
    now = fingerprint(out)
    assert now.keys() == {*users, *fingerprint(saved(GPT2))}
    assert {name: now[name] for name in users} == users
    load(out)


@pytest.mark.parametrize(
    "name",
    [
        *("adapter_config.json", "pytorch_model.bin", "model-00001-of-00002.safetensors"),
        *("tf_model.h5", "tokenizer.model", "vocab.txt", "merges.txt", "id_map.json"),
        *("modules.json", "normalizer.json", "preprocessor_config.json"),
    ],
)
def test_force_refuses_a_users_file_that_would_mislead_a_loader(saved, out, name):
    shutil.copytree(saved(GPT2), out)
    (out / name).write_text('{"mine": 1}')
    before = fingerprint(out)
    run("edit", saved(GPT2), "-o", out, *ADD, "--force").fails(name, "Move it away")
    assert fingerprint(out) == before


@pytest.mark.parametrize("name", ["probe.safetensors", "model.safetensors"])
@pytest.mark.parametrize("config", ['{"lr": 0.001}', '{"lr": 0.001, "model_type": "mlp"}'])
def test_force_does_not_take_a_project_for_a_model(saved, write, out, name, config):
    write("out/config.json", config)
    save_file({"embedding.weight": torch.ones(5, 4)}, out / name)
    before = fingerprint(out)
    run("edit", saved(GPT2), "-o", out, *ADD, "--force").fails("holds no model")
    assert fingerprint(out) == before


@posix_only
def test_the_result_is_as_private_as_the_source(copy_of, tmp_path, corpus, out):
    source = copy_of(OLD_BERT)
    tiny_models.write_folder(tmp_path, {"outside/key": b"secret", "source/notes/a.txt": b"a"})
    (source / "linked").symlink_to(tmp_path / "outside")
    (source / "notes/linked").symlink_to(tmp_path / "outside")
    (source / "README.md").symlink_to(corpus)
    os.mkfifo(source / "pipe")
    (source / ".env").write_text("secret")
    modes = {"": 0o700, "notes": 0o750, "pytorch_model.bin": 0o600, "config.json": 0o640}
    for name, bits in modes.items():
        (source / name).chmod(bits)
    for force in ([], ["--force"]):
        report = edit(source, out, "--trim-to", corpus, *force)
        assert left_out(report) == [".env", "linked/", "notes/linked/", "pipe"]
        assert b"secret" not in fingerprint(out).values()
        assert (out / "README.md").read_bytes() == corpus.read_bytes()
        names = ["", "notes", "model.safetensors", "id_map.json", "config.json"]
        assert [mode(out / name) for name in names] == [0o700, 0o750, 0o600, 0o600, 0o640]
        out.chmod(0o755)


@posix_only
def test_an_edited_table_is_as_private_as_its_source(saved, tmp_path):
    table, new = tmp_path / "table.safetensors", tmp_path / "new.safetensors"
    run("convert", saved(GPT2), "-o", table).ok()
    table.chmod(0o600)
    edit(table, new, *ADD)
    assert mode(new) == 0o600


def test_a_web_folder_with_no_listing_is_refused(saved, out):
    server = WebServer()
    try:
        url = server.put(fingerprint(saved(LLAMA)))
        run("edit", f"{url}/", "-o", out, *ADD).fails("does not list", "Download")
    finally:
        server.close()
    assert not out.exists()


def test_side_files_stay_and_other_copies_of_the_model_do_not(copy_of, corpus, out):
    source = copy_of(GPT2)
    before = set(fingerprint(source))
    torch.save({"Ethan": {"cond": torch.ones(1, 7), "bos_token": 3}}, source / "spk_dict.pt")
    tiny_models.write_folder(source, {"codec/config.json": b"{}", "a/b/c/d/e/f/g.txt": b"deep"})
    save_file({"conv.weight": torch.ones(3, 3)}, source / "codec/model.safetensors")
    (source / "stats.bin").write_bytes(b"\1\2\3")
    side = {name: data for name, data in fingerprint(source).items() if name not in before}
    (source / "step-9").mkdir()
    for copy in ("best.safetensors", "step-9/model.safetensors"):
        shutil.copy(source / "model.safetensors", source / copy)
    for force in ([], ["--force"]):
        report = edit(source, out, "--trim-to", corpus, *force)
        assert left_out(report) == ["best.safetensors", "step-9/"]
        assert side.items() <= fingerprint(out).items()


def test_a_side_file_with_a_value_for_each_token_stops_a_resize(copy_of, corpus, out):
    source = copy_of(LLAMA)
    rows = models.settings(source)["vocab_size"]
    torch.save({"0.1.weight": torch.ones(rows, 16)}, source / "draft_heads.pt")
    run("edit", source, "-o", out, "--trim-to", corpus).fails("draft_heads.pt", "for each token")
    edit(source, out, "--rename", "<|reserved_0|>=<|tool|>")
    assert (out / "draft_heads.pt").exists()


def test_a_layer_that_is_as_wide_as_the_vocabulary_is_no_head(copy_of, out):
    source, name = copy_of(BERT), "cls.predictions.transform.dense.weight"
    rows = models.settings(source)["vocab_size"]
    models.change_settings(source, intermediate_size=rows)
    change_tensors(source, {name: lambda _: torch.ones(rows, rows)})
    edit(source, out, *ADD)
    assert models.tensors_in(out)[name].shape == (rows, rows)


@pytest.mark.parametrize("key", ["engram_layer_ids", "additional_vocab_size"])
def test_a_model_that_computes_with_its_ids_is_not_resized(copy_of, corpus, out, key):
    source = copy_of(GPT2)
    models.change_settings(source, **{key: [1] if key.endswith("ids") else 4})
    run("edit", source, "-o", out, "--trim-to", corpus).fails(key, "cannot trim")
    run("edit", source, "-o", out, *ADD).fails(key, "outputs would change")
    assert not out.exists()


@pytest.mark.parametrize("scales", [None, False, True])
def test_fix_keeps_the_logits_of_a_t5_with_its_own_head(copy_of, out, scales):
    source = copy_of(T5)
    table = models.tensors_in(source)["shared.weight"]
    change_tensors(source, {"lm_head.weight": lambda _: table.flip(0)})
    config = models.settings(source) | {"scale_decoder_outputs": scales}
    if scales is None:
        del config["scale_decoder_outputs"]
    (source / "config.json").write_text(json.dumps(config))
    report = edit(source, out, "--fix")
    outcomes = report["mended" if scales is False else "left"]
    assert "tie-mismatch" in [each["code"] for each in outcomes]
    old, new = (models.run_model(load(each)[1], [5, 6, 7])[0] for each in (source, out))
    assert torch.equal(old, new)


def with_tokenizer_of(other, source):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(other / name, source / name)


@pytest.mark.parametrize("other", [T5, LLAMA])
def test_fix_leaves_a_model_with_a_smaller_or_larger_tokenizer_of_another(
    copy_of, saved, out, other
):
    source = copy_of(GPT2)
    with_tokenizer_of(saved(other), source)
    report = edit(source, out, "--fix")
    assert report["mended"] == []
    assert any("another model's" in each["message"] for each in report["left"])
    assert models.settings(out) == models.settings(source)
    assert report["rows_after"] == report["rows_before"]
    assert not any(finding.command for finding in embcli.check(out).findings)


def test_a_trained_table_shows_whose_tokenizer_it_has(hub_model):
    from embcli.sources.models.tokenizer_fit import why_foreign

    names = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
    first, second = (embcli.open_table(hub_model(name)) for name in names)
    for table, other in ((first, second), (second, first)):
        assert why_foreign(table.vocab, table.matrix, {}) is None
        assert "unrelated rows" in why_foreign(other.vocab, table.matrix, {})
    # Early in training, rows differ by their frequency and by noise.
    rng = np.random.default_rng(0)
    early = rng.normal(size=(first.rows, 128)) + rng.normal(size=(first.rows, 1))
    assert why_foreign(first.vocab, embcli.open_table(early).matrix, {}) is None


def test_check_finds_another_models_tokenizer_of_a_size_that_fits(hub_model, out):
    out.mkdir()
    weights = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    for name in ("config.json", "model.safetensors"):
        (out / name).symlink_to(weights / name)
    tokens = (weights / "vocab.txt").read_text().splitlines()
    (out / "vocab.txt").write_text("\n".join([*tokens[:2000], *sorted(tokens[2000:], key=len)]))
    assert "tokenizer-mismatch" in [each.code for each in embcli.check(out).findings]


def test_a_trained_row_stays_though_its_copy_has_a_lower_id(tmp_path, out):
    rows = tiny_models.values(5, 8)
    rows[[0, 4]] = rows[2]
    source = save_table(tmp_path / "t.safetensors", rows, ["[unused0]", "a", "b", "c", "d"])
    report = edit(source, out, "--reinit-finding", "duplicate-rows")
    assert [change["id"] for change in report["changes"]] == [4]
