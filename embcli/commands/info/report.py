"""The report of `embcli info`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from embcli.commands.info.summary import Summary
from embcli.commands.shared.describe import row_name
from embcli.core.escapes import display
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted, listed
from embcli.output.cells import number
from embcli.output.records import Records, json_fields
from embcli.output.report import Cell, Facts, Grid, Report, Section

if TYPE_CHECKING:
    from embcli.commands.info.command import InfoResult

_YES_OR_NO = {True: "yes", False: "no", None: "unknown"}


def report(result: InfoResult, precision: int) -> Report:
    table, facts = result._table, {"format": result.format}
    if table is None:
        facts |= _token_facts(result)
        if result.parameters is not None:
            facts["parameters"] = f"{result.parameters:,}"
        return Report([_tensors(result), Facts(facts)], result._advice, result.tensors.grid)
    contents = table.contents
    is_model = len(contents.tensors) > 1 or bool(contents.config and not contents.token_tensor)
    is_reshaped = any(each.chosen and len(each.shape or ()) != 2 for each in result.tensors)
    if result.tensor and (is_model or not contents.token_tensor):
        facts |= {"tensor": result.tensor, "reason": table.origin.reason}
    facts |= {"rows": f"{table.rows:,}", "dim": f"{table.dim:,}", "dtype": table.dtype}
    if result.bytes is not None:
        facts["size"] = byte_size(result.bytes)
    facts |= _token_facts(result) | {"padding row": _padding_text(table)}
    if result.metadata:
        facts["metadata"] = listed(list(map(display, result.metadata)), 20)
    if is_model:
        facts |= _model_facts(result, precision)
    if result.stats:
        facts |= _summary_facts(result.stats, precision)
    sections: list[Section] = [_tensors(result)] if is_model or is_reshaped else []
    main = _plain_fields(result) if table.is_fresh else _tensors_with_stats(result)
    return Report([*sections, Facts(facts)], _verdict(table), main)


def _tensors_with_stats(result: InfoResult) -> Grid:
    """For TSV. The statistics go on the line of the table that was measured."""
    grid, stats = result.tensors.grid, result.stats._asdict() if result.stats else {}
    chosen = [tensor.chosen for tensor in result.tensors]
    added = {name: [value if each else None for each in chosen] for name, value in stats.items()}
    return replace(grid, columns={**grid.columns, **added})


def _plain_fields(result: InfoResult) -> Grid:
    """A new random table has no tensors to list, so TSV gets the other fields."""
    fields = json_fields(result)
    fields |= fields.pop("stats")._asdict() if result.stats else {}
    return Grid.of_fields(
        {name: cell for name, cell in fields.items() if not isinstance(cell, Records)}
    )


def _verdict(table: Table) -> str:
    tokens, spare = len(table.vocab), table.rows - len(table.vocab)
    if not tokens:
        fit = "Rows are looked up by ID."
        if table.origin.role == "token":
            fit += f" {option('vocab', 'FILE')} supplies tokens."
    elif spare > 0:
        fit = f"{counted(spare, 'row has', 'rows have')} no token, from ID {tokens} on."
    elif spare < 0:
        fit = f"{counted(-spare, 'token has', 'tokens have')} no row, from ID {table.rows} on."
    else:
        fit = "The vocabulary fits the table."
    if table.is_fresh:
        return f"No values are stored: they are fresh, with seed {table.origin.seed}. {fit}"
    return fit


def _token_facts(result: InfoResult) -> dict[str, str]:
    facts = {"tokens": f"{result.tokens:,}" if result.tokens else "none"}
    if special := [f"{display(each.text or '')} {each.id}" for each in result.special_tokens]:
        facts["special"] = listed(special, 5)
    return facts


def _padding_text(table: Table) -> str:
    if table.padding_idx is None:
        return "none"
    return f"{row_name(table, table.padding_idx)}, from {table.padding.origin}"


def _model_facts(result: InfoResult, precision: int) -> dict[str, str]:
    facts = {}
    if result.role in ("token", "head"):
        facts["tied head"] = f"{_YES_OR_NO[result.tied]}: {result._tying_evidence}"
    if scale := result.input_scale:
        facts["input scale"] = f"the model multiplies each row by {number(scale, precision)}"
    if offset := result.position_offset:
        facts["positions"] = f"start at row {offset} of the position table"
    if share := result.parameter_share:
        facts["parameters"] = f"{result.parameters:,}, of which this table is {share:.1%}"
    return facts


def _summary_facts(summary: Summary, precision: int) -> dict[str, str]:
    def spread(least: float | None, most: float | None, **others: float | None) -> str:
        if least is None or most is None:
            return "none is finite"
        rest = [f"{name} {number(figure or 0.0, precision)}" for name, figure in others.items()]
        return ", ".join([f"{number(least, precision)} to {number(most, precision)}", *rest])

    return {
        "values": spread(summary.min, summary.max, mean=summary.mean, std=summary.std),
        "row norms": spread(
            summary.norm_min, summary.norm_max, median=summary.norm_median, mean=summary.norm_mean
        ),
        "zero rows": f"{summary.zero_rows:,}",
        "not finite": counted(summary.non_finite, "value"),
    }


def _tensors(result: InfoResult) -> Grid:
    tensors = list(result.tensors)
    columns: dict[str, list[Cell]] = {
        "role": [each.role for each in tensors],
        "tensor": [each.name for each in tensors],
        "shape": [
            "no shard" if each.shape is None else " x ".join(map(str, each.shape))
            for each in tensors
        ],
        "dtype": [each.dtype for each in tensors],
        "size": [None if each.bytes is None else byte_size(each.bytes) for each in tensors],
    }
    dtypes = set(columns["dtype"]) - {None}
    if len(dtypes) != 1:
        return Grid(columns)
    # Tensor names are long and must not be cut, so a type that all share moves to the caption.
    del columns["dtype"]
    return Grid(columns, caption=f"Tables, in {dtypes.pop()}:")
