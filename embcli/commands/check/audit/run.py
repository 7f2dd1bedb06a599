"""Run every check on a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from embcli.commands.check.audit.findings import SEVERITIES, Check, Finding
from embcli.commands.check.audit.registry import CHECKS
from embcli.commands.check.audit.subject import Subject
from embcli.commands.check.audit.survey import TableStatistics
from embcli.commands.check.audit.tally import InputTally
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.sources.models.model_facts import AuditedModel, AuditedTable

# For each code, the rows to leave out, or None to leave out the whole finding.
Ignored = Mapping[str, Ids | None]


@dataclass(frozen=True)
class Audit:
    model: AuditedModel
    subjects: list[Subject] = field(repr=False)  # one for each of the model's tables
    findings: list[Finding]  # at most one for each code and tensor, errors first

    @property
    def survey(self) -> TableStatistics:
        """Of the main table."""
        return self.subjects[0].survey

    def subject_of(self, finding: Finding) -> Subject | None:
        """The table whose tokens name the finding's IDs."""
        named = [each for each in self.subjects if each.table.origin.tensor == finding.tensor]
        return next(iter(named + self.subjects), None)


def audit(
    audited: Table | AuditedModel, ignored: Ignored | None = None, tally: InputTally | None = None
) -> Audit:
    """`tally` is what a data set holds, counted against the main table."""
    model = audited
    if isinstance(model, Table):
        model = AuditedModel(model.origin.source, [AuditedTable(model)])
    subjects: list[Subject] = []
    for table, checks in model.tables:
        prepared = table if checks == "none" else replace(table, matrix=table.matrix.for_scanning())
        subjects.append(Subject(prepared, model, subjects[0] if subjects else None, tally))
    findings: list[Finding] = []
    for check in CHECKS:
        if ignored is None or check.code not in ignored:
            findings += _run(check, model, subjects)
        elif (rows := ignored[check.code]) is not None:
            findings += filter(None, (each.without(rows) for each in _run(check, model, subjects)))
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return Audit(model, subjects, findings)


def _run(check: Check, model: AuditedModel, subjects: list[Subject]) -> Iterator[Finding]:
    if check.scope == "model":
        yield from check.run(model, subjects[0].table.origin.tensor if subjects else None)
        return
    for subject, (table, checks) in zip(subjects, model.tables, strict=True):
        is_in_scope = {
            "main table": subject.main is None,
            "tables": checks == "all",
            "all tensors": checks != "none",
        }
        if is_in_scope[check.scope]:
            yield from check.run(subject, table.origin.tensor)
