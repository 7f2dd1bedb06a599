"""The reports of `embcli convert` and `embcli build`, which say what was saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from embcli.commands.shared.describe import row_name, table_summary
from embcli.core.escapes import display
from embcli.core.wording import byte_size, counted, listed
from embcli.output.records import json_fields
from embcli.output.report import Facts, Grid, Report

if TYPE_CHECKING:
    from embcli.commands.build.command import BuildResult
    from embcli.commands.convert.command import ConvertResult


def converted(result: ConvertResult) -> Report:
    facts = {
        "table": table_summary(result._source_table),
        "written as": result.format,
        "rows": f"{result.rows:,}, numbered from 0" if result._is_selection else "all",
        "tokens": f"{result.tokens:,}",
    }
    return _report(result, facts, result.files)


def built(result: BuildResult) -> Report:
    padding = result.padding_idx
    facts = {
        "table": f"{result.rows:,} x {result.dim:,} {result.dtype}",
        "values": f"{result.init}, seed {result.seed}" if result.init else "as stored",
        "tokens": f"{result.tokens:,}",
        "padding row": "none" if padding is None else row_name(result._table, padding),
    }
    if result.found is not None:
        found = counted(result.found, "token")
        facts["values"] = f"pretrained for {found}, a coverage of {result.coverage:.1%}"
    if result.from_subwords:
        facts["from subwords"] = counted(result.from_subwords, "token")
    if result.missing:
        names = listed([display(text or "") for text in result._missing_texts], 12)
        facts["not found"] = f"{counted(result.missing, 'token')}: {names}"
    return _report(result, facts, result._files)


def _report(
    result: ConvertResult | BuildResult, facts: dict[str, str], files: Sequence[str]
) -> Report:
    fields = {
        name: list(cell) if isinstance(cell, tuple) else cell
        for name, cell in json_fields(result).items()
    }
    verdict = f"Saved {listed(files)} ({byte_size(result.bytes)})."
    return Report([Facts(facts)], verdict, Grid.of_fields(fields))
