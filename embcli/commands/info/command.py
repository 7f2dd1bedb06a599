"""Describe a source: its tables, its tokens and its padding row."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, NamedTuple

from embcli.commands.info.summary import Summary, summarise
from embcli.commands.shared.calls import command
from embcli.commands.shared.opening import source_of
from embcli.commands.shared.options import SourceArgument
from embcli.commands.shared.results import ReportResult
from embcli.core.contents import Contents
from embcli.core.messages import Message
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.output.records import Records, when_present
from embcli.output.report import Grid, Report, TokenColumn, View
from embcli.sources.models import model_config
from embcli.sources.models.choose import NoChoiceError
from embcli.sources.models.inventory import take_inventory

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords


class SpecialToken(NamedTuple):
    id: int
    token: str | None
    text: str | None  # the token as it reads
    token_hex: str | None  # only where the token's bytes are not UTF-8


class ListedTensor(NamedTuple):
    name: str
    role: str
    shape: list[int] | None  # None, like `dtype` and `bytes`, where its shard is missing
    dtype: str | None
    bytes: int | None
    chosen: bool


@dataclass(frozen=True, kw_only=True)
class InfoResult(ReportResult):
    """What is not known is None. If no table could be chosen, `reason` says why."""

    source: str
    format: str
    tensor: str | None = None
    role: str | None = None
    reason: str | None = None
    rows: int | None = None
    dim: int | None = None
    dtype: str | None = None
    bytes: int | None = None
    tokens: int
    special_tokens: Records[SpecialToken]
    padding_idx: int | None = None
    padding_origin: str | None = None
    tied: bool | None  # whether the output head shares the token table
    input_scale: float | None = None
    position_offset: int | None
    parameters: int | None
    parameter_share: float | None = None
    metadata: tuple[str, ...] | None = when_present()  # the names of the columns
    stats: Summary | None = when_present()
    tensors: Records[ListedTensor]
    _tying_evidence: str = field(repr=False)
    _table: Table | None = field(default=None, repr=False, compare=False)
    _advice: str = field(default="", repr=False)  # for when no table could be chosen

    def render(self, view: View) -> Report:
        from embcli.commands.info import report as info_report

        return info_report.report(self, view.precision)


@command(
    OpenOptions,
    uses_metadata=True,
    examples=[
        "embcli info sample:tiny",
        "embcli info sample:vectors --stats --format json",
        "embcli info hf:google-bert/bert-base-uncased --tensor position",
    ],
)
def info(
    source: SourceArgument,
    *,
    stats: Annotated[
        bool, Option("Also read the whole table, for its norms and range of values.")
    ] = False,
    **options: "Unpack[SourceKeywords]",
) -> InfoResult:
    """Describe a source: its tables, tokens and padding.

    It reads only headers and the vocabulary, unless you add `stats`.
    """
    opened = source_of(source, options)
    try:
        table = opened.table()
    except NoChoiceError as error:
        if opened.options.tensor or stats:
            raise
        result = _describe(opened.name, opened.contents, opened.contents.read_vocab(None))
        return replace(result, reason=Message(error.cause), _advice=f"{error.cause}. {error.fix}")
    origin, contents = table.origin, table.contents
    result = _describe(origin.source, contents, table.vocab, origin.tensor, origin.role)
    stored = contents.tensors.get(origin.tensor or "")
    scale = model_config.input_scale(contents.config, table.dim)
    return replace(
        result,
        role=origin.role,
        reason=Message(origin.reason) or None,
        rows=table.rows,
        dim=table.dim,
        dtype=table.dtype,
        bytes=stored.stored_bytes if stored else None,
        padding_idx=table.padding_idx,
        padding_origin=Message(table.padding.origin),
        input_scale=scale if origin.role == "token" else None,
        parameter_share=table.rows * table.dim / result.parameters if result.parameters else None,
        metadata=tuple(table.row_metadata.names) if table.row_metadata else None,
        stats=summarise(table.matrix) if stats else None,
        _table=table,
    )


def _describe(
    name: str, contents: Contents, vocab: Vocab, chosen: str | None = None, role: str = ""
) -> InfoResult:
    """The facts that every source has, whether or not one of its tables was chosen."""
    inventory, special = take_inventory(contents, chosen, role), sorted(vocab.special_ids)
    stored = [item.tensor for item in inventory.items]
    tensors = Grid(
        {
            "name": [item.name for item in inventory.items],
            "role": [item.role for item in inventory.items],
            "shape": [tensor and list(tensor.shape) for tensor in stored],
            "dtype": [tensor and tensor.dtype for tensor in stored],
            "bytes": [tensor and tensor.stored_bytes for tensor in stored],
            "chosen": [item.name == chosen for item in inventory.items],
        }
    )
    special_tokens = Grid({"id": special, "token": TokenColumn.of(vocab, special)})
    return InfoResult(
        source=name,
        format=contents.format,
        tensor=chosen,
        tokens=len(vocab),
        special_tokens=Records(special_tokens, SpecialToken),
        tied=inventory.tying.tied,
        position_offset=model_config.position_offset(contents.config),
        parameters=inventory.parameters if contents.tensors else None,
        tensors=Records(tensors, ListedTensor),
        _tying_evidence=inventory.tying.evidence,
    )
