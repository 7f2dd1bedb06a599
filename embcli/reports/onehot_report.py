"""The report of `embcli compare-onehot`: what agrees, what differs, and why."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from embcli.core.dtypes import Ids
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted, shape_text
from embcli.output.report import Facts, Grid, Heading, OldReport, Section
from embcli.reports.describe import padding_remarks, row_labels, row_name, table_summary
from embcli.reports.row_lists import some_of

if TYPE_CHECKING:
    from embcli.nn.onehot import Comparison, LayerOptions
    from embcli.nn.onehot_agreement import Agreement

_MOST_ONE_HOT_COLUMNS = 16
_DIFFERS = "(differs)"

_EXPLANATIONS = {
    "max-norm": option("max_norm")
    + " made nn.Embedding shorten {} in its own weights, as it looked them "
    "up. The linear layer has the table as it was.",
    "non-finite": "The table holds an infinity or a NaN, in {}. The linear layer multiplies it by "
    "0, which gives NaN in that column. A lookup never touches other rows.",
    "negative-zero": "The lookup copies -0.0 as it is, in {}. The linear layer adds +0.0 to it, "
    "which gives +0.0. The two compare equal, and differ in one bit.",
    "padding-gradient": "nn.Embedding gives no gradient to {}, the padding row. A linear layer "
    "knows no padding_idx, and would train it.",
    "scale-grad-by-freq": option("scale_grad_by_freq", True)
    + " made nn.Embedding divide the gradient of {} by the "
    "number of lookups. The linear layer adds them up.",
    "rounding": "The gradients of {} differ by rounding alone: the two ways add up the repeats "
    "differently.",
}


@dataclass(frozen=True)
class OneHotReport:
    table: Table
    ids: Ids
    options: LayerOptions
    comparison: Comparison
    agreement: Agreement

    def report(self) -> OldReport:
        agreement, explanations = self.agreement, self._explanations()
        computed = f"computed in {self.comparison.dtype} on {self.comparison.device}"
        given = f"{counted(len(self.ids), 'ID')}, {computed}"
        sections: list[Section] = [
            Facts({"table": table_summary(self.table), "input": given}),
            *self._one_hot(),
            *self._results(),
            *self._gradients(),
            *self._cost(),
        ]
        if explanations:
            sections += [Heading("5. What differs, and why"), *explanations.values()]
        agrees: dict[str, Any] = {
            "equal": ~agreement.differs.any(axis=1),
            "max_abs_diff": agreement.gaps,
        }
        main = Grid({**row_labels(self.table, self.ids), **agrees, **self._gradient_of(self.ids)})
        return OldReport(sections, self._verdict(), self._data(explanations), main)

    def _data(self, explanations: dict[str, str]) -> dict[str, Any]:
        comparison, agreement, rows = self.comparison, self.agreement, np.unique(self.ids)
        counts = {**row_labels(self.table, rows), "lookups": agreement.lookups[rows]}
        data = {
            "equal": agreement.equal,
            "bitwise_equal": agreement.bitwise_equal,
            "max_abs_diff": agreement.gaps.max(),
            "values_differing": int(agreement.differs.sum()),
            "zero_signs_differing": agreement.zero_signs,
            "gradient_rows_differing": agreement.gradient_differs,
            "explanations": [{"code": code, "text": text} for code, text in explanations.items()],
            "ids": self.ids,
            "rows": self.table.rows,
            "dim": self.table.dim,
            "dtype": comparison.dtype,
            "device": comparison.device,
            "blocks": comparison.blocks,
            "gradients": Grid({**counts, **self._gradient_of(rows)}),
        }
        for name, way in (("lookup", comparison.lookup), ("onehot", comparison.linear)):
            data[f"{name}_seconds"] = way.seconds
            data[f"{name}_bytes"] = way.input_bytes + comparison.output_bytes
            data[f"{name}_output"] = way.output
        return data

    def _gradient_of(self, rows: Ids) -> dict[str, Any]:
        return {
            "lookup_gradient": self.comparison.lookup.gradient_range[rows, 1],
            "onehot_gradient": self.comparison.linear.gradient_range[rows, 1],
        }

    def _one_hot(self) -> list[Section]:
        ids, rows = self.ids, self.table.rows
        heading = Heading(f"1. The IDs as one-hot vectors, {shape_text((len(ids), rows))}")
        if rows > _MOST_ONE_HOT_COLUMNS:
            return [heading, f"Too wide to show: each has a 1 at its ID, and {rows - 1:,} zeros."]
        matrix = (ids[:, None] == np.arange(rows)).astype(np.int8)
        return [heading, Grid(row_labels(self.table, ids), matrix, list(map(str, range(rows))))]

    def _results(self) -> list[Section]:
        agreement, twice = self.agreement, np.repeat(self.ids, 2)
        both = np.stack([self.comparison.lookup.output, self.comparison.linear.output], axis=1)
        remarks = padding_remarks(self.table, twice.tolist())
        for place in np.flatnonzero(agreement.differs.any(axis=1)):
            remarks[2 * place + 1] = _DIFFERS
        labels = {**row_labels(self.table, twice), "way": ["lookup", "one-hot"] * len(self.ids)}
        return [
            Heading("2. nn.Embedding(ids) against nn.Linear(one_hot(ids))"),
            Grid(labels, both.reshape(len(twice), -1), remarks=remarks),
            Facts(
                {"largest difference": agreement.gaps.max(), "bit for bit": agreement.bitwise_equal}
            ),
        ]

    def _gradients(self) -> list[Section]:
        rows = np.unique(self.ids)
        lookup, linear = self._gradient_of(rows).values()
        columns = {"count": self.agreement.lookups[rows], "lookup": lookup, "one-hot": linear}
        differing = np.isin(rows, self.agreement.gradient_differs)
        return [
            Heading("3. Each row's gradient, with the sum of all outputs as the loss"),
            Grid(
                {**row_labels(self.table, rows), **columns},
                remarks=[_DIFFERS if differs else "" for differs in differing],
            ),
        ]

    def _cost(self) -> list[Section]:
        comparison, ways = self.comparison, (self.comparison.lookup, self.comparison.linear)
        caption = "Memory is the input and the output, without the table that both share."
        if comparison.blocks > 1:
            caption += f" Time and memory are summed over {comparison.blocks} blocks of rows."
        columns = {
            "way": ["lookup", "one-hot"],
            "time": [f"{way.seconds * 1000:,.3f} ms" for way in ways],
            "memory": [byte_size(way.input_bytes + comparison.output_bytes) for way in ways],
            "multiplications": ["0", f"{len(self.ids) * self.table.rows * self.table.dim:,}"],
        }
        return [Heading("4. The cost of the forward pass"), Grid(columns, caption=caption)]

    def _explanations(self) -> dict[str, str]:
        comparison, agreement = self.comparison, self.agreement
        differing = agreement.gradient_differs.tolist()
        padding = [row for row in differing if row == self.options.padding_idx]
        others = [row for row in differing if row not in padding]
        spread_nan = (agreement.differs & np.isnan(comparison.linear.output)).any()
        subjects = {
            "max-norm": self._rows(comparison.rewritten_rows),
            "non-finite": self._rows(comparison.non_finite_rows if spread_nan else []),
            "negative-zero": counted(agreement.zero_signs, "place") if agreement.zero_signs else "",
            "padding-gradient": self._rows(padding),
            "scale-grad-by-freq": self._rows(others if self.options.scale_grad_by_freq else []),
            "rounding": self._rows(agreement.gradient_rounded.tolist()),
        }
        return {code: _EXPLANATIONS[code].format(text) for code, text in subjects.items() if text}

    def _rows(self, ids: list[int]) -> str:
        names = some_of([row_name(self.table, row) for row in ids[:5]], len(ids))
        return names and f"{'row' if len(ids) == 1 else 'rows'} {names}"

    def _verdict(self) -> str:
        differs, rows = self.agreement.differs, len(self.agreement.gradient_differs)
        if differs.any():
            return f"The two ways differ, in {differs.sum():,} of {counted(differs.size, 'value')}."
        exactly = "but for the sign of zero" if self.agreement.zero_signs else "bit for bit"
        gradients = f"differ in {counted(rows, 'row')}" if rows else "agree"
        return f"The lookup equals one-hot x linear, {exactly}. The gradients {gradients}."
