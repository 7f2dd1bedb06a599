"""The report of `embcli train`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from embcli.commands.shared.describe import table_summary
from embcli.core.escapes import display
from embcli.core.messages import option
from embcli.core.wording import counted
from embcli.output.report import Facts, Grid, Report, Section

if TYPE_CHECKING:
    from embcli.commands.train.command import TrainResult

_MODES = {"scratch": "learned from scratch", "fine-tuned": "fine-tuned", "frozen": "kept fixed"}


def report(result: TrainResult) -> Report:
    training, held_out = result.training_sentences, result.held_out_sentences
    setup = {
        "table": f"{table_summary(result._table)}; {_MODES[result.mode]}",
        "model": str(result._shape),
        "sentences": f"{training:,} to train on, {held_out:,} held out",
        "words": f"{result.words:,}, of which {result.unknown_words:,} unknown",
    }
    sections: list[Section] = [Facts(setup), _milestones(result.epochs.grid)]
    if result.commonest_tag is not None:
        scores = {
            "the tagger": result.accuracy,
            "each word's commonest tag": result.word_baseline_accuracy,
            f"always {display(result.commonest_tag)}": result.baseline_accuracy,
        }
        sections.append(Grid({"guess": list(scores), "held-out accuracy": list(scores.values())}))
    verdict = f"{_score_text(result)} {_rows_text(result)} Saved {result.output}."
    return Report(sections, verdict, result.epochs.grid)


def _milestones(epochs: Grid, most: int = 10) -> Grid:
    """Evenly spaced epochs, with the first and the last."""
    kept = np.linspace(0, len(epochs) - 1, min(most, len(epochs))).round().astype(int).tolist()
    return Grid({name: [cells[place] for place in kept] for name, cells in epochs.columns.items()})


def _score_text(result: TrainResult) -> str:
    if result.accuracy is None:
        return "Nothing was held out, so the tagger is untested."
    if result.accuracy <= (result.baseline_accuracy or 0):
        advice = f"try more {option('epochs')} or data"
        return f"The tagger does not beat always guessing one tag: {advice}."
    if result.accuracy <= (result.word_baseline_accuracy or 0):
        return "The tagger beats always guessing one tag, but not each word's commonest tag."
    return "The tagger beats both guesses, which know nothing of context."


def _rows_text(result: TrainResult) -> str:
    if result.mode == "frozen":
        return "No row moved: the table was frozen."
    text = f"{result.rows_moved:,} of {counted(result.rows, 'row')} moved"
    text += f", and training looked up {result.rows_looked_up:,}"
    if result._weight_decay and result.rows_moved > result.rows_looked_up:
        return f"{text}: weight decay shrinks the others too."
    if result.padding_row_moved is False:
        return f"{text}. The padding row did not move."
    return f"{text}."
