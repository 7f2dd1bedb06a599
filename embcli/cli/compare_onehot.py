"""embcli compare-onehot"""

from typing import Annotated

from embcli.analysis.examples import example_ids
from embcli.cli.flags.declare import flag, real_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.flags.torch_flags import Device, running_torch
from embcli.cli.inputs.items import ItemFlags, Items, check_stdin, read_batch
from embcli.cli.inputs.items import given as items_given
from embcli.core import limits
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.table import Table
from embcli.core.wording import byte_size
from embcli.output.emit import emit_report
from embcli.reports.onehot_report import OneHotReport


def command(
    source: SourceArgument,
    items: Items = None,
    max_norm: Annotated[
        float | None,
        real_number("--max-norm", "Have nn.Embedding shorten longer rows to this norm.", 0),
    ] = None,
    scale_grad_by_freq: Annotated[
        bool,
        flag("--scale-grad-by-freq", "Have nn.Embedding divide each gradient by its ID's count."),
    ] = False,
    device: Device = "cpu",
    *,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> int:
    """Check that a lookup equals one-hot x linear.

    Computes nn.Embedding(ids), and one_hot(ids) through an nn.Linear that holds the transposed
    table. Compares the values, the gradients and the cost, and explains each difference.
    Exits with 1 if the values differ.

    \b
    Examples:
      embcli compare-onehot samples/tiny.txt 1 2 2 0 --dim 3
      embcli compare-onehot hf:openai-community/gpt2 --text "Hello world"
    """
    check_stdin(source, items, has_default=True)
    if not items:
        items_given(items, item_flags).reject_options()
    table = source_flags.open(source)
    to = output.for_report()
    batch = read_batch(table, items, item_flags) if items else _example(table)
    batch.require_rows("compare-onehot")
    if not len(batch.ids):
        raise EmbcliError(
            "there are no items to compare", "Give some, or none at all for an example."
        )
    _check_size(table, len(batch.ids))
    with running_torch():
        from embcli.nn import onehot
        from embcli.nn.devices import resolve_device
        from embcli.nn.onehot_agreement import judge

        where = resolve_device(device)
    options = onehot.LayerOptions(table.padding_idx, max_norm, scale_grad_by_freq)
    comparison = onehot.compare(table, batch.ids, options, where)
    agreement = judge(comparison, batch.ids, options)
    emit_report(OneHotReport(table, batch.ids, options, comparison, agreement).report(), to)
    return 0 if agreement.equal else 1


def _example(table: Table) -> Batch:
    first, second = example_ids(table, 2)
    return Batch.of(
        [[first, second, second, *([] if table.padding_idx is None else [table.padding_idx])]]
    )


def _check_size(table: Table, count: int) -> None:
    results = f"the two results for {count:,} IDs need {byte_size(8 * count * table.dim)}"
    limits.TORCH_VALUES.check(count * table.dim, results, "Compare fewer IDs at a time.")
    one_hot = (
        f"the one-hot matrix, {count:,} x {table.rows:,}, needs {byte_size(4 * count * table.rows)}"
    )
    limits.ONE_HOT_VALUES.check(count * table.rows, one_hot, "Compare fewer IDs at a time.")
