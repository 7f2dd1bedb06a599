"""The PyTorch program that `padding --code` prints."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from embcli.commands.padding.result import OPTIMIZER_CLASSES
from embcli.commands.shared.programs.script import Script, call, comment, literal
from embcli.commands.shared.programs.start import (
    ProgramStart,
    ids_tensor,
    layer_keywords,
    script_with_embedding,
    token_comments,
)
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.core.wording import shape_text


def program(
    start: ProgramStart,
    ids: Ids,
    mask: NDArray[np.bool_],
    step: tuple[str, float, float],
    lstm: tuple[int, int],
    parts: Collection[str],
) -> Script:
    """`step` is the optimiser, its rate and its decay. `lstm` is the hidden size and the seed."""
    table, script = start.table, script_with_embedding(start)
    if table.dtype in ("float16", "bfloat16"):
        script.add("embedding.float()  # 16 bits would round a small training step away")
    is_plain = np.array_equal(mask, ids != table.padding_idx)
    written = f"torch.tensor({literal(mask)}).bool()"
    script.add(
        token_comments(table, Batch.of(ids.tolist())),
        f"ids = {ids_tensor(ids)}",
        f"mask = {f'ids != {table.padding_idx}' if is_plain else written}  # False at the padding",
        f'print("padding row", embedding.weight[{table.padding_idx}])' if "row" in parts else "",
        f"output = embedding(ids)  # {shape_text((*ids.shape, table.dim))}",
        "print(output)" if "batch" in parts else "",
    )
    if "gradient" in parts or "step" in parts:
        _add_training(script, table, step if "step" in parts else None)
    if "mean" in parts:
        script.add(
            comment("Without the mask, even a zero row counts in the divisor."),
            "total = output.masked_fill(~mask.unsqueeze(-1), 0).sum(dim=1)",
            "masked_mean = total / mask.sum(dim=1, keepdim=True).clamp(min=1)",
            "unmasked_mean = output.mean(dim=1)",
            'print("mean with and without the mask", masked_mean, unmasked_mean, sep="\\n")',
        )
    if "sparse" in parts:
        script.add(
            comment("A sparse gradient has one entry for each lookup, and none for padding."),
            "embedding.sparse = True",
            "embedding(ids).sum().backward()",
            "print(embedding.weight.grad)",
        )
    if "lstm" in parts:
        _add_lstm(script, table.dim, *lstm)
    return script


def _add_training(script: Script, table: Table, step: tuple[str, float, float] | None) -> None:
    keywords = {"padding_idx": "padding_idx", **layer_keywords(table)}
    lines = [
        comment("padding_idx keeps the gradient away from its row."),
        "used = ids.unique()",
        f"for padding_idx in ({table.padding_idx}, None):",
        "    weight = embedding.weight.detach().clone()",
        "    layer = " + call("nn.Embedding.from_pretrained", "weight", "freeze=False", **keywords),
        "    layer(ids).sum().backward()",
        '    print(f"{padding_idx=}: gradient of rows {used}", layer.weight.grad[used, 0])',
    ]
    if step:
        name, rate, decay = step
        optimizer = f"torch.optim.{OPTIMIZER_CLASSES[name]}"
        lines += [
            f"    {call(optimizer, 'layer.parameters()', lr=rate, weight_decay=decay)}.step()",
            '    print("after one step", layer.weight[used], sep="\\n")',
        ]
    script.add(*lines)


def _add_lstm(script: Script, dim: int, hidden: int, seed: int) -> None:
    script.need("from torch.nn.utils import rnn")
    script.add(
        comment("An LSTM reads the padding like any other item, unless the batch is packed."),
        f"torch.manual_seed({seed})",
        f"lstm = nn.LSTM({dim}, {hidden}, batch_first=True, bidirectional=True).to(output.dtype)",
        "sequences = [vectors[real] for vectors, real in zip(output, mask)]",
        "alone = torch.cat([lstm(sequence)[0] for sequence in sequences])",
        "padded = lstm(output)[0][mask]",
        "on_the_right = rnn.pad_sequence(sequences, batch_first=True)  # as packing expects",
        "packed = rnn.pack_padded_sequence(on_the_right, mask.sum(1), True, enforce_sorted=False)",
        "packed = torch.cat(rnn.unpack_sequence(lstm(packed)[0]))",
        "padded_max_diff = (padded - alone).abs().max().item()",
        "packed_max_diff = (packed - alone).abs().max().item()",
        'print(f"{padded_max_diff=} {packed_max_diff=}")',
    )
