"""Audit a table before training, or in CI."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from embcli.analysis.audit import CODES, audit
from embcli.analysis.audit.findings import SEVERITIES
from embcli.analysis.audit.overview import summary_of
from embcli.api.calls import library_function
from embcli.api.check_result import CheckFinding, CheckResult
from embcli.api.opening import SourceLike, is_stdin, table_of
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.sources.models.declared import declared_in

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.api.keywords import SourceKeywords

__all__ = ["CheckFinding", "CheckResult", "check"]


@library_function(OpenOptions)
def check(
    source: SourceLike,
    *,
    input: str | os.PathLike[str] | None = None,
    strict: bool = False,
    ignore: str | Sequence[str] = (),
    full: bool = False,
    **options: "Unpack[SourceKeywords]",
) -> CheckResult:
    """Look for what would break or spoil a training job. `passed` is the verdict.

    `input` is a data set to check too. `strict` fails on warnings as well as errors. `ignore`
    lists codes to leave out. `full` lists every token of a finding, not the first 50,000.
    """
    ignored = _codes([ignore] if isinstance(ignore, str) else ignore)
    if is_stdin(source) and is_stdin(input):
        raise EmbcliError(
            f"the source and {option('input')} cannot both be standard input",
            "Name a file for one of them.",
        )
    table, tally = table_of(source, options), None
    if input is not None:
        from embcli.api.items.id_file import tally_file

        tally = tally_file(os.fspath(input), table.rows, options.get("no_cache", False))
    result = audit(table, declared_in(table.contents.config), ignored, tally)
    errors, warnings, notes = (
        sum(finding.severity == severity for finding in result.findings) for severity in SEVERITIES
    )
    return CheckResult(
        table.origin.source,
        table.rows,
        table.dim,
        table.dtype,
        summary_of(table, result.survey),
        tally.total if tally else None,
        ignored,
        [CheckFinding.of(finding, table, full) for finding in result.findings],
        errors,
        warnings,
        notes,
        passed=not (errors or (strict and warnings)),
        _table=table,
        _input_name=tally.name if tally else None,
    )


def _codes(given: Sequence[str]) -> list[str]:
    codes = [code.strip() for text in given for code in text.split(",")]
    for code in codes:
        if code not in CODES:
            from difflib import get_close_matches

            close = get_close_matches(code, CODES, 1)
            raise EmbcliError(
                f"{option('ignore')}: no finding has the code {quoted(code)}",
                f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(CODES)}.",
            )
    return [code for code in CODES if code in codes]
