"""A model's JSON files with any one value replaced, or cut anywhere: a result or a clear error."""

import copy
import json
import random
import warnings

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import embcli
from embcli.sources.models import model_config
from embcli.sources.models.inventory import take_inventory
from tests.tiny_models import TABLE, as_json, save, values, write_folder

ODD_VALUES = [None, True, -1, 0, 7, 10**30, 1.5, float("nan"), "", "x", "\ud800", "../x", "\0"]
ODD_VALUES += [[], [[]], ["x"], [1, 2], {}, {"a": 1}, {"content": 1}, {"type": "Precompiled"}]
WORDS = {"<s>": 0, "<pad>": 1, "</s>": 2, "a": 3, "b": 4, "ab": 5}


def tokenizer_json():
    tokenizer = Tokenizer(models.BPE(WORDS, [("a", "b")]))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.ByteLevel()])
    tokenizer.add_special_tokens(["<s>", "<mask>"])
    tokenizer.enable_padding(pad_id=1, pad_token="<pad>")
    return json.loads(tokenizer.to_str())


COMMON = {
    "config.json": {
        "model_type": "roberta",
        "architectures": ["RobertaForMaskedLM"],
        "text_config": {"vocab_size": 8, "pad_token_id": 1, "eos_token_id": [2], "scale_emb": 2},
        "tie_word_embeddings": True,
    },
    "model.safetensors.index.json": {"weight_map": {TABLE: "a.safetensors", "lm_head.weight": "b"}},
}
NEWER = {
    "tokenizer.json": tokenizer_json(),
    "tokenizer_config.json": {
        "tokenizer_class": "RobertaTokenizer",
        "added_tokens_decoder": {"6": {"content": "<mask>", "lstrip": True}},
        "extra_special_tokens": {"image_token": "<image>"},
    },
}
OLDER = {
    "vocab.json": WORDS,
    "tokenizer_config.json": {"add_prefix_space": True, "additional_special_tokens": ["<x>"]},
    "special_tokens_map.json": {"pad_token": {"content": "<pad>"}, "unk_token": "a"},
    "added_tokens.json": {"<x>": 6},
}


def damaged(document, chance):
    if chance.random() < 0.1:
        return as_json(document)[: chance.randrange(len(as_json(document)))]
    holder = root = [copy.deepcopy(document)]
    key = 0
    while holder[key] and isinstance(holder[key], dict | list) and chance.random() < 0.85:
        holder = holder[key]
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    holder[key] = chance.choice(ODD_VALUES)
    return as_json(root[0])


def use(folder):
    table = embcli.open_table(folder)
    take_inventory(table.contents, table.origin.tensor, "token")
    model_config.input_scale(table.contents.config, table.dim)
    model_config.position_offset(table.contents.config)
    table.vocab.tokens.at(sorted(table.vocab.special_ids))
    if table.vocab.tokenizer:
        table.vocab.tokenizer.encode(["ab <mask>"], True)


def count_refusals(folder, documents, trials, seed=0):
    chance, refused = random.Random(seed), 0
    files = {name: as_json(document) for name, document in documents.items()}
    write_folder(
        folder, {**files, "a.safetensors": save({TABLE: values(8, 2)}), "merges.txt": b"a b"}
    )
    use(folder)
    for _ in range(trials):
        name = chance.choice(list(files))
        (folder / name).write_bytes(damaged(documents[name], chance))
        try:
            use(folder)
        except embcli.EmbcliError:
            refused += 1
        (folder / name).write_bytes(files[name])
    return refused


@pytest.mark.parametrize("tokenizer_files", [NEWER, OLDER])
def test_damaged_files_never_crash(tokenizer_files, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", embcli.EmbcliWarning)
        assert 50 < count_refusals(tmp_path, COMMON | tokenizer_files, 400) < 350
