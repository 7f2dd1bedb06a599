"""Follow `check`'s advice as it is printed, and check again."""

import math
import os
import re
import shlex
import shutil

import pytest
import torch

import embcli
from tests.commands.check.support import change_tensors, faults, report_of
from tests.commands.edit.models import (
    BART,
    BERT,
    GPT2,
    PHI,
    T5,
    change_settings,
    load,
    same_bits,
    settings,
    tensors_in,
)
from tests.support import run

TABLE, HEAD, BIAS = "model.embed_tokens.weight", "lm_head.weight", "lm_head.bias"
TIED = "transformer.wte.weight"


def tensors(**changes):
    names = {"table": TABLE, "head": HEAD, "bias": BIAS, "tied": TIED}
    return lambda folder: change_tensors(folder, {names[key]: changes[key] for key in changes})


def config(name="config.json", **values):
    return lambda folder: change_settings(folder, name, **values)


def rows_set(ids, value):
    def change(tensor):
        tensor[ids] = value(tensor) if callable(value) else value
        return tensor

    return change


def with_new_tokens(folder, resize=False):
    tokenizer, model = load(folder)
    tokenizer.add_tokens(["catbird", "zebrafowl"])
    tokenizer.save_pretrained(folder)
    if resize:
        model.resize_token_embeddings(len(tokenizer))
        model.save_pretrained(folder)


def with_own_head(folder):
    table = tensors_in(folder)[TIED]
    change_tensors(folder, {HEAD: lambda _: table.flip(0)})


def shorter(tensor):
    return tensor[:-3]


# For each fault: its code, the model, the damage, and the old rows that the repair may change.
FAULTS = {
    "tied, no row": ("tokens-beyond-table", GPT2, with_new_tokens, []),
    "with a bias, no row": ("tokens-beyond-table", BERT, with_new_tokens, []),
    "encoder-decoder, no row": ("tokens-beyond-table", BART, with_new_tokens, []),
    "short head": ("head-mismatch", PHI, tensors(head=shorter, bias=shorter), []),
    "short bias": ("head-mismatch", PHI, tensors(bias=shorter), []),
    "NaN in the table": (
        "non-finite",
        GPT2,
        tensors(tied=rows_set([300, 301], math.nan)),
        [300, 301],
    ),
    "infinity in the head": ("non-finite", PHI, tensors(head=rows_set([90], math.inf)), [90]),
    "NaN in the bias": ("non-finite", PHI, tensors(bias=rows_set([90], math.nan)), [90]),
    "said to be tied": ("tie-mismatch", GPT2, with_own_head, []),
    "said to be untied": ("tie-mismatch", GPT2, config(tie_word_embeddings=False), []),
    "size": ("config-mismatch", PHI, config(vocab_size=999), []),
    "padding ID": ("config-mismatch", BERT, config(pad_token_id=5), []),
    "end ID": (
        "special-token-mismatch",
        GPT2,
        config("generation_config.json", eos_token_id=7),
        [],
    ),
    "zero rows": ("zero-rows", PHI, tensors(table=rows_set([90, 91], 0)), [90, 91]),
    "equal rows": (
        "duplicate-rows",
        PHI,
        tensors(head=rows_set([91, 92], lambda head: head[90].clone())),
        [91, 92],
    ),
}


def finding_of(source, code, *arguments):
    return next(each for (found, _), each in faults(source, *arguments).items() if found == code)


def follow(advice):
    """Run the command in the advice, and return its output folder and its report."""
    words = shlex.split(re.fullmatch(r".*`embcli (edit .*)`", advice)[1])
    return words[words.index("-o") + 1], run(*words, "--format", "json").ok().json()


@pytest.mark.parametrize("fault", FAULTS)
def test_the_advice_mends_the_finding_and_nothing_else(copy_of, tmp_path, fault):
    code, kind, damage, may_change = FAULTS[fault]
    source = copy_of(kind).rename(tmp_path / "it's mine")
    damage(source)
    out, report = follow(finding_of(source, code)["advice"])
    assert (out, report["left"]) == (f"{source}-fixed", [])
    out = tmp_path / out
    assert not {found for found, _ in faults(out)} - {"untrained-added-tokens"}
    tokenizer, model = load(out)
    assert len(tokenizer) <= model.config.vocab_size
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    new = tensors_in(out)
    for name, old in tensors_in(source).items():
        old, now = old.squeeze(0), new[name].squeeze(0)
        rows = [row for row in range(len(old)) if row not in may_change]
        assert same_bits(old[rows], now[rows]), name


