"""Make samples/vectors.txt and vectors-ja.txt: `python -m tests.make_sample_vectors`.

The words of samples/vocab.txt get their rows from the token table of all-MiniLM-L6-v2 (Apache 2.0).
Those of vocab-ja.txt get the mean of their pieces' rows in paraphrase-multilingual-MiniLM-L12-v2
(Apache 2.0). Rows are centred, scaled to length one, and projected on their own leading principal
components.
"""

import numpy as np

from embcli import open_table
from tests.support import SAMPLES

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
JAPANESE_MODEL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WIDTH = 16
# So that `build --init-from` has some rows to draw afresh.
LEFT_OUT = {"<pad>", "<unk>", "mat", "hello", "sleeps"}


def words_of(name):
    words = (SAMPLES / name).read_text(encoding="utf-8").split()
    return [word for word in words if word not in LEFT_OUT]


def mean_of_pieces(table, words):
    # The tokenizer starts most Japanese words with a lone ▁, which says nothing about the word.
    pieces = [
        [piece for piece in ids if table.vocab.token(piece) != "▁"]
        for ids in table.vocab.tokenizer.encode(words, False)
    ]
    return np.stack([table.lookup(ids).mean(axis=0) for ids in pieces])


def write_reduced(name, words, rows):
    rows = rows.astype(np.float64)
    rows -= rows.mean(axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows -= rows.mean(axis=0)
    axes = np.linalg.svd(rows, full_matrices=False)[2][:WIDTH]
    axes *= np.sign(axes[np.arange(WIDTH), np.abs(axes).argmax(axis=1)])[:, None]
    lines = [
        " ".join([word, *(f"{value:.4f}" for value in row)])
        for word, row in zip(words, rows @ axes.T, strict=True)
    ]
    text = "\n".join([f"{len(words)} {WIDTH}", *lines, ""])
    (SAMPLES / name).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    english, japanese = words_of("vocab.txt"), words_of("vocab-ja.txt")
    write_reduced("vectors.txt", english, open_table(MODEL).lookup(english))
    write_reduced("vectors-ja.txt", japanese, mean_of_pieces(open_table(JAPANESE_MODEL), japanese))
