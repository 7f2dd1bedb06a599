"""The report of `embcli compare-onehot`: what agrees, what differs, and why."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from embcli.cli.describe import padding_remarks, row_name, table_summary
from embcli.core import dtypes
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted, listed, shape_text
from embcli.output.report import Facts, Grid, Heading, Report, Section, TokenColumn

if TYPE_CHECKING:
    from embcli.nn.onehot import Comparison, LayerOptions

_MOST_ONE_HOT_COLUMNS = 16
_EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}


class OneHotReport:
    def __init__(
        self,
        table: Table,
        ids: Ids,
        options: LayerOptions,
        comparison: Comparison,
        exactly_differing: Ids,
        device: str,
    ) -> None:
        self._table, self._ids, self._options, self._device = table, ids, options, device
        self._comparison, self._dtype = comparison, dtypes.computing_dtype(table.dtype)
        lookup, linear = comparison.lookup.output, comparison.linear.output
        self._differs = (lookup != linear) & ~(np.isnan(lookup) & np.isnan(linear))
        self._zero_signs = int(
            ((lookup == linear) & (np.signbit(lookup) != np.signbit(linear))).sum()
        )
        self.equal = not self._differs.any()
        with np.errstate(invalid="ignore", over="ignore"):
            self._gaps = np.where(self._differs, np.abs(lookup - linear), 0).max(axis=1)
            gradient_gaps = np.abs(
                comparison.lookup.gradient_range - comparison.linear.gradient_range
            ).max(axis=1)
        self._lookups = np.bincount(ids, minlength=table.rows)
        # Adding n ones can be off by n roundings of up to n each.
        beyond_rounding = gradient_gaps > _EPSILON[self._dtype] * self._lookups.astype(float) ** 2
        self._differing = np.union1d(
            exactly_differing, np.flatnonzero(beyond_rounding & np.isfinite(gradient_gaps))
        )
        self._rounded = np.setdiff1d(np.flatnonzero(gradient_gaps != 0), self._differing)

    def report(self) -> Report:
        table, ids, comparison = self._table, self._ids, self._comparison
        ways = {"lookup": comparison.lookup, "onehot": comparison.linear}
        rows, explanations = np.unique(ids), self._explanations()
        gradients = {f"{name}_gradient": way.gradient_range[rows, 1] for name, way in ways.items()}
        bitwise_equal = self.equal and not self._zero_signs
        data = {
            "equal": self.equal,
            "bitwise_equal": bitwise_equal,
            "max_abs_diff": self._gaps.max(),
            "values_differing": int(self._differs.sum()),
            "zero_signs_differing": self._zero_signs,
            "gradient_rows_differing": self._differing,
            "explanations": [{"code": code, "text": text} for code, text in explanations.items()],
            "ids": ids,
            "rows": table.rows,
            "dim": table.dim,
            "dtype": self._dtype,
            "device": self._device,
            "blocks": comparison.blocks,
            "gradients": Grid({**self._labels(rows), "lookups": self._lookups[rows], **gradients}),
            **{f"{name}_seconds": way.seconds for name, way in ways.items()},
            **{f"{name}_bytes": way.input_bytes + self._output_bytes for name, way in ways.items()},
            **{f"{name}_output": way.output for name, way in ways.items()},
        }
        agreement = {
            "largest difference": data["max_abs_diff"],
            "equal": self.equal,
            "bit for bit": bitwise_equal,
        }
        sections: list[Section] = [
            Facts(
                {
                    "table": table_summary(table),
                    "input": f"{counted(len(ids), 'ID')}, computed in {self._dtype} on {self._device}",
                }
            ),
            *self._one_hot(),
            *self._results(),
            Facts(agreement),
            Heading("3. Each row's gradient, with the sum of all outputs as the loss"),
            Grid(
                {
                    **self._labels(rows),
                    "lookups": self._lookups[rows],
                    **dict(zip(("lookup", "one-hot"), gradients.values(), strict=True)),
                },
                remarks=[
                    "(differs)" if differs else "" for differs in np.isin(rows, self._differing)
                ],
            ),
            *self._cost(),
            *(
                [Heading("5. What differs, and why"), *explanations.values()]
                if explanations
                else []
            ),
        ]
        main = Grid(
            {
                **self._labels(ids),
                "equal": ~self._differs.any(axis=1),
                "max_abs_diff": self._gaps,
                **{f"{name}_gradient": way.gradient_range[ids, 1] for name, way in ways.items()},
            }
        )
        return Report(sections, self._verdict(), data, main)

    @property
    def _output_bytes(self) -> int:
        return len(self._ids) * self._table.dim * dtypes.STORAGE[self._dtype].itemsize

    def _labels(self, ids: Ids) -> dict[str, Any]:
        return {"id": ids, "token": TokenColumn.of(self._table.vocab, ids)}

    def _one_hot(self) -> list[Section]:
        ids, rows = self._ids, self._table.rows
        heading = Heading(f"1. The IDs as one-hot vectors, {shape_text((len(ids), rows))}")
        if rows > _MOST_ONE_HOT_COLUMNS:
            return [heading, f"Too wide to show: each has a 1 at its ID, and {rows - 1:,} zeros."]
        matrix = (ids[:, None] == np.arange(rows)).astype(np.int8)
        return [heading, Grid(self._labels(ids), matrix, [str(row) for row in range(rows)])]

    def _results(self) -> list[Section]:
        lookup, linear = self._comparison.lookup.output, self._comparison.linear.output
        twice = np.repeat(self._ids, 2)
        remarks = padding_remarks(self._table, twice.tolist())
        for place in np.flatnonzero(self._differs.any(axis=1)):
            remarks[2 * place + 1] = "(differs)"
        return [
            Heading("2. nn.Embedding(ids) against nn.Linear(one_hot(ids))"),
            Grid(
                {**self._labels(twice), "way": ["lookup", "one-hot"] * len(self._ids)},
                np.stack([lookup, linear], axis=1).reshape(len(twice), -1),
                remarks=remarks,
            ),
        ]

    def _cost(self) -> list[Section]:
        comparison, table = self._comparison, self._table
        ways = (comparison.lookup, comparison.linear)
        caption = "Memory is the input and the output, without the table that both share."
        if comparison.blocks > 1:
            caption += f" Both are summed over {comparison.blocks} blocks of rows."
        columns = {
            "way": ["lookup", "one-hot"],
            "time": [f"{way.seconds * 1000:,.3f} ms" for way in ways],
            "memory": [byte_size(way.input_bytes + self._output_bytes) for way in ways],
            "multiplications": ["0", f"{len(self._ids) * table.rows * table.dim:,}"],
        }
        return [Heading("4. The cost of the forward pass"), Grid(columns, caption=caption)]

    def _explanations(self) -> dict[str, str]:
        comparison, options, found = self._comparison, self._options, {}
        if comparison.rewritten_rows:
            found["max-norm"] = (
                f"--max-norm {options.max_norm:g} made nn.Embedding shorten {self._rows(comparison.rewritten_rows)} "
                "as it looked them up, in its own weights. The linear layer has the table as it was."
            )
        if (
            comparison.non_finite_rows
            and (self._differs & np.isnan(comparison.linear.output)).any()
        ):
            found["non-finite"] = (
                f"The table holds an infinity or a NaN, in {self._rows(comparison.non_finite_rows)}. The linear "
                "layer multiplies it by 0, which gives NaN in that column. A lookup never touches other rows."
            )
        if self._zero_signs:
            found["negative-zero"] = (
                f"The lookup copies -0.0 as it is, in {counted(self._zero_signs, 'place')}. The linear layer adds "
                "+0.0 to it, which gives +0.0. The two compare equal, and differ in one bit."
            )
        if options.padding_idx in self._differing.tolist():
            found["padding-gradient"] = (
                f"nn.Embedding gives the padding row, {row_name(self._table, options.padding_idx or 0)}, no "
                "gradient. A linear layer knows no padding_idx, and would train it."
            )
        scaled = self._differing[self._differing != options.padding_idx]
        if options.scale_grad_by_freq and len(scaled):
            found["scale-grad-by-freq"] = (
                f"--scale-grad-by-freq made nn.Embedding divide the gradient of {self._rows(scaled.tolist())} by "
                "the number of lookups. The linear layer adds them up."
            )
        if len(self._rounded):
            found["rounding"] = (
                f"The gradients of {self._rows(self._rounded.tolist())} differ by rounding alone: the two ways "
                f"add up the repeats differently in {self._dtype}."
            )
        return found

    def _rows(self, ids: list[int]) -> str:
        names = [row_name(self._table, row) for row in ids[:5]] + [""] * (len(ids) - 5)
        return f"{'row' if len(ids) == 1 else 'rows'} {listed(names)}"

    def _verdict(self) -> str:
        if not self.equal:
            return f"The two ways differ, in {self._differs.sum():,} of {counted(self._differs.size, 'value')}."
        exactly = "but for the sign of zero" if self._zero_signs else "bit for bit"
        gradients = (
            f"differ in {counted(len(self._differing), 'row')}" if len(self._differing) else "agree"
        )
        return f"The lookup equals one-hot x linear, {exactly}. The gradients {gradients}."
