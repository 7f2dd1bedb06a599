import json

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import embcli
from embcli.storage.packed_tokens import PackedTokens
from tests.support import imported_by, run

IDS = {"<unk>": 0, "a": 1, "b": 2, "ab": 3}
MODELS = {
    "BPE": lambda: models.BPE(IDS, [("a", "b")], unk_token="<unk>"),
    "WordPiece": lambda: models.WordPiece(IDS, unk_token="<unk>"),
    "WordLevel": lambda: models.WordLevel(IDS, unk_token="<unk>"),
    "Unigram": lambda: models.Unigram([(token, -1.0) for token in IDS], 0),
}


def vocab_of(write, document):
    text = document if isinstance(document, str) else json.dumps(document)
    return embcli.open_table(write("tokenizer.json", text), source_format="tokenizer-json").vocab


@pytest.mark.parametrize("kind", MODELS)
def test_each_model_with_added_tokens(kind, write):
    reference = Tokenizer(MODELS[kind]())
    reference.add_special_tokens(["<unk>", "<fill>"])
    reference.add_tokens(["é"])
    expected = reference.encode("abé<fill>?").ids
    reference.enable_padding(pad_id=4, pad_token="<fill>", length=20)
    reference.enable_truncation(2)

    vocab = vocab_of(write, reference.to_str())
    assert list(vocab.tokens) == [*IDS, "<fill>", "é"]
    assert (vocab.special_ids, vocab.literal_ids) == ({0, 4}, {4, 5})
    assert (vocab.declared_padding_id, vocab.declared_unknown_id) == (4, 0)
    assert vocab.tokenizer.encode(["abé<fill>?"], True) == [expected]


@pytest.mark.parametrize(
    ("stage", "step", "spelling"),
    [
        ("pre_tokenizer", pre_tokenizers.Sequence([pre_tokenizers.ByteLevel()]), "byte-level"),
        ("pre_tokenizer", pre_tokenizers.Metaspace(), "sentencepiece"),
        ("normalizer", normalizers.Replace(" ", "▁"), "sentencepiece"),
        ("normalizer", normalizers.NFC(), "plain"),
    ],
)
def test_spelling(stage, step, spelling, write):
    tokenizer = Tokenizer(MODELS["BPE"]())
    setattr(tokenizer, stage, step)
    assert vocab_of(write, tokenizer.to_str()).spelling == spelling


def test_gaps_keep_their_ids(write):
    assert list(vocab_of(write, {"model": {"vocab": {"b": 3, "a": 0}}}).tokens) == [
        "a",
        None,
        None,
        "b",
    ]


def test_an_added_id_that_does_not_follow_on(write):
    document = {"model": {"vocab": {"a": 0, "b": 1}}, "added_tokens": [{"id": 9, "content": "c"}]}
    with pytest.warns(embcli.EmbcliWarning, match="'c' is said to have ID 9.*gives it ID 2"):
        assert list(vocab_of(write, document)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        ([], "missing or malformed"),
        ({"model": {"vocab": [[]]}}, "missing or malformed"),
        ({"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": "0"}]}, "missing or malformed"),
        ({"model": {"vocab": {"a": -1}}}, "whole number"),
        ({"model": {"vocab": {"a": 0, "b": 0}}}, "'a' and 'b' share ID 0"),
        ({"model": {"vocab": {"a": 10**12}}}, "past the limit"),
        ({"model": {"vocab": {"\ud800": 0}}}, "surrogate"),
    ],
)
def test_damage_is_named(document, fault, write):
    with pytest.raises(embcli.EmbcliError, match=fault):
        vocab_of(write, document)


@pytest.mark.parametrize("as_pairs", [False, True])
def test_a_large_file_is_cached_with_the_same_answers(as_pairs, write, cache_dir):
    tokens = ['"merges": [', "merges", "\\", *(f'"]{index}' for index in range(20_000))]
    merges = [[token, "\\"] if as_pairs else f"{token} \\" for token in tokens]
    model = {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": merges}
    text = json.dumps({"model": model, "added_tokens": [{"id": 30_000, "content": "x"}]}, indent=1)
    path = write("tokenizer.json", text)
    assert not {"tokenizers", "transformers"} & imported_by("info", path)
    assert [entry.name[:6] for entry in cache_dir.iterdir()] == ["tokens"]

    with pytest.warns(embcli.EmbcliWarning, match="does not follow on"):
        stored = embcli.open_table(path).vocab.tokens
    assert isinstance(stored, PackedTokens)
    assert stored.at(range(len(tokens))) == tokens

    lines = text.split("\n")
    lines[-5] += "?"
    damaged = write("damaged.json", "\n".join(lines))
    run("info", damaged, "--source-format", "tokenizer-json").fails(f"line {len(lines) - 4}:")
