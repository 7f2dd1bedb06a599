"""Every check, and how they are run on a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from embcli.commands.shared.audit import (
    baseline,
    baseline_settings,
    baseline_tensors,
    files,
    inputs,
    special_tokens,
    tokenizer,
    tokens,
    undertrained,
    values,
)
from embcli.commands.shared.audit.baseline import Comparison
from embcli.commands.shared.audit.findings import SEVERITIES, Check, Finding
from embcli.commands.shared.audit.input_counts import InputCounts
from embcli.commands.shared.audit.subject import Subject
from embcli.commands.shared.audit.value_stats import ValueStats
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.sources.models.model_facts import AuditedModel, AuditedTable

# In the order in which findings of one severity are reported.
CHECKS = (
    files.incomplete_table,
    values.non_finite,
    tokens.tokens_beyond_table,
    files.head_mismatch,
    tokenizer.tokenizer_broken,
    files.missing_shards,
    baseline_tensors.missing_tensors,
    baseline.rows_misaligned,
    inputs.bad_input_ids,
    inputs.template_fails,
    baseline.table_replaced,
    baseline_settings.settings_changed,
    tokenizer.tokenizer_mismatch,
    files.config_mismatch,
    files.tie_mismatch,
    special_tokens.special_token_mismatch,
    files.stale_weights,
    tokenizer.unreachable_tokens,
    tokenizer.added_token_conflict,
    tokens.padding_is_word,
    values.collapsed,
    inputs.repeated_start_token,
    inputs.input_too_long,
    tokens.untrained_added_tokens,
    inputs.unused_added_tokens,
    values.zero_rows,
    values.duplicate_rows,
    tokens.duplicate_tokens,
    values.norm_outliers,
    values.dead_columns,
    undertrained.undertrained,
    tokens.rows_without_token,
    tokens.padding_not_zero,
    tokens.padding_is_eos,
)
CODES = {check.code: check for check in CHECKS}

# For each code, the rows to leave out, or None to leave out the whole finding.
Ignored = Mapping[str, Ids | None]


@dataclass(frozen=True)
class Audit:
    model: AuditedModel
    subjects: list[Subject] = field(repr=False)  # one for each of the model's tables
    findings: list[Finding]  # at most one for each code and tensor, errors first
    comparison: Comparison | None = None  # with the baseline
    ignored: Ignored = field(default_factory=dict)

    @property
    def value_stats(self) -> ValueStats:
        """Of the main table."""
        return self.subjects[0].value_stats

    def subject_of(self, finding: Finding) -> Subject | None:
        """The table whose tokens name the finding's IDs."""
        named = [each for each in self.subjects if each.table.origin.tensor == finding.tensor]
        return next(iter(named + self.subjects), None)


def audit(
    audited: Table | AuditedModel,
    ignored: Ignored | None = None,
    input_counts: InputCounts | None = None,
) -> Audit:
    """`input_counts` is what a data set holds, counted against the main table."""
    model = audited
    if isinstance(model, Table):
        model = AuditedModel(model.origin.source, [AuditedTable(model)])
    subjects: list[Subject] = []
    for table, checks in model.tables:
        prepared = table if checks == "none" else replace(table, matrix=table.matrix.for_scanning())
        subjects.append(Subject(prepared, model, subjects[0] if subjects else None, input_counts))
    audited_so_far = Audit(model, subjects, [], ignored=ignored or {})
    return _with_checks(audited_so_far, [each for each in CHECKS if each.scope != "baseline"])


def against_baseline(ours: Audit, old: AuditedModel) -> Audit:
    """Mark what the baseline has too, and add what only a comparison shows."""
    comparison = Comparison(ours.model, ours.subjects, old)
    needless = dict.fromkeys(CODES.keys() - {finding.code for finding in ours.findings})
    theirs = audit(old, needless).findings
    marked = [comparison.marked(x, theirs, CODES[x.code].ids_are_rows) for x in ours.findings]
    for at, found in enumerate(marked):
        if found.counts_only_if_new and not found.is_inherited:
            marked[at] = replace(found, severity=CODES[found.code].severity)
    ours = replace(ours, findings=marked, comparison=comparison)
    checks = [each for each in CHECKS if each.scope == "baseline" and ours.subjects and old.tables]
    return _with_checks(ours, checks)


def _with_checks(audit: Audit, checks: list[Check]) -> Audit:
    findings = list(audit.findings)
    for check in checks:
        if check.code not in audit.ignored:
            findings += _run(check, audit)
        elif (rows := audit.ignored[check.code]) is not None:
            findings += filter(None, (each.without(rows) for each in _run(check, audit)))
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return replace(audit, findings=findings)


def _run(check: Check, audit: Audit) -> Iterator[Finding]:
    model, subjects = audit.model, audit.subjects
    if check.scope in ("model", "baseline"):
        main = subjects[0].table if subjects else None
        given = model if check.scope == "model" else audit.comparison
        for found in check.run(
            given, main.origin.tensor if main else None, bool(main and main.holds_items)
        ):
            yield found if check.scope == "model" else replace(found, inherited_ids=found.ids[:0])
        return
    for subject, (table, checks) in zip(subjects, model.tables, strict=True):
        is_in_scope = {
            "main table": subject.main is None,
            "tables": checks == "all",
            "all tensors": checks != "none",
        }
        if is_in_scope[check.scope]:
            yield from check.run(subject, table.origin.tensor, table.holds_items)
