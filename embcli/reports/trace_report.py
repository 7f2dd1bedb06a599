"""The report of `embcli trace`: each stage, then what became of a repeated ID."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.core.batch import NO_ROW, Batch
from embcli.core.escapes import display
from embcli.core.table import Table
from embcli.core.tagger import TaggerShape, TrainedTagger
from embcli.core.wording import counted, shape_text
from embcli.output.report import Facts, Grid, Heading, OldReport, Section, TokenColumn
from embcli.reports.describe import row_name, table_summary

if TYPE_CHECKING:
    from embcli.nn.trace import Stage

_EXPLANATIONS = {
    "embedding": "Each ID's row of the table.",
    "lstm": "Each item, mixed with those that the LSTM has read so far.",
    "linear": "A score for each tag. The highest is the tagger's guess.",
    "scaled": "Times the square root of the width.",
    "positions": "Plus sines and cosines that depend on the position alone.",
    "encoder": "Each item, mixed by attention with all that the mask does not hide.",
}


class EncoderShape(NamedTuple):
    dim: int
    layers: int
    heads: int

    def __str__(self) -> str:
        return f"Transformer, {counted(self.layers, 'layer')}, {counted(self.heads, 'head')}"


@dataclass(frozen=True)
class TraceReport:
    table: Table
    batch: Batch
    is_real: NDArray[np.bool_]
    model: TaggerShape | TrainedTagger | EncoderShape
    seed: int
    stages: list[Stage]

    def report(self) -> OldReport:
        model, stages = self.model, self.stages
        trained = model if isinstance(model, TrainedTagger) else None
        shape = model.shape if isinstance(model, TrainedTagger) else model
        weights = "trained" if trained else f"untrained, seed {self.seed}"
        sections: list[Section] = [
            Facts({"table": table_summary(self.table), "model": f"{shape}; {weights}"})
        ]
        for stage in stages:
            title = f"{stage.name}  {shape_text(stage.values.shape)} {stage.dtype} {stage.device}"
            sections += [Heading(title), self._values(stage)]
        summary: dict[str, Any] = {
            "name": [stage.name for stage in stages],
            "shape": [list(stage.values.shape) for stage in stages],
            "dtype": [stage.dtype for stage in stages],
            "device": [stage.device for stage in stages],
        }
        tokens = self.batch.tokens(self.table)
        data = {
            "arch": "transformer" if isinstance(model, EncoderShape) else "lstm",
            **shape._asdict(),
            "trained": trained is not None,
            "seed": None if trained else self.seed,
            "tokens": [tokens[span] for span in self.batch.spans],
            "mask": self.is_real.astype(np.int64),
            "stages": Grid(summary, json_fields={"values": [stage.values for stage in stages]}),
            "repeat": self._repeat,
            "tag_names": trained and trained.tag_names,
            "predicted_tags": trained and [self._tags[span] for span in self.batch.spans],
        }
        if trained:
            labels = {**self._labels, "tag": self._tags, "probability": self._probabilities()}
            sections += [Heading("Predicted tags"), Grid(labels, remarks=self._remarks)]
        return OldReport(sections, self._verdict(), data, Grid(summary))

    @cached_property
    def _ids(self) -> list[int | None]:
        return [None if row == NO_ROW else row for row in self.batch.ids.tolist()]

    @cached_property
    def _labels(self) -> dict[str, Any]:
        batch, table = self.batch, self.table
        labels: dict[str, Any] = {"seq": batch.sequence_numbers} if len(batch.lengths) > 1 else {}
        labels["pos"] = batch.positions
        if len(table.vocab):
            labels["token"] = TokenColumn(batch.tokens(table), table.vocab, self._ids)
        return labels

    @cached_property
    def _remarks(self) -> list[str]:
        hidden = "(masked)" if isinstance(self.model, EncoderShape) else "(skipped)"
        return ["" if real else hidden for real in self.is_real.flat]

    def _values(self, stage: Stage) -> Grid:
        if stage.name == "input":
            return Grid({**self._labels, "id": self._ids}, remarks=self._remarks)
        names = None
        if stage.name == "linear":
            names = [f"tag{number}" for number in range(stage.values.shape[-1])]
            if isinstance(self.model, TrainedTagger):
                names = [display(name) for name in self.model.tag_names]
        kind, _, number = stage.name.partition("_")
        caption = _EXPLANATIONS[kind] if number in ("", "1") else ""
        return Grid(self._labels, _by_item(stage), names, remarks=self._remarks, caption=caption)

    @cached_property
    def _tags(self) -> list[str | None]:
        names = self.model.tag_names if isinstance(self.model, TrainedTagger) else ()
        guesses = _by_item(self.stages[-1]).argmax(axis=1)
        return [
            names[guess] if real else None
            for guess, real in zip(guesses, self.is_real.flat, strict=True)
        ]

    def _probabilities(self) -> list[float | None]:
        """The softmax of the highest score."""
        scores = _by_item(self.stages[-1])
        with np.errstate(invalid="ignore"):
            best = 1 / np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)
        return [
            share if real else None for share, real in zip(best, self.is_real.flat, strict=True)
        ]

    @cached_property
    def _repeat(self) -> dict[str, Any] | None:
        """Two places of one ID, in one sequence if there are such, and their distance by stage."""
        places = [
            place for place in np.flatnonzero(self.is_real).tolist() if self._ids[place] is not None
        ]
        length = self.is_real.shape[1]
        pair = _first_pair({place: (place // length, self._ids[place]) for place in places})
        pair = pair or _first_pair({place: self._ids[place] for place in places})
        if pair is None:
            return None
        with np.errstate(invalid="ignore", over="ignore"):
            distances = {
                stage.name: row_norms(np.diff(_by_item(stage)[pair], axis=0))[0]
                for stage in self.stages[1:]
            }
        where = [divmod(place, length) for place in pair]
        return {"id": self._ids[pair[0]], "places": where, "distance": distances}

    def _verdict(self) -> str:
        if isinstance(self.model, TrainedTagger):
            return f"{self._repeat_text()} The tagger was trained by `embcli train`."
        return (
            f"{self._repeat_text()} The layers above the table are untrained: "
            "their shapes are real, but their values mean nothing yet."
        )

    def _repeat_text(self) -> str:
        if self._repeat is None:
            return (
                "Repeat an ID to see it get one vector from the lookup, and different ones later."
            )
        (first_sequence, first), (second_sequence, second) = self._repeat["places"]
        where = f"at positions {first} and {second}"
        if first_sequence != second_sequence:
            where = f"in sequences {first_sequence} and {second_sequence}"
        row = row_name(self.table, self._repeat["id"])
        text = f"ID {row}, {where}, has one vector after the lookup"
        for name, distance in self._repeat["distance"].items():
            if distance > 0:
                return f"{text}, and two that are {distance:.4g} apart after the {name} stage."
            if np.isnan(distance):
                return f"{text}, but the {name} stage holds NaN or infinity."
        return f"{text}, and no later stage tells the two apart."


def _by_item(stage: Stage) -> NDArray[Any]:
    return stage.values.reshape(-1, stage.values.shape[-1])


def _first_pair(keys: dict[int, Any]) -> list[int] | None:
    seen: dict[Any, int] = {}
    for place, key in keys.items():
        if seen.setdefault(key, place) != place:
            return [seen[key], place]
    return None
