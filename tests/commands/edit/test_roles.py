"""--role, judged by what transformers does with the result."""

import pytest
import torch

import embcli
from tests.commands.edit import models
from tests.commands.edit.models import BART, BERT, GPT2, LLAMA, LLAVA, OLD_BERT, PHI, T5
from tests.commands.edit.test_proof import in_json, spoil  # noqa: F401
from tests.support import run

END = "<|stop|>"


def length_generated(model, token_id):
    """How many tokens a model writes that is made to write only this one."""
    bias = [[[token_id], 1e4]]
    written = model.generate(torch.tensor([[9, 10]]), max_new_tokens=5, sequence_bias=bias)
    return written[0].tolist().count(token_id)


@pytest.mark.parametrize("kind", [GPT2, LLAMA, T5, BART, LLAVA])
def test_generation_stops_on_a_new_end_token(saved, out, kind):
    result = embcli.edit(saved(kind), out, add_special=END, role={"eos": END})
    (old_tokenizer, old), (tokenizer, model) = models.load(saved(kind)), models.load(out)
    assert (tokenizer.eos_token, "roles" in result.proved) == (END, True)
    assert model.config.get_text_config().eos_token_id == tokenizer.eos_token_id
    assert length_generated(model, tokenizer.eos_token_id) == 1
    assert length_generated(model, 11) > 1
    if kind in (T5, BART):  # They end each text with it, and its row is the old one's.
        ids, old_ids = tokenizer.encode("the cat"), old_tokenizer.encode("the cat")
        assert ids == [*old_ids[:-1], tokenizer.eos_token_id]
        assert torch.equal(models.run_model(model, ids)[1], models.run_model(old, old_ids)[1])
    else:
        assert length_generated(model, old_tokenizer.eos_token_id) == 1
    assert tokenizer.decode([old_tokenizer.eos_token_id], skip_special_tokens=True) == ""
    faults = [each for each in embcli.check(out).findings if each.code == "special-token-mismatch"]
    assert kind == LLAVA or not [each.message for each in faults]  # Its template is at odds.


def test_roles_with_a_rename_and_a_trim(copy_of, out, corpus):
    source = copy_of(LLAMA)
    (source / "generation_config.json").unlink()
    (source / "chat_template.jinja").write_text("{{ bos_token + messages[0].content + eos_token }}")
    (source / "serving.json").write_text('{"stop": {"eos_token": "</s>", "eos_token_id": 2}}')
    roles = {"eos": "<|reserved_0|>", "bos": "<go>", "pad": "<|end|>"}
    rename = {"<|reserved_0|>": END}
    embcli.edit(source, out, rename=rename, add="<go>", role=roles, trim_to=corpus)
    tokenizer, model = models.load(out)
    assert tokenizer.encode("a")[0] == tokenizer.convert_tokens_to_ids("<go>")
    assert model.config.bos_token_id == tokenizer.bos_token_id
    assert model.config.pad_token_id == tokenizer.convert_tokens_to_ids("<|end|>")
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False)
    assert chat == f"<go>a{END}"
    assert length_generated(model, tokenizer.eos_token_id) == length_generated(model, 2) == 1
    stop = models.settings(out, "serving.json")["stop"]
    assert stop == {"eos_token": END, "eos_token_id": tokenizer.eos_token_id}


@pytest.mark.parametrize("kind", [BERT, OLD_BERT, PHI])
def test_new_padding_and_unknown_tokens(saved, out, kind):
    embcli.edit(saved(kind), out, add_special=["<?>", "<_>"], role=["unk=<?>", "pad=<_>"])
    tokenizer, model = models.load(out)
    short, _ = tokenizer(["☃", "a a a"], padding=True, add_special_tokens=False).input_ids
    assert tokenizer.convert_ids_to_tokens(short) == ["<?>", "<_>", "<_>"]
    assert model.get_input_embeddings().padding_idx == tokenizer.pad_token_id


def test_digits_are_an_id_and_never_make_a_digit_end_the_text(saved, out):
    run("edit", saved(LLAMA), "-o", out, "--role", "pad=2").ok()
    assert models.load(out)[0].pad_token == "</s>"


def test_a_word_that_is_made_special_for_a_role_must_cut_no_other(saved):
    asked = ("--add-special", "e", "--role", "eos=e", "--dry-run")
    run("edit", saved(GPT2), *asked).fails("would be cut")


def test_a_new_padding_token_does_not_copy_the_end_token(copy_of, out):
    source = copy_of(GPT2)
    models.change_settings(source, "tokenizer_config.json", pad_token="<|endoftext|>")
    result = embcli.edit(source, out, add_special="<pad>", role="pad=<pad>")
    assert "<|endoftext|>" not in result.changes[0].made_from


@pytest.mark.parametrize(
    ("kind", "role", "cause"),
    [
        (GPT2, "end=<|endoftext|>", "is not a role"),
        (GPT2, "eos", "has no ="),
        (GPT2, "eos=<|typo|>", "--add-special"),
        (GPT2, "eos=Ġthe", "ordinary text"),
        (GPT2, "eos=e", "ordinary text"),
        (GPT2, "eos=20", "ordinary text"),
        (LLAMA, "eos=99999", "does not have the token"),
        (T5, "unk=<extra_id_0>", "fixes that ID"),
        (BERT, "pad=[MASK]", "numbers its positions"),
        (LLAMA, "eos=<|end|>", "eos_token_id in serve.yaml"),
    ],
)
def test_refusals(copy_of, out, kind, role, cause):
    source = copy_of(kind)
    (source / "serve.yaml").write_text("eos_token_id: 2\n" * (kind == LLAMA))
    if kind == BERT:
        models.change_settings(source, model_type="roberta")
    result = run("edit", source, "-o", out, "--role", role)
    assert (result.code, out.exists()) == (2, False)
    assert cause in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("file", "values"),
    [
        ("generation_config.json", {"eos_token_id": 2}),
        ("generation_config.json", {"eos_token_id": 421 + 1}),
        ("config.json", {"eos_token_id": 2}),
        ("tokenizer_config.json", {"eos_token": "</s>"}),
    ],
)
def test_the_proof_finds_a_file_that_did_not_follow(saved, out, spoil, file, values):  # noqa: F811
    spoil(file, in_json(lambda settings: settings.update(values)))
    with pytest.raises(embcli.EmbcliError, match="gives each role"):
        embcli.edit(saved(BART), out, add_special=END, role={"eos": END})
