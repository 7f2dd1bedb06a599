"""Write a table, or some of its rows, in another format."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import row_name, table_summary
from embcli.commands.shared.opening import table_of
from embcli.commands.shared.options import Force, Match, OutputName, RowRanges, SourceArgument
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.saving import OutputFile, SavedFormat, saved_report
from embcli.commands.shared.selecting import select_rows
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.tokens import SelectedTokens
from embcli.output.report import Report, View

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords


@dataclass(frozen=True)
class ConvertResult(ReportResult):
    """What was written."""

    output: str
    files: tuple[str, ...]  # some formats keep the tokens in a second file
    format: str
    source_format: str
    rows: int
    dim: int
    dtype: str
    tokens: int
    padding_idx: int | None
    bytes: int
    _source_table: Table = field(repr=False, compare=False)
    _is_selection: bool = field(repr=False)

    def render(self, view: View) -> Report:
        return _report(self)


@command(
    OpenOptions,
    uses_metadata=True,
    examples=[
        "embcli convert sample:vectors -o vectors.safetensors",
        "embcli convert sample:vectors --rows 0:10 --to glove -o ten.txt",
        "embcli convert hf:openai-community/gpt2 --dtype float16 -o gpt2.npy",
    ],
)
def convert(
    source: SourceArgument,
    output: OutputName,
    *,
    to: SavedFormat = None,
    force: Force = False,
    rows: RowRanges = None,
    match: Match = None,
    **options: "Unpack[SourceKeywords]",
) -> ConvertResult:
    """Write a table, or some of its rows, in another format.

    The suffixes .safetensors, .vec, .npy and .pt name their format. A token that the format cannot
    hold is an error. Selected rows are numbered again from 0. A file that the table is read from
    is never replaced.
    """
    table = whole = table_of(source, options)
    file = OutputFile.checked(output, to, force)
    if rows is not None or match is not None:
        table = _selection(whole, select_rows(whole, rows, match))
    saved = file.save(table)
    return ConvertResult(
        output=saved.names[0],
        files=saved.names,
        format=file.format.name,
        source_format=whole.contents.format,
        rows=table.rows,
        dim=table.dim,
        dtype=table.dtype,
        tokens=len(table.vocab),
        padding_idx=table.padding_idx,
        bytes=saved.size,
        _source_table=whole,
        _is_selection=table is not whole,
    )


def _selection(whole: Table, ids: Ids) -> Table:
    if not len(ids):
        raise EmbcliError(
            "no row is selected, so there is nothing to write",
            f"Try the same {option('rows')} and {option('match')} with show-table.",
        )
    table = whole.select(ids)
    if len(table.vocab) > table.rows:
        # Every row was selected. Tokens that have no row are still left out.
        tokens = SelectedTokens(table.vocab.tokens, np.arange(table.rows))
        table = replace(table, vocab=replace(table.vocab, tokens=tokens, tokenizer=None))
    if whole.padding_idx is not None and table.padding_idx is None:
        note(f"the padding row, {row_name(whole, whole.padding_idx)}, is not among the rows")
    if whole.vocab.tokenizer and not table.vocab.tokenizer:
        note("the tokenizer is left out, because its IDs do not fit the selected rows")
    return table


def _report(result: ConvertResult) -> Report:
    facts = {
        "table": table_summary(result._source_table),
        "written as": result.format,
        "rows": f"{result.rows:,}, numbered from 0" if result._is_selection else "all",
        "tokens": f"{result.tokens:,}",
    }
    return saved_report(result, facts, result.files, result.bytes)
