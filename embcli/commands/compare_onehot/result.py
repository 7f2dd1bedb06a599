"""What `compare_onehot` returns."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.commands.shared.results import ReportResult
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table
from embcli.output.records import Records
from embcli.output.report import Report, View

OneHotSection = Literal["onehot", "product", "values", "gradient", "cost", "differences", "all"]

_KEYS_OF_SECTION = {
    "onehot": ("ids", "rows"),
    "product": ("ids", "rows", "dim", "onehot_output"),
    "values": (
        *("equal", "bitwise_equal", "max_abs_diff", "values_differing", "zero_signs_differing"),
        *("ids", "lookup_output", "onehot_output"),
    ),
    "gradient": ("gradient_rows_differing", "gradients"),
    "cost": ("blocks", "lookup_seconds", "lookup_bytes", "onehot_seconds", "onehot_bytes"),
    "differences": ("equal", "explanations"),
}


class Explanation(NamedTuple):
    code: str  # such as "padding-gradient"
    text: str


class RowGradient(NamedTuple):
    """The loss is the sum of all outputs, so a row has the same gradient in every column."""

    id: int
    token: str | None
    text: str | None
    token_hex: str | None
    lookups: int
    lookup_gradient: float
    onehot_gradient: float


class WorkedExample(NamedTuple):
    """The multiplication for one of the IDs, with the rows of the table that are shown."""

    place: int  # in `ids`
    row_ids: Ids
    rows: Values


@dataclass(frozen=True, eq=False, kw_only=True)
class CompareOnehotResult(ReportResult):
    equal: bool
    bitwise_equal: bool
    max_abs_diff: float
    values_differing: int
    zero_signs_differing: int
    gradient_rows_differing: list[int]
    explanations: tuple[Explanation, ...]
    ids: Ids
    rows: int
    dim: int
    dtype: str
    device: str
    blocks: int
    gradients: Records[RowGradient]  # of each row that was looked up
    lookup_seconds: float
    lookup_bytes: int
    lookup_output: Values
    onehot_seconds: float
    onehot_bytes: int
    onehot_output: Values
    _table: Table = field(repr=False)
    _differs: NDArray[np.bool_] = field(repr=False)  # for each of `ids`
    _gaps: Values = field(repr=False)  # for each of `ids`
    _worked: WorkedExample = field(repr=False)
    _is_example: bool = field(repr=False)
    _section: OneHotSection | None = field(repr=False)

    @property
    def _json_keys(self) -> tuple[str, ...] | None:
        return _KEYS_OF_SECTION.get(str(self._section))

    @property
    def exit_code(self) -> int:
        return 0 if self.equal else 1

    def render(self, view: View) -> Report:
        from embcli.commands.compare_onehot.report import report

        return report(self, view)
