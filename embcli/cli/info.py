"""embcli info"""

from typing import Annotated, Any

from embcli.analysis.summary import Summary, summarise
from embcli.cli.flags.declare import flag
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.core.contents import Contents
from embcli.core.escapes import display
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.core.wording import byte_size, counted, listed
from embcli.output.cells import number
from embcli.output.emit import emit_report
from embcli.output.report import Cell, Facts, Grid, OldReport, Section, TokenColumn
from embcli.reports.describe import row_name
from embcli.sources.models import model_config
from embcli.sources.models.choose import NoChoiceError
from embcli.sources.models.inventory import Inventory, Item, take_inventory
from embcli.sources.schemes import read_contents
from embcli.sources.tables import make_table

_YES_OR_NO = {True: "yes", False: "no", None: "unknown"}


def command(
    source: SourceArgument,
    *,
    stats: Annotated[
        bool, flag("--stats", "Also scan the table, for its norms and its range of values.")
    ] = False,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Describe a source: its tables, tokens and padding.

    It reads headers and the vocabulary, and scans the table only with --stats.

    \b
    Examples:
      embcli info samples/tiny.txt
      embcli info hf:google-bert/bert-base-uncased
      embcli info checkpoint.pt --tensor position --stats --format json
    """
    options = source_flags.options
    contents = read_contents(source, options)
    try:
        table = make_table("standard input" if source == "-" else source, contents, options)
    except NoChoiceError as error:
        if options.tensor or stats:
            raise
        emit_report(_without_table(source, contents, error), output.for_report())
        return
    to = output.for_report()
    emit_report(_report(table, summarise(table.matrix) if stats else None, to.precision), to)


def _report(table: Table, summary: Summary | None, precision: int) -> OldReport:
    contents, origin = table.contents, table.origin
    inventory = take_inventory(contents, origin.tensor, origin.role)
    data = _data(origin.source, contents, table.vocab, inventory) | _table_data(table, inventory)
    is_model = len(contents.tensors) > 1 or bool(contents.config and not contents.token_tensor)
    is_reshaped = origin.tensor is not None and len(contents.tensors[origin.tensor].shape) != 2
    facts: dict[str, Cell] = {"format": contents.format}
    if is_model or (origin.tensor and not contents.token_tensor):
        facts |= {"tensor": origin.tensor, "reason": origin.reason}
    facts |= {"rows": f"{table.rows:,}", "dim": f"{table.dim:,}", "dtype": table.dtype}
    if data["bytes"] is not None:
        facts["size"] = byte_size(data["bytes"])
    facts |= _token_facts(table)
    if is_model:
        facts |= _model_facts(data, inventory, precision)
    if summary:
        facts |= _summary_facts(summary, precision)
        data["stats"] = summary._asdict()
    sections: list[Section] = [_readable(inventory.items)] if is_model or is_reshaped else []
    main = _for_programs(inventory.items, origin.tensor)
    if table.is_fresh:
        fields = {key: cell for key, cell in data.items() if not isinstance(cell, Grid | dict)}
        fields |= data.get("stats", {})
        main = Grid.of_fields(fields)
    data["tensors"] = _for_programs(inventory.items, origin.tensor)
    return OldReport([*sections, Facts(facts)], _verdict(table), data, main)


def _verdict(table: Table) -> str:
    tokens, spare = len(table.vocab), table.rows - len(table.vocab)
    if not tokens:
        hint = " --vocab FILE supplies tokens." if table.origin.role == "token" else ""
        fit = f"Rows are looked up by ID.{hint}"
    elif spare > 0:
        fit = f"{counted(spare, 'row has', 'rows have')} no token, from ID {tokens} on."
    elif spare < 0:
        fit = f"{counted(-spare, 'token has', 'tokens have')} no row, from ID {table.rows} on."
    else:
        fit = "There is one token for each row."
    if table.is_fresh:
        return f"No values are stored: they are fresh, with seed {table.origin.seed}. {fit}"
    return fit


def _without_table(source: str, contents: Contents, why: NoChoiceError) -> OldReport:
    inventory, vocab = take_inventory(contents, None, ""), contents.read_vocab(None)
    data = _data(source, contents, vocab, inventory) | {"reason": why.cause}
    data["tensors"] = main = _for_programs(inventory.items, None)
    facts = {"format": contents.format, "tokens": f"{len(vocab):,}" if len(vocab) else "none"}
    if inventory.parameters is not None:
        facts["parameters"] = f"{inventory.parameters:,}"
    return OldReport(
        [_readable(inventory.items), Facts(facts)], f"{why.cause}. {why.fix}", data, main
    )


def _data(source: str, contents: Contents, vocab: Vocab, inventory: Inventory) -> dict[str, Any]:
    """Every key is there for every source, so that a script need not test for one."""
    special = sorted(vocab.special_ids)
    return {
        "source": source,
        "format": contents.format,
        **dict.fromkeys(("tensor", "role", "reason", "rows", "dim", "dtype", "bytes")),
        "tokens": len(vocab),
        "special_tokens": Grid({"id": special, "token": TokenColumn.of(vocab, special)}),
        **dict.fromkeys(("padding_idx", "padding_origin")),
        "tied": inventory.tying.tied,
        "input_scale": None,
        "position_offset": model_config.position_offset(contents.config),
        "parameters": inventory.parameters if contents.tensors else None,
        "parameter_share": None,
    }


def _table_data(table: Table, inventory: Inventory) -> dict[str, Any]:
    origin, total = table.origin, inventory.parameters
    stored = table.contents.tensors[origin.tensor] if origin.tensor else None
    scale = model_config.input_scale(table.contents.config, table.dim)
    return {
        "tensor": origin.tensor,
        "role": origin.role,
        "reason": origin.reason or None,
        "rows": table.rows,
        "dim": table.dim,
        "dtype": table.dtype,
        "bytes": stored.stored_bytes if stored else None,
        "padding_idx": table.padding_idx,
        "padding_origin": table.padding.origin,
        "input_scale": scale if origin.role == "token" else None,
        "parameter_share": table.rows * table.dim / total if total else None,
    }


def _token_facts(table: Table) -> dict[str, str]:
    vocab = table.vocab
    facts = {"tokens": f"{len(vocab):,}" if len(vocab) else "none"}
    if special := sorted(vocab.special_ids):
        names = TokenColumn.of(vocab, special).readable()
        pairs = zip(names, special, strict=True)
        facts["special"] = listed([f"{display(name or '')} {index}" for name, index in pairs], 5)
    if table.padding_idx is None:
        return facts | {"padding row": "none"}
    return facts | {
        "padding row": f"{row_name(table, table.padding_idx)}, from {table.padding.origin}"
    }


def _model_facts(data: dict[str, Any], inventory: Inventory, precision: int) -> dict[str, str]:
    facts = {}
    if data["role"] in ("token", "head"):
        facts["tied head"] = f"{_YES_OR_NO[inventory.tying.tied]}: {inventory.tying.evidence}"
    if scale := data["input_scale"]:
        facts["input scale"] = f"the model multiplies each row by {number(scale, precision)}"
    if offset := data["position_offset"]:
        facts["positions"] = f"start at row {offset} of the position table"
    if share := data["parameter_share"]:
        facts["parameters"] = f"{data['parameters']:,}, of which this table is {share:.1%}"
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


def _for_programs(items: list[Item], chosen: str | None) -> Grid:
    tensors = [item.tensor for item in items]
    return Grid(
        {
            "name": [item.name for item in items],
            "role": [item.role for item in items],
            "shape": [list(tensor.shape) if tensor else None for tensor in tensors],
            "dtype": [tensor and tensor.dtype for tensor in tensors],
            "bytes": [tensor and tensor.stored_bytes for tensor in tensors],
            "chosen": [item.name == chosen for item in items],
        }
    )


def _readable(items: list[Item]) -> Grid:
    tensors = [item.tensor for item in items]
    columns: dict[str, list[Cell]] = {
        "role": [item.role for item in items],
        "tensor": [item.name for item in items],
        "shape": [" x ".join(map(str, each.shape)) if each else "no shard" for each in tensors],
        "dtype": [tensor and tensor.dtype for tensor in tensors],
        "size": [tensor and byte_size(tensor.stored_bytes) for tensor in tensors],
    }
    dtypes = set(columns["dtype"]) - {None}
    if len(dtypes) != 1:
        return Grid(columns)
    # Names are long, and are what --tensor needs, so a type that all share gives up its column.
    del columns["dtype"]
    return Grid(columns, caption=f"Tables, in {dtypes.pop()}:")
