import pytest
import torch

import embcli
from tests.commands.support import assert_same_as_command

transformers = pytest.importorskip("transformers")

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "river", "bank", "money"]
SENTENCES = ["the river bank", "money bank", "bank"]
MODELS = {
    "bert": ("AutoModelForMaskedLM", {"hidden_size": 8, "intermediate_size": 8}),
    "gpt2": ("AutoModelForCausalLM", {"n_embd": 8}),
    "t5": ("AutoModelForSeq2SeqLM", {"d_model": 8, "d_kv": 4, "d_ff": 8}),
}


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    """A live model with a head and with dropout on, its tokenizer, and the folder of both."""
    loader, sizes = MODELS[request.param]
    config = transformers.AutoConfig.for_model(request.param, vocab_size=len(TOKENS), **sizes)
    config.num_hidden_layers = config.num_attention_heads = 2
    torch.manual_seed(0)
    model, folder = getattr(transformers, loader).from_config(config), tmp_path_factory.mktemp("m")
    tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(TOKENS)})
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.train(), tokenizer, folder


def test_the_function_and_the_command_agree(saved):
    result = embcli.context(saved[2], "bank", SENTENCES)
    assert_same_as_command(result, "context", saved[2], "bank", *SENTENCES)


@pytest.mark.parametrize("keyword", ["tokenizer", "vocab"])
def test_a_live_model_gives_what_its_folder_gives(saved, keyword):
    model, tokenizer, folder = saved
    live = embcli.context(model, "bank", SENTENCES, **{keyword: tokenizer})
    stored = embcli.context(embcli.open_source(folder), "bank", SENTENCES)
    assert live.occurrences == stored.occurrences
    for ours, theirs in zip(live.layers, stored.layers, strict=True):
        assert ours.matrix == pytest.approx(theirs.matrix, abs=1e-5)
    assert all(module.training for module in model.modules())


def test_what_cannot_be_followed_is_refused(saved):
    with pytest.raises(embcli.EmbcliError, match="Pass its own as tokenizer="):
        embcli.context(saved[0], "bank", SENTENCES)
    with pytest.raises(embcli.EmbcliError, match="is not a transformers model"):
        embcli.context(torch.nn.Embedding(3, 2), "bank", SENTENCES)
    with pytest.raises(embcli.EmbcliError, match="from 2 to 100 sentences"):
        embcli.context(saved[2], "bank", "the river bank")
