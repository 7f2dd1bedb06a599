"""The report of `embcli context`."""

from typing import NamedTuple

import numpy as np

from embcli.core.dtypes import Values
from embcli.core.escapes import display, quoted
from embcli.core.vocab import Vocab
from embcli.output.report import Facts, Grid, OldReport, Section, TokenColumn


class Found(NamedTuple):
    sentence: str
    ids: list[int]
    places: list[int]

    @property
    def word_ids(self) -> list[int]:
        return [self.ids[place] for place in self.places]


def report(model: str, vocab: Vocab, word: str, found: list[Found], cosines: Values) -> OldReport:
    names = ["table", "embeddings", *(f"layer_{number}" for number in range(1, len(cosines) - 1))]
    pieces = [TokenColumn.of(vocab, one.word_ids) for one in found]
    places = {
        "sentence": range(1, len(found) + 1),
        "pos": [one.places[0] for one in found],
        "tokens": [" ".join(display(text or "") for text in one.readable()) for one in pieces],
        "text": [one.sentence for one in found],
    }
    first, second = np.triu_indices(len(found), 1)
    pair_names = [f"{a + 1}~{b + 1}" for a, b in zip(first, second, strict=True)]
    steps = Grid(
        {"name": names},
        cosines[:, first, second],
        pair_names if len(found) > 2 else ["cosine"],
        caption="The cosine between the word's vectors, step by step:",
    )
    data = {
        "model": model,
        "word": word,
        "occurrences": [
            {
                "sentence": one.sentence,
                "positions": one.places,
                "ids": one.word_ids,
                "tokens": tokens,
            }
            for one, tokens in zip(found, pieces, strict=True)
        ],
        "layers": [
            {"name": name, "cosine": matrix[0, 1], "matrix": matrix}
            for name, matrix in zip(names, cosines, strict=True)
        ],
    }
    sections: list[Section] = [
        Facts({"model": model, "word": display(word)}),
        Grid(places),
        steps,
    ]
    return OldReport(sections, _verdict(word, found, cosines[:, 0, 1]), data, steps)


def _verdict(word: str, found: list[Found], cosines: Values) -> str:
    first, second = found[:2]
    start = f"The table gives {quoted(word)} the same vector in sentences 1 and 2."
    if first.word_ids != second.word_ids:
        start = (
            f"Sentences 1 and 2 spell {quoted(word)} with other tokens, so even the rows differ."
        )
    if any(len(one.places) > 1 for one in found):
        start += " A word of several tokens is their mean."
    if (cosines >= 1 - 1e-6).all():
        why = ""
        if first.sentence != second.sentence:
            why = ": a decoder sees only the words before it, so make those differ"
        return f"{start} No layer tells the two apart{why}."
    return (
        f"{start} Each layer mixes in the other words that it sees, "
        f"and after the last the cosine is {cosines[-1]:.4f}."
    )
