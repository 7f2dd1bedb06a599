"""--swap-tokenizer between families, judged by transformers."""

import shutil

import pytest
import torch
import transformers

import embcli
from tests.commands.edit import models
from tests.commands.edit.models import BART, BERT, GPT2, LLAMA, LLAVA, OLD_BERT, PHI, T5
from tests.commands.edit.test_proof import TABLE, in_json, in_tensors, spoil  # noqa: F401
from tests.support import run

TEXTS = [*models.OTHER_TEXT, "Ünï  çode\n🙂 12345"]


def rows_of(model, token_id):
    """A token's row in the table, the head and its bias."""
    head = model.get_output_embeddings()
    biases = [head.bias, *getattr(model, "final_logits_bias", ())]
    tensors = [model.get_input_embeddings().weight, head.weight, *biases]
    return torch.cat([each[token_id].reshape(-1) for each in tensors if each is not None])


def last_pieces(tokenizer, word):
    before = len(tokenizer.tokenize("a"))
    return tokenizer.encode(f"a {word}", add_special_tokens=False)[before:]


@pytest.mark.filterwarnings("ignore:.*the new tokenizer")
@pytest.mark.parametrize(
    ("kind", "other"),
    [
        *((GPT2, LLAMA), (LLAMA, GPT2), (PHI, T5), (T5, GPT2)),
        *((BERT, BART), (BART, OLD_BERT), (LLAVA, PHI)),
    ],
)
def test_a_swap_between_families(saved, out, kind, other):
    result = embcli.edit(saved(kind), out, swap_tokenizer=saved(other))
    (old_tokenizer, old), (tokenizer, model) = models.load(saved(kind)), models.load(out)
    theirs = transformers.AutoTokenizer.from_pretrained(saved(other))
    assert tokenizer(TEXTS).input_ids == theirs(TEXTS).input_ids
    assert tokenizer.chat_template == theirs.chat_template
    assert "swap" in result.proved
    assert result.swapped.rows_kept + result.swapped.rows_to_train == len(tokenizer)

    mean_row = torch.stack([rows_of(old, i).float() for i in range(len(old_tokenizer))]).mean(0)
    shared = made = 0
    for word in {word for text in models.TEXT for word in text.split() if word.islower()}:
        was, now = last_pieces(old_tokenizer, word), last_pieces(tokenizer, word)
        if word.isalpha() and len(now) == len(was) == 1:
            assert models.same_bits(rows_of(model, now[0]), rows_of(old, was[0])), word
            shared += 1
        elif word.isalpha() and len(now) == 1 and now[0] in {each.id for each in result.changes}:
            mean = torch.stack([rows_of(old, each).float() for each in was]).mean(0)
            expected = 0.95 * mean + 0.05 * mean_row
            assert torch.allclose(rows_of(model, now[0]).float(), expected, atol=2e-3), word
            made += 1
    assert shared > 3
    assert made or other in (T5, GPT2, BART)

    end, old_end = (each.eos_token_id or each.sep_token_id for each in (tokenizer, old_tokenizer))
    if end and old_end:
        assert models.same_bits(rows_of(model, end), rows_of(old, old_end))
    if end and model.can_generate():
        prompt, bias = tokenizer("the", return_tensors="pt"), [[[end], 1e4]]
        written = model.generate(**prompt, max_new_tokens=5, sequence_bias=bias)
        assert written.shape[1] == 1 + (1 if kind in (T5, BART) else prompt.input_ids.shape[1])
    if kind == PHI:  # The new tokenizer has no start token, and some classes take no null.
        assert model.config.bos_token_id == tokenizer.eos_token_id
    if kind == T5:
        assert model.config.decoder_start_token_id == tokenizer.convert_tokens_to_ids("<pad>")
    if kind == LLAVA:
        assert model.config.image_token_id == tokenizer.convert_tokens_to_ids("<image>")


