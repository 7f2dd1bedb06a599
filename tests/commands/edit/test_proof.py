"""Each proof catches a fault that is put into the files on their way to the disk."""

import json

import numpy as np
import pytest
import safetensors.numpy

import embcli
from embcli.commands.edit import command
from embcli.commands.edit.output_file import PlannedFile
from tests.commands.edit import models
from tests.commands.edit.models import BART, GPT2, LLAMA, OLD_BERT, PHI
from tests.support import run

TABLE = "transformer.wte.weight"


@pytest.fixture
def spoil(monkeypatch):
    """`spoil(name, change)` passes that file's bytes through `change`. None loses the file."""

    def install(name, change):
        def new_model(*arguments, sound=command.new_model):
            new = sound(*arguments)
            (file,) = (each for each in new.files if each.name == name)
            data = change(b"".join(map(bytes, file.chunks)))
            spoilt = [] if data is None else [PlannedFile.of_bytes(name, data)]
            return new._replace(files=[*(each for each in new.files if each is not file), *spoilt])

        monkeypatch.setattr(command, "new_model", new_model)

    return install


def in_json(change):
    def changed(data):
        change(value := json.loads(data))
        return json.dumps(value).encode()

    return changed


def in_tensors(change):
    def changed(data):
        tensors = {name: each.copy() for name, each in safetensors.numpy.load(data).items()}
        change(tensors)
        return safetensors.numpy.save(tensors, {"format": "pt"})

    return changed


def swap_two_ids(document):
    vocab = document["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]


def lose_a_merge(document):
    del document["model"]["merges"][-1]


def lose_a_word(document):
    document["normalizer"] = {"type": "Replace", "pattern": {"String": " the "}, "content": " "}


def shift_rows(tensors):
    tensors[TABLE] = np.roll(tensors[TABLE], 1, axis=0)


def make_nan(tensors):
    tensors[TABLE][-1] = np.nan


def another_end(settings):
    settings["eos_token_id"] = 420


def another_start(settings):
    settings["cls_token"] = "<pad>"


ADD, TRIM, WHOLE = ["--add", " catbird"], ["--trim-to"], "planned ID and stays whole"
FAULTS = {
    "two IDs swapped": (GPT2, ADD, "tokenizer.json", in_json(swap_two_ids), WHOLE, "'a'"),
    "a merge lost": (GPT2, ADD, "tokenizer.json", in_json(lose_a_merge), WHOLE, "cut into"),
    "a stale vocab.txt": (
        *(OLD_BERT, ["--rename", "[unused0]=[A]"], "vocab.txt"),
        *(lambda data: data.replace(b"[A]", b"[unused0]"), WHOLE, "'[A]'"),
    ),
    "the corpus split otherwise": (
        *(PHI, TRIM, "tokenizer.json", in_json(lose_a_word), "text splits", "would become"),
    ),
    "another start token": (
        *(BART, ADD, "tokenizer_config.json", in_json(another_start), "text splits", "around"),
    ),
    "a template that writes the old name": (
        *(LLAMA, ["--rename", "<|end|>=<|eot|>"], "chat_template.jinja"),
        *(lambda data: data.replace(b"<|eot|>", b"{{ '<|e' + 'nd|>' }}"), "text splits", "<|end|>"),
    ),
    "an ID left behind": (
        *(GPT2, TRIM, "generation_config.json", in_json(another_end), "no setting"),
        "eos_token_id in generation_config.json",
    ),
    "a name left behind": (
        *(GPT2, ["--rename", "<|endoftext|>=<|e|>"], "config.json"),
        *(in_json(lambda each: each.update(x="<|endoftext|>")), "no setting", "x in config.json"),
    ),
    "a file lost": (
        *(GPT2, ADD, "generation_config.json", lambda data: None, "accounted for", "generation"),
    ),
    "a tensor lost": (
        *(GPT2, ADD, "model.safetensors", in_tensors(lambda t: t.pop("transformer.ln_f.bias"))),
        *("accounted for", "ln_f.bias"),
    ),
    "rows shifted": (GPT2, TRIM, "model.safetensors", in_tensors(shift_rows), "accounted", TABLE),
    "NaN in a new row": (GPT2, ADD, "model.safetensors", in_tensors(make_nan), "no new", "NaN"),
    "a model that cannot be opened": (GPT2, ADD, "config.json", lambda d: d[:-9], "no new", "JSON"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_proof_is_named_and_nothing_is_written(saved, spoil, corpus, out, fault):
    kind, arguments, name, change, *fragments = FAULTS[fault]
    spoil(name, change)
    arguments = [*arguments, corpus] if arguments is TRIM else arguments
    run("edit", saved(kind), "-o", out, *arguments).fails("nothing was written", *fragments)
    assert list(out.parent.iterdir()) == [corpus]


def test_a_new_error_fails_the_proof_and_an_old_one_does_not(saved, copy_of, spoil, tmp_path, out):
    source = copy_of(PHI)
    weights = source / "model.safetensors"

    def shorten(tensors):
        tensors["lm_head.bias"] = tensors["lm_head.bias"][:-1]

    weights.write_bytes(in_tensors(shorten)(weights.read_bytes()))
    assert "check" in embcli.edit(source, out, rename={"<unk>": "<?>"}).proved
    assert not embcli.check(out).passed
    spoil("model.safetensors", in_tensors(lambda t: t.update({"lm_head.weight": t[TABLE][:-9]})))
    run("edit", saved(GPT2), "-o", tmp_path / "new", *ADD).fails("no new error", "head-mismatch")


def test_a_failed_proof_leaves_the_earlier_output(saved, spoil, out):
    run("edit", saved(GPT2), "-o", out, "--add-special", "<|a|>").ok()
    before = models.fingerprint(out)
    spoil("tokenizer.json", in_json(swap_two_ids))
    run("edit", saved(GPT2), "-o", out, *ADD, "--force").fails("nothing was written")
    assert models.fingerprint(out) == before


def test_the_report_ends_with_what_was_proved(saved, tmp_path, out):
    last = run("edit", saved(GPT2), "-o", out, *ADD).ok().out.splitlines()[-1]
    assert last == "Proved: token IDs, text splits, settings, tensors and files, no new error."
    # The tokenizer was only copied, so no text was split.
    rounded = embcli.edit(saved(GPT2), tmp_path / "rounded", multiple_of=64)
    assert rounded.proved == ["tokens", "settings", "files", "check"]
