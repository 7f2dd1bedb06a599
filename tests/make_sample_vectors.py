"""Make samples/vectors.txt: `python -m tests.make_sample_vectors`.

The words of samples/vocab.txt get their rows from the token table of all-MiniLM-L6-v2 (Apache 2.0).
Those are centred, scaled to length one, and projected on their own leading principal components.
"""

import numpy as np

from embcli import open_table
from tests.support import SAMPLES

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 16
# So that `build --init-from` has some rows to draw afresh.
LEFT_OUT = {"<pad>", "<unk>", "mat", "hello", "sleeps"}


def main():
    words = (SAMPLES / "vocab.txt").read_text(encoding="utf-8").split()
    words = [word for word in words if word not in LEFT_OUT]
    rows = open_table(MODEL).lookup(words).astype(np.float64)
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
    (SAMPLES / "vectors.txt").write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
