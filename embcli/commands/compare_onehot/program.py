"""The PyTorch program that `compare-onehot --code` prints."""

from embcli.commands.shared.programs.script import Script, comment
from embcli.commands.shared.programs.start import (
    ProgramStart,
    ids_tensor,
    script_with_embedding,
    token_comments,
)
from embcli.core.batch import Batch


def program(start: ProgramStart, batch: Batch, gradient: bool) -> Script:
    table, script = start.table, script_with_embedding(start)
    script.add(
        comment("A linear layer with the same weights. It stores them transposed."),
        f"linear = nn.Linear({table.rows}, {table.dim}, bias=False)",
        "linear.weight = nn.Parameter(embedding.weight.detach().T.clone())",
    )
    script.add(
        token_comments(table, batch),
        f"ids = {ids_tensor(batch.ids)}",
        f"one_hot = nn.functional.one_hot(ids, {table.rows}).to(linear.weight.dtype)",
        "output = embedding(ids)  # copies the rows",
        "onehot_output = linear(one_hot)  # multiplies every row by 0 or 1, and adds them up",
        "print(output)",
        'print("equal:", torch.equal(output, onehot_output))',
    )
    if gradient:
        script.add(
            "output.sum().backward()",
            "onehot_output.sum().backward()",
            "used = ids.unique()",
            'print("gradient by lookup ", embedding.weight.grad[used, 0])',
            'print("gradient by one-hot", linear.weight.grad.T[used, 0])',
        )
    return script
