"""A picture of a table, or of some items."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from embcli.analysis.scores import Scores, mean_row
from embcli.commands.plot.colours import check_column
from embcli.commands.plot.kinds import KINDS, Kind, PlotRequest, Point
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import table_summary
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.subjects import for_centring, read_all_subjects
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.opening import table_of
from embcli.commands.shared.options import Force, ItemArguments, Match, RowRanges, SourceArgument
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.scoring import Center, if_random
from embcli.commands.shared.selecting import select_rows
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, reject_unused, require_extra
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.options import OpenOptions, Option, seed_or_default
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted
from embcli.output.records import Records, when_present
from embcli.output.report import Facts, Grid, Report, View
from embcli.storage.outputs import check_output, writing

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import ItemKeywords

__all__ = ["Kind", "PlotResult", "plot"]


@dataclass(frozen=True, eq=False)
class PlotResult(ReportResult):
    """What was drawn. A notebook shows the picture itself."""

    output: str | None
    kind: Kind
    shown: int  # fewer than `total` if the picture shows a sample
    total: int
    _table: Table = field(repr=False)
    _title: str = field(repr=False)
    _image: bytes = field(repr=False)
    explained_variance: Scores | None = when_present()  # pca: the share of each axis
    points: Records[Point] | None = when_present()  # pca
    columns: int | None = when_present()  # heatmap: how many are shown
    marked: dict[str, Ids] | None = when_present()  # norms: the rows of each finding of `check`

    @property
    def image(self) -> bytes:
        """The bytes of the file: a PNG, unless `output` ends in .svg."""
        return self._image

    def render(self, view: View) -> Report:

        return _report(self, self._table, self._title)

    def _repr_html_(self) -> str:
        from base64 import b64encode

        kind = "png" if self._image.startswith(b"\x89PNG") else "svg+xml"
        address = f"data:image/{kind};base64,{b64encode(self._image).decode()}"
        return f'<img src="{address}" width="800">\n{super()._repr_html_()}'


@command(
    ItemOptions,
    OpenOptions,
    uses_metadata=True,
    examples=[
        "embcli plot sample:vectors king cat morning --neighbors 4 -o map.png",
        "embcli plot hf:openai-community/gpt2 --kind norms -o norms.png",
        "embcli plot hf:openai-community/gpt2 --tensor position --kind similarity -o wpe.svg",
    ],
)
def plot(
    source: SourceArgument,
    items: ItemArguments = None,
    *,
    output: Annotated[
        str | os.PathLike[str] | None,
        Option("The picture: a .png or an .svg.", "FILE", required=True),
    ] = None,
    kind: Annotated[Kind, Option("pca, heatmap, norms or similarity.", "KIND")] = "pca",
    neighbors: Annotated[
        int | None, Option("In pca, add each item's nearest rows.", least=1)
    ] = None,
    color_by: Annotated[
        str | None, Option("In pca, colour by a column of `metadata`.", "COLUMN")
    ] = None,
    center: Center = False,
    rows: RowRanges = None,
    match: Match = None,
    force: Force = False,
    **options: "Unpack[ItemKeywords]",
) -> PlotResult:
    """Draw the table, or some items, as PNG or SVG.

    `kind` pca draws a map of the rows, heatmap their values, norms their lengths, and similarity
    their cosines. norms also marks the rows that `check` reports. With no items it draws the whole
    table, or a sample of a large one.

    In Python, `output` may be left out. The picture is in the result's `image`.
    """
    path = None if output is None else Path(output)
    file_format = path.suffix.lower().removeprefix(".") if path else "png"
    if file_format not in ("png", "svg"):
        raise EmbcliError(f"{path} is neither .png nor .svg", "End the name in one of them.")
    given = Items.of(items, options)
    has_items = not given.are_absent
    _check_options(kind, has_items, bool(neighbors), center, rows is not None or match is not None)
    if kind != "pca":
        reject_unused({"color_by": color_by}, f"only {option('kind', 'pca')} has points to colour")
    given.check_available(source, has_default=True)
    if not has_items:
        given.reject_options()
    require_extra("matplotlib", "plot", "plot")
    table = table_of(source, options, seed_is_used=kind in ("pca", "norms"))
    if color_by is not None:
        check_column(table, color_by)
    if path:
        check_output(path, force)
    request = PlotRequest(
        table,
        read_all_subjects(for_centring(table, center), given) if has_items else None,
        select_rows(table, rows, match),
        mean_row(table.matrix) if center else None,
        neighbors or 0,
        seed_or_default(options.get("seed")),
        color_by,
    )
    if not request.total:
        raise EmbcliError(
            "there is nothing to draw", f"Give some items, or a wider {option('match')}."
        )
    drawing = KINDS[kind](request)
    with progress("drawing", None, unit=""):
        from embcli.output.plots import render

        image = render(drawing.picture, file_format)
    if path:
        with writing(force) as outputs:
            outputs.create(path).write(image)
    name, title = str(path) if path else None, drawing.picture.title
    return PlotResult(name, kind, drawing.shown, drawing.total, table, title, image, **drawing.data)


def _check_options(kind: Kind, items: bool, neighbors: bool, center: bool, rows: bool) -> None:
    if neighbors and not (items and kind == "pca"):
        raise EmbcliError(
            f"{option('neighbors')} needs items and {option('kind', 'pca')}",
            "Add them, or leave it out.",
        )
    if center and (kind == "norms" or (kind == "pca" and not neighbors)):
        raise EmbcliError(
            f"{option('center', True)} can have no effect on this {kind} picture", "Leave it out."
        )
    if items and rows and kind != "norms":
        raise EmbcliError(
            f"items and {option('rows')} or {option('match')} exclude one another",
            "Pass one of them.",
        )


def _report(result: "PlotResult", table: Table, title: str) -> Report:
    facts = {"table": table_summary(table), "picture": title}
    for finding, ids in (result.marked or {}).items():
        facts[finding] = f"{counted(len(ids), 'row')} marked"
    done = f"Wrote {result.output}" if result.output else "Drew the picture in memory"
    main = {name: getattr(result, name) for name in ("output", "kind", "shown", "total")}
    return Report(
        [Facts(facts), *if_random(table, "any pattern in this picture means nothing")],
        f"{done} ({byte_size(len(result.image))}).",
        Grid.of_fields(main),
    )
