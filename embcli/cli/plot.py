"""embcli plot"""

from pathlib import Path
from typing import Annotated

from embcli.cli.flags.declare import keywords, value, whole_number
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import Force, ReportFlags
from embcli.cli.flags.row_flags import RowFlags
from embcli.cli.flags.score_flags import Center
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.plot.command import Kind, plot
from embcli.commands.shared.items.given import Written
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    items: ItemArguments = None,
    *,
    path: Annotated[Path, value("--output", "FILE", "The picture: a .png or an .svg.", "-o")],
    kind: Annotated[Kind, value("--kind", "KIND", "pca, heatmap, norms or similarity.")] = "pca",
    neighbors: Annotated[
        int | None, whole_number("--neighbors", "In pca, add each item's nearest rows.")
    ] = None,
    color_by: Annotated[
        str | None, value("--color-by", "COLUMN", "In pca, colour by a column of --metadata.")
    ] = None,
    center: Center = False,
    row_flags: RowFlags,
    force: Force = False,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: ReportFlags,
) -> None:
    """Draw the table, or some items, as PNG or SVG.

    --kind pca draws a map of the rows, heatmap their values, norms their lengths, and similarity
    their cosines. norms also marks the rows that `check` reports. With no items it draws the whole
    table, or a sample of a large one.

    \b
    Examples:
      embcli plot sample:vectors king cat morning --neighbors 4 -o map.png
      embcli plot hf:openai-community/gpt2 --kind norms -o norms.png
      embcli plot hf:openai-community/gpt2 --tensor position \\
        --kind similarity -o wpe.svg
    """
    to = output.for_report()
    result = plot(
        source,
        Written.of(items),
        output=path,
        kind=kind,
        neighbors=neighbors,
        color_by=color_by,
        center=center,
        force=force,
        **keywords(row_flags, item_flags, source_flags),
    )
    emit(result, to)
