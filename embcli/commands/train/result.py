"""What `train` returns, and its report."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from embcli.commands.shared.describe import table_summary
from embcli.commands.shared.results import ReportResult
from embcli.core.escapes import display
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.output.records import Records, when_present
from embcli.output.report import Facts, Grid, Report, Section, View

Task = Literal["tag", "word2vec", "next-word"]

_MODES = {"scratch": "learned from scratch", "fine-tuned": "fine-tuned", "frozen": "kept fixed"}
_FEW_WORDS = 2000


class Epoch(NamedTuple):
    epoch: int
    loss: float
    accuracy: float | None


class NeighborChange(NamedTuple):
    """A word's neighbour of one rank, by cosine. A row of zeros has none."""

    id: int
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    rank: int  # from 1
    before: str | None
    before_text: str | None
    after: str | None
    after_text: str | None


@dataclass(frozen=True)
class TrainResult(ReportResult):
    """Accuracies are measured on the held-out sentences, and are None if there are none."""

    output: str
    mode: Literal["scratch", "fine-tuned", "frozen"]
    seed: int
    tag_names: list[str]  # empty for plain text
    training_sentences: int
    held_out_sentences: int
    words: int
    unknown_words: int
    epochs: Records[Epoch]
    loss: float
    accuracy: float | None
    commonest_tag: str | None
    baseline_accuracy: float | None  # of always guessing that tag
    word_baseline_accuracy: float | None  # of guessing each word's own most frequent tag
    rows: int
    rows_looked_up: int
    rows_moved: int
    padding_row_moved: bool | None
    task: Task
    _table: Table = field(repr=False, compare=False)  # before training
    _model: str = field(repr=False)
    _weight_decay: float = field(repr=False)
    neighbors: Records[NeighborChange] | None = when_present()  # for plain text

    def render(self, view: View) -> Report:
        return _report(self)


def _report(result: TrainResult) -> Report:
    training, held_out = result.training_sentences, result.held_out_sentences
    setup = {
        "table": f"{table_summary(result._table)}; {_MODES[result.mode]}",
        "model": result._model,
        "sentences": f"{training:,} to train on, {held_out:,} held out",
        "words": f"{result.words:,}, of which {result.unknown_words:,} unknown",
    }
    if result.neighbors is None:
        sections: list[Section] = [Facts(setup), _milestones(result.epochs.grid)]
        sections, lesson = sections + _accuracies(result, "tagger", "tag"), _score_text(result)
    else:
        first, epochs = result.epochs[0].loss, counted(len(result.epochs), "epoch")
        setup["loss"] = f"{first:.2f} in the first epoch, {result.loss:.2f} after {epochs}"
        sections = [Facts(setup), *_accuracies(result, "LSTM", "next word")]
        sections, lesson = [*sections, _before_and_after(result.neighbors)], _text_lesson(result)
    verdict = f"{lesson} {_rows_text(result)} Saved {result.output}."
    return Report(sections, verdict.lstrip(), result.epochs.grid)


def _accuracies(result: TrainResult, model: str, answer: str) -> list[Section]:
    if result.commonest_tag is None:
        return []
    scores = {
        f"the {model}": result.accuracy,
        f"each word's commonest {answer}": result.word_baseline_accuracy,
        f"always {display(result.commonest_tag)}": result.baseline_accuracy,
    }
    return [Grid({"guess": list(scores), "held-out accuracy": list(scores.values())})]


def _before_and_after(neighbors: Records[NeighborChange]) -> Grid:
    words = [list(ranks) for _, ranks in groupby(neighbors, lambda each: each.id)]

    def joined(texts: list[str | None]) -> str:
        return " ".join(display(text) for text in texts if text is not None)

    return Grid(
        {
            "word": [joined([ranks[0].text]) for ranks in words],
            "nearest before": [joined([each.before_text for each in ranks]) for ranks in words],
            "nearest after": [joined([each.after_text for each in ranks]) for ranks in words],
        }
    )


def _text_lesson(result: TrainResult) -> str:
    if result.mode == "frozen":
        return ""
    if result.words - result.unknown_words < _FEW_WORDS:
        return "So little text says little about a word: try a few thousand sentences."
    if result.loss >= result.epochs[0].loss:
        return f"The loss has not fallen: try more {option('epochs')}, or another {option('lr')}."
    return "Training gives similar rows to words that keep the same company."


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
