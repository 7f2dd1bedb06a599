"""`train` on plain text against gensim's skip-gram: the time, and the quality of the table.

The texts are English news and Wikipedia articles that ship with gensim. Quality needs no labels:
100 words that occur 40 times or more are each spelled in two ways, chosen at random. Such twins
keep exactly the same company, so each should be the other's nearest neighbour.
"""

import random
import re
import sys
from collections import Counter
from pathlib import Path
from statistics import mean, median

import embcli
from tests.benchmarks.measure import measure
from tests.support import EMBCLI

HEADER = ("Text", "Trained by", "Time", "Twin is nearest", "Twin is in the nearest 10")
TEXTS = {"news": "lee_background.cor", "Wikipedia": "head500.noblanks.cor"}
_TWIN = "_twin"
_GENSIM = """
import sys
from gensim.models import Word2Vec
text, output, epochs, seed = sys.argv[1:]
sentences = [line.split() for line in open(text, encoding="utf-8")]
model = Word2Vec(sentences, vector_size=32, sg=1, min_count=1, epochs=int(epochs), seed=int(seed))
model.wv.save_word2vec_format(output)
"""


def write_with_twins(name, path, size=1.0):
    """Write one of gensim's texts in lower case, and return the words that have a twin."""
    from gensim.test.utils import datapath

    text = Path(datapath(name)).read_text("utf-8", errors="replace").lower()
    lines = [
        re.findall("[a-z]+", line) for line in re.split(r"\. |\n", text[: int(size * len(text))])
    ]
    counts, draw = Counter(word for line in lines for word in line), random.Random(0)
    frequent = [word for word, count in counts.most_common() if count >= 40]
    twins = set(draw.sample(frequent, min(100, len(frequent))))
    spelled = (
        [word + _TWIN * (word in twins and draw.random() < 0.5) for word in line] for line in lines
    )
    path.write_text("".join(" ".join(line) + "\n" for line in spelled), "utf-8")
    return sorted(twins)


def twins_found(table, twins):
    """The share of the words whose twin is nearest, and is in the nearest 10."""
    ranks = [
        each.rank for each in embcli.neighbors(table, twins) if each.token == each.query + _TWIN
    ]
    return ranks.count(1) / len(twins), len(ranks) / len(twins)


def rows(data, wanted, rounds):
    text, ours, theirs = (data.folder / name for name in ("t.txt", "t.safetensors", "t.vec"))
    train = [*EMBCLI, "train", text, "-o", ours, "--force", "--task"]
    gensim = [sys.executable, "-c", _GENSIM, text, theirs]
    trainers = {
        "embcli, word2vec": ([*train, "word2vec", "--seed"], ours),
        "embcli, next-word": ([*train, "next-word", "--seed"], ours),
        "gensim, its default 5 epochs": ([*gensim, 5], theirs),
        "gensim, 20 epochs": ([*gensim, 20], theirs),
    }
    for name, file in TEXTS.items():
        twins = write_with_twins(file, text)
        about = f"{name}, {len(text.read_text('utf-8').split()):,} words"
        for trainer, (command, table) in trainers.items():
            if wanted(f"{name} {trainer}"):
                runs = [
                    (measure([*command, seed]).seconds, *twins_found(table, twins))
                    for seed in range(rounds)
                ]
                seconds, nearest, near = zip(*runs, strict=True)
                yield (
                    about,
                    trainer,
                    f"{median(seconds):.1f} s",
                    f"{mean(nearest):.0%}",
                    f"{mean(near):.0%}",
                )
