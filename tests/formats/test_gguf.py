import json
import struct
import sys
from functools import cache

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind
from sentencepiece import sentencepiece_model_pb2

import embcli
from embcli import EmbcliError, EmbcliWarning, open_table
from embcli.formats.gguf import header as gguf_header
from embcli.formats.gguf.reader import TYPES
from tests.formats.damage import cuts_accepted, mutations_refused
from tests.formats.pieces import TEXTS, trained
from tests.formats.pieces import reference as piece_reference
from tests.support import imported_by, run, same_bits, save_table

VALUES = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)
TABLE = "token_embd.weight"
VOCAB = {
    "model": "gpt2",
    "tokens": ["<|end|>", "Ġking", "Ġ<tool>", "<|fill|>"],
    "token_type": [3, 1, 4, 3],
    "eos_token_id": 0,
    "padding_token_id": 3,
}


def save(path, tensors=None, vocab=VOCAB, kind=None, keys=None, architecture="llama", **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    named = {f"tokenizer.ggml.{name}": value for name, value in vocab.items()}
    for key, value in {**named, **(keys or {})}.items():
        if isinstance(value, bytes):
            writer.add_array(key, value)
        elif type(value) is int and value >= 0:
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in ({TABLE: VALUES} if tensors is None else tensors).items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("endianess", list(gguf.GGUFEndian))
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_values_vocabulary_and_keys(tmp_path, monkeypatch, endianess, dtype):
    monkeypatch.setattr(gguf_header, "_READ_AHEAD", 1)
    tensors = {"output_norm.weight": VALUES[0, :3], TABLE: VALUES.astype(dtype)}
    keys = {"nested": [[1, 2], [["a"], ["b"]]], "llama.embedding_length": 32}
    table = open_table(save(tmp_path / "a.gguf", tensors, keys=keys, endianess=endianess))
    assert table.dtype == dtype
    assert same_bits(table.lookup([" king", "<|end|>"]), VALUES.astype(dtype)[[1, 0]])
    assert (table.padding_idx, table.vocab.end_id, table.vocab.special_ids) == (3, 0, {0, 3})
    assert table.vocab.readable("Ġ<tool>", 2) == "Ġ<tool>"
    assert table.contents.config["model_type"] == "llama"
    assert table.contents.config["llama.embedding_length"] == 32


def test_block_sizes_are_the_packages():
    assert TYPES.keys() - set(Kind) <= {42, 43}  # newer than the package
    for type_id in TYPES.keys() & set(Kind):
        name, *sizes = TYPES[type_id]
        assert tuple(sizes) == gguf.GGML_QUANT_SIZES[Kind(type_id)]
        assert sizes[0] == 1 or name == Kind(type_id).name


def with_type(path, type_id, width, stored, **tensors):
    """A table of a type that the gguf package cannot write."""
    data = save(path, {TABLE: stored.view(np.int8), **tensors}).read_bytes()
    record, rows = TABLE.encode() + struct.pack("<I", 2), len(stored)
    written = record + struct.pack("<2QI", stored.shape[1], rows, Kind.I8)
    path.write_bytes(data.replace(written, record + struct.pack("<2QI", width, rows, type_id)))
    return open_table(path)


def test_type_42_has_two_bits_for_each_value(tmp_path):
    block = np.frombuffer(struct.pack("<e", 0.5) + bytes([0b11_10_01_00] * 16), np.uint8)
    table = with_type(tmp_path / "a.gguf", 42, 128, np.tile(block, (4, 2)))
    assert table.dtype == "Q2_0"
    assert table.lookup(3).tolist() == [-0.5, 0, 0.5, 1] * 32


def test_type_43_is_float8_and_may_have_a_scale(tmp_path):
    one_and_minus_two = np.tile(np.uint8([0x38, 0xC0]), (4, 1))
    table = with_type(tmp_path / "a.gguf", 43, 2, one_and_minus_two)
    assert (table.dtype, table.lookup(3).tolist()) == ("float8_e4m3fn", [1, -2])
    scale = {"token_embd.scale": np.float32([0.25])}
    table = with_type(tmp_path / "b.gguf", 43, 2, one_and_minus_two, **scale)
    assert table.matrix.to_array().tolist() == [[0.25, -0.5]] * 4


def test_a_rotated_table_is_shown_only_by_name(tmp_path):
    path = save(tmp_path / "a.gguf", keys={"prism.hadamard.inverse_weight_names": [TABLE]})
    run("lookup", path, "0").fails("Hadamard rotation", f"--tensor {TABLE}")
    assert "Hadamard rotation" in run("lookup", path, "0", "--tensor", TABLE).ok().err


@pytest.mark.parametrize(
    ("others", "keys", "head", "tied"),
    [
        (["output_norm.weight"], {}, TABLE, True),
        (["output_norm.weight", "output.weight"], {}, "output.weight", False),
        (["output_norm.weight"], {"llama.attention.causal": False}, None, None),
        ([], {}, None, None),
    ],
)
def test_a_decoder_with_no_head_uses_its_token_table(tmp_path, others, keys, head, tied):
    tensors = {name: VALUES[0] if "norm" in name else 2 * VALUES for name in others}
    path = save(tmp_path / "a.gguf", {TABLE: VALUES, **tensors}, keys=keys)
    assert embcli.info(path).tied is tied
    if head:
        assert open_table(path, tensor="head").origin.tensor == head
    else:
        run("lookup", path, "0", "--tensor", "head").fails("no output head")


@pytest.mark.parametrize(
    ("architecture", "keys", "scale"),
    [
        ("granite", {"granite.embedding_scale": 12.0}, 12),
        ("minicpm", {"minicpm.embedding_scale": 3.0}, 3),
        ("minicpm3", {}, 12),
        ("gemma-embedding", {}, 32**0.5),
        ("afmoe", {}, 32**0.5),
        ("llama", {}, None),
    ],
)
def test_input_scales(tmp_path, architecture, keys, scale):
    path = save(tmp_path / "a.gguf", keys=keys, architecture=architecture)
    assert embcli.info(path).input_scale == scale


BERT_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
BERT_TOKENS = [*BERT_SPECIAL, "[unused0]", "##king", "king", "queen", "##s", "thin", "the", "is"]
BERT_TOKENS += [",", "!", "#", "###", "[", "]"]


def bert_keys(tokens=BERT_TOKENS):
    """The keys that llama.cpp's converter writes for a WordPiece vocabulary."""

    def respelled(token):
        return token[2:] if token.startswith("##") else f"▁{token}"

    return {
        "model": "bert",
        "tokens": [token if token in BERT_SPECIAL else respelled(token) for token in tokens],
        "token_type": [3 if token in BERT_SPECIAL else 1 for token in tokens],
        "padding_token_id": 0,
        "unknown_token_id": 1,
        "bos_token_id": 2,
        "seperator_token_id": 3,
        "mask_token_id": 4,
    }


def bert_file(path, vocab):
    values = np.random.default_rng(0).standard_normal((len(vocab["tokens"]), 8), np.float32)
    return save(path, {TABLE: values}, vocab, architecture="bert"), values


def test_a_bert_vocabulary_is_spelled_as_bert_spells_it(tmp_path):
    path, values = bert_file(tmp_path / "a.gguf", bert_keys())
    table = open_table(path)
    assert list(table.vocab.tokens) == BERT_TOKENS
    assert same_bits(table.lookup(["king", "##king", "queen", "▁king"]), values[[7, 6, 8, 7]])
    assert table.vocab.tokenizer.encode(["Thinking queens"], True) == [[2, 10, 6, 8, 9, 3]]
    original = save_table(tmp_path / "original.safetensors", values, BERT_TOKENS, padding_idx=0)
    run("diff", original, path).ok()


def test_a_bert_vocabulary_that_was_not_respelled_is_left_alone(tmp_path):
    path, _ = bert_file(tmp_path / "a.gguf", {**bert_keys(), "tokens": BERT_TOKENS})
    assert list(open_table(path).vocab.tokens) == BERT_TOKENS


def test_a_cased_bert_must_say_whether_it_lowercases(tmp_path):
    vocab = bert_keys([*BERT_TOKENS, "King"])
    path, _ = bert_file(tmp_path / "a.gguf", vocab)
    run("lookup", path, "--text", "King").fails("whether text is lowercased", "--tokenizer")
    path, _ = bert_file(tmp_path / "b.gguf", {**vocab, "normalizer.lowercase": False})
    assert open_table(path).vocab.tokenizer.encode(["King"], False) == [[len(BERT_TOKENS)]]


@pytest.mark.parametrize("kind", list(gguf.quants._type_traits), ids=lambda kind: kind.name)
def test_every_quantisation_that_the_package_decodes(tmp_path, kind):
    shape = gguf.quant_shape_to_byte_shape((40, 512), kind)
    stored = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(stored, kind)
    table = open_table(save(tmp_path / "a.gguf", {TABLE: stored}, kind=kind))
    assert table.dtype == ("bfloat16" if kind == Kind.BF16 else kind.name)
    assert same_bits(table.lookup([39, 0, 39]), expected[[39, 0, 39]])
    assert same_bits(table.matrix.to_array(), expected)
    assert table.lookup([]).shape == (0, 512)


def quantised(path, **options):
    return save(path, {TABLE: gguf.quantize(VALUES, Kind.Q8_0)}, kind=Kind.Q8_0, **options)


def test_only_quantised_values_need_the_package(tmp_path, monkeypatch):
    plain, packed = save(tmp_path / "a.gguf"), quantised(tmp_path / "b.gguf")
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert same_bits(open_table(plain).lookup([2]), VALUES[[2]])
    table = open_table(packed)
    with pytest.raises(EmbcliError, match=r"pip install 'gguf>="):
        table.lookup([2])


def test_values_that_cannot_be_decoded(tmp_path):
    with pytest.raises(EmbcliError, match="big-endian Q8_0"):
        open_table(quantised(tmp_path / "a.gguf", endianess=gguf.GGUFEndian.BIG))
    path = save(tmp_path / "b.gguf", {TABLE: np.zeros((4, 292), np.uint8)}, kind=Kind.Q8_K)
    with pytest.raises(EmbcliError, match="Q8_K values, which cannot be decoded"):
        open_table(path).lookup([0])


def test_an_unknown_type_in_another_tensor_is_no_obstacle(tmp_path, write):
    data = save(tmp_path / "a.gguf", {"other": VALUES, TABLE: VALUES}).read_bytes()
    record = b"other" + struct.pack("<I2Q", 2, 32, 4)
    table = open_table(write("b.gguf", data.replace(record + b"\0", record + b"\x77")))
    assert same_bits(table.matrix.to_array(), VALUES)
    assert table.contents.tensors["other"].dtype == "GGUF type 119"


def test_a_padding_id_of_minus_one_is_none(tmp_path):
    path = save(tmp_path / "a.gguf", vocab={**VOCAB, "padding_token_id": -1})
    assert open_table(path).padding_idx is None


def test_a_vocabulary_alone_gives_a_fresh_table(tmp_path):
    table = open_table(save(tmp_path / "a.gguf", {}), dim=3)
    assert (table.is_fresh, table.shape, table.padding_idx) == (True, (4, 3), 3)


def test_shards(tmp_path):
    tensors = {"first": VALUES * 2, TABLE: VALUES, "last": VALUES * 3}
    save(tmp_path / "a.gguf", tensors, split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    for shard in (first, third):
        table = open_table(shard)
        assert list(table.contents.tensors) == list(tensors)
        assert same_bits(table.lookup(["Ġking"]), VALUES[[1]])
    third.unlink()
    with pytest.warns(EmbcliWarning, match="lacks 1 shard"):
        assert open_table(first).shape == (4, 32)
    findings = run("check", first, "--format", "json").json()["findings"]
    assert (findings[0]["severity"], findings[0]["shards"]) == ("error", [third.name])
    second.unlink()
    with pytest.raises(EmbcliError, match="lacks 2 shards, and the table is not in the rest"):
        open_table(first)


def test_a_cut_file_gives_both_sizes(tmp_path, write):
    data = save(tmp_path / "a.gguf").read_bytes()
    with pytest.raises(EmbcliError, match=f"{len(data)} bytes or more, and has {len(data) - 2}"):
        open_table(write("cut.gguf", data[:-2]))


def test_damage_gives_only_errors_of_our_own(tmp_path):
    data = quantised(tmp_path / "a.gguf", keys={"nested": [[1], [2]]}).read_bytes()
    # Only the padding after the last tensor may go.
    assert min(cuts_accepted(data, "gguf")) == len(data) - -4 * 34 % 32
    assert mutations_refused(data, "gguf") > 100


def test_a_lookup_imports_no_framework(tmp_path):
    modules = imported_by("lookup", quantised(tmp_path / "a.gguf"), "Ġking")
    assert "gguf" in modules
    assert not modules & {"torch", "transformers", "tokenizers"}


def tokenizer_in(path, vocab, **options):
    return open_table(save(path, vocab=vocab, **options)).vocab.tokenizer


def bpe_keys(backend, pre):
    """The keys that llama.cpp's converter writes for a byte-level tokenizer."""
    description, ids = json.loads(backend.to_str()), backend.get_vocab()
    added = {token["id"]: 3 if token["special"] else 4 for token in description["added_tokens"]}
    return {
        "model": "gpt2",
        "pre": pre,
        "tokens": sorted(ids, key=ids.get),
        "token_type": [added.get(index, 1) for index in range(len(ids))],
        "merges": [" ".join(pair) for pair in description["model"]["merges"]],
    }


@pytest.mark.parametrize(
    ("name", "pre"),
    [("openai-community/gpt2", "gpt-2"), ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm")],
)
def test_text_gives_the_ids_of_a_real_tokenizer(tmp_path, hub_model, name, pre):
    from tokenizers import Tokenizer

    expected = Tokenizer.from_file(str(hub_model(name) / "tokenizer.json"))
    texts = [*TEXTS, "<|im_start|>user\nhi <|endoftext|> there"]
    ours = tokenizer_in(tmp_path / "a.gguf", bpe_keys(expected, pre))
    assert ours.encode(texts, special=True) == [expected.encode(text).ids for text in texts]


@pytest.fixture(scope="module")
def small_bpe():
    """A vocabulary whose merges cross every boundary, so that a wrong split shows."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=350, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {**model["vocab"], "Ġworld": len(model["vocab"])}, list(map(tuple, model["merges"]))


def test_text_as_qwen2_splits_it(tmp_path, small_bpe):
    from transformers import Qwen2Tokenizer

    expected = Qwen2Tokenizer(*small_bpe)
    ours = tokenizer_in(tmp_path / "a.gguf", bpe_keys(expected.backend_tokenizer, "qwen2"))
    assert ours.encode(TEXTS, special=True) == expected(TEXTS)["input_ids"]


def test_text_as_llama_3_splits_it(tmp_path, small_bpe):
    from transformers.convert_slow_tokenizer import TikTokenConverter

    converter = TikTokenConverter(extra_special_tokens=["<|start|>"])
    converter.extract_vocab_merges_from_model = lambda _: small_bpe
    expected = converter.converted()
    start = expected.token_to_id("<|start|>")
    keys = {**bpe_keys(expected, "llama-bpe"), "bos_token_id": start}
    ours, ids = tokenizer_in(tmp_path / "a.gguf", keys), [expected.encode(t).ids for t in TEXTS]
    assert ours.encode(TEXTS, special=False) == ids
    assert ours.encode(TEXTS, special=True) == [[start, *sequence] for sequence in ids]


def piece_keys(data, model):
    proto = sentencepiece_model_pb2.ModelProto.FromString(data)
    keys = {
        "model": model,
        "tokens": [piece.piece for piece in proto.pieces],
        "scores": [piece.score for piece in proto.pieces],
        "token_type": [piece.type for piece in proto.pieces],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if model == "t5":
        keys["precompiled_charsmap"] = proto.normalizer_spec.precompiled_charsmap
        keys["remove_extra_whitespaces"] = True
    return keys


@cache
def llama_model():
    return trained(
        model_type="bpe",
        vocab_size=330,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )


@pytest.mark.parametrize("model", ["llama", "t5"])
def test_text_as_sentencepiece_splits_it(tmp_path, model):
    data = llama_model() if model == "llama" else trained()
    ours = tokenizer_in(tmp_path / "a.gguf", piece_keys(data, model))
    expected = piece_reference(data).encode(TEXTS, add_bos=model == "llama", add_eos=model == "t5")
    assert ours.encode(TEXTS, special=True) == expected
    with pytest.raises(EmbcliError, match=r"(?s)special token '</s>'.*tokenizer="):
        ours.encode(["fig</s>"], special=True)


def retyped(keys, unknown):
    """`<unk>` as a control token, or with filler tokens of the type UNKNOWN, as Phi-3 has."""
    if unknown == "none":
        return {**keys, "token_type": [3 if kind == 2 else kind for kind in keys["token_type"]]}
    fillers = ["[PAD1]", "[PAD2]"] if unknown == "several" else []
    return {
        **keys,
        "tokens": keys["tokens"] + fillers,
        "scores": keys["scores"] + [-1000.0] * len(fillers),
        "token_type": keys["token_type"] + [2] * len(fillers),
    }


@pytest.mark.parametrize("unknown", ["none", "several"])
def test_text_does_not_need_exactly_one_unknown_token(tmp_path, unknown):
    data = llama_model()
    ours = tokenizer_in(tmp_path / "a.gguf", retyped(piece_keys(data, "llama"), unknown))
    assert ours.encode(TEXTS, special=False) == piece_reference(data).encode(TEXTS)


def test_text_that_no_token_covers_is_an_error_without_an_unknown_token(tmp_path):
    keys = retyped(piece_keys(trained(), "t5"), "none")
    keys["tokens"][0] = "<spare>"
    ours = tokenizer_in(tmp_path / "a.gguf", keys)
    assert ours.encode(["fig"], special=False) == piece_reference(trained()).encode(["fig"])
    with pytest.raises(EmbcliError, match="no unknown token"):
        ours.encode(["王"], special=False)


def test_text_asks_for_a_tokenizer_that_it_cannot_build(tmp_path):
    scoreless = piece_keys(llama_model(), "llama")
    scoreless["scores"] = [-1000.0] * len(scoreless["scores"])
    for keys in (VOCAB, {**VOCAB, "pre": "tekken"}, {**VOCAB, "model": "rwkv"}, scoreless):
        with pytest.raises(EmbcliError, match="Pass the original model's tokenizer"):
            tokenizer_in(tmp_path / "a.gguf", keys).encode(["king"], special=True)


def test_a_whole_tokenizer_in_the_file_is_preferred(tmp_path):
    model = {"type": "WordLevel", "vocab": {"king": 1}, "unk_token": "king"}
    keys = {"tokenizer.huggingface.json": json.dumps({"model": model})}
    assert tokenizer_in(tmp_path / "a.gguf", VOCAB, keys=keys).encode(["king"], True) == [[1]]
