"""The benchmark's tables, made from a seed. Each is written once and kept in the data folder."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

_BLOCK_VALUES = 1 << 22


def word(row):
    """A distinct word of 5 to 10 letters, in no particular order."""
    number, letters = (row * 2654435761 + 12345) % 26**5 + 26**5 * (row // 26**5), ""
    for _ in range(5):
        number, digit = divmod(number, 26)
        letters += chr(ord("a") + digit)
    return letters + "tions"[: row % 6] + (str(number) if number else "")


def _blocks(rows, width, seed):
    random, step = np.random.default_rng(seed), _BLOCK_VALUES // width
    for start in range(0, rows, step):
        yield start, 0.3 * random.standard_normal((min(step, rows - start), width), np.float32)


def _write_text(file, rows):
    file.write(b"%d 300\n" % rows)
    for start, block in _blocks(rows, 300, 1):
        for row, vector in enumerate(block.astype(float).round(5), start):
            numbers = orjson.dumps(vector, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
            file.write(b"%s %s\n" % (word(row).encode(), numbers.replace(b",", b" ")))


def _write_binary(file, rows):
    file.write(b"%d 300\n" % rows)
    for start, block in _blocks(rows, 300, 2):
        for row, vector in enumerate(block, start):
            file.write(b"%s %s\n" % (word(row).encode(), vector.tobytes()))


def _write_llm(file, rows):
    entry = {"dtype": "BF16", "shape": [rows, 4096], "data_offsets": [0, rows * 8192]}
    header = json.dumps({"model.embed_tokens.weight": entry}).encode().ljust(256)
    file.write(struct.pack("<Q", len(header)) + header)
    for _, block in _blocks(rows, 4096, 3):
        file.write((block.view(np.uint32) >> 16).astype("<u2"))


def _write_fasttext(file, words):
    buckets = 20 * words
    settings = (100, 5, 5, 1, 5, 1, 2, 2, buckets, 3, 6, 100)
    file.write(struct.pack("<14id", 793712314, 12, *settings, 1e-4))
    file.write(struct.pack("<3i2q", words, words, 0, 10 * words, -1))
    file.write(b"".join(word(row).encode() + struct.pack("<xqb", 10, 0) for row in range(words)))
    for rows in (words + buckets, words):
        file.write(struct.pack("<b2q", 0, rows, 100))
        for _, block in _blocks(rows, 100, 4):
            file.write(block)


def _write_npy(file, rows):
    np.save(file, np.concatenate([block for _, block in _blocks(rows, 300, 5)]))


_KINDS = {
    "TEXT": (400_000, "txt", _write_text),
    "BIN": (1_000_000, "bin", _write_binary),
    "LLM": (128_256, "safetensors", _write_llm),
    "FT": (100_000, "bin", _write_fasttext),
    "NPY": (200_000, "npy", _write_npy),
}


@dataclass(frozen=True)
class Data:
    folder: Path
    scale: float

    def rows(self, kind):
        return round(_KINDS[kind][0] * self.scale)

    def last_word(self, kind):
        return word(self.rows(kind) - 1)

    def table(self, kind):
        _, suffix, write = _KINDS[kind]
        rows = self.rows(kind)
        return self._kept(f"{kind.lower()}-{rows}.{suffix}", lambda file: write(file, rows))

    def ids(self, count):
        """A file of random IDs of the npy table, one a line."""
        rows = self.rows("NPY")
        ids = np.random.default_rng(6).integers(0, rows, max(2, round(count * self.scale)))
        return self._kept(f"ids-{len(ids)}-{rows}.txt", lambda file: np.savetxt(file, ids, "%d"))

    def unknown_words(self, count):
        """A file of words that the fastText model lacks, one a line."""
        first, count = self.rows("FT"), max(2, round(count * self.scale))
        lines = "".join(f"{word(row)}\n" for row in range(first, first + count)).encode()
        return self._kept(f"unknown-{count}-{first}.txt", lambda file: file.write(lines))

    def gensim_native(self):
        """BIN in gensim's own format, which it can map."""
        path = self.table("BIN").with_suffix(".kv")
        if not path.exists():
            from gensim.models import KeyedVectors

            vectors = KeyedVectors.load_word2vec_format(self.table("BIN"), binary=True)
            vectors.save(str(path), sep_limit=0)
        return path

    def _kept(self, name, write):
        path = self.folder / name
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            with partial.open("wb") as file:
                write(file)
            partial.replace(path)
        return path
