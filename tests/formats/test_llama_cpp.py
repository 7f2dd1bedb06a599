"""GGUF against llama.cpp's own programs. `.ci/run` installs them from conda-forge."""

import json
import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest

from embcli import open_table
from tests.formats.pieces import TEXTS
from tests.formats.test_gguf import (
    TABLE,
    bert_keys,
    bpe_keys,
    llama_model,
    piece_keys,
    retyped,
    save,
    small_bpe,  # noqa: F401
)
from tests.support import run, same_bits

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-quantize"), reason="llama.cpp's programs are not on the PATH"
)
WIDTH = 256  # one block of the K-quants


def program(name, *args, stdin=""):
    done = subprocess.run([name, *map(str, args)], input=stdin.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return (done.stdout + done.stderr).decode(errors="replace")


def runnable_model(path, architecture="llama", vocab=None, settings=None):
    """Two layers with a tied head, and all that llama.cpp needs to load them."""
    vocab, generator = vocab or piece_keys(llama_model(), "llama"), np.random.default_rng(0)
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    norms = ["attn_norm", "ffn_norm"]
    if architecture.startswith("gemma"):
        norms += ["attn_q_norm", "attn_k_norm", "post_attention_norm", "post_ffw_norm"]
    shapes = {TABLE: (len(vocab["tokens"]), WIDTH), "output_norm.weight": (WIDTH,)}
    for layer in range(2):
        shapes |= {f"blk.{layer}.{name}.weight": (WIDTH, WIDTH) for name in matrices}
        shapes |= {f"blk.{layer}.{name}.weight": (WIDTH,) for name in norms}
    settings = {
        **dict.fromkeys(("context_length", "embedding_length", "feed_forward_length"), WIDTH),
        "block_count": 2,
        "attention.head_count": 1,
        "attention.layer_norm_rms_epsilon": 1e-5,
        **(settings or {}),
    }
    tensors = {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    keys = {f"{architecture}.{name}": value for name, value in settings.items()}
    return save(path, tensors, vocab, keys=keys, architecture=architecture)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return runnable_model(tmp_path_factory.mktemp("llama") / "model.gguf")


@pytest.mark.parametrize("kind", ["Q1_0", "Q3_K", "Q4_0", "Q4_K", "Q6_K", "Q8_0", "IQ4_XS"])
def test_quantised_values_are_those_that_llama_cpp_decodes(model, tmp_path, kind):
    small, decoded = tmp_path / "small.gguf", tmp_path / "decoded.gguf"
    program("llama-quantize", "--token-embedding-type", kind, model, small, "Q8_0", 1)
    program("llama-quantize", "--allow-requantize", small, decoded, "F32", 1)
    [expected] = [each.data for each in gguf.GGUFReader(decoded).tensors if each.name == TABLE]
    table = open_table(small)
    assert (table.dtype, expected.dtype) == (kind, np.float32)
    assert same_bits(table.matrix.to_array(), expected)
    assert same_bits(table.lookup([7, 0, 7]), expected[[7, 0, 7]])
    assert run("diff", model, small).code == 1


def test_a_model_that_llama_cpp_split(model, tmp_path):
    options = ("--split-max-tensors", 10, "--no-tensor-first-split")
    program("llama-gguf-split", *options, model, tmp_path / "part")
    parts, whole = sorted(tmp_path.iterdir()), open_table(model)
    assert len(parts) == 3
    for source in (tmp_path, *parts):
        for role in ("token", "head"):
            table = open_table(source, tensor=role)
            assert same_bits(table.lookup(["▁fig"]), whole.lookup(["▁fig"]))


def assert_same_ids(path, texts):
    command = ("llama-tokenize", "-m", path, "--stdin", "--ids", "--no-escape", "--log-disable")
    expected = [json.loads(program(*command, stdin=text).splitlines()[0]) for text in texts]
    assert open_table(path).vocab.tokenizer.encode(texts, special=True) == expected


JOINED = " ".join(TEXTS)


def test_wordpiece_ids(tmp_path):
    path = runnable_model(tmp_path / "a.gguf", vocab=bert_keys())
    assert_same_ids(path, ["The King is thinking, queens zebra!"])


@pytest.mark.parametrize("unknown", ["one", "none", "several"])
def test_sentencepiece_ids(tmp_path, unknown):
    vocab = retyped(piece_keys(llama_model(), "llama"), unknown)
    assert_same_ids(runnable_model(tmp_path / "a.gguf", vocab=vocab), [JOINED])


@pytest.mark.parametrize("pre", ["gpt-2", "smollm", "qwen2", "llama-bpe"])
def test_byte_level_ids(tmp_path, small_bpe, pre):  # noqa: F811
    from tokenizers import Tokenizer, models

    backend = Tokenizer(models.BPE(*small_bpe))
    backend.add_special_tokens(["<|start|>"])
    start = backend.token_to_id("<|start|>")
    vocab = {**bpe_keys(backend, pre), "bos_token_id": start, "eos_token_id": start}
    # llama.cpp does not join an accent to its letter, as Qwen's own tokenizer does.
    text = JOINED.replace("e\u0301", "") + "<|start|> world"
    assert_same_ids(runnable_model(tmp_path / "a.gguf", vocab=vocab), [text])


def first_value_into_the_layers(path):
    """Of the start token, which has ID 1. llama.cpp prints each step's name and some values."""
    # A thread of its own does the printing, and on a busy machine the program may end first.
    for _ in range(10):
        steps = program("llama-eval-callback", "-m", path, "-p", "fig", "-t", 1)
        before_first_layer, found, _ = steps.partition("RMS_NORM(")
        if found:
            return float(re.findall(r"\[\s+\[\s+\[\s*(-?\d+\.\d+),", before_first_layer)[-1])
    pytest.skip("llama-eval-callback ended before it printed its steps")


@pytest.mark.parametrize(
    ("architecture", "settings", "expected"),
    [
        ("granite", {"embedding_scale": 12.0, "logit_scale": 8.0}, 12),
        (
            "gemma-embedding",
            {"attention.sliding_window": 8, "attention.sliding_window_pattern": 2},
            16,
        ),
        ("minicpm", {}, 12),
        ("llama", {}, None),
    ],
)
def test_the_input_scale_is_what_llama_cpp_applies(tmp_path, architecture, settings, expected):
    path = runnable_model(tmp_path / "a.gguf", architecture, settings=settings)
    info = run("info", path, "--format", "json").ok().json()
    assert info["input_scale"] == expected
    first_value = first_value_into_the_layers(path)
    stored = open_table(path).lookup(1)[0]
    assert first_value == pytest.approx(stored * (expected or 1), abs=1e-3)
