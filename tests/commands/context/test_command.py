import json
import shutil
import sys

import numpy as np
import pytest
import torch

from embcli.commands.context.occurrences import find_word
from embcli.core.errors import EmbcliError
from tests.support import TINY, run

transformers = pytest.importorskip("transformers")

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BANKS = ("I sat on the bank of the river.", "I deposited money at the bank today.")
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TOKENS = [*SPECIALS, "the", "river", "bank", "em", "##bank", "##ment", "money", *"銀行川"]
CONFIGS = {
    "bert": {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2},
    "gpt2": {"n_embd": 8, "n_layer": 2, "n_head": 2},
    "t5": {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 2, "num_heads": 2},
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A tiny model of each kind, with its folder and tokenizer."""
    made = {}
    for kind, sizes in CONFIGS.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, vocab_size=len(TOKENS), **sizes)
        model, folder = transformers.AutoModel.from_config(config), tmp_path_factory.mktemp(kind)
        tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(TOKENS)})
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        made[kind] = (folder, model.eval(), tokenizer)
    return made


@pytest.fixture
def bert(models, tmp_path):
    return shutil.copytree(models["bert"][0], tmp_path / "bert")


def context(*args):
    return run("context", *args, "--format", "json").ok().json()


def reconfigure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_two_banks_in_minilm(hub_model):
    hub_model(MINILM)
    result = run("context", f"hf:{MINILM}", "bank", *BANKS, "--format", "json")
    layers = result.json()["layers"]
    assert [layer["name"] for layer in layers[:3]] == ["table", "embeddings", "layer_1"]
    assert [layer["cosine"] for layer in layers] == pytest.approx(
        [1, 0.9884, 0.9251, 0.8787, 0.8389, 0.8536, 0.8822, 0.7907], abs=1e-4
    )
    assert (layers[0]["cosine"], result.err) == (1, "")


@pytest.mark.parametrize("kind", CONFIGS)
def test_subwords_are_pooled_in_each_kind_of_model(models, kind):
    folder, model, tokenizer = models[kind]
    starts = {"the embankment": 2, "money river embankment bank": 3, "embankment": 1}
    reader = model.encoder if kind == "t5" else model
    vectors = []
    for sentence, start in starts.items():
        ids = tokenizer(sentence, return_tensors="pt").input_ids
        states = reader(ids, output_hidden_states=True).hidden_states
        steps = torch.cat([reader.get_input_embeddings()(ids), *states])
        vectors.append(steps[:, start : start + 3].mean(dim=1))
    units = torch.nn.functional.normalize(torch.stack(vectors, dim=1), dim=-1).detach()

    data = context(folder, "embankment", *starts)
    assert data["occurrences"][0]["tokens"] == ["em", "##bank", "##ment"]
    np.testing.assert_allclose(
        [layer["matrix"] for layer in data["layers"]], units @ units.mT, atol=1e-5
    )


def test_a_decoder_does_not_see_what_follows(models):
    text = run("context", models["gpt2"][0], "bank", "the bank river", "the bank money").ok().out
    assert "sees only the words before it" in " ".join(text.split())


def test_a_word_that_occurs_twice(bert):
    args = (bert, "bank", "bank the bank", "embankment bank")
    assert "--occurrence" in run("context", *args).ok().err
    for options, expected in (([], [[1], [4]]), (["--occurrence", 2], [[3], [4]])):
        assert [one["positions"] for one in context(*args, *options)["occurrences"]] == expected
    run("context", *args, "--occurrence", 3).fails("only 2 times")
    run("context", bert, "bank", "bank", "the bank", "--occurrence", 2).fails("no effect")


def test_text_without_spaces(bert):
    data = context(bert, "銀行", "川銀行川", "銀行")
    assert [one["positions"] for one in data["occurrences"]] == [[2, 3], [1, 2]]


@pytest.mark.parametrize(
    ("word", "sentence", "span"),
    [
        ("bank", "Bank.", (0, 4)),
        ("bank", "Bank's bank", (7, 11)),
        ("C++", "in C++, yes", (3, 6)),
        ("bank", "このbankは", (2, 6)),
        ("은행", "나는 은행에 갔다", (3, 5)),
        ("café", "cafe\u0301 noir", (0, 5)),
        ("cafe", "cafe\u0301", None),
        ("bank", "embankment", None),
        ("bank", "bank2", None),
    ],
)
def test_whole_words(word, sentence, span):
    if span:
        assert find_word(word, [sentence], None) == [span]
    else:
        with pytest.raises(EmbcliError, match="as a whole word"):
            find_word(word, [sentence], None)


def test_mistakes(bert):
    run("context", bert, "bank", "the bank").fails("2 to 100 sentences")
    run("context", bert, "bank", "the bank", "the river").fails("not in sentence 2")
    run("context", bert, "bank", "bank", "bank" + " the" * 600).fails("603 tokens", "takes 512")
    run("context", TINY, "bank", "bank", "bank").fails("whole model")
    run("context", bert, "bank", "bank", "bank", "--device", "abacus").fails("not available")
    assert "unknown token" in run("context", bert, "zebra", "zebra", "the zebra").ok().err


@pytest.mark.parametrize(
    ("changes", "fragment"),
    [
        ({"num_hidden_layers": 3}, "lacks 16 weights"),
        ({"hidden_size": 16}, "cannot load"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantised"),
        ({"quantization": {"bits": 4, "group_size": 64}}, "quantised"),
        ({"transformers_weights": "other.safetensors.index.json"}, "has not checked"),
        ({"configuration_files": ["config.4.0.0.json"]}, "has not checked"),
        ({"text_config": {"quantization_config": {"quant_method": "fp8"}}}, "quantised"),
    ],
)
def test_a_configuration_that_does_not_fit(bert, changes, fragment):
    reconfigure(bert, **changes)
    run("context", bert, "bank", "bank", "the bank").fails(fragment)


def test_a_repository_s_code_never_runs(bert, tmp_path):
    (bert / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    reconfigure(bert, model_type="own", auto_map={"AutoConfig": "own.A", "AutoModel": "own.B"})
    run("context", bert, "bank", "bank", "the bank", stdin="y\n").fails("never runs")
    assert not (tmp_path / "ran").exists()


def test_the_missing_extra_is_named(bert, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    run("context", bert, "bank", "bank", "the bank").fails("pip install", "transformers")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not tell its memory this way")
def test_a_model_larger_than_memory_is_refused_before_it_is_loaded(bert):
    reconfigure(bert, intermediate_size=10**12)  # 2 layers x (8 + 8 + 1) x 4 bytes for each
    result = run("context", bert, "bank", "the bank", "river bank")
    result.fails("takes 136.0 TB in float32", "Name a smaller model.")
