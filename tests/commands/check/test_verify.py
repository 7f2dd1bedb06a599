"""`check --verify` runs the model on its under-trained candidates."""

import numpy as np
import pytest
import torch
import transformers

import embcli
from embcli.commands.check.repetition import CAN_SAY, best_probabilities
from tests.commands.check.support import (
    VERIFIED_IN_GPT2,
    WIDTH,
    change_json,
    change_tensors,
    only_fault,
    saved,
    tiny_llama,
    tiny_tokenizer,
)
from tests.support import run

CLUMP = list(range(50, 62))


def with_candidates():
    model = tiny_llama(tied=True)
    table = model.lm_head.weight.data
    table[CLUMP] = 1.5 * table.mean(dim=0) + 0.01 * torch.randn(len(CLUMP), WIDTH)
    return model


@pytest.fixture
def folder(tmp_path):
    return saved(tmp_path / "model", with_candidates())


@pytest.fixture(scope="module")
def gpt2(hub_model):
    folder = hub_model("openai-community/gpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def test_gpt2_cannot_repeat_the_verified_tokens(gpt2):
    model, tokenizer = gpt2
    result = embcli.check(model, vocab=tokenizer, verify=True)
    (finding,) = result.findings
    assert len(VERIFIED_IN_GPT2.intersection(finding.confirmed)) >= 22
    assert set(finding.confirmed) == {
        row.id for row in finding.candidates if row.probability < CAN_SAY
    }
    assert min(row.probability for row in finding.controls) > CAN_SAY
    assert max(row.probability for row in finding.unused_controls) < 1e-4


def test_gpt2_repeats_200_ordinary_tokens(gpt2):
    model, tokenizer = gpt2
    ids = np.random.default_rng(2).choice(np.arange(256, tokenizer.eos_token_id), 200, False)
    best = best_probabilities(model, lambda texts: tokenizer(texts).input_ids, [], ids)
    assert ids[best < CAN_SAY].tolist() == []


def test_a_model_that_repeats_nothing_proves_nothing(folder):
    finding = only_fault(folder, "--verify", "--device", "cpu")
    assert (finding["ids"], finding["confirmed"], finding["conclusive"]) == (CLUMP, [], False)
    assert all(0 < each["probability"] < 1 for each in finding["candidates"] + finding["controls"])
    result = run("check", folder, "--verify")
    assert "confirms nothing" in result.err
    assert "Ordinary tokens, as controls" in result.out


@pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")
def test_the_probability_is_the_models_own(monkeypatch):
    monkeypatch.setattr("embcli.commands.check.repetition._PROMPTS", ("w7 {} w8",))
    model = with_candidates().train()
    (finding,) = embcli.check(model, vocab=tiny_tokenizer(), verify=True).findings
    assert model.training
    for row in finding.candidates:
        expected = model(torch.tensor([[7, row.id, 8]])).logits[0, -1].softmax(0)[row.id]
        assert row.probability == pytest.approx(expected.item(), rel=1e-4)


def test_with_no_candidates_the_model_is_not_run(tmp_path):
    assert "did not run the model" in run("check", saved(tmp_path, tiny_llama()), "--verify").err


@pytest.mark.parametrize("kind", ["BertForMaskedLM", "T5ForConditionalGeneration", "LlamaModel"])
def test_other_kinds_of_model_are_refused_by_name(folder, kind):
    change_json(folder / "config.json", architectures=[kind])
    run("check", folder, "--verify").fails("only causal language models", kind)


def test_the_weights_that_run_are_the_ones_audited(folder):
    weights = {name: 2 * each for name, each in with_candidates().state_dict().items()}
    torch.save(weights, folder / "pytorch_model.bin")
    run("check", folder / "pytorch_model.bin", "--verify").fails("loads other weights")
    run("check", folder, "--verify", "--dtype", "bfloat16").ok()


def test_what_cannot_be_run_is_refused(folder):
    run("check", "sample:tiny", "--verify").fails("a table with no model around it")
    run("check", folder, "--verify", "--device", "abacus").fails("abacus")
    change_tensors(folder, {"model.norm.weight": None})
    run("check", folder, "--verify").fails("model.norm.weight")
