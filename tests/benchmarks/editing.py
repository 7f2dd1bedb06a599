"""`edit` on a 3 GB model against transformers and a copy, and `usage` against its tokenizer."""

import json
import os
import shutil
import struct
import sys
import sysconfig
from math import prod
from pathlib import Path
from statistics import median

import numpy as np

from tests.benchmarks.data import word
from tests.benchmarks.measure import measure, warm
from tests.support import EMBCLI

HEADER = ("Work", "embcli", "Peer", "Its time", "embcli's time over the peer's", "Goal, at most")

# The shape of a model of 1.5 billion parameters. The benchmark's size scales its layers.
_TOKENS, _WIDTH, _INNER, _HEADS, _KEY_HEADS, _LAYERS = 151_936, 1536, 8960, 12, 2, 28
_TOKEN = "<|tool|>"
_RESIZE = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
source, output, token = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(source)
model = AutoModelForCausalLM.from_pretrained(source, dtype="auto")
tokenizer.add_tokens([token], special_tokens=True)
model.resize_token_embeddings(len(tokenizer))
model.save_pretrained(output)
tokenizer.save_pretrained(output)
"""
_MERGE = """
import sys
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer
adapter, base, output = sys.argv[1:]
model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, dtype="auto"), adapter)
model.merge_and_unload().save_pretrained(output)
AutoTokenizer.from_pretrained(base).save_pretrained(output)
"""
_RANK = 16
_TRAIN = """
import sys
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
alphabet, size = pre_tokenizers.ByteLevel.alphabet(), 256 + int(sys.argv[2])
trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
tokenizer.train([sys.argv[1]], trainer)
assert tokenizer.get_vocab_size() == size
"""
_NEW_TOKENS = 10_000
# Each made-up language's syllables, and what stands between its words.
_LANGUAGES = {
    "with spaces": ([first + second for first in "бвгдзклмнпрстхч" for second in "аеиіоуя"], " "),
    "without spaces": ([*map(chr, (*range(0x3042, 0x3094), *range(0x4E00, 0x5000)))], ""),
}
_TOKENISE = """
import sys
from itertools import islice
from tokenizers import Tokenizer
tokenizer, total = Tokenizer.from_file(sys.argv[1]), 0
with open(sys.argv[2], encoding="utf-8") as file:
    while batch := [line[:-1] for line in islice(file, 2000)]:
        total += sum(map(len, tokenizer.encode_batch_fast(batch, add_special_tokens=False)))
