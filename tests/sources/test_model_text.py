"""`--text` against transformers, on real models and on tokenizers made here."""

import json
import shutil

import pytest
import sentencepiece
from safetensors import safe_open
from transformers import AutoTokenizer

import embcli
from tests.support import ROOT, imported_by, run, same_bits
from tests.tiny_models import TABLE, as_json, save, values, write_folder

SENTENCES = [
    "Hello world",
    "",
    " ",
    "  two  spaces, and one at the end ",
    "Café naïve ÅNGSTRÖM e\u0301 İstanbul straße",
    "東京は晴れです。한국어 ไทย",
    "I 💜 you 👩‍👩‍👧 \ufb01ne ①",
    "tab\there\nnew line\r\n\u00a0\u200b\0 end",
    "In 1990,   12345 cost $3.50; don't ``quote'' me",
    "[CLS] a [MASK] b[SEP] [PAD] [mask]",
    "<s> a <mask> b</s>c<pad> <unk> <extra_id_0> x<extra_id_99>y",
    "a<|endoftext|>b <|im_start|>user <|en|> <|0.00|> <bos> <new> x<new>",
    "x" * 120 + " long " * 200,
]
TEXT_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "embeddings.word_embeddings.weight",
    "google-bert/bert-base-uncased": "bert.embeddings.word_embeddings.weight",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "distilbert.embeddings.word_embeddings.weight"
    ),
    "openai-community/gpt2": "wte.weight",
    "FacebookAI/roberta-base": "roberta.embeddings.word_embeddings.weight",
    "google-t5/t5-small": "shared.weight",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "model.embed_tokens.weight",
    "openai/whisper-tiny": "model.decoder.embed_tokens.weight",
}


def assert_same_tokenizer(folder):
    reference, vocab = AutoTokenizer.from_pretrained(folder), embcli.open_table(folder).vocab
    for special in (True, False):
        expected = [reference(text, add_special_tokens=special).input_ids for text in SENTENCES]
        assert vocab.tokenizer.encode(SENTENCES, special) == expected
    assert list(vocab.tokens) == reference.convert_ids_to_tokens(list(range(len(reference))))
    assert vocab.declared_padding_id == reference.pad_token_id
    assert vocab.special_ids >= {
        *map(reference.convert_tokens_to_ids, reference.special_tokens_map.values())
    }


@pytest.mark.parametrize(("name", "tensor"), TEXT_MODELS.items())
def test_lookup_gives_the_ids_and_rows_of_transformers(name, tensor, hub_model):
    folder = hub_model(name)
    sentences = [text for text in SENTENCES[:-1] if "\0" not in text]
    ids = sum(AutoTokenizer.from_pretrained(folder)(sentences).input_ids, [])  # noqa: RUF017
    with safe_open(folder / "model.safetensors", "pt") as weights:
        expected = weights.get_tensor(tensor)[ids].float().numpy()

    rows = run("lookup", f"hf:{name}", "--text", *sentences, "--format", "json").ok().json()
    assert [row["id"] for row in rows] == ids
    assert same_bits([row["vector"] for row in rows], expected)


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.parametrize("removed", ["nothing", "tokenizer.json"])
def test_real_tokenizers(name, removed, hub_model, tmp_path):
    for file in hub_model(name).iterdir():
        if file.name != removed:
            (tmp_path / file.name).symlink_to(file)
    assert_same_tokenizer(tmp_path)


def test_text_imports_neither_torch_nor_transformers(hub_model):
    hub_model("google-t5/t5-small")
    imported = imported_by("lookup", "hf:google-t5/t5-small", "--text", "Hello")
    assert "tokenizers" in imported
    assert not imported & {"torch", "transformers", "huggingface_hub"}


def made_model(folder, model_type, settings, files=None):
    files = {
        "config.json": as_json({"model_type": model_type}),
        "tokenizer_config.json": as_json(settings),
        "model.safetensors": save({TABLE: values(700, 2)}),
        **(files or {}),
    }
    return write_folder(folder, files)


WORD_PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] hello Hello world cafe Café café Cafe 東 ##京 京 a b"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_lower_case": False},
        {"do_lower_case": False, "strip_accents": True},
        {"strip_accents": False, "tokenize_chinese_chars": False},
        {"additional_special_tokens": ["<new>"], "cls_token": "a"},
        {"added_tokens_decoder": {"17": {"content": "<new>", "lstrip": True, "special": False}}},
    ],
)
def test_word_piece_settings(settings, tmp_path):
    vocab = {"vocab.txt": WORD_PIECES.replace(" ", "\n").encode()}
    assert_same_tokenizer(made_model(tmp_path, "bert", settings, vocab))


