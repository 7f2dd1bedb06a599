"""What a whole-model audit costs: an untied head, its tokenizer, added tokens, and running it."""

import json
import random
import shutil
import struct
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

import embcli
from tests.benchmarks.data import word
from tests.benchmarks.measure import measure, warm
from tests.commands.check.support import VERIFIED_IN_GPT2
from tests.support import EMBCLI

HEADER = ("Work", "Time", "Peak", "Result", "Goal")

_GPT2 = "openai-community/gpt2"
_DISTILGPT2 = "distilbert/distilgpt2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_TOKENIZER_CODES = "tokenizer-broken,unreachable-tokens,added-token-conflict"
_LOAD_AND_ENCODE = """
import sys, time
started = time.perf_counter()
from tokenizers import Tokenizer
tokenizer = Tokenizer.from_file(sys.argv[1])
tokenizer.no_padding()
tokenizer.encode_batch(list(tokenizer.get_vocab()), add_special_tokens=False)
print(time.perf_counter() - started, flush=True)
"""
# Three long prompts on each of the lowest 2% of GPT-2's rows, as Magikarp does it, on two cores.
_MAGIKARP_SECONDS = 24 * 60


def _timed(rounds, *arguments, stdout=None):
    command = [*EMBCLI, "check", *arguments]
    measure(command)
    runs = [measure(command, stdout=stdout) for _ in range(rounds)]
    return median(run.seconds for run in runs), max(run.peak_bytes for run in runs)


def _downloaded(name):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def _untied_model(data):
    """LLM's table, and a head that holds the same rows moved up by one."""
    rows, table = data.rows("LLM"), data.table("LLM")
    folder = data.folder / f"untied-{rows}"
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(exist_ok=True)
    row_bytes, names = 8192, ("model.embed_tokens.weight", "lm_head.weight")
    size, start = rows * row_bytes, table.stat().st_size - rows * row_bytes
    entries = {
        name: {"dtype": "BF16", "shape": [rows, 4096], "data_offsets": [at, at + size]}
        for name, at in zip(names, (0, size), strict=True)
    }
    header = json.dumps(entries).encode().ljust(512)
    with table.open("rb") as values, (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for offset in (start, start + row_bytes):
            values.seek(offset)
            shutil.copyfileobj(values, file)
        values.seek(start)
        file.write(values.read(row_bytes))
    vocab = {word(row): row for row in range(rows)}
    tokenizer = {"model": {"type": "WordLevel", "vocab": vocab, "unk_token": word(0)}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"model_type": "llama", "vocab_size": rows, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _untied(data, rounds):
    folder = _untied_model(data)
    warm([folder / "model.safetensors"])
    alone, _ = _timed(rounds, folder, "--tensor", "token")
    seconds, peak = _timed(rounds, folder)
    return seconds, peak, f"{seconds / alone:.1f} times the table alone", "2 times, 400 MB"


def _sparse(data, rounds):
    path, ids = data.folder / "sparse-vocab.json", round(20_000_000 * min(1, data.scale))
    path.write_text(json.dumps({"a": 0, "b": ids - 1}))
    seconds, peak = _timed(rounds, path)
    return seconds, peak, f"{peak / ids:.0f} bytes for each ID", ""


def _verify(data, rounds):
    _downloaded(_GPT2)
    output = data.folder / "ours.out"
    seconds, peak = _timed(rounds, f"hf:{_GPT2}", "--verify", "--format", "json", stdout=output)
    (finding,) = json.loads(output.read_text())["findings"]
    confirmed = len(VERIFIED_IN_GPT2.intersection(finding["confirmed"]))
    result = f"{confirmed} of 25 confirmed; {_MAGIKARP_SECONDS / seconds:.0f} times faster"
    return seconds, peak, f"{result} than 24 minutes", "22 of 25; 20 times"


def _added_tokens(data, rounds):
    """Half are English compounds and half Cyrillic, which splits into many more pieces."""
    plain, count = _downloaded(_DISTILGPT2), round(5000 * min(1, data.scale))
    folder = data.folder / f"distilgpt2-plus-{count}"
    if not folder.exists():
        choose = random.Random(0).choices
        alphabets = ["abcdefghijklmnopqrstuvwxyz", "абвгдеєжзиіїйклмнопрстуфхцчшщьюя"]
        words = {" " + "".join(choose(alphabets[n % 2], k=9)) for n in range(count)}
        embcli.edit(plain, folder, add=sorted(words))
    before, _ = _timed(rounds, plain)
    seconds, peak = _timed(rounds, folder)
    return seconds, peak, f"{seconds / before:.1f} times the plain model", "3 times"


def _tokenizer_checks(name, data, rounds):
    folder = _downloaded(name)
    without, _ = _timed(rounds, folder, "--ignore", _TOKENIZER_CODES)
    seconds, _ = _timed(rounds, folder, "--baseline", folder)
    command = [sys.executable, "-c", _LOAD_AND_ENCODE, folder / "tokenizer.json"]
    library = median(float(subprocess.check_output(command)) for _ in range(rounds))
    alone, peak = _timed(rounds, folder)
    added = [f"{(each - without) / library:.1f}" for each in (alone, seconds)]
    result = f"adds {added[0]} times tokenizers' own work, and {added[1]} with --baseline"
    return alone, peak, result, "2 times"


_WORK = {
    "check, distilgpt2 with 5,000 added tokens": _added_tokens,
    **{
        f"check, the tokenizer of {name.partition('/')[2]}": partial(_tokenizer_checks, name)
        for name in (_DISTILGPT2, _MULTILINGUAL)
    },
    "check, LLM with an untied head": _untied,
    "check, two tokens with IDs far apart": _sparse,
    "check --verify, GPT-2": _verify,
}


def rows(data, wanted, rounds):
    for name in filter(wanted, _WORK):
        seconds, peak, result, goal = _WORK[name](data, rounds)
        yield name, f"{seconds:.1f} s", f"{peak / 1e6:,.0f} MB", result, goal
