"""The audit behind `embcli check`. `audit(table).findings` is all that most callers need."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from embcli.analysis.audit.findings import SEVERITIES, Finding
from embcli.analysis.audit.inputs import InputTally
from embcli.analysis.audit.model_facts import Declared
from embcli.analysis.audit.registry import CHECKS, CODES
from embcli.analysis.audit.subject import Subject
from embcli.analysis.audit.survey import TableStatistics
from embcli.core.table import Table

__all__ = ["CODES", "Audit", "Declared", "Finding", "audit"]


@dataclass(frozen=True)
class Audit:
    survey: TableStatistics
    findings: list[Finding]  # at most one for each code, errors first


def audit(
    table: Table,
    declared: Declared | None = None,
    ignore: Collection[str] = (),
    tally: InputTally | None = None,
) -> Audit:
    """`declared` is what the configuration says, and `tally` what a data set holds."""
    table = replace(table, matrix=table.matrix.for_scanning())
    subject = Subject(table, declared or Declared(), tally)
    found = [each for check in CHECKS if check.code not in ignore for each in check.run(subject)]
    return Audit(subject.survey, sorted(found, key=lambda each: SEVERITIES.index(each.severity)))