def test_the_older_files_of_added_and_special_tokens(tmp_path):
    files = {
        "vocab.txt": WORD_PIECES.replace(" ", "\n").encode(),
        "added_tokens.json": as_json({"<pad>": 18, "long": 17}),
        "special_tokens_map.json": as_json({"pad_token": {"content": "<pad>"}}),
    }
    assert_same_tokenizer(made_model(tmp_path, "bert", {}, files))
    assert embcli.open_table(tmp_path).padding_idx == 18


@pytest.fixture(scope="module")
def corpus():
    source = (ROOT / "embcli" / "core" / "resolve.py").read_text(encoding="utf-8")
    return source.splitlines() + SENTENCES[3:7]


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("gpt2", {"add_prefix_space": True}),
        ("gpt2", {"add_bos_token": True, "pad_token": "[PAD]"}),
        ("roberta", {"add_prefix_space": True}),
        ("bart", {"tokenizer_class": "BartTokenizerFast"}),
        ("gpt_neox", {}),
        ("qwen2", {}),
        ("clip", {}),
    ],
)
def test_vocab_json_with_merges(model_type, settings, corpus, tmp_path):
    from tokenizers import ByteLevelBPETokenizer

    trained = ByteLevelBPETokenizer(end_of_word_suffix="</w>" if model_type == "clip" else None)
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>", "<|startoftext|>"]
    trained.train_from_iterator(corpus, 600, 1, False, [*specials, "<|padding|>"])
    trained.save_model(str(tmp_path))
    assert_same_tokenizer(made_model(tmp_path, model_type, settings))


BPE = {"model_type": "bpe", "byte_fallback": True}
BRACKETED = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
BRACKETED["control_symbols"] = "[CLS],[SEP],[MASK]"
GEMMA = {"pad_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>", "user_defined_symbols": "<mask>"}
LLAMA = {"tokenizer_class": "LlamaTokenizer"}


@pytest.mark.parametrize(
    ("model_type", "file", "training", "settings"),
    [
        ("llama", "tokenizer.model", BPE, {**LLAMA, "add_bos_token": True}),
        ("llama", "tokenizer.model", BPE, {**LLAMA, "add_eos_token": True, "legacy": True}),
        ("llama", "tokenizer.model", BPE, {**LLAMA, "add_prefix_space": False}),
        ("gemma", "tokenizer.model", {**BPE, **GEMMA}, {"add_bos_token": True}),
        ("xlm-roberta", "sentencepiece.bpe.model", {}, {}),
        ("camembert", "sentencepiece.bpe.model", {}, {}),
        ("t5", "spiece.model", {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}, {}),
        ("albert", "spiece.model", BRACKETED, {}),
        ("deberta-v2", "spm.model", {**BRACKETED, "pad_piece": "[PAD]", "unk_piece": "[UNK]"}, {}),
    ],
)
def test_sentencepiece_models(model_type, file, training, settings, corpus, tmp_path):
    with (tmp_path / file).open("wb") as out:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus),
            model_writer=out,
            vocab_size=500,
            hard_vocab_limit=False,
            minloglevel=2,
            **training,
        )
    assert_same_tokenizer(made_model(tmp_path, model_type, settings))

    converted = tmp_path / "converted"
    AutoTokenizer.from_pretrained(tmp_path).save_pretrained(converted)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(tmp_path / name, converted)
    assert_same_tokenizer(converted)


def test_a_saved_table_keeps_the_assembled_tokenizer(tmp_path):
    vocab = {"vocab.txt": WORD_PIECES.replace(" ", "\n").encode()}
    folder = made_model(tmp_path / "model", "bert", {"do_lower_case": False}, vocab)
    run("build", folder, "-o", tmp_path / "saved.safetensors").ok()
    rows = run("lookup", tmp_path / "saved.safetensors", "--text", "Hello Café").tsv()
    assert [row[2] for row in rows[1:]] == ["2", "6", "9", "3"]


def test_an_unknown_tokenizer_refuses_text_but_gives_tokens(tmp_path):
    files = {"vocab.json": json.dumps({"a": 0, "b": 1}).encode()}
    folder = made_model(tmp_path, "marian", {"tokenizer_class": "MarianTokenizer"}, files)
    run("lookup", folder, "--text", "a b").fails("MarianTokenizer", "--tokenizer")
    assert run("lookup", folder, "b").tsv()[1][2] == "1"
