"""The program of `trace`. Its `output` is that of the last stage."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from embcli.commands.shared.programs.script import Script, call, comment, literal
from embcli.commands.shared.programs.start import (
    Drawn,
    InFile,
    ProgramStart,
    ids_tensor,
    script_with_embedding,
    token_comments,
)
from embcli.core import dtypes
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids, Values

if TYPE_CHECKING:
    from embcli.commands.trace.stages import EncoderShape
    from embcli.nn.tagger_shape import TaggerShape


def tagger(
    start: ProgramStart,
    batch: Batch,
    ids: Ids,
    is_real: NDArray[np.bool_],
    shape: TaggerShape,
    seed_or_weights: int | Mapping[str, Values],
) -> Script:
    script, dim = script_with_embedding(start), shape.dim
    options = {"batch_first": True, "bidirectional": shape.bidirectional}
    lstm = call("nn.LSTM", dim, dim, shape.layers, **options)
    layers = [f"lstm = {lstm}", f"linear = nn.Linear({shape.output_width}, {shape.tags})"]
    if isinstance(seed_or_weights, int):
        dtype = dtypes.computing_dtype(start.table.dtype)
        script.add(_seeding(start, seed_or_weights), *layers, _cast(dtype, "lstm", "linear"))
    else:
        dtype = dtypes.value_type(start.table.dtype).name
        is_narrow = start.table.dtype in ("float16", "bfloat16")
        cast = "embedding.float()" if is_narrow else _cast(dtype, "lstm", "linear")
        script.add(*layers, cast, *_trained_weights(script, start, seed_or_weights))
    script.add(*_looked_up(start, batch, ids, is_real))
    if is_real.all():
        reading = ["states, _ = lstm(vectors)  # each item, together with those read before it"]
    else:
        script.need("from torch.nn.utils import rnn")
        reading = [
            comment("Packing keeps the padding away from the LSTM."),
            f"lengths = {literal(is_real.sum(axis=1))}",
            "packed = rnn.pack_padded_sequence(vectors, lengths, True, enforce_sorted=False)",
            "states, _ = rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True)",
        ]
    script.add(*reading, "output = linear(states)  # a score for each tag", "print(output)")
    return script


def transformer(
    start: ProgramStart,
    batch: Batch,
    ids: Ids,
    is_real: NDArray[np.bool_],
    shape: EncoderShape,
    seed: int,
) -> Script:
    script, dim = script_with_embedding(start), shape.dim
    script.add(
        _seeding(start, seed),
        "layers = nn.ModuleList(",
        f"    nn.TransformerEncoderLayer({dim}, {shape.heads}, {4 * dim}, batch_first=True)",
        f"    for _ in range({shape.layers})",
        ").eval()  # turns dropout off",
        _cast(dtypes.computing_dtype(start.table.dtype), "layers"),
    )
    script.add(*_looked_up(start, batch, ids, is_real))
    script.add(
        comment("Attention has no sense of order, so each position adds a vector of its own."),
        f"columns = torch.arange({dim}, dtype=torch.float64)",
        f"rates = 10_000 ** ((columns - columns % 2) / {dim})",
        f"angles = torch.arange({is_real.shape[1]})[:, None] / rates",
        "positions = torch.where(columns % 2 == 0, angles.sin(), angles.cos())",
        f"output = vectors * {dim} ** 0.5 + positions.to(vectors.dtype)",
    )
    script.add(
        f"is_padding = torch.tensor({literal(~is_real)}).bool()",
        "with torch.no_grad():",
        "    for layer in layers:",
        "        output = layer(output, src_key_padding_mask=is_padding)",
        "print(output)",
    )
    return script


def _looked_up(
    start: ProgramStart, batch: Batch, ids: Ids, is_real: NDArray[np.bool_]
) -> list[str]:
    return [
        token_comments(start.table, batch),
        f"ids = {ids_tensor(ids.reshape(is_real.shape))}",
        "vectors = embedding(ids)  # the same row wherever an ID appears",
    ]


def _seeding(start: ProgramStart, seed: int) -> str:
    """Seed torch so that the layers' weights are generated after a new table's, as in embcli."""
    table = start.table
    if isinstance(start.weights, Drawn) and seed == table.origin.seed:
        return ""
    skip = f"\nnn.Embedding({table.rows}, {table.dim})  # uses up the table's random numbers"
    return f"torch.manual_seed({seed}){skip if table.is_fresh else ''}"


def _cast(dtype: str, *layers: str) -> str:
    if dtype == "float32":
        return ""
    return "\n".join(f"{layer}.to(torch.{dtype})" for layer in layers)


def _trained_weights(
    script: Script, start: ProgramStart, weights: Mapping[str, Values]
) -> list[str]:
    model = 'model = nn.ModuleDict({"lstm": lstm, "linear": linear})'
    if isinstance(start.weights, InFile):
        script.need("from safetensors.torch import load_file")
        trained = '{name: saved["tagger." + name] for name in model.state_dict()}'
        return [model, "saved = load_file(path)", f"model.load_state_dict({trained})"]
    entries = [
        f"    {name!r}: torch.tensor({literal(values, '    ')}, dtype=torch.{values.dtype}),"
        for name, values in weights.items()
    ]
    return [model, "model.load_state_dict({", *entries, "})"]
