"""What `check` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from embcli.analysis.audit import CODES, Finding
from embcli.analysis.audit.findings import Groups, Scored, Severity
from embcli.analysis.audit.overview import Summary
from embcli.api.results import ReportResult
from embcli.core.dtypes import Ids
from embcli.core.messages import Message
from embcli.core.table import Table
from embcli.output.records import Records, json_fields
from embcli.output.report import Grid, Report, TokenColumn, View

# Unless `full` is set, lists of tokens and of groups stop here. `ids` is always complete.
_MOST_LISTED = 50_000


class ScoredRow(NamedTuple):
    id: int
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    token_hex: str | None  # only where the token's bytes are not UTF-8
    score: float | None
    norm: float | None


@dataclass(frozen=True, eq=False)
class CheckFinding:
    """One fault in one tensor. What only its code has, such as `groups`, is an attribute too."""

    code: str
    severity: Severity
    count: int
    message: str
    advice: str
    ids: Ids
    tokens: Sequence[str | None] = field(repr=False)
    tensor: str | None  # None for a fresh table
    _found: Finding = field(repr=False)
    _table: Table = field(repr=False)
    _details: Mapping[str, Any] = field(repr=False)

    @classmethod
    def of(cls, found: Finding, table: Table, full: bool) -> "CheckFinding":
        most = None if full else _MOST_LISTED
        rows = found.ids[:most] if CODES[found.code].ids_are_rows else found.ids[:0]
        return cls(
            found.code,
            found.severity,
            found.count,
            Message(found.message),
            Message(found.advice),
            found.ids,
            table.vocab.tokens.at(rows.tolist()),
            found.tensor,
            found,
            table,
            {key: _public(detail, table, most) for key, detail in found.details.items()},
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._details:
            raise AttributeError(f"this finding has no {name!r}")
        return self._details[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._details]

    def _asdict(self) -> dict[str, Any]:
        return {**json_fields(self), "tokens": TokenColumn(self.tokens), **self._details}


@dataclass(frozen=True, eq=False)
class CheckResult(ReportResult):
    """`rows`, `dim`, `dtype` and `summary` describe the token table."""

    source: str
    rows: int
    dim: int
    dtype: str
    summary: Summary
    input_ids_checked: int | None
    ignored: list[str]
    findings: list[CheckFinding]
    errors: int
    warnings: int
    notes: int
    passed: bool
    _table: Table = field(repr=False)
    _input_name: str | None = field(repr=False)

    def render(self, view: View) -> Report:
        from embcli.reports import check_report

        return check_report.report(self, view)


def _public(detail: Any, table: Table, most: int | None) -> Any:
    if isinstance(detail, Groups):
        return list(islice(detail.each(), most))
    if isinstance(detail, Scored):
        ids = detail.ids[:most]
        tokens = TokenColumn.of(table.vocab, ids)
        grid = Grid({"id": ids, "token": tokens, detail.name: detail.values[:most]})
        return Records[ScoredRow](grid, ScoredRow)
    return detail
