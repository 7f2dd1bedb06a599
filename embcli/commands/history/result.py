"""The result of `history`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from embcli.analysis.diff.drift import DOMINANT_SHARE
from embcli.commands.diff.result import ChangedRow
from embcli.commands.shared.results import ReportResult
from embcli.output.records import Records
from embcli.output.report import Report, View


@dataclass(frozen=True, eq=False)
class HistoryStep:
    """From checkpoint `a` to the next, `b`. The counts and `top` are those of `diff`."""

    a: str
    b: str
    step: int | None  # the number in the name of `b`
    equal: bool
    matched: int
    identical: int | None
    scaled: int | None
    changed: int | None
    added: int
    removed: int
    moved: int
    scale_factor: float | None
    max_difference: float | None
    same_space: bool
    drift_share: float | None
    median_distance: float | None  # these two are of the changed rows
    max_distance: float | None
    top: Records[ChangedRow]

    @property
    def drift_dominates(self) -> bool:
        return (self.drift_share or 0) >= DOMINANT_SHARE


class FollowedRow(NamedTuple):
    id: int  # in the last checkpoint
    token: str | None
    text: str | None  # the token as it reads
    token_hex: str | None  # only where the token's bytes are not UTF-8
    began: str | None  # the checkpoint by which it had begun to train
    distances: list[float | None]  # for each step. None before the row exists


@dataclass(frozen=True, eq=False)
class HistoryResult(ReportResult):
    checkpoints: list[str]
    steps: list[HistoryStep]
    rows: Records[FollowedRow]  # empty unless rows were chosen
    remove_drift: bool
    plot: str | None
    _table_summary: str = field(repr=False)
    _may_hide_drift: bool = field(repr=False)
    _holds_items: bool = field(repr=False)

    def render(self, view: View) -> Report:
        from embcli.commands.history import report as history_report

        return history_report.report(
            self, self._table_summary, self._may_hide_drift, self._holds_items
        )
