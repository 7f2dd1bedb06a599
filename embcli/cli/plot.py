"""embcli plot"""

from pathlib import Path
from typing import Annotated

from embcli.analysis.scores import mean_row
from embcli.cli.flags.declare import value, whole_number
from embcli.cli.flags.output_flags import Force, ReportFlags
from embcli.cli.flags.row_flags import RowFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.inputs.items import ItemFlags, Items, check_stdin
from embcli.cli.inputs.items import given as items_given
from embcli.cli.inputs.subjects import Center, read_all_subjects
from embcli.cli.plot_kinds import KINDS, Kind, Request
from embcli.core.errors import EmbcliError, require_extra
from embcli.core.notices import progress
from embcli.core.options import seed_or_default
from embcli.core.wording import byte_size, counted
from embcli.output.emit import emit_report
from embcli.output.report import Facts, Grid, OldReport
from embcli.reports.describe import table_summary
from embcli.storage.outputs import check_output, writing


def command(
    source: SourceArgument,
    items: Items = None,
    *,
    path: Annotated[Path, value("--output", "FILE", "The picture: a .png or an .svg.", "-o")],
    kind: Annotated[Kind, value("--kind", "KIND", "pca, heatmap, norms or similarity.")] = "pca",
    neighbors: Annotated[
        int | None, whole_number("--neighbors", "In pca, add each item's nearest rows.")
    ] = None,
    center: Center = False,
    row_flags: RowFlags,
    force: Force = False,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: ReportFlags,
) -> None:
    """Draw the table, or some items, as PNG or SVG.

    pca is a map of the rows, heatmap shows their values, norms their lengths with what check finds,
    and similarity their cosines. With no items it draws the table, or a sample of a large one.

    \b
    Examples:
      embcli plot samples/vectors.txt king cat morning --neighbors 4 -o map.png
      embcli plot hf:openai-community/gpt2 --kind norms -o norms.png
      embcli plot hf:openai-community/gpt2 --tensor position --kind similarity -o wpe.svg
    """
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in ("png", "svg"):
        raise EmbcliError(f"{path} is neither .png nor .svg", "End the name in one of them.")
    _check_options(kind, bool(items), bool(neighbors), center, row_flags != RowFlags())
    check_stdin(source, items, has_default=True)
    if not items:
        items_given(items, item_flags).reject_options()
    require_extra("matplotlib", "plot", "plot")
    table = source_flags.open(source, seed_is_used=kind in ("pca", "norms"))
    to = output.for_report()
    check_output(path, force)
    request = Request(
        table,
        read_all_subjects(table, items, item_flags) if items else None,
        row_flags.ids(table),
        mean_row(table.matrix) if center else None,
        neighbors or 0,
        seed_or_default(source_flags.seed),
    )
    if not request.total:
        raise EmbcliError("there is nothing to draw", "Give some items, or a wider --match.")
    drawing = KINDS[kind](request)
    with progress("drawing", None, unit=""):
        from embcli.output.plots import render

        picture = render(drawing.picture, file_format)
    with writing(force) as outputs:
        outputs.create(path).write(picture)
    data = {"output": str(path), "kind": kind, "shown": drawing.shown, "total": drawing.total}
    facts = {"table": table_summary(table), "picture": drawing.picture.title}
    for code, ids in drawing.data.get("marked", {}).items():
        facts[code] = f"{counted(len(ids), 'row')} marked"
    verdict = f"Wrote {path} ({byte_size(len(picture))})."
    main = Grid.of_fields(data)
    emit_report(OldReport([Facts(facts)], verdict, {**data, **drawing.data}, main), to)


def _check_options(kind: Kind, items: bool, neighbors: bool, center: bool, rows: bool) -> None:
    if neighbors and not (items and kind == "pca"):
        raise EmbcliError("--neighbors needs items and --kind pca", "Add them, or leave it out.")
    if center and (kind == "norms" or (kind == "pca" and not neighbors)):
        raise EmbcliError(f"--center can have no effect on this {kind} picture", "Leave it out.")
    if items and rows and kind != "norms":
        raise EmbcliError("items and --rows or --match exclude one another", "Pass one of them.")
