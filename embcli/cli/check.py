"""embcli check"""

from typing import Annotated

from embcli.analysis.audit import CODES, audit
from embcli.cli.flags.declare import flag, value
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.output.emit import emit_report
from embcli.reports import check_report
from embcli.sources.files import STDIN_NAMES
from embcli.sources.models.declared import declared_in


def command(
    source: SourceArgument,
    input_file: Annotated[
        str | None,
        value("--input", "FILE", "A data set to check too: IDs, or JSON with input_ids, by line."),
    ] = None,
    strict: Annotated[bool, flag("--strict", "Fail on warnings too.")] = False,
    ignore: Annotated[
        list[str] | None,
        value("--ignore", "CODE", "Leave a finding out. Repeat it, or list codes with commas."),
    ] = None,
    *,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> int:
    """Audit a table before training, or in CI.

    Finds NaN, tokens with no row, zero, repeated and under-trained rows, and settings that
    disagree. Exits with 1 if it finds an error.

    \b
    Examples:
      embcli check hf:openai-community/gpt2
      embcli check my-model/ --input train.jsonl.gz
      embcli check my-model/ --strict --ignore undertrained --format json
    """
    ignored = _codes(ignore or [])
    if {source, input_file} <= STDIN_NAMES:
        raise EmbcliError(
            "the source and --input cannot both be standard input", "Name a file for one of them."
        )
    table = source_flags.open(source)
    tally = None
    if input_file is not None:
        from embcli.api.items.id_file import tally_file

        tally = tally_file(input_file, table.rows, source_flags.no_cache)
    to = output.for_report()
    result = audit(
        table, declared_in(table.contents.config), ignored, tally.findings() if tally else []
    )
    failing = ("error", "warning") if strict else ("error",)
    passed = not any(finding.severity in failing for finding in result.findings)
    run = check_report.Run(passed, strict, ignored, tally, to.full)
    emit_report(check_report.report(table, result, run), to)
    return 0 if passed else 1


def _codes(given: list[str]) -> list[str]:
    codes = [code.strip() for text in given for code in text.split(",")]
    for code in codes:
        if code not in CODES:
            from difflib import get_close_matches

            close = get_close_matches(code, CODES, 1)
            raise EmbcliError(
                f"--ignore: no finding has the code {quoted(code)}",
                f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(CODES)}.",
            )
    return [code for code in CODES if code in codes]
