"""What `check` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from embcli.analysis.scores import typical_cosine
from embcli.commands.check.coverage import coverage
from embcli.commands.shared.audit import CODES, Audit, Finding
from embcli.commands.shared.audit.added_rows import UNTRAINED
from embcli.commands.shared.audit.findings import SEVERITIES, Groups, Scored, Severity
from embcli.commands.shared.audit.input_counts import InputCounts
from embcli.commands.shared.audit.template import template_ids
from embcli.commands.shared.audit.value_stats import Floats
from embcli.commands.shared.results import ReportResult
from embcli.core.dtypes import Ids
from embcli.core.messages import Message
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.output.records import Records, json_fields, when_present
from embcli.output.report import Grid, Report, TokenColumn, View

# Unless `full` is set, lists of tokens and of groups stop here. `ids` is always complete.
_MOST_LISTED = 50_000
_ABOUT_THE_INPUT = ("bad-input-ids", "repeated-start-token", "unused-added-tokens")
_MOST_BINS = 8


class NormHistogram(NamedTuple):
    counts: Ids
    edges: Floats  # one more than the counts


class Overview(NamedTuple):
    """Of the finite values and rows. A figure is None where there are none."""

    min: float | None = None
    max: float | None = None
    mean_cosine: float | None = None
    norm_min: float | None = None
    norm_median: float | None = None
    norm_max: float | None = None
    norm_histogram: NormHistogram | None = None


class ScoredRow(NamedTuple):
    """A row in a finding's list, with its scores. Fields that the list does not use are None."""

    id: int
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    token_hex: str | None  # only where the token's bytes are not UTF-8
    score: float | None
    norm: float | None
    occurrences: int | None
    probability: float | None


class AddedTokenVerdict(NamedTuple):
    """Each verdict is "trained", "untrained" or "unknown". `head` is None if there is no head."""

    id: int
    token: str | None
    text: str | None
    token_hex: str | None
    table: str
    head: str | None
    in_chat_template: bool
    reason: str | None


class CheckedTensor(NamedTuple):
    tensor: str | None
    role: str
    checks: str  # "all", "non-finite", or "none" for a copy or a large fresh table
    same_as: str | None  # the audited tensor that it equals in every value


@dataclass(frozen=True, eq=False)
class CheckFinding:
    """One fault in one tensor. Details of its code, such as `groups`, are attributes too."""

    code: str
    severity: Severity
    count: int
    message: str
    advice: str
    ids: Ids
    tokens: Sequence[str | None] = field(repr=False)
    tensor: str | None  # None for a fresh table
    inherited: bool  # whether the baseline has the whole finding too
    _found: Finding = field(repr=False)
    _table: Table | None = field(repr=False)
    _details: Mapping[str, Any] = field(repr=False)
    command: str | None = when_present()  # the call of `edit` that the advice ends with
    inherited_ids: Ids | None = when_present()  # with a baseline
    new_ids: Ids | None = when_present()
    used: Records[ScoredRow] | None = when_present()  # the rows that the data set uses

    @property
    def ids_are_rows(self) -> bool:
        """False where `ids` are of something else, such as columns."""
        return CODES[self.code].ids_are_rows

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
    """`rows`, `dim`, `dtype` and `summary` are the token table's, and None if it is incomplete."""

    source: str
    rows: int | None
    dim: int | None
    dtype: str | None
    summary: Overview
    input_ids_checked: int | None
    ignored: list[str]
    findings: list[CheckFinding]
    errors: int  # these three leave out what is inherited
    warnings: int
    notes: int
    passed: bool
    baseline: str | None
    inherited: int
    tensors: list[CheckedTensor]
    not_checked: list[str]  # what should have been, each with its reason
    examined: list[str]
    not_examined: list[str]  # that, and what was not asked for or is never read
    added_tokens: Records[AddedTokenVerdict]
    _is_partial: bool
    _table: Table | None = field(repr=False)
    _input_name: str | None = field(repr=False)

    @classmethod
    def of(
        cls,
        audit: Audit,
        input_counts: InputCounts | None,
        ignored: list[str],
        baseline: str | None,
        strict: bool,
        full: bool,
    ) -> "CheckResult":
        model, most = audit.model, None if full else _MOST_LISTED
        table = audit.subjects[0].table if audit.subjects else None
        own = [finding.severity for finding in audit.findings if not finding.is_inherited]
        errors, warnings, notes = map(own.count, SEVERITIES)
        added = _added_tokens(audit, table.vocab if table else Vocab())
        examined, not_examined = coverage(audit)
        # A model whose table, head or baseline could not be read is not known to be sound.
        is_partial = bool(model.unread or (audit.comparison and not audit.comparison.old.tables))
        return cls(
            model.name,
            table.rows if table else None,
            table.dim if table else None,
            table.dtype if table else None,
            _summary(audit),
            input_counts.total if input_counts else None,
            ignored,
            [_finding(found, audit, input_counts, added, most) for found in audit.findings],
            errors,
            warnings,
            notes,
            passed=not (errors or is_partial or (strict and warnings)),
            baseline=baseline,
            inherited=len(audit.findings) - len(own),
            tensors=_checked_tensors(audit),
            not_checked=list(map(Message, model.not_checked)),
            examined=examined,
            not_examined=list(map(Message, not_examined)),
            added_tokens=added,
            _is_partial=is_partial,
            _table=table,
            _input_name=input_counts.name if input_counts else None,
        )

    @property
    def exit_code(self) -> int:
        return 2 if self._is_partial and not self.errors else int(not self.passed)

    def render(self, view: View) -> Report:
        from embcli.commands.check import report as check_report

        return check_report.report(self, view)


