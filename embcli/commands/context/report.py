"""The report of `embcli context`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from embcli.core.escapes import display, quoted
from embcli.output.report import Column, Facts, Grid, Report, TokenColumn

if TYPE_CHECKING:
    from embcli.commands.context.command import ContextResult


def report(result: ContextResult) -> Report:
    found = result.occurrences
    pieces = [TokenColumn(one.tokens, result._vocab, one.ids).readable() for one in found]
    places: dict[str, Column] = {
        "sentence": range(1, len(found) + 1),
        "pos": [one.positions[0] for one in found],
        "tokens": [" ".join(display(text or "") for text in texts) for texts in pieces],
        "text": [one.sentence for one in found],
    }
    first, second = np.triu_indices(len(found), 1)
    pair_names = [f"{a + 1}~{b + 1}" for a, b in zip(first, second, strict=True)]
    steps = Grid(
        {"name": [layer.name for layer in result.layers]},
        np.stack([layer.matrix[first, second] for layer in result.layers]),
        pair_names if len(found) > 2 else ["cosine"],
        caption="The cosine between the word's vectors, step by step:",
    )
    facts = Facts({"model": result.model, "word": display(result.word)})
    return Report([facts, Grid(places), steps], _verdict(result), steps)


def _verdict(result: ContextResult) -> str:
    word, (first, second) = quoted(result.word), result.occurrences[:2]
    start = f"The table gives {word} the same vector in sentences 1 and 2."
    if first.ids != second.ids:
        start = f"Sentences 1 and 2 spell {word} with other tokens, so even the rows differ."
    if any(len(one.ids) > 1 for one in result.occurrences):
        start += " A word of several tokens gets the mean of their vectors."
    if all(layer.cosine >= 1 - 1e-6 for layer in result.layers):
        why = ""
        if first.sentence != second.sentence:
            why = ": a decoder sees only the words before it, so make those differ"
        return f"{start} No layer tells the two apart{why}."
    return (
        f"{start} Each layer mixes in the other words that it sees, "
        f"and after the last the cosine is {result.layers[-1].cosine:.4f}."
    )
