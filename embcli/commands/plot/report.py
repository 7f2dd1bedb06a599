"""The short report that goes with a picture."""

from typing import TYPE_CHECKING

from embcli.commands.neighbors.report import if_random
from embcli.commands.shared.describe import table_summary
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted
from embcli.output.report import Facts, Grid, Report

if TYPE_CHECKING:
    from embcli.commands.plot.command import PlotResult


def report(result: "PlotResult", table: Table, title: str) -> Report:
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
