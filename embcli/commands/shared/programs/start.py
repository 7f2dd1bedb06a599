"""How every program starts: it makes `embedding`, an `nn.Embedding` that holds the table."""

from math import isfinite
from typing import NamedTuple

from embcli.commands.shared.programs.script import Script, call, comment, literal
from embcli.core import dtypes
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.options import InitName
from embcli.core.table import Table

_MOST_NAMED_TOKENS = 100


class Drawn(NamedTuple):
    """A new table, which the program draws from the same seed."""

    init: InitName


class InFile(NamedTuple):
    """A safetensors or npy file, on this machine or in a repository of the hub."""

    path: str
    tensor: str
    dtype: str
    repository: str | None = None
    revision: str | None = None


class Inlined(NamedTuple):
    """Rows that are written into the program, where no short code could load them."""

    ids: Ids
    values: Values


Weights = Drawn | InFile | Inlined


class ProgramStart(NamedTuple):
    table: Table
    weights: Weights
    extra_rows: Values  # for items that have no row in the table


def script_with_embedding(start: ProgramStart) -> Script:
    table, weights, script = start.table, start.weights, Script()
    options = {"padding_idx": table.padding_idx, **layer_keywords(table)}
    layer = call("nn.Embedding.from_pretrained", "weight", "freeze=False", **options)
    if isinstance(weights, Drawn):
        script.add(*_drawn(table, weights.init, call("nn.Embedding", *table.shape, **options)))
    elif isinstance(weights, InFile):
        script.add(*_loaded(script, table, weights), f"embedding = {layer}")
    else:
        script.add(*_inlined(table, weights), f"embedding = {layer}")
    if len(start.extra_rows):
        script.add(
            comment("Items that are not in the table get rows of their own, after the others."),
            f"extra = torch.tensor({literal(start.extra_rows)}, dtype=embedding.weight.dtype)",
            "weight = torch.cat([embedding.weight.detach(), extra])",
            f"embedding = {layer}",
        )
    return script


def layer_keywords(table: Table) -> dict[str, str]:
    """The source text of the layer's options, such as `max_norm`."""
    given = table.layer.keywords().items()
    return {name: repr(value) if isfinite(value) else f'float("{value}")' for name, value in given}


def torch_dtype(dtype: str) -> str:
    return f"torch.{dtypes.computing_dtype(dtype)}"


def token_comments(table: Table, batch: Batch) -> str:
    """One comment for each sequence, with its tokens."""
    if not len(table.vocab) or len(batch.ids) > _MOST_NAMED_TOKENS:
        return ""
    tokens = batch.tokens(table)
    lines = [comment(" ".join(map(repr, tokens[span]))) for span in batch.spans]
    return "\n".join(filter(None, lines))


def ids_tensor(ids: Ids) -> str:
    return call("torch.tensor", literal(ids), dtype=None if ids.size else "torch.long")


def _drawn(table: Table, init: InitName, layer: str) -> list[str]:
    seed = table.origin.seed
    lines = [f"torch.manual_seed({seed})", f"embedding = {layer}  # random and untrained"]
    if init != "normal":
        how = {
            "uniform": "uniform_(embedding.weight, -0.1, 0.1",
            "xavier": "xavier_uniform_(embedding.weight",
            "transformer": f"normal_(embedding.weight, std={table.dim} ** -0.5",
        }
        lines.append(f"generator = torch.Generator().manual_seed({seed})")
        lines.append(f"nn.init.{how[init]}, generator=generator)")
        if table.padding_idx is not None:
            lines.append(f"nn.init.zeros_(embedding.weight[{table.padding_idx}])")
    if table.dtype != "float32":
        lines.append(f"embedding.to({torch_dtype(table.dtype)})")
    return lines


def _loaded(script: Script, table: Table, file: InFile) -> list[str]:
    path = repr(file.path)
    if file.repository:
        script.need("from huggingface_hub import hf_hub_download")
        revision = file.revision and repr(file.revision)
        path = call("hf_hub_download", repr(file.repository), path, revision=revision)
    if file.path.endswith(".npy"):
        script.need("import numpy as np")
        lines = [f"path = {path}", "weight = torch.from_numpy(np.load(path))"]
    else:
        script.need("from safetensors import safe_open")
        lines = [
            f"path = {path}",
            'with safe_open(path, framework="pt") as file:',
            f"    weight = file.get_tensor({file.tensor!r})",
        ]
    if file.dtype != table.dtype:
        lines.append(f"weight = weight.to({torch_dtype(table.dtype)})")
    return lines


def _inlined(table: Table, rows: Inlined) -> list[str]:
    dtype = None if torch_dtype(table.dtype) == "torch.float32" else torch_dtype(table.dtype)
    values = call("torch.tensor", literal(rows.values), dtype=dtype)
    if len(rows.ids) == table.rows:
        return [f"weight = {values}"]
    return [
        comment(f"From {table.origin.source!r}. Rows that are not used here are left as zeros."),
        f"weight = {call('torch.zeros', *table.shape, dtype=dtype)}",
        f"weight[{literal(rows.ids)}] = {values}" if len(rows.ids) else "",
    ]
