"""The audit behind `embcli check`. `audit(table).findings` is all that most callers need."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from embcli.analysis.audit import duplicates, settings, undertrained, values
from embcli.analysis.audit.findings import CODES, Finding
from embcli.analysis.audit.settings import Declared
from embcli.analysis.audit.survey import TableStatistics, survey_of
from embcli.analysis.audit.tokens import census_of, token_findings
from embcli.core.table import Table

__all__ = ["CODES", "Audit", "Declared", "Finding", "audit"]


@dataclass(frozen=True)
class Audit:
    survey: TableStatistics
    findings: list[Finding]  # at most one for each code, the gravest first


def audit(
    table: Table,
    declared: Declared | None = None,
    ignore: Collection[str] = (),
    more: Collection[Finding] = (),
) -> Audit:
    """`declared` is the configuration's word, and `more` what was found outside the table."""
    table = replace(table, matrix=table.matrix.for_scanning())
    survey, census = survey_of(table), census_of(table)
    found = [
        *more,
        *values.value_findings(table, survey),
        *token_findings(table, census),
        *settings.padding_findings(table, survey),
        *settings.mismatch_findings(table, declared or Declared()),
    ]
    # These two may read the table again, so they are not run only to be thrown away.
    if "duplicate-rows" not in ignore:
        found += duplicates.row_findings(table, survey)
    if "undertrained" not in ignore:
        found += undertrained.candidate_findings(table, survey, census)
    kept = [finding for finding in found if finding.code not in ignore]
    return Audit(survey, sorted(kept, key=lambda finding: finding.rank))
