"""embcli convert"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from embcli.cli.flags.output_flags import ReportFlags
from embcli.cli.flags.row_flags import RowFlags
from embcli.cli.flags.save_flags import SaveFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.core.errors import EmbcliError
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.core.tokens import SelectedTokens
from embcli.core.wording import byte_size, listed
from embcli.output.emit import emit_report
from embcli.output.report import Facts, OldReport
from embcli.reports.describe import row_name, table_summary


def command(
    source: SourceArgument,
    *,
    save: SaveFlags,
    row_flags: RowFlags,
    source_flags: SourceFlags,
    output: ReportFlags,
) -> None:
    """Write a table, or some of its rows, in another format.

    The suffixes .safetensors, .vec, .npy and .pt name their format. A token that the format cannot
    hold is an error. Selected rows are numbered again from 0.

    \b
    Examples:
      embcli convert glove.6B.zip --member glove.6B.50d.txt -o glove.safetensors
      embcli convert samples/vocab.txt --rows 0:10 --to glove -o ten.txt
      embcli convert hf:openai-community/gpt2 --dtype float16 -o gpt2.npy
    """
    to = output.for_report()
    whole = source_flags.open(source)
    format_name = save.check().name
    table = _selected(whole, row_flags)
    emit_report(_report(whole, table, format_name, save.save(table)), to)


def _selected(whole: Table, row_flags: RowFlags) -> Table:
    if row_flags.rows is None and row_flags.match is None:
        return whole
    ids = row_flags.ids(whole)
    if not len(ids):
        raise EmbcliError(
            "no row is selected, so there is nothing to write",
            "Try the same --rows and --match with show-table.",
        )
    table = whole.select(ids)
    if len(table.vocab) > table.rows:
        # Every row was asked for, which still leaves out the tokens that have no row.
        tokens = SelectedTokens(table.vocab.tokens, np.arange(table.rows))
        vocab = replace(table.vocab, tokens=tokens, tokenizer=None)
        table = replace(table, vocab=vocab)
    if whole.padding_idx is not None and table.padding_idx is None:
        note(f"the padding row, {row_name(whole, whole.padding_idx)}, is not among the rows")
    if whole.vocab.tokenizer and not table.vocab.tokenizer:
        note("the tokenizer is left out, because its IDs do not fit the selected rows")
    return table


def _report(whole: Table, table: Table, format_name: str, paths: list[Path]) -> OldReport:
    size = sum(path.stat().st_size for path in paths)
    facts = {
        "table": table_summary(whole),
        "written as": format_name,
        "rows": "all" if table is whole else f"{table.rows:,}, numbered from 0",
        "tokens": f"{len(table.vocab):,}",
    }
    data = {
        "output": str(paths[0]),
        "files": list(map(str, paths)),
        "format": format_name,
        "source_format": whole.contents.format,
        "rows": table.rows,
        "dim": table.dim,
        "dtype": table.dtype,
        "tokens": len(table.vocab),
        "padding_idx": table.padding_idx,
        "bytes": size,
    }
    return OldReport.of_facts(Facts(facts), f"Saved {listed(paths)} ({byte_size(size)}).", data)
