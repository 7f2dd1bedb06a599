"""Each piece of work, as embcli does it and as its peer does."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BERT = "google-bert/bert-base-uncased"

_PRINT_VECTOR = "print(*(float(value) for value in vector))"
_PRINT_NEIGHBOURS = "print(*(kv.key_to_index[key] for key, _ in kv.most_similar(sys.argv[2])))"
_GENSIM = "from gensim.models import KeyedVectors; kv = KeyedVectors."
_GENSIM_TEXT = _GENSIM + "load_word2vec_format(sys.argv[1])"
_GENSIM_BINARY = _GENSIM + "load_word2vec_format(sys.argv[1], binary=True)"
_GENSIM_MAPPED = _GENSIM + "load(sys.argv[1], mmap='r')"
_GENSIM_LOOKUP = f"vector = kv[sys.argv[2]]; {_PRINT_VECTOR}"
_TRANSFORMERS = f"""
from transformers import AutoModel, AutoTokenizer
row = AutoTokenizer.from_pretrained(sys.argv[1], local_files_only=True).vocab["king"]
model = AutoModel.from_pretrained(sys.argv[1], local_files_only=True)
vector = model.get_input_embeddings().weight[row].tolist(); {_PRINT_VECTOR}
"""
_SAFETENSORS_ROW = f"""
from safetensors import safe_open
with safe_open(sys.argv[1], "pt") as file:
    vector = file.get_slice("model.embed_tokens.weight")[int(sys.argv[2])].tolist()
{_PRINT_VECTOR}
"""
_TORCH_NEIGHBOURS = """
import torch
from safetensors.torch import load_file
unit = torch.nn.functional.normalize(load_file(sys.argv[1])["model.embed_tokens.weight"].float())
print(*(unit @ unit[int(sys.argv[2])]).topk(11).indices[1:].tolist())
"""
_FAISS = """
import faiss, numpy
table = numpy.load(sys.argv[1]); faiss.normalize_L2(table)
index = faiss.IndexFlatIP(table.shape[1]); index.add(table)
_, found = index.search(table[numpy.loadtxt(sys.stdin, dtype=int)], 11)
numpy.savetxt(sys.stdout.buffer, found[:, 1:], "%d")
"""
_SAVETXT = """
import numpy
rows = numpy.load(sys.argv[1], mmap_mode="r")[numpy.loadtxt(sys.stdin, dtype=int)]
numpy.savetxt(sys.stdout.buffer, rows, "%.9g", delimiter="\\t")
"""
_TORCH_SEEDED = f"""
import torch; torch.manual_seed(0); vector = torch.nn.Embedding(30522, 512).weight[30521].tolist()
{_PRINT_VECTOR}
"""


def _python(*parts, arguments=()):
    return [sys.executable, "-c", "\n".join(["import sys", *parts]), *arguments]


def _numbers(path, skip, separator=None):
    with path.open() as file:
        return np.array([np.array(line.split(separator)[skip:], float) for line in file])


def same_vectors(ours, theirs):
    return np.array_equal(np.float32(_numbers(ours, 4, "\t")), np.float32(_numbers(theirs, 0)))


def same_to_five_digits(ours, theirs):
    return np.allclose(_numbers(ours, 4, "\t"), _numbers(theirs, 1), rtol=1e-4, atol=0)


def same_neighbours(ours, theirs):
    """A float32 peer may swap two rows whose scores all but tie."""
    found = [int(line.split("\t")[2]) for line in ours.read_text().splitlines()]
    expected = _numbers(theirs, 0).ravel()
    return len(found) == len(expected) and np.mean(found == expected) >= 0.999


@dataclass(frozen=True)
class Race:
    ours: list  # the arguments of embcli
    peer_name: str
    peer: list
    agree: Callable
    must_reach: float
    first: bool = False  # with embcli's cache empty
    stdin: Path | None = None
    peer_stdin: Path | None = None
    exit_codes: tuple = (0,)


def _gensim(data, kind, command, load, must_reach, first):
    token = data.last_word(kind)
    theirs = data.gensim_native() if load == _GENSIM_MAPPED else data.table(kind)
    work = _GENSIM_LOOKUP if command == "lookup" else _PRINT_NEIGHBOURS
    return Race(
        [command, data.table(kind), token],
        "gensim, own format, mapped" if load == _GENSIM_MAPPED else "gensim",
        _python(load, work, arguments=[theirs, token]),
        same_vectors if command == "lookup" else same_neighbours,
        must_reach,
        first,
    )


def _bert(data):
    from huggingface_hub import snapshot_download

    snapshot_download(BERT, allow_patterns=["*.json", "vocab.txt", "model.safetensors"])
    peer = _python(_TRANSFORMERS, arguments=[BERT])
    return Race(["lookup", f"hf:{BERT}", "king"], "transformers", peer, same_vectors, 18)


def _llm(data, command, peer_name, script, agree, must_reach):
    arguments = [data.table("LLM"), data.rows("LLM") - 1]
    return Race(
        [command, *arguments], peer_name, _python(script, arguments=arguments), agree, must_reach
    )


def _fasttext(data):
    table, query = data.table("FT"), data.folder / "query.txt"
    query.write_text(data.last_word("FT") + "\n")
    ours, peer = ["lookup", table, data.last_word("FT")], ["fasttext", "print-word-vectors", table]
    return Race(ours, "fastText's command", peer, same_to_five_digits, 2.5, True, None, query)


def _unknown_words(data):
    table, words = data.table("FT"), data.unknown_words(20_000)
    ours, peer = ["lookup", table], ["fasttext", "print-word-vectors", table]
    return Race(ours, "fastText's command", peer, same_to_five_digits, 1.5, False, words, words)


def _piped(data, command, count, peer_name, script, agree, must_reach):
    table, ids = data.table("NPY"), data.ids(count)
    peer = _python(script, arguments=[table])
    return Race([command, table], peer_name, peer, agree, must_reach, False, ids, ids)


def _seeded(must_reach, first):
    ours = ["lookup", "random:30522", 30521, "--dim", 512]
    return Race(ours, "a torch one-liner", _python(_TORCH_SEEDED), same_vectors, must_reach, first)


# Each makes only the data that it needs.
RACES = {
    "A token's row in cached `hf:` BERT": _bert,
    "A row of LLM, by ID": lambda data: _llm(
        data, "lookup", "safetensors with torch", _SAFETENSORS_ROW, same_vectors, 7
    ),
    "A token in TEXT, first": lambda data: _gensim(data, "TEXT", "lookup", _GENSIM_TEXT, 120, True),
    "Neighbours in TEXT, first": lambda data: _gensim(
        data, "TEXT", "neighbors", _GENSIM_TEXT, 15, True
    ),
    "A token in BIN, first": lambda data: _gensim(data, "BIN", "lookup", _GENSIM_BINARY, 7, True),
    "A token in BIN, again": lambda data: _gensim(data, "BIN", "lookup", _GENSIM_MAPPED, 6, False),
    "Neighbours in BIN, again": lambda data: _gensim(
        data, "BIN", "neighbors", _GENSIM_MAPPED, 5, False
    ),
    "Neighbours in LLM": lambda data: _llm(
        data, "neighbors", "a torch script", _TORCH_NEIGHBOURS, same_neighbours, 8
    ),
    "A word in FT, first": _fasttext,
    "20,000 unknown words in FT": _unknown_words,
    "1,000 queries over NPY": lambda data: _piped(
        data, "neighbors", 1000, "a faiss flat index", _FAISS, same_neighbours, 1
    ),
    "100,000 IDs of NPY to TSV": lambda data: _piped(
        data, "lookup", 100_000, "`numpy.savetxt`", _SAVETXT, same_vectors, 6
    ),
    "A seeded table, first": lambda data: _seeded(0.8, True),
    "A seeded table, again": lambda data: _seeded(6, False),
}