def test_new_rows_at_the_mean_get_a_better_start_and_then_need_only_training(copy_of, tmp_path):
    source = copy_of(PHI)
    with_new_tokens(source, resize=True)
    out, _ = follow(finding_of(source, "untrained-added-tokens")["advice"])
    tokenizer, model = load(tmp_path / out)
    table, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    assert len(torch.unique(head[-2:], dim=0)) == 2
    pieces = tokenizer.backend_tokenizer.model.tokenize("zebrafowl")
    torch.testing.assert_close(table[-1], table[[piece.id for piece in pieces]].mean(0))


@pytest.mark.parametrize("count", [3, 6])
def test_the_audit_sees_that_the_rows_which_edit_makes_are_untrained(tmp_path, hub_model, count):
    """Also in an untied head, where tokens with one first piece are moved apart."""
    source = hub_model("google/flan-t5-small")
    out = tmp_path / "out"
    embcli.edit(source, out, add_special=[f"xylo-{letter}" for letter in "abcdef"[:count]])
    verdicts = [(each["table"], each["head"]) for each in report_of(out)["added_tokens"][-count:]]
    assert verdicts == [("untrained", "untrained")] * count
    assert "command" not in finding_of(out, "untrained-added-tokens")


def test_python_gets_a_call_and_the_terminal_one_line(copy_of, tmp_path):
    source = copy_of(GPT2)
    with_new_tokens(source)
    (tmp_path / "source-fixed").mkdir()
    line = f"embcli edit {shlex.quote(str(source))} -o {shlex.quote(f'{source}-fixed-2')} --fix"
    assert f"command  {line}\n" in run("check", source, "--format", "table").out
    finding = embcli.check(source).findings[0]
    assert finding.advice.endswith(f"`{finding.command}`")
    assert eval(finding.command).rows_after == len(load(tmp_path / "source-fixed-2")[0])


@pytest.mark.skipif(os.name != "posix", reason="changes into the source's folder")
def test_the_new_folder_is_beside_the_source_however_that_is_named(copy_of, monkeypatch):
    source = copy_of(GPT2)
    with_new_tokens(source)
    monkeypatch.chdir(source)
    for name in (".", "model.safetensors"):
        out, _ = follow(finding_of(name, "tokens-beyond-table")["advice"])
        assert out == f"{source}-fixed"
        shutil.rmtree(out)


LEFT = {
    "earlier checkpoint": ("non-finite", GPT2, tensors(tied=rows_set(slice(200), math.nan))),
    "do not belong to tokens": (
        "non-finite",
        GPT2,
        lambda folder: change_tensors(folder, {"transformer.wpe.weight": rows_set([3], math.nan)}),
    ),
    "positions": ("config-mismatch", BART, config(model_type="roberta", pad_token_id=5)),
    "another model's": ("config-mismatch", PHI, config(hidden_size=32)),
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_has_no_safe_repair_gets_no_command_and_fix_says_why(copy_of, out, reason):
    code, kind, damage = LEFT[reason]
    source = copy_of(kind)
    damage(source)
    assert "embcli edit" not in finding_of(source, code)["advice"]
    report = run("edit", source, "-o", out, "--fix", "--format", "json").ok().json()
    assert [reason in each["message"] for each in report["left"] if each["code"] == code] == [True]
    assert (report["mended"], settings(out)) == ([], settings(source))


def test_no_command_is_given_that_edit_would_refuse_or_read_otherwise(copy_of):
    source = copy_of(PHI)
    tensors(table=rows_set([90, 91], 0))(source)
    assert "command" in finding_of(source, "zero-rows")
    assert "command" not in finding_of(source, "zero-rows", "--ignore", "zero-rows:90")
    assert "command" not in finding_of(source, "zero-rows", "--tensor", TABLE)
    rows = settings(source)["vocab_size"]
    change_tensors(source, {"model.counts": lambda _: torch.ones(2, rows, 3)})
    assert "command" not in finding_of(source, "zero-rows")
    change_tensors(source, {"model.counts": None})
    change_settings(source, quantization_config={"bits": 4})
    assert "command" not in finding_of(source, "zero-rows")


@pytest.mark.parametrize("kind", [PHI, T5])
def test_check_reports_new_rows_as_untrained_and_as_nothing_else(copy_of, out, kind):
    source = copy_of(kind)
    if kind == T5:  # Its new words are pieces of the vocabulary, not added tokens.
        change_settings(source, tie_word_embeddings=False)
        table = tensors_in(source)["shared.weight"]
        change_tensors(source, {HEAD: lambda _: table.flip(0)})
    asked = ("--add", "xq", "--add-special", "<x>", "--like", "<x>=the", "--format", "json")
    new = {change["id"] for change in run("edit", source, "-o", out, *asked).json()["changes"]}
    in_head = {
        finding.code: new.intersection(finding.ids.tolist())
        for finding in embcli.check(out).findings
        if finding.tensor == HEAD and new.intersection(finding.ids.tolist())
    }
    assert in_head == {"untrained-added-tokens": new}
