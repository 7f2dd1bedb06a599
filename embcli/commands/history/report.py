"""The report and the picture of `embcli history`."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from embcli.commands.shared.row_lists import some_of
from embcli.commands.shared.two_sources import drift_remark
from embcli.core.escapes import display, visible
from embcli.core.messages import option
from embcli.core.wording import counted
from embcli.output.pictures import Scatter, Series
from embcli.output.report import Facts, Grid, Heading, Report, Section, TokenColumn

if TYPE_CHECKING:
    from embcli.commands.history.result import HistoryResult, HistoryStep

_COUNTS = ("identical", "scaled", "changed", "added", "removed", "moved")
_MOST_STEPS_AS_NUMBERS, _MOST_LINES, _NAMED_ROWS, _LONGEST_TOKEN = 5, 8, 3, 16
_BARS = "▁▂▃▄▅▆▇█"


def report(
    result: HistoryResult, table_summary: str, may_hide_drift: bool, holds_items: bool
) -> Report:
    names = _short_names(result.checkpoints)
    facts = {"checkpoints": f"{len(names):,}, from {names[0]} to {names[-1]}"}
    facts["table"] = table_summary
    if result.remove_drift:
        facts["distances"] = "apart from the shared drift"
    sections: list[Section] = [Facts(facts), _steps_for_people(result, names)]
    if len(result.rows):
        sections += [Heading("How far each row went in each step"), _lines(result, names)]
    return Report(
        sections, _verdict(result, names, may_hide_drift, holds_items), _for_programs(result)
    )


def picture(result: HistoryResult) -> Scatter:
    numbers = [step.step for step in result.steps]
    is_numbered = None not in numbers and numbers == sorted(numbers, key=lambda step: step or 0)
    x = np.array(numbers if is_numbered else range(1, len(numbers) + 1), float)
    rows = sorted(result.rows, key=lambda row: -np.nansum(np.array(row.distances, float)))
    lines = [(_row_name(row), row.distances) for row in rows[:_MOST_LINES]] or [
        ("the furthest row", [step.max_distance or 0.0 for step in result.steps]),
        ("the median changed row", [step.median_distance or 0.0 for step in result.steps]),
    ]
    names = _short_names(result.checkpoints)
    subtitle = f"{names[0]} to {names[-1]}"
    if len(rows) > _MOST_LINES:
        subtitle += f"; the {_MOST_LINES} of {len(rows):,} chosen rows that went furthest"
    return Scatter(
        "How far rows went between checkpoints",
        subtitle,
        [Series(np.column_stack([x, np.array(y, float)]), (), "line", name) for name, y in lines],
        "step" if is_numbered else "checkpoint",
        "distance apart from the shared drift" if result.remove_drift else "distance",
    )


def _short_names(checkpoints: Sequence[str]) -> list[str]:
    """Without the folder that they all lie in."""
    paths = [name.rstrip("/").split("/") for name in checkpoints]
    while min(map(len, paths)) > 1 and len({path[0] for path in paths}) == 1:
        paths = [path[1:] for path in paths]
    return [visible("/".join(path)) for path in paths]


def _labels(result: HistoryResult, names: list[str]) -> list[str]:
    """For each step, the number of its later checkpoint if those are distinct, or else its name."""
    numbers = [step.step for step in result.steps]
    if None not in numbers and len(set(numbers)) == len(numbers):
        return list(map(str, numbers))
    return names[1:]


def _steps_for_people(result: HistoryResult, names: list[str]) -> Grid:
    steps = result.steps
    counts = {name: [getattr(step, name) for step in steps] for name in _COUNTS}
    return Grid(
        {
            "to": _labels(result, names),
            **{name: cells for name, cells in counts.items() if name == "changed" or any(cells)},
            "distance": [_furthest_distance(step) for step in steps],
            "furthest rows": [_furthest_names(step) for step in steps],
        }
    )


def _furthest_distance(step: HistoryStep) -> float | None:
    if not step.same_space:
        return None
    return step.top[0].distance if len(step.top) else step.max_distance


def _furthest_names(step: HistoryStep) -> str:
    if not step.same_space and step.matched:
        return "(two spaces)"
    return ", ".join(_row_name(row) for row in step.top[:_NAMED_ROWS])


def _row_name(row: Any) -> str:
    if row.token is None:
        return str(row.id)
    return display(row.text[:_LONGEST_TOKEN]) + ("…" if len(row.text) > _LONGEST_TOKEN else "")


def _lines(result: HistoryResult, names: list[str]) -> Grid:
    rows, labels = list(result.rows), _labels(result, names)
    label_of = dict(zip(result.checkpoints[1:], labels, strict=True))
    columns: dict[str, Any] = {"id": [row.id for row in rows]}
    if any(row.token for row in rows):
        columns["token"] = result.rows.grid.columns["token"]
    if len(labels) <= _MOST_STEPS_AS_NUMBERS and len(set(labels)) == len(labels):
        for place, label in enumerate(labels):
            columns[f"to {label}"] = [row.distances[place] for row in rows]
    else:
        largest = [max(_finite(row.distances), default=None) for row in rows]
        tallest = max(filter(None, largest), default=1.0)
        columns["steps"] = ["".join(_bar(d, tallest) for d in row.distances) for row in rows]
        columns["largest"] = largest
    columns["began by"] = [label_of.get(row.began or "", "never") for row in rows]
    return Grid(columns)


def _finite(distances: Sequence[float | None]) -> list[float]:
    return [distance for distance in distances if distance is not None and isfinite(distance)]


def _bar(distance: float | None, tallest: float) -> str:
    if not distance:
        return "-" if distance is None else "·"
    if not isfinite(distance):
        return "!"
    return _BARS[min(len(_BARS) - 1, int(len(_BARS) * distance / tallest))]


def _for_programs(result: HistoryResult) -> Grid:
    """One line for each step, or with chosen rows, one for each row and step."""
    steps = result.steps
    if not len(result.rows):
        fields = ("a", "b", "step", "matched", *_COUNTS, "median_distance", "max_distance")
        return Grid({name: [getattr(step, name) for step in steps] for name in fields})
    rows = list(result.rows)
    return Grid(
        {
            "id": [row.id for row in rows for _ in steps],
            "token": TokenColumn([row.token for row in rows for _ in steps]),
            "b": [step.b for step in steps] * len(rows),
            "step": [step.step for step in steps] * len(rows),
            "distance": [distance for row in rows for distance in row.distances],
        }
    )


def _verdict(
    result: HistoryResult, names: list[str], may_hide_drift: bool, holds_items: bool
) -> str:
    steps = result.steps
    moving = sum(not step.equal for step in steps)
    subject = "The chosen rows" if len(result.rows) else "The table"
    said = [f"{subject} changed in {moving:,} of {counted(len(steps), 'step')}."]
    if untrained := [row for row in result.rows if row.began is None]:
        shown = some_of([_row_name(row) for row in untrained[:_NAMED_ROWS]], len(untrained))
        said.append(f"No {'change of its own' if holds_items else 'training'} shows in {shown}.")
    if may_hide_drift:
        said.append(
            "Most rows stood still, so drift cannot be measured: a head also moves a trainable "
            "token that the data never held, and that can pass for training."
        )
    if apart := [name for name, step in zip(names[1:], steps, strict=True) if not step.same_space]:
        said.append(f"{apart[0]} shares no coordinates with the checkpoint before it.")
    shares = [step.drift_share or 0 for step in steps if step.drift_dominates]
    if shares and not result.remove_drift and not holds_items:
        said.append(drift_remark(min(shares)))
    if result.plot:
        said.append(f"Drew {visible(result.plot)}.")
    elif not len(result.rows):
        said.append(
            f"{option('rows')}, {option('match')} or {option('added', True)} follows single rows."
        )
    return " ".join(said)
