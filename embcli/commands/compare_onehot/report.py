"""The report of `embcli compare-onehot`: the multiplication, what agrees, and what differs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from embcli.commands.shared.describe import (
    if_untrained,
    padding_remarks,
    parameters,
    row_labels,
    row_name,
    table_facts,
    table_in_a_line,
)
from embcli.commands.shared.row_lists import some_of
from embcli.core.dtypes import Ids, Values
from embcli.core.messages import Message, option
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted, shape_text
from embcli.output.report import Facts, Grid, Heading, Report, Section, TokenColumn, View

if TYPE_CHECKING:
    from embcli.commands.compare_onehot.result import CompareOnehotResult

SMALL_TABLE = 16  # rows
_MOST_ROWS_IN_A_SUMMARY = 5
_MOST_PRINTED_VALUES = 1 << 24
_DIFFERS = "(differs)"

_EXPLANATIONS = {
    "max-norm": option("max_norm") + " made nn.Embedding shorten {} in its own weights, as it "
    "looked them up. The linear layer has the table as it was.",
    "non-finite": "The table holds an infinity or a NaN, in {}. The linear layer multiplies it by "
    "0, which gives NaN in that column. A lookup never touches other rows.",
    "negative-zero": "The lookup copies -0.0 as it is, in {}. The linear layer adds +0.0 to it, "
    "which gives +0.0. The two compare equal, and differ in one bit.",
    "padding-gradient": "nn.Embedding gives no gradient to {}, the padding row. A linear layer "
    "has no padding_idx, and would train it.",
    "scale-grad-by-freq": option("scale_grad_by_freq", True) + " made nn.Embedding divide the "
    "gradient of {} by the number of lookups. The linear layer adds them up.",
    "rounding": "The gradients of {} differ by rounding alone: the two ways add up the repeats "
    "differently.",
}


def explanation(table: Table, code: str, subject: list[int] | int) -> str:
    """`subject` is the rows that are affected, or a number of values."""
    if isinstance(subject, int):
        return _EXPLANATIONS[code].format(counted(subject, "place"))
    names = some_of([row_name(table, row) for row in subject[:5]], len(subject))
    return _EXPLANATIONS[code].format(f"{'row' if len(subject) == 1 else 'rows'} {names}")


def report(result: CompareOnehotResult, view: View) -> Report:
    shown = _sections(result, view) if result._section or view.full else _summary(result)
    return replace(shown, next_command={"command": "trace"})


def _summary(result: CompareOnehotResult) -> Report:
    """The idea on one screen, worked out for one ID."""
    table, (place, row_ids, rows) = result._table, result._worked
    token_id = int(result.ids[place])
    near = np.abs(row_ids - token_id) <= (1 if table.rows > _MOST_ROWS_IN_A_SUMMARY else table.rows)
    one_hot = str([int(row == token_id) for row in row_ids]) if table.rows == near.sum() else None
    caption = (
        f"Both have {parameters(table)}. ID {row_name(table, token_id)} becomes "
        f"{one_hot or f'one 1 among {table.rows - 1:,} zeros'}, and keeps one row:"
    )
    totals = {"sum =": result.onehot_output[place], "lookup": result.lookup_output[place]}
    grid = replace(_products(table, token_id, row_ids[near], rows[near], totals), caption=caption)
    reasons = [Message(each.text).template for each in result.explanations[:1]]
    more = f"{option('section', 'all')} shows more."
    verdict = " ".join([_verdict(result), *reasons, more])
    sections: list[Section] = [
        Facts({"table": table_in_a_line(table)}),
        Heading("A lookup table equals a fully connected layer on one-hot input."),
        replace(grid, is_whole=True),
    ]
    return Report(sections, verdict, _main(result), fits_screen=True)


def _sections(result: CompareOnehotResult, view: View) -> Report:
    table = result._table
    given = counted(len(result.ids), "made-up ID" if result._is_example else "ID")
    facts = {
        **table_facts(table),
        "input": f"{given}, computed in {result.dtype} on {result.device}",
    }
    whole = view.full or (result._section == "onehot" and view.format in ("tsv", "csv"))
    parts: dict[str, list[Section]] = {
        "introduction": [Facts(facts), *if_untrained(table)],
        "onehot": _one_hot(result, whole),
        "product": _product(result),
        "values": _values(result),
        "gradient": _gradients(result),
        "cost": _cost(result),
    }
    if result.explanations or result._section == "differences":
        texts = [Message(each.text).template for each in result.explanations]
        parts["differences"] = [Heading("6. What differs, and why"), *(texts or ["Nothing."])]
    return Report.of_parts(parts, _verdict(result), _main(result), result._section)


def _main(result: CompareOnehotResult) -> Grid:
    by_row = result.gradients.grid.columns
    places = np.searchsorted(np.asarray(by_row["id"]), result.ids)
    columns: dict[str, Any] = {"equal": ~result._differs, "max_abs_diff": result._gaps}
    for name in ("lookup_gradient", "onehot_gradient"):
        columns[name] = np.asarray(by_row[name])[places]
    return Grid({**row_labels(result._table, result.ids), **columns})


def _one_hot(result: CompareOnehotResult, whole: bool) -> list[Section]:
    ids, rows = result.ids, result.rows
    heading = Heading(f"1. The IDs as one-hot vectors, {shape_text((len(ids), rows))}")
    what = f"has a 1 at its ID, and {counted(rows - 1, 'zero')}"
    if len(ids) * rows > _MOST_PRINTED_VALUES:
        return [heading, f"Each {what}. To print them, give fewer IDs."]
    if rows > SMALL_TABLE and not whole:
        return [heading, f"Too wide to show without {option('full', True)}: each {what}."]
    matrix = (ids[:, None] == np.arange(rows)).astype(np.int8)
    names = list(map(str, range(rows)))
    return [heading, Grid(row_labels(result._table, ids), matrix, names, caption=f"Each {what}.")]


def _product(result: CompareOnehotResult) -> list[Section]:
    table, (place, row_ids, rows) = result._table, result._worked
    token_id = int(result.ids[place])
    grid = _products(table, token_id, row_ids, rows, {"sum =": result.onehot_output[place]})
    caption = "Each row of the table is multiplied by 0 or 1, and the products are added up."
    if hidden := table.rows - len(row_ids):
        caption += f" The {hidden:,} rows that are not shown are all multiplied by 0."
    return [
        Heading(f"2. One-hot vector x table, for ID {row_name(table, token_id)}"),
        replace(grid, caption=caption),
    ]


def _products(
    table: Table, token_id: int, row_ids: Ids, rows: Values, totals: dict[str, Values]
) -> Grid:
    """Each row with its factor, 0 or 1, and the `totals` below them."""
    tokens, blank = TokenColumn.of(table.vocab, row_ids), [None] * len(totals)
    labels = [*row_ids.tolist(), *blank]
    columns: dict[str, Any] = {
        "row": labels,
        "token": TokenColumn([*tokens.stored, *blank], table.vocab, labels),
        "times": [*("1 x" if row == token_id else "0 x" for row in row_ids), *totals],
    }
    return Grid(columns, np.vstack([rows, *totals.values()]))


def _values(result: CompareOnehotResult) -> list[Section]:
    table, twice = result._table, np.repeat(result.ids, 2)
    both = np.stack([result.lookup_output, result.onehot_output], axis=1)
    remarks = padding_remarks(table, twice.tolist())
    for place in np.flatnonzero(result._differs):
        remarks[2 * place + 1] = _DIFFERS
    labels = {**row_labels(table, twice), "way": ["lookup", "one-hot"] * len(result.ids)}
    return [
        Heading("3. nn.Embedding(ids) against nn.Linear(one_hot(ids))"),
        Grid(labels, both.reshape(len(twice), -1), remarks=remarks),
        Facts({"largest difference": result.max_abs_diff, "bit for bit": result.bitwise_equal}),
    ]


def _gradients(result: CompareOnehotResult) -> list[Section]:
    by_row = result.gradients.grid.columns
    names = ("id", "token", "count", "lookup", "one-hot")
    differing = np.isin(np.asarray(by_row["id"]), result.gradient_rows_differing)
    return [
        Heading("4. Each row's gradient, with the sum of all outputs as the loss"),
        Grid(
            dict(zip(names, by_row.values(), strict=True)),
            remarks=[_DIFFERS if differs else "" for differs in differing],
            caption="Each use of an ID adds 1 to every column of its row's gradient.",
        ),
    ]


def _cost(result: CompareOnehotResult) -> list[Section]:
    caption = "Memory is the input and the output, without the table that both share."
    if result.blocks > 1:
        caption += f" Time and memory are summed over {result.blocks} blocks of rows."
    if result.dtype in ("float16", "bfloat16") and result.device == "cpu":
        caption += " The product was timed in float32, which is faster and gives the same values."
    columns = {
        "way": ["lookup", "one-hot"],
        "time": [
            f"{1000 * time:,.3f} ms" for time in (result.lookup_seconds, result.onehot_seconds)
        ],
        "memory": [byte_size(result.lookup_bytes), byte_size(result.onehot_bytes)],
        "multiplications": ["0", f"{len(result.ids) * result.rows * result.dim:,}"],
    }
    return [Heading("5. The cost of the forward pass"), Grid(columns, caption=caption)]


def _verdict(result: CompareOnehotResult) -> str:
    if not result.equal:
        values = counted(result.lookup_output.size, "value")
        return f"The two ways differ, in {result.values_differing:,} of {values}."
    rows = len(result.gradient_rows_differing)
    exactly = "except for the sign of zero" if result.zero_signs_differing else "bit for bit"
    gradients = f"differ in {counted(rows, 'row')}" if rows else "agree"
    return f"The lookup equals one-hot x linear, {exactly}. The gradients {gradients}."
