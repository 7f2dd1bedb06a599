"""What `padding` returns."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from embcli.commands.shared.results import ReportResult
from embcli.core.batch import Side
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table
from embcli.output.records import Records, when_present
from embcli.output.report import Report, View

Optimizer = Literal["sgd", "adam", "adamw"]
OPTIMIZER_CLASSES = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}  # in torch.optim
PaddingSection = Literal["row", "batch", "gradient", "step", "mean", "sparse", "lstm", "all"]

_KEYS_OF_SECTION = {
    "row": ("padding_idx", "padding_origin", "token", "row_norm", "row_is_zero"),
    "batch": ("side", "ids", "mask", "vectors"),
    "gradient": ("gradient_is_zero", "rows"),
    "step": ("row_moved", "optimizer", "learning_rate", "weight_decay", "rows"),
    "mean": ("masked_mean", "unmasked_mean", "mean_distance"),
    "sparse": ("sparse",),
    "lstm": ("lstm",),
}


class TrainedRow(NamedTuple):
    """One row of the table through one training step, with `padding_idx` and without it."""

    id: int
    token: str | None
    text: str | None
    token_hex: str | None
    lookups: int
    gradient_with: float  # the same in every column, because the loss is a sum
    gradient_without: float
    moved_with: float  # the distance from `before` to `after`
    moved_without: float
    before: Values
    after: Values
    after_without: Values


class SparseGradient(NamedTuple):
    ids: Ids  # the row of each entry
    values: Values  # the value in every column of each entry
    stored_values: int
    dense_values: int


class LstmRun(NamedTuple):
    input: Literal["alone", "padded", "packed"]
    side: Side | None
    max_diff: float  # from each sequence alone, over all the real items of the batch
    output: Values  # of the first real item of `LstmEffect.sequence`: forward, then backward


class LstmEffect(NamedTuple):
    """A bidirectional LSTM on the batch. The two differences are for the side that was chosen."""

    padded_max_diff: float
    packed_max_diff: float
    hidden: int
    seed: int
    sequence: int  # the shortest, which has the most padding
    runs: tuple[LstmRun, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class PaddingResult(ReportResult):
    """For a table with no padding row, every field but `padding_origin` is None."""

    padding_idx: int | None
    padding_origin: str
    token: str | None = None
    row_norm: float | None = None
    row_is_zero: bool | None = None
    gradient_is_zero: bool | None = None
    row_moved: bool | None = when_present()
    side: Side | None = when_present()
    ids: Ids | None = None  # [sequences, length]
    mask: Ids | None = None  # 1 for a real item, and 0 for padding
    vectors: Values | None = when_present()  # [sequences, length, dim]
    optimizer: Optimizer | None = when_present()
    learning_rate: float | None = when_present()
    weight_decay: float | None = when_present()
    rows: Records[TrainedRow] | None = when_present()  # those in the batch, the padding row first
    masked_mean: Values | None = when_present()
    unmasked_mean: Values | None = when_present()
    mean_distance: Values | None = when_present()
    sparse: SparseGradient | None = when_present()
    lstm: LstmEffect | None = when_present()
    _table: Table = field(repr=False)
    _was_filled: bool = field(default=False, repr=False)  # and not typed with its padding
    _is_example: bool = field(default=False, repr=False)
    _section: PaddingSection | None = field(default=None, repr=False)
    # For a new table with no padding row: the same table with one, for the readable report.
    _with_added_row: "PaddingResult | None" = field(default=None, repr=False)

    @property
    def _json_keys(self) -> tuple[str, ...] | None:
        return _KEYS_OF_SECTION.get(str(self._section))

    def render(self, view: View) -> Report:
        from embcli.commands.padding.report import report

        return report(self, view)
