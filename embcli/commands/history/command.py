"""Follow a table through the checkpoints of a training run."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from embcli.analysis.diff import Diff, DiffSettings, compare
from embcli.analysis.diff.changes import State
from embcli.analysis.diff.matching import By, match_rows
from embcli.commands.diff.result import ChangedRow, result_of
from embcli.commands.history.following import Followed
from embcli.commands.history.result import FollowedRow, HistoryResult, HistoryStep
from embcli.commands.shared.calls import command
from embcli.commands.shared.opening import SourceLike
from embcli.commands.shared.options import Match, RowRanges
from embcli.commands.shared.two_sources import (
    MatchBy,
    OnlyAdded,
    RemoveDrift,
    RowChoice,
    Side,
    Tolerance,
    Top,
    reject_unused_options,
    with_tokens,
)
from embcli.core.errors import EmbcliError, require_extra
from embcli.core.notices import progress
from embcli.core.options import Argument, OpenOptions, Option, seed_or_default
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.urls import shown_name
from embcli.core.vocab import Vocab
from embcli.output.records import Records
from embcli.output.report import Grid, TokenColumn
from embcli.sources.checkpoints import Checkpoint, in_order
from embcli.sources.models.inventory import loads_tied
from embcli.storage.outputs import check_output, writing

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

__all__ = ["By", "HistoryResult", "history"]

_COUNTS = ("equal", "matched", "identical", "scaled", "changed", "added", "removed", "moved")
_FIGURES = ("scale_factor", "max_difference", "same_space", "drift_share")


@command(
    OpenOptions,
    examples=[
        "embcli build sample:vocab -o 0.safetensors",
        "embcli train 0.safetensors sample:tagged --epochs 1 -o 1.safetensors",
        "embcli history 0.safetensors 1.safetensors --match '^(cat|dog)$'",
    ],
)
def history(
    checkpoints: Annotated[
        "SourceLike | Iterable[SourceLike]",
        Argument("A run's folder, or a list of checkpoints.", "RUN...", many=True),
    ],
    *more: SourceLike,
    by: MatchBy = None,
    atol: Tolerance = 0.0,
    top: Top = 10,
    remove_drift: RemoveDrift = False,
    rows: RowRanges = None,
    match: Match = None,
    added: OnlyAdded = False,
    plot: Annotated[
        str | os.PathLike[str] | None, Option("Draw it, as .png or .svg.", "FILE")
    ] = None,
    force: bool = False,
    **options: "Unpack[SourceKeywords]",
) -> HistoryResult:
    """Follow a table through the checkpoints of a training run.

    Compares each checkpoint with the next, in the order of their step numbers. Rows of the last one
    that `rows`, `match` or `added` choose get one line each, which shows when they began to train.
    """
    is_list = isinstance(checkpoints, list | tuple | Iterator)
    sources = [*(checkpoints if is_list else [checkpoints]), *more]  # type: ignore[misc]
    run = in_order(sources, options.get("no_cache", False))
    if len(run) < 2:
        for only in run:
            # Raise the error for a name that is not a source at all.
            Side(only.source, options).open()
        raise EmbcliError(
            f"history needs two checkpoints or more, and found {len(run)}",
            "Name a folder that holds checkpoint-50, checkpoint-100 and so on, or list them.",
        )
    path = None if plot is None else _plot_path(plot, force)
    settings = DiffSettings(atol, remove_drift, seed_or_default(options.get("seed")))
    result = _follow(run, by, settings, top, RowChoice(rows, match, added), options)
    if path is None:
        return result
    with progress("drawing", None, unit=""):
        from embcli.commands.history.report import picture
        from embcli.output.plots import render

        image = render(picture(result), path.suffix.lower()[1:])
    with writing(force) as outputs:
        outputs.create(path).write(image)
    return replace(result, plot=str(path))


def _plot_path(plot: str | os.PathLike[str], force: bool) -> Path:
    path = Path(plot)
    if path.suffix.lower() not in (".png", ".svg"):
        raise EmbcliError(f"{path} is neither .png nor .svg", "End the name in one of them.")
    require_extra("matplotlib", "plot", "drawing")
    check_output(path, force)
    return path


def _follow(
    run: list[Checkpoint],
    by: By | None,
    settings: DiffSettings,
    top: int,
    choice: RowChoice,
    options: Any,
) -> HistoryResult:
    """Goes from the last checkpoint to the first, with two open at a time."""
    sides = [Side(checkpoint.source, options) for checkpoint in run]
    b, steps = sides[-1].open(), list[HistoryStep]()
    summary = f"{b.rows:,} x {b.dim:,} {b.dtype}"
    summary += f", {b.origin.tensor}" if len(b.contents.tensors) > 1 else ""
    followed, tokens = Followed(np.empty(0, np.int64)), TokenColumn([])
    if choice.is_given:
        followed, tokens = _chosen_rows(sides[0].open(), b, by, choice)
    with progress("comparing checkpoints", len(run) - 1, "steps") as advance:
        for place in reversed(range(1, len(run))):
            a = sides[place - 1].open()
            whole = match_rows(a, b, by)
            chosen = followed.rows_in(whole) if choice.is_given else whole
            found = compare(a, b, whole, chosen, settings)
            followed.step_back(found, chosen.pairs(a.matrix, b.matrix), _is_head(b))
            names = [_name(run, at) for at in (place - 1, place)]
            steps.insert(0, _step(names, run[place].step, a, b, found, settings, top))
            if isinstance(run[place].source, str) and b.source:
                b.source.close()
            b = a
            advance(1)
    reject_unused_options(sides, options)
    names = [_name(run, place) for place in range(len(run))]
    columns: dict[str, Any] = {
        "id": followed.ids,
        "token": tokens,
        "began": [None if step is None else names[step + 1] for step in followed.first_steps()],
        "distances": followed.distances(),
    }
    rows = Records[FollowedRow](Grid(columns), FollowedRow)
    return HistoryResult(
        names,
        steps,
        rows,
        settings.remove_drift,
        None,
        summary,
        followed.may_hide_drift,
        b.holds_items,
    )


def _is_head(table: Table) -> bool:
    role, name = table.origin.role, str(table.origin.tensor)
    is_stored = role == "token" and name in table.contents.tensors
    return role == "head" or (is_stored and bool(loads_tied(table.contents, name)))


def _chosen_rows(
    first: Table, last: Table, by: By | None, choice: RowChoice
) -> tuple[Followed, TokenColumn]:
    """Compares with the first checkpoint, so that rows added at any step count as added."""
    chosen = choice.of(first, last, match_rows(first, last, by))
    ids = np.union1d(chosen.ids_b, chosen.added)
    if not len(ids):
        raise EmbcliError(
            f"the chosen rows are not in the last checkpoint, {last.origin.source}",
            "End the list at a checkpoint that has them.",
        )
    return Followed(ids), _detached(TokenColumn.of(with_tokens(first, last).vocab, ids))


def _name(run: list[Checkpoint], place: int) -> str:
    source = run[place].source
    return shown_name(source) if isinstance(source, str) else f"checkpoint {place}"


def _step(
    names: list[str],
    number: int | None,
    a: Table,
    b: Table,
    found: Diff,
    settings: DiffSettings,
    top: int,
) -> HistoryStep:
    result, changes = result_of(a, b, found, settings, top, selected=False), found.changes
    distances = changes.distances[changes.states == State.CHANGED] if changes else np.empty(0)
    columns = result.top.grid.columns
    top_rows = {**columns, "token": _detached(columns["token"])}
    return HistoryStep(
        a=names[0],
        b=names[1],
        step=number,
        **{name: getattr(result, name) for name in (*_COUNTS, *_FIGURES)},
        median_distance=float(np.median(distances)) if len(distances) else None,
        max_distance=float(distances.max()) if len(distances) else None,
        top=Records(Grid(top_rows), ChangedRow),
    )


def _detached(tokens: Any) -> TokenColumn:
    """The tokens without their vocabulary, so that each checkpoint's can be freed."""
    vocab: Vocab = tokens.vocab
    literal = vocab.literal_ids.intersection(tokens.ids)
    spelling = Vocab(TokenList(), literal_ids=literal, declared_spelling=vocab.spelling)
    return TokenColumn(tokens.stored, spelling, tokens.ids)
