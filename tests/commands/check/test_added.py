"""Whether added tokens were trained, in models that transformers resized and torch trained."""

import warnings

import pytest
import torch
import transformers

import embcli
from tests.commands.check.support import (
    HEAD,
    ROWS,
    TABLE,
    TEMPLATE,
    WIDTH,
    faults,
    report_of,
    saved,
    tiny_llama,
    tiny_tokenizer,
)
from tests.support import run

CODE = "untrained-added-tokens"
NEW = ["<tool>", "<call>", "w4w5"]


def resized(tokens=NEW, tied=False, **options):
    model, tokenizer = tiny_llama(tied), tiny_tokenizer()
    tokenizer.add_tokens(tokens)
    model.resize_token_embeddings(len(tokenizer), **options)
    return model, tokenizer


def train(model, ids, steps=10):
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 3e-3)
    for _ in range(steps):
        optimiser.zero_grad()
        model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.backward()
        optimiser.step()


def untrained(*arguments):
    found = faults(*arguments)
    return {tensor: found[code, tensor]["ids"] for code, tensor in found if code == CODE}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"pad_to_multiple_of": 64}, {"mean_resizing": False}])
def test_tokens_that_were_only_added(tmp_path, count, dtype, options):
    model, tokenizer = resized(NEW[:count], **options)
    ids = list(range(ROWS, ROWS + count))
    assert untrained(saved(tmp_path, model.to(dtype), tokenizer)) == {TABLE: ids, HEAD: ids}


@pytest.mark.parametrize("tied", [False, True])
def test_only_the_token_that_the_data_holds_is_trained(tmp_path, tied):
    model, tokenizer = resized(tied=tied)
    train(model, [1, 7, ROWS, 8, ROWS, 2])
    verdicts = report_of(saved(tmp_path, model, tokenizer))["added_tokens"]
    assert {
        each["token"]: (each["table"], each["head"]) for each in verdicts if each["id"] > 3
    } == {
        "<tool>": ("trained", "trained"),
        "<call>": ("untrained", "untrained"),
        "w4w5": ("untrained", "untrained"),
    }
    assert set(untrained(tmp_path)) == ({TABLE} if tied else {TABLE, HEAD})


@pytest.mark.parametrize("tied", [False, True])
def test_a_lone_token_that_training_never_saw(tmp_path, tied):
    model, tokenizer = resized(NEW[:1], tied)
    train(model, [1, 7, 8, 9, 2])
    assert untrained(saved(tmp_path, model, tokenizer))[TABLE] == [ROWS]


def test_a_token_that_began_to_train_is_no_undertrained_candidate():
    model, tokenizer = resized(NEW[:1], tied=True)
    table = model.lm_head.weight.data
    table[50:62] = 1.5 * table.mean(dim=0) + 0.01 * torch.randn(12, table.shape[1])
    train(model, [1, 7, ROWS, 8, ROWS, 2])
    (finding,) = embcli.check(model, vocab=tokenizer).findings
    assert (finding.code, finding.ids.tolist()) == ("undertrained", list(range(50, 62)))
    assert [row.id for row in finding.special] == [ROWS]


def test_a_frozen_head_stays_untrained(tmp_path):
    model, tokenizer = resized(NEW[:1])
    model.lm_head.requires_grad_(False)
    train(model, [1, 7, ROWS, 8, 2])
    assert untrained(saved(tmp_path, model, tokenizer)) == {HEAD: [ROWS]}


def test_a_row_made_from_the_old_pieces_is_not_trained(tmp_path):
    model, tokenizer = resized(["w4w5"])
    table, head = model.model.embed_tokens.weight.data, model.lm_head.weight.data
    table[ROWS], head[ROWS] = table[[4, 5]].mean(dim=0), head[4]
    assert untrained(saved(tmp_path, model, tokenizer)) == {TABLE: [ROWS], HEAD: [ROWS]}
    train(model, [1, ROWS, 8, 2], steps=2)
    assert untrained(saved(tmp_path, model, tokenizer)) == {}


def test_the_chat_template_is_named(tmp_path):
    model, tokenizer = resized(NEW[:2], tied=True)
    tokenizer.chat_template = TEMPLATE + "<call>"
    finding = faults(saved(tmp_path, model, tokenizer))[CODE, TABLE]
    assert "the chat template uses 1" in finding["message"]
    uses = {each["token"]: each["in_chat_template"] for each in finding["verdicts"]}
    assert (uses["<tool>"], uses["<call>"]) == (False, True)
    assert "still at the mean" in run("check", tmp_path).out


def test_a_new_padding_token_needs_no_training(tmp_path):
    model, tokenizer = resized(["<pad>"])
    tokenizer.pad_token, model.config.pad_token_id = "<pad>", ROWS
    assert faults(saved(tmp_path, model, tokenizer)) == {}