def _finding(
    found: Finding,
    audit: Audit,
    input_counts: InputCounts | None,
    added: Records[AddedTokenVerdict],
    most: int | None,
) -> CheckFinding:
    subject = audit.subject_of(found)
    vocab = subject.table.vocab if subject else Vocab()
    are_rows = CODES[found.code].ids_are_rows
    details = {key: _public(detail, vocab, most) for key, detail in found.details.items()}
    if found.code == "untrained-added-tokens":
        details["verdicts"] = added
    used = None
    if (
        input_counts
        and subject
        and subject.shares_tokens
        and are_rows
        and found.code not in _ABOUT_THE_INPUT
    ):
        used = _public(input_counts.usage(found.ids), vocab, most)
    inherited = found.inherited_ids
    return CheckFinding(
        found.code,
        found.severity,
        found.count,
        Message(found.message),
        Message(found.advice),
        found.ids,
        vocab.tokens.at(found.ids[: most if are_rows else 0].tolist()),
        found.tensor,
        found.is_inherited,
        found,
        subject.table if subject else None,
        details,
        inherited_ids=inherited,
        new_ids=None if inherited is None else np.setdiff1d(found.ids, inherited, True),
        used=used,
    )


def _public(detail: Any, vocab: Vocab, most: int | None) -> Any:
    if isinstance(detail, Groups):
        return list(islice(detail.each(), most))
    if isinstance(detail, Scored):
        ids = detail.ids[:most]
        columns = {
            "id": ids,
            "token": TokenColumn.of(vocab, ids),
            detail.name: detail.values[:most],
        }
        if detail.probabilities is not None:
            columns["probability"] = detail.probabilities[:most]
        return Records[ScoredRow](Grid(columns), ScoredRow)  # type: ignore[arg-type]
    return detail


def _added_tokens(audit: Audit, vocab: Vocab) -> Records[AddedTokenVerdict]:
    ids, columns = _added_token_verdicts(audit)
    return Records(
        Grid({"id": ids, "token": TokenColumn.of(vocab, ids), **columns}), AddedTokenVerdict
    )


def _checked_tensors(audit: Audit) -> list[CheckedTensor]:
    audited = [
        CheckedTensor(table.origin.tensor, table.origin.role, checks, None)
        for table, checks in audit.model.tables
    ]
    copies = audit.model.copies.items()
    return audited + [CheckedTensor(name, copy.role, "none", copy.of) for name, copy in copies]


def _summary(audit: Audit) -> Overview:
    """Of the main table."""
    if not audit.subjects or audit.model.tables[0].checks == "none":
        return Overview()
    table, stats = audit.subjects[0].table, audit.value_stats
    low, high = stats.value_range or (None, None)
    cosine = typical_cosine(table.matrix)
    norms = stats.norms[~np.isnan(stats.norms)]
    norms.sort()
    if not len(norms):
        return Overview(low, high, cosine)
    edges = _edges(norms)
    below = np.searchsorted(norms, edges[1:-1])
    median = norms[(len(norms) - 1) // 2] / 2 + norms[len(norms) // 2] / 2
    histogram = NormHistogram(np.diff([0, *below, len(norms)]), edges)
    return Overview(low, high, cosine, float(norms[0]), float(median), float(norms[-1]), histogram)


def _added_token_verdicts(audit: Audit) -> tuple[Ids, dict[str, list[Any]]]:
    """The IDs, those with an untrained row first, and a column for each thing known of them."""
    columns: dict[str, list[Any]] = {"table": [], "head": [], "in_chat_template": [], "reason": []}
    if not audit.subjects or audit.model.tables[0].checks != "all":
        return np.empty(0, np.int64), columns
    main, *others = audit.subjects
    heads = [each for each in others if each.table.origin.role == "head" and each.shares_tokens]
    in_table = main.added.by_id()
    in_head = heads[0].added.by_id() if heads else in_table if audit.model.has_tied_head else {}
    in_template = template_ids(main.table, audit.model.chat_template)
    verdicts = {row: (in_table[row], in_head.get(row, (None, None))) for row in in_table}
    ids = sorted(verdicts, key=lambda row: all(each[0] != UNTRAINED for each in verdicts[row]))
    for row in ids:
        (table, table_reason), (head, head_reason) = verdicts[row]
        reason = head_reason if head == UNTRAINED != table else table_reason or head_reason
        for name, cell in zip(columns, (table, head, row in in_template, reason), strict=True):
            columns[name].append(cell)
    return np.array(ids, np.int64), columns


def _edges(ordered: Floats) -> Floats:
    """Equal histogram bins. Outliers get a bin of their own, or the rest would share one."""
    least, most = ordered[0], ordered[-1]
    if most - least <= 1e-5 * most:
        return np.array([least, most])
    trim = -(-len(ordered) // 200) if len(ordered) >= 20 else 0
    low, high = ordered[trim], ordered[-1 - trim]
    span = high - low
    low = low if low - least > span else least
    high = high if most - high > span else most
    bins = min(_MOST_BINS, max(2, len(ordered) // 2)) if high - low > 1e-5 * high else 1
    # A bin excludes its upper edge, so put that edge just above the last row that is no outlier.
    top = high if high == most else np.nextafter(high, np.inf)
    inner = low + (top - low) / bins * np.arange(bins)
    return np.unique([least, *inner, top, most])
