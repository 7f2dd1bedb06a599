"""A model's JSON files, or a corpus, with any one part damaged: a plan or a clear error."""

import gzip
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embcli
from tests.sources.test_model_fuzz import WORDS, damaged, tokenizer_json
from tests.tiny_models import TABLE, as_json, save, values, write_folder
from tests.trust.fuzz import mutated

pytestmark = pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")

FRAME = {"type": "RobertaProcessing", "sep": ["</s>", 2], "cls": ["<s>", 0]}
FRAME |= {"trim_offsets": True, "add_prefix_space": False}
PIECES = {"type": "Unigram", "vocab": [[word, -1.0] for word in WORDS], "unk_id": 0}
SETTINGS = {
    "config.json": {"model_type": "llama", "vocab_size": 8, "pad_token_id": 1, "eos_token_id": [2]},
    "generation_config.json": {
        "eos_token_id": 5,
        "suppress_tokens": [4],
        "forced_decoder_ids": [[1, 3]],
        "sequence_bias": [[[3], 1.0]],
    },
    "model.safetensors.index.json": {
        "metadata": {"total_size": 64},
        "weight_map": {TABLE: "a.safetensors"},
    },
    "tokenizer_config.json": {
        "eos_token": "</s>",
        "additional_special_tokens": ["<mask>"],
        "chat_template": "<mask>",
    },
    "special_tokens_map.json": {"additional_special_tokens": [{"content": "<mask>"}]},
    "added_tokens.json": {"<mask>": 6},
}
TOKENIZERS = {
    "BPE": tokenizer_json() | {"post_processor": FRAME},
    "Unigram": tokenizer_json() | {"model": PIECES},
}


def edits(corpus):
    return [
        {"add": "abb", "add_special": "<go>", "rename": {"<mask>": "<gap>"}},
        {"fix": True, "reinit": 6},
        {"trim_to": corpus},
    ]


def outcomes(folder, corpus, kind, trials, seed=0):
    documents, chance = SETTINGS | {"tokenizer.json": TOKENIZERS[kind]}, random.Random(seed)
    files = {name: as_json(document) for name, document in documents.items()}
    write_folder(folder, {**files, "a.safetensors": save({TABLE: values(8, 2)})})
    for changes in edits(corpus):
        embcli.edit(folder, dry_run=True, **changes)
    for _ in range(trials):
        name = chance.choice([*files, *["tokenizer.json"] * 3])
        (folder / name).write_bytes(damaged(documents[name], chance))
        try:
            yield embcli.edit(folder, dry_run=True, **chance.choice(edits(corpus)))
        except Exception as error:  # noqa: BLE001 - the caller says which kinds may occur
            yield error
        (folder / name).write_bytes(files[name])


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_damaged_settings_never_crash_an_edit(tmp_path, write, kind):
    found = outcomes(tmp_path / "model", write("corpus.txt", "ab a\n"), kind, 150)
    errors = [each for each in found if isinstance(each, Exception)]
    assert [each for each in errors if not isinstance(each, embcli.EmbcliError)] == []
    assert 20 < len(errors) < 130


def test_a_damaged_corpus_never_crashes(write):
    lines = b'{"text": "the cat"}\n{"text": [{"role": "user", "content": "a dog"}]}\n'
    pq.write_table(pa.table({"text": ["the cat", None, "a dog"]}), parquet := io.BytesIO())
    table, chance, refused = embcli.open_table("sample:vocab"), random.Random(0), 0
    for data in [lines, gzip.compress(lines, mtime=0), parquet.getvalue()] * 50:
        try:
            embcli.usage(table, write("corpus", mutated(data, chance)))
        except embcli.EmbcliError:
            refused += 1
    assert 20 < refused < 150