@pytest.mark.parametrize("with_tokenizer", [False, True])
def test_a_live_model(with_tokenizer):
    model, tokenizer = resized(NEW[:1], tied=True)
    (finding,) = embcli.check(model, vocab=tokenizer if with_tokenizer else None).findings
    assert (finding.code, finding.ids.tolist()) == (CODE, [ROWS])


def test_new_tokens_hide_no_other_candidate(hub_model):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    before = {each.code: each.ids.tolist() for each in embcli.check(folder).findings}
    config = transformers.AutoConfig.from_pretrained(folder, num_hidden_layers=0, dtype="bfloat16")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, config=config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(NEW)
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64)
    after = {each.code: each.ids.tolist() for each in embcli.check(model, vocab=tokenizer).findings}
    assert after[CODE] == [49152, 49153, 49154]
    assert after["undertrained"] == before["undertrained"]


def test_an_adapter_that_saves_only_the_table_leaves_the_head_untrained(tmp_path):
    peft = pytest.importorskip("peft")
    model, tokenizer = resized(NEW[:1], tied=True)
    base = saved(tmp_path / "base", model, tokenizer)
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["embed_tokens"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # peft warns of this very fault.
        model = peft.get_peft_model(model, config)
        train(model, [1, 7, ROWS, 8, ROWS, 2])
        model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    assert untrained(tmp_path / "adapter", "--base", base) == {HEAD: [ROWS]}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_row_made_from_other_text_is_not_trained(tmp_path, dtype):
    model, tokenizer = resized(["<call>", "<tool>"], tied=True)
    table = model.lm_head.weight.data
    table[ROWS], table[ROWS + 1] = table[[17, 60, 151]].mean(dim=0), table[[9, 80]].mean(dim=0)
    table[ROWS + 1] += 0.003 * torch.randn(table.shape[1])
    verdicts = embcli.check(model.to(dtype), vocab=tokenizer).added_tokens
    assert [(each.table, each.reason) for each in verdicts if each.id >= ROWS] == [
        ("untrained", "made of a few old rows"),
        ("trained", None),
    ]


def test_in_a_table_of_low_rank_no_sum_is_evidence():
    model, tokenizer = resized(["<call>"], tied=True)
    model.lm_head.weight.data = torch.randn(ROWS + 1, 6) @ torch.randn(6, WIDTH)
    assert CODE not in [each.code for each in embcli.check(model, vocab=tokenizer).findings]


@pytest.mark.parametrize("original", ["</s>", "<tool>"])
def test_only_the_copy_of_a_trained_token_is_untrained(tmp_path, original):
    model, tokenizer = resized(["<tool>"], tied=True)
    train(model, [1, 7, ROWS, 8, ROWS, 2])
    source, copy, fixed = saved(tmp_path / "a", model, tokenizer), tmp_path / "b", tmp_path / "c"
    run("edit", source, "-o", copy, "--add-special", "<eot>", "--like", f"<eot>={original}").ok()
    assert untrained(copy) == {TABLE: [ROWS + 1]}
    run("edit", copy, "-o", fixed, "--reinit-finding", f"{CODE},duplicate-rows").ok()
    before, after = (embcli.open_table(each).lookup([original]) for each in (source, fixed))
    assert (before == after).all()


def test_words_whose_pieces_are_parts_of_characters(hub_model, tmp_path):
    words = [f" {a}{b}ння" for a in ("мож", "ї", "ґру", "зві", "Щи") for b in "аєиіїоую"]
    embcli.edit(hub_model("distilbert/distilgpt2"), tmp_path / "new", add=words)
    reasons = [each.reason for each in embcli.check(tmp_path / "new").added_tokens]
    assert reasons == ["made of its old pieces"] * len(words)


def test_the_first_of_each_group_stays_however_few_groups_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr("embcli.commands.check.result._MOST_LISTED", 2)
    model = tiny_llama(tied=True)
    table = model.lm_head.weight.data
    table[100:110] = table[10:20]
    source = saved(tmp_path / "a", model)
    embcli.edit(source, tmp_path / "b", reinit_finding="duplicate-rows")
    changed = (embcli.open_table(tmp_path / "b").matrix.to_array() != table.numpy()).any(axis=1)
    assert changed.nonzero()[0].tolist() == list(range(100, 110))


def test_anagrams_are_both_untrained(hub_model, tmp_path):
    embcli.edit(hub_model("distilbert/distilgpt2"), tmp_path / "new", add=[" фішт", " шіфт"])
    added = embcli.check(tmp_path / "new", ignore="undertrained").added_tokens
    assert [each.table for each in added] == ["untrained"] * 2
