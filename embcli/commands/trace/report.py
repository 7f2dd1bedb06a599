"""The report of `embcli trace`: each stage, then what became of a repeated ID."""

from __future__ import annotations

from itertools import chain
from math import isnan
from typing import TYPE_CHECKING

from embcli.commands.shared.describe import PADDING_REMARK, padding_remarks, row_name, table_facts
from embcli.core.batch import NO_ROW
from embcli.core.escapes import display
from embcli.core.wording import shape_text
from embcli.nn.tagger_shape import TaggerShape
from embcli.output.report import Column, Facts, Grid, Heading, Report, Section, TokenColumn

if TYPE_CHECKING:
    from embcli.commands.trace.command import TraceResult
    from embcli.commands.trace.stages import Stage

_EXPLANATIONS = {
    "embedding": "Each ID's row of the table.",
    "lstm": "Each item, mixed with those that the LSTM has read so far.",
    "linear": "A score for each {answer}. The highest is the model's guess.",
    "scaled": "Times the square root of the width.",
    "positions": "Plus sines and cosines that depend on the position alone.",
    "encoder": "Each item, mixed by attention with all that the mask does not hide.",
}
_PADDING_IN_AN_LSTM = {
    PADDING_REMARK: " Its output at padding is not zero: padding_idx only affects the table, and "
    "the LSTM still adds its biases and what it remembers of earlier items.",
    "(padding, skipped)": " Padding that filled up the batch is skipped by packing, which puts "
    "zeros there. Without packing, the LSTM's biases and memory would make it non-zero.",
}


def report(result: TraceResult) -> Report:
    table, batch, stages = result._table, result._batch, result.stages
    ids = [None if row == NO_ROW else row for row in batch.ids.tolist()]
    labels: dict[str, Column] = {"seq": batch.sequence_numbers} if len(result.mask) > 1 else {}
    labels["pos"] = batch.positions
    if len(table.vocab):
        labels["token"] = TokenColumn([*chain(*result.tokens)], table.vocab, ids)
    hidden = "(padding, masked)" if result.arch == "transformer" else "(padding, skipped)"
    marks = zip(result.mask.flat, padding_remarks(table, ids), strict=True)
    remarks = [remark if is_read else hidden for is_read, remark in marks]

    weights = "trained" if result.trained else f"untrained, seed {result.seed}"
    answer, shape = "next word" if result._guesses_next_word else "tag", result._shape
    model = shape.described(answer) if isinstance(shape, TaggerShape) else shape
    sections: list[Section] = [
        Facts({**table_facts(table), "model": f"{model}; {weights}"}),
        _heading(stages[0]),
        Grid({**labels, "id": ids}, remarks=remarks),
    ]
    for stage in stages[1:]:
        kind, _, number = stage.name.partition("_")
        caption = _EXPLANATIONS[kind].format(answer=answer) if number in ("", "1") else ""
        if kind == "lstm":
            caption += "".join(
                text for remark, text in _PADDING_IN_AN_LSTM.items() if remark in remarks
            )
        names = _tag_names(result) if kind == "linear" else None
        values = Grid(labels, stage.by_item, names, remarks=remarks, caption=caption)
        sections += [_heading(stage), values]
    if result.predicted_tags:
        tags = {**labels, answer: [*chain(*result.predicted_tags)]}
        tags["probability"] = result._probabilities
        sections += [Heading(f"Predicted {answer}s"), Grid(tags, remarks=remarks)]
    summary: dict[str, Column] = {
        "name": [stage.name for stage in stages],
        "shape": [list(stage.shape) for stage in stages],
        "dtype": [stage.dtype for stage in stages],
        "device": [stage.device for stage in stages],
    }
    return Report(sections, f"{_repeat_text(result)} {_weights_text(result)}", Grid(summary))


def _heading(stage: Stage) -> Heading:
    return Heading(f"{stage.name}  {shape_text(stage.shape)} {stage.dtype} {stage.device}")


def _tag_names(result: TraceResult) -> list[str]:
    if result.tag_names:
        return [display(name) for name in result.tag_names]
    return [f"tag{number}" for number in range(result.tags or 0)]


def _weights_text(result: TraceResult) -> str:
    if result.trained:
        return "The model was trained by `embcli train`."
    return (
        "The layers above the table are untrained: "
        "their shapes are real, but their values mean nothing yet."
    )


def _repeat_text(result: TraceResult) -> str:
    if result.repeat is None:
        return "Repeat an ID to see it get one vector from the lookup, and different ones later."
    (first_sequence, first), (second_sequence, second) = result.repeat.places
    where = f"at positions {first} and {second}"
    if first_sequence != second_sequence:
        where = f"in sequences {first_sequence} and {second_sequence}"
    row = row_name(result._table, result.repeat.id)
    text = f"ID {row}, {where}, has one vector after the lookup"
    causes = {
        "lstm": f"different items come {'around' if result.bidirectional else 'before'} them",
        "positions": "each position adds its own vector",
    }
    for name, distance in result.repeat.distance.items():
        if distance > 0:
            cause = causes.get(name, "their sequences hold different items")
            change = f"After the {name} stage the two differ by {distance:.4g}"
            return f"{text}. {change}, because {cause}."
        if isnan(distance):
            return f"{text}, but the {name} stage holds NaN or infinity."
    return f"{text}, and no later stage tells the two apart."