def test_bytes_keep_their_rows_and_the_result_drafts_for_the_other_model(saved, out):
    embcli.edit(saved(GPT2), out, swap_tokenizer=saved(LLAMA))
    (old_tokenizer, old), (tokenizer, draft) = models.load(saved(GPT2)), models.load(out)
    for was, now in (("Ċ", "<0x0A>"), ("â", "<0xE2>"), ("Ġ", "▁"), ("<|endoftext|>", "<s>")):
        was, now = old_tokenizer.convert_tokens_to_ids(was), tokenizer.convert_tokens_to_ids(now)
        assert models.same_bits(rows_of(draft, now), rows_of(old, was))
    target, prompt = models.load(saved(LLAMA))[1].float(), tokenizer("the", return_tensors="pt")
    alone = target.generate(**prompt, max_new_tokens=6)
    assert torch.equal(target.generate(**prompt, max_new_tokens=6, assistant_model=draft), alone)


def test_what_the_model_loses_is_said(saved):
    with pytest.warns(embcli.EmbcliWarning) as said:
        embcli.edit(saved(LLAMA), swap_tokenizer=saved(GPT2), dry_run=True)
    assert "trained with '<s>' around" in str(said[0].message)
    assert "no chat template" in str(said[1].message)


def test_its_own_tokenizer_changes_no_weight(saved, out):
    result = embcli.edit(saved(LLAMA), out, swap_tokenizer=saved(LLAMA) / "tokenizer.json")
    old, new = models.tensors_in(saved(LLAMA)), models.tensors_in(out)
    assert all(models.same_bits(old[name], new[name]) for name in old)
    assert (result.swapped.rows_to_train, result.changes) == (0, [])
    assert models.settings(out, "generation_config.json")["eos_token_id"][0] == 2


def test_later_steps_work_on_the_new_vocabulary(saved, out, corpus, tmp_path):
    alone = shutil.copy(saved(LLAMA) / "tokenizer.json", tmp_path)
    arguments = ["--swap-tokenizer", alone, "--role", "eos=</s>", "--add-special", "<x>"]
    result = run("edit", saved(GPT2), "-o", out, *arguments, "--trim-to", corpus, "--fix")
    assert (result.code, "need training" in " ".join(result.out.split())) == (0, True)
    (old_tokenizer, old), (tokenizer, model) = models.load(saved(GPT2)), models.load(out)
    assert (tokenizer.eos_token, tokenizer.tokenize("<x>")) == ("</s>", ["<x>"])
    ends = rows_of(model, model.config.eos_token_id), rows_of(old, old_tokenizer.eos_token_id)
    assert models.same_bits(*ends)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "roberta", "pad_token_id": 1}, "numbers its positions"),
        ({"model_type": "qwen2"}, "one class of tokenizer"),
        ({"yes_id": 300}, "yes_id in config.json"),
    ],
)
def test_refusals(saved, copy_of, out, settings, cause):
    models.change_settings(source := copy_of(GPT2), **settings)
    with pytest.raises(embcli.EmbcliError, match=cause):
        embcli.edit(source, out, swap_tokenizer=saved(T5))
    assert not out.exists()


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_tokenizers_own_folder_has_no_say_in_who_reads_the_weights(saved, copy_of, out, name):
    source, other = copy_of(GPT2), out.with_name("other")
    shutil.copytree(saved(LLAMA), other, ignore=shutil.ignore_patterns(name))
    if name.endswith(".bin"):
        torch.save(models.tensors_in(source), source / name)
        (source / "model.safetensors").unlink()
    (source / name).chmod(0o600)
    embcli.edit(source, out, swap_tokenizer=other)
    assert (out / "model.safetensors").stat().st_mode & 0o777 == 0o600


def test_the_other_model_is_never_replaced(saved, copy_of):
    with pytest.raises(embcli.EmbcliError, match="is the source"):
        embcli.edit(saved(GPT2), other := copy_of(T5), swap_tokenizer=other, force=True)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("model.safetensors", in_tensors(lambda tensors: tensors[TABLE][13].fill(0))),
        ("tokenizer.json", in_json(lambda tokenizer: tokenizer["model"].update(merges=[]))),
        ("tokenizer_config.json", in_json(lambda settings: settings.update(eos_token="<s>"))),
        ("generation_config.json", in_json(lambda settings: settings.update(eos_token_id=9))),
        ("chat_template.jinja", lambda _: b"{{ messages }}"),
    ],
)
def test_the_proof_finds_a_spoilt_file(saved, out, spoil, file, change):  # noqa: F811
    spoil(file, change)
    with pytest.raises(embcli.EmbcliError, match="runs as in its source"):
        embcli.edit(saved(GPT2), out, swap_tokenizer=saved(LLAMA))
