"""embcli convert"""

from embcli.cli.flags.declare import keywords
from embcli.cli.flags.output_flags import ReportFlags
from embcli.cli.flags.row_flags import RowFlags
from embcli.cli.flags.save_flags import SaveFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.convert.command import convert
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    *,
    save: SaveFlags,
    row_flags: RowFlags,
    source_flags: SourceFlags,
    output: ReportFlags,
) -> None:
    """Write a table, or some of its rows, in another format.

    The suffixes .safetensors, .vec, .npy and .pt name their format. A token that the format cannot
    hold is an error. Selected rows are numbered again from 0.

    \b
    Examples:
      embcli convert sample:vectors -o vectors.safetensors
      embcli convert sample:vectors --rows 0:10 --to glove -o ten.txt
      embcli convert hf:openai-community/gpt2 --dtype float16 -o gpt2.npy
    """
    to = output.for_report()
    emit(convert(source, **keywords(save, row_flags, source_flags)), to)