print(total)
"""


def _shapes(layers):
    keys = _WIDTH // _HEADS * _KEY_HEADS
    layer = {
        **{f"self_attn.{name}_proj": (_WIDTH, _WIDTH) for name in "qo"},
        **{f"self_attn.{name}_proj": (keys, _WIDTH) for name in "kv"},
        **{f"mlp.{name}_proj": (_INNER, _WIDTH) for name in ("gate", "up")},
        "mlp.down_proj": (_WIDTH, _INNER),
        **{f"{name}_layernorm": (_WIDTH,) for name in ("input", "post_attention")},
    }
    shapes = {"embed_tokens": (_TOKENS, _WIDTH), "norm": (_WIDTH,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def _write_weights(path, shapes):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # A prime length, so that the values repeat out of step with the rows.
    values = 0.02 * np.random.default_rng(0).standard_normal(4_194_301, np.float32)
    block = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(block[: end - start] for start in range(0, end, len(block)))


def _write_tokenizer(folder):
    """Byte-level BPE that spells made-up words a letter at a time."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    vocab = {letter: n for n, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    merges = []
    for text in (f"Ġ{word(row)}" for row in range(_TOKENS)):
        for stop in range(2, len(text) + 1):
            if text[:stop] not in vocab and len(vocab) < _TOKENS - 1:
                vocab[text[:stop]] = len(vocab)
                merges.append((text[: stop - 1], text[stop - 1]))
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def model_folder(data):
    layers = max(1, round(_LAYERS * data.scale))
    folder = data.folder / f"model-of-{layers}-layers"
    if not (folder / "config.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _write_weights(folder / "model.safetensors", _shapes(layers))
        _write_tokenizer(folder)
        config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "bfloat16"}
        config |= {"vocab_size": _TOKENS, "hidden_size": _WIDTH, "intermediate_size": _INNER}
        config |= {"num_attention_heads": _HEADS, "num_key_value_heads": _KEY_HEADS}
        config |= {"num_hidden_layers": layers, "tie_word_embeddings": True}
        config |= dict.fromkeys(("bos_token_id", "eos_token_id"), _TOKENS - 1)
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def adapter_folder(data):
    """LoRA on every linear layer of that model."""
    from safetensors.numpy import save_file

    base, random = model_folder(data), np.random.default_rng(0)
    folder = base.with_name(f"adapter-for-{base.name}")
    if not (folder / "adapter_config.json").exists():
        layers = json.loads((base / "config.json").read_text())["num_hidden_layers"]
        tensors = {
            f"base_model.model.{name.removesuffix('weight')}lora_{factor}.weight": (
                0.02 * random.standard_normal(size, np.float32)
            )
            for name, shape in _shapes(layers).items()
            if "_proj" in name
            for factor, size in (("A", (_RANK, shape[1])), ("B", (shape[0], _RANK)))
        }
        folder.mkdir(exist_ok=True)
        save_file(tensors, folder / "adapter_model.safetensors")
        config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": _RANK, "lora_alpha": 32}
        config |= {"target_modules": "all-linear", "base_model_name_or_path": str(base.absolute())}
        (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def corpus_file(data):
    """The paragraphs of Python's standard library, one on each line, repeated to 50 MB."""
    size = int(50e6 * data.scale)
    path = data.folder / f"corpus-{size}.txt"
    if not path.exists():
        files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        parts = (part for file in files for part in file.read_text("utf-8").split("\n\n"))
        text = "".join(f"{' '.join(part.split())}\n" for part in parts if part.strip())
        text *= 1 + size // len(text)
        path.write_text(text[: text.rindex("\n", 0, size) + 1], "utf-8")
    return path


def language_file(data, name):
    """100 MB of a made-up language, whose million words are used as Zipf's law says."""
    size, (syllables, space) = int(100e6 * data.scale), _LANGUAGES[name]
    path, random = data.folder / f"{name.replace(' ', '-')}-{size}.txt", np.random.default_rng(0)
    if not path.exists():
        ranks = np.arange(1, 1_000_001)
        lengths = 1 + random.binomial(4, np.log(ranks) / np.log(ranks[-1]) * 0.8)
        spellings = random.choice(np.array(syllables, object), (len(ranks), 5)).tolist()
        words = ["".join(each[:length]) for each, length in zip(spellings, lengths, strict=True)]
        words, shares = np.array(words, object), ranks**-1.1 / (ranks**-1.1).sum()
        with path.open("wb") as file:
            while file.tell() < size:
                lines = random.choice(words, (5000, 2, 6), p=shares).tolist()
                text = "".join(f",{space}".join(map(space.join, line)) + ".\n" for line in lines)
                file.write(text.encode())
    return path


def _summary(runs):
    seconds, peak = median(run.seconds for run in runs), max(run.peak_bytes for run in runs)
    return f"{seconds:.2f} s, {peak / 1e6:,.0f} MB"


def _row(name, ours, peer, theirs, goal):
    ratio = median(run.seconds for run in ours) / median(run.seconds for run in theirs)
    verdict = f"{goal:g}" + ("" if ratio <= goal else ", missed")
    return name, _summary(ours), peer, _summary(theirs), f"{ratio:.2f}", verdict


def _adding(data, peers, rounds):
    source, output = model_folder(data), data.folder / "edited"
    commands = {"embcli": [*EMBCLI, "edit", source, "-o", output, "--add-special", _TOKEN]}
    commands |= {name: [*command, source, output, _TOKEN] for name, (command, _) in peers.items()}
    runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            warm(source.iterdir())
            os.sync()
            runs[name].append(measure(command))
            rows = json.loads((output / "config.json").read_text())["vocab_size"]
            if rows != _TOKENS + ("cp" not in name):
                raise SystemExit(f"{name} wrote a model of {rows} rows")
            shutil.rmtree(output)
    size = (source / "model.safetensors").stat().st_size
    for name, (_, goal) in peers.items():
        yield _row(f"Add a token, {size / 1e9:.1f} GB", runs["embcli"], name, runs[name], goal)


def _merging(data, rounds):
    from safetensors import safe_open

    base, adapter, output = model_folder(data), adapter_folder(data), data.folder / "merged"
    commands = {
        "embcli": [*EMBCLI, "edit", adapter, "-o", output],
        "peft": [sys.executable, "-c", _MERGE, adapter, base, output],
    }
    runs, layers = {name: [] for name in commands}, {}
    for _ in range(rounds):
        for name, command in commands.items():
            warm([*base.iterdir(), *adapter.iterdir()])
            os.sync()
            runs[name].append(measure(command))
            with safe_open(output / "model.safetensors", "pt") as file:
                layers[name] = file.get_tensor("model.layers.0.mlp.down_proj.weight").float()
            shutil.rmtree(output)
    # The change is about 0.003, and a step of bfloat16 is at most 0.0005 here.
    if (layers["embcli"] - layers["peft"]).abs().max() > 0.001:
        raise SystemExit("the merged weights differ")
    size = (base / "model.safetensors").stat().st_size
    return _row(f"Merge a LoRA, {size / 1e9:.1f} GB", runs["embcli"], "peft", runs["peft"], 0.4)


def _extending(data, name, rounds):
    from huggingface_hub import snapshot_download

    model = Path(snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.safe*"]))
    corpus, output = language_file(data, name), data.folder / "extended"
    asked = ["--extend-from", corpus, "--new-tokens", _NEW_TOKENS]
    ours, theirs = [], []
    for _ in range(rounds):
        warm([corpus, model / "model.safetensors"])
        ours.append(measure([*EMBCLI, "edit", model, "-o", output, *asked]))
        theirs.append(measure([sys.executable, "-c", _TRAIN, corpus, _NEW_TOKENS]))
        if json.loads((output / "config.json").read_text())["vocab_size"] != 50_257 + _NEW_TOKENS:
            raise SystemExit(f"{output} does not have {_NEW_TOKENS:,} new rows")
        shutil.rmtree(output)
    work = f"Learn {_NEW_TOKENS:,} tokens, {corpus.stat().st_size / 1e6:.0f} MB {name}"
    *row, verdict = _row(work, ours, "tokenizers' BpeTrainer", theirs, 3)
    is_small = max(run.peak_bytes for run in ours) <= 2e9
    return *row, f"{verdict}; 2 GB" + ("" if is_small else ", missed")


def _counting(data, rounds):
    from huggingface_hub import snapshot_download

    model = Path(snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.safe*"]))
    corpus, outputs = corpus_file(data), [data.folder / "ours.out", data.folder / "theirs.out"]
    command = [*EMBCLI, "usage", model, corpus, "--format", "json"]
    peer = [sys.executable, "-c", _TOKENISE, model / "tokenizer.json", corpus]
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(measure(command, stdout=outputs[0]))
        theirs.append(measure(peer, stdout=outputs[1]))
    if json.loads(outputs[0].read_text())["tokens"] != int(outputs[1].read_text()):
        raise SystemExit(f"the counts differ; see {outputs[0]} and {outputs[1]}")
    name = f"Usage of {corpus.stat().st_size / 1e6:.0f} MB of text"
    return _row(name, ours, "tokenizers' encode_batch_fast", theirs, 1.3)


def _one_line(data, rounds):
    from huggingface_hub import snapshot_download

    model = Path(snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.safe*"]))
    words = corpus_file(data).read_text("utf-8")[: int(9e6 * data.scale)].split()
    lines = [" ".join(words[start : start + 40]) for start in range(0, len(words), 40)]
    runs, reports = [], []
    # Each line but the first keeps the space before it, so that both have the same tokens.
    for name, text in (("one-line", " ".join(lines)), ("in-lines", "\n ".join(lines))):
        corpus, output = data.folder / f"{name}.txt", data.folder / f"{name}.out"
        corpus.write_text(text, "utf-8")
        command = [*EMBCLI, "usage", model, corpus, "--format", "json"]
        runs.append([measure(command, stdout=output) for _ in range(rounds)])
        reports.append(json.loads(output.read_text()))
    if any(reports[0][key] != reports[1][key] for key in ("words", "tokens", "rows_used")):
        raise SystemExit(f"the counts differ; see one-line.out and in-lines.out in {data.folder}")
    name = f"Usage of {corpus.stat().st_size / 1e6:.0f} MB on one line"
    *row, verdict = _row(name, runs[0], "The same text in lines", runs[1], 2)
    is_small = max(run.peak_bytes for run in runs[0]) <= 400e6
    return *row, f"{verdict}; 400 MB" + ("" if is_small else ", missed")


def rows(data, wanted, rounds):
    peers = {
        "transformers": ([sys.executable, "-c", _RESIZE], 0.25),
        # embcli does not return until the folder is on the disk, so neither does the copy.
        "cp -R, then sync": (["sh", "-c", 'cp -R "$0" "$1" && sync "$1"/*'], 1.3),
    }
    peers = {name: peer for name, peer in peers.items() if wanted(f"Add a token: {name}")}
    if peers:
        yield from _adding(data, peers, rounds)
    if wanted("Merge a LoRA"):
        yield _merging(data, rounds)
    for name in _LANGUAGES:
        if wanted(f"Learn tokens {name}"):
            yield _extending(data, name, rounds)
    if wanted("Usage"):
        yield _counting(data, rounds)
    if wanted("Usage on one line"):
        yield _one_line(data, rounds)
