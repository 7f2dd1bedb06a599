"""The report of `embcli train`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embcli.analysis import tagging
from embcli.core.escapes import display
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.output.report import Facts, Grid, OldReport, Section
from embcli.reports.describe import table_summary

if TYPE_CHECKING:
    from embcli.nn.train import Outcome, Settings

_USES = {"scratch": "learned from scratch", "fine-tuned": "fine-tuned", "frozen": "kept fixed"}


class Corpus(NamedTuple):
    sentences: tagging.Sentences
    sides: tagging.Split
    unknown_words: int


def report(
    table: Table, corpus: Corpus, settings: Settings, outcome: Outcome, path: Path
) -> OldReport:
    sentences, sides, unknown = corpus
    guesses = tagging.baselines(sentences, sides) if len(sides.held_out) else None
    epochs = Grid(
        {
            "epoch": range(1, settings.epochs + 1),
            "loss": outcome.losses,
            **({"accuracy": outcome.accuracies} if guesses else {}),
        }
    )
    data: dict[str, Any] = {
        "output": str(path),
        "mode": "frozen" if settings.freeze else "scratch" if table.is_fresh else "fine-tuned",
        "seed": settings.seed,
        "tag_names": outcome.tagger.tag_names,
        "training_sentences": len(sides.training),
        "held_out_sentences": len(sides.held_out),
        "words": sum(len(words) for words, _ in sentences),
        "unknown_words": unknown,
        "epochs": epochs,
        "loss": outcome.losses[-1],
        "accuracy": outcome.accuracies[-1],
        "commonest_tag": guesses and guesses.commonest_tag,
        "baseline_accuracy": guesses and guesses.overall,
        "word_baseline_accuracy": guesses and guesses.per_word,
        "rows": table.rows,
        "rows_looked_up": len(outcome.looked_up),
        "rows_moved": outcome.matrix.count_moved(),
        "padding_row_moved": _padding_moved(table, outcome),
    }
    setup = {
        "table": f"{table_summary(table)}; {_USES[data['mode']]}",
        "model": str(settings.shape),
        "sentences": f"{len(sides.training):,} to train on, {len(sides.held_out):,} held out",
        "words": f"{data['words']:,}, of which {unknown:,} unknown",
    }
    sections: list[Section] = [Facts(setup), _milestones(epochs)]
    if guesses:
        scores = {
            "the tagger": data["accuracy"],
            "each word's commonest tag": guesses.per_word,
            f"always {display(guesses.commonest_tag)}": guesses.overall,
        }
        sections.append(Grid({"guess": list(scores), "held-out accuracy": list(scores.values())}))
    verdict = f"{_score_text(data)} {_rows_text(data, settings)} Saved {path}."
    return OldReport(sections, verdict, data, epochs)


def _milestones(epochs: Grid, most: int = 10) -> Grid:
    """Evenly spaced epochs, with the first and the last."""
    kept = np.linspace(0, len(epochs) - 1, min(most, len(epochs))).round().astype(int).tolist()
    return Grid({name: [cells[place] for place in kept] for name, cells in epochs.columns.items()})


def _padding_moved(table: Table, outcome: Outcome) -> bool | None:
    if table.padding_idx is None:
        return None
    row = np.array([table.padding_idx])
    return not np.array_equal(table.matrix.rows(row), outcome.matrix.rows(row), equal_nan=True)


def _score_text(data: dict[str, Any]) -> str:
    accuracy = data["accuracy"]
    if accuracy is None:
        return "Nothing was held out, so the tagger is untested."
    if accuracy <= data["baseline_accuracy"]:
        return (
            f"The tagger does not beat always guessing one tag: try more {option('epochs')} "
            "or data."
        )
    if accuracy <= data["word_baseline_accuracy"]:
        return "The tagger beats always guessing one tag, but not each word's commonest tag."
    return "The tagger beats both guesses, which know nothing of context."


def _rows_text(data: dict[str, Any], settings: Settings) -> str:
    if settings.freeze:
        return "No row moved: the table was frozen."
    text = f"{data['rows_moved']:,} of {counted(data['rows'], 'row')} moved"
    text += f", and training looked up {data['rows_looked_up']:,}"
    if settings.weight_decay and data["rows_moved"] > data["rows_looked_up"]:
        return f"{text}: weight decay shrinks the others too."
    return (
        f"{text}. The padding row did not move."
        if data["padding_row_moved"] is False
        else f"{text}."
    )
