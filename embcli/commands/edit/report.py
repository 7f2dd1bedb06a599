"""What an edit changed: rows, tensors and files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from embcli.core.escapes import display, visible
from embcli.core.messages import Message
from embcli.core.wording import byte_size, counted, listed, shape_text
from embcli.output.report import Facts, Grid, Heading, Report, Section, TokenColumn, View

if TYPE_CHECKING:
    from embcli.commands.edit.result import EditOutcome, EditResult, RowChange

_ROWS_SHOWN = 12
_SUMMARIES = {
    "added": ("token added", "tokens added"),
    "renamed": ("token renamed", "tokens renamed"),
    "made special": ("token made special", "tokens made special"),
    "reinitialised": ("row reinitialised", "rows reinitialised"),
    "non-finite": ("non-finite row reinitialised", "non-finite rows reinitialised"),
    "had no row": ("missing row made", "missing rows made"),
    "spare": ("spare row added", "spare rows added"),
}
_UNTIED = (
    "The head is now untied: the base ties it to the token table, and the adapter gives the two "
    "different values."
)
_PROOFS = {
    "merge": "the merged values",
    "swap": "the swap",
    "tokens": "token IDs",
    "splits": "text splits",
    "extension": "decoding and lengths",
    "roles": "roles",
    "settings": "settings",
    "files": "tensors and files",
    "check": "no new error",
}


def report(result: EditResult, view: View) -> Report:
    facts = {
        "source": visible(result.source),
        **({"base": visible(result.merged.base)} if result.merged else {}),
        **({"tokenizer": visible(result.swapped.source)} if result.swapped else {}),
        "rows": f"{result.rows_before:,} -> {result.rows_after:,}",
        "size": f"{byte_size(result.bytes_before)} -> {byte_size(result.bytes_after)}",
    }
    sections: list[Section] = [
        Facts(facts),
        *_rows(result.changes, view.full),
        *_skipped(result, view.full),
        *_roles(result),
        *_tensors(result),
        *([_UNTIED] if result.merged and result.merged.untied else []),
        *_files(result),
        *_kept(result),
        *_estimate(result.split_differently),
        *_saving(result),
        *_outcomes("Mended", result.mended),
        *_outcomes("Left as it is", result.left),
        _summary(result),
    ]
    proved = f"Proved: {', '.join(_PROOFS[name] for name in result.proved)}."
    return Report(sections, proved, _grid(result.changes, for_people=False))


def _grid(changes: Sequence[RowChange], for_people: bool) -> Grid:
    def origin(row: RowChange) -> str:
        if not for_people:
            return " ".join(row.made_from)
        usual = "" if row.change == "made special" else "the mean row"
        return " ".join(map(display, row.made_from)) or usual

    return Grid(
        {
            "id": [row.id for row in changes],
            "token": TokenColumn([row.token for row in changes]),
            "change": [row.change for row in changes],
            "from" if for_people else "made_from": list(map(origin, changes)),
        }
    )


def _rows(changes: Sequence[RowChange], full: bool) -> Iterator[Section]:
    named = [row for row in changes if row.change != "spare"]
    shown = named if full else named[:_ROWS_SHOWN]
    if shown:
        yield _grid(shown, for_people=True)
    if len(shown) < len(named):
        yield f"And {len(named) - len(shown):,} more, which TSV and JSON list."


def _skipped(result: EditResult, full: bool) -> Iterator[Section]:
    shown = result.skipped if full else result.skipped[:_ROWS_SHOWN]
    if shown:
        tokens = TokenColumn([each.token for each in shown])
        yield Grid({"skipped": tokens, "because": [each.reason for each in shown]})
    if len(shown) < len(result.skipped):
        yield f"And {len(result.skipped) - len(shown):,} more skipped, which JSON lists."


def _roles(result: EditResult) -> Iterator[Section]:
    if roles := result.roles:
        yield Grid(
            {
                "role": [each.role for each in roles],
                "id": [each.id for each in roles],
                "token": TokenColumn([each.token for each in roles]),
                "was": [display(each.former) if each.former else "none" for each in roles],
            }
        )


def _tensors(result: EditResult) -> Iterator[Section]:
    if tensors := result.tensors:
        yield Grid(
            {
                "tensor": [tensor.name for tensor in tensors],
                "before": [shape_text(tensor.shape_before) for tensor in tensors],
                "after": [shape_text(tensor.shape_after) for tensor in tensors],
                "new rows": [tensor.new_rows for tensor in tensors],
            }
        )


def _files(result: EditResult) -> Iterator[Section]:
    names: dict[str, list[str]] = {
        change: [] for change in ("changed", "new", "copied", "left out")
    }
    for file in result.files:
        names[file.change].append(visible(file.name))
    for change, most in (("changed", 12), ("new", 12), ("copied", 4), ("left out", 12)):
        if names[change]:
            yield f"{change.capitalize()}: {listed(names[change], most)}."


def _kept(result: EditResult) -> Iterator[Section]:
    if swap := result.swapped:
        rest = f" The other {counted(swap.rows_to_train, 'row needs', 'rows need')} training."
        yield (
            f"Kept {counted(swap.rows_kept, 'row')} bit for bit, {swap.kept_by_role:,} of them by "
            f"a special token's role.{rest * bool(swap.rows_to_train)}"
        )


def _estimate(share: float | None) -> Iterator[Section]:
    if share is not None:
        about = f"About {share:.0%}" if share >= 0.01 else "Under 1%"
        yield (
            f"{about} of new documents like the corpus's will split differently. A larger corpus "
            "lowers that."
        )


def _saving(result: EditResult) -> Iterator[Section]:
    if "extension" not in result.proved:
        return
    text = "The corpus is too small to hold text out, so the saving was not measured."
    if held_out := result.held_out:
        change = f"{abs(held_out.saving):.1%} {'more' if held_out.saving < 0 else 'fewer'}"
        text = (
            f"Held-out text takes {change} tokens: "
            f"{held_out.tokens_before:,} -> {held_out.tokens_after:,}."
        )
        if held_out.unknown_before:
            text += f" Unknown tokens: {held_out.unknown_before:,} -> {held_out.unknown_after:,}."
    yield f"{text} The new rows need training."


def _outcomes(title: str, outcomes: Sequence[EditOutcome]) -> Iterator[Section]:
    if outcomes:
        yield Heading(title)
        yield from (f"{each.code}: {Message(each.message).template}." for each in outcomes)


def _summary(result: EditResult) -> str:
    counts = Counter(row.change for row in result.changes)
    parts = [counted(counts[key], *words) for key, words in _SUMMARIES.items() if counts[key]]
    if result.rows_removed:
        parts.insert(0, counted(result.rows_removed, "row removed", "rows removed"))
    if result.swapped:
        parts.insert(0, "the tokenizer swapped")
    if result.merged:
        parts.insert(0, f"the adapter merged into {counted(len(result.merged.tensors), 'tensor')}")
    if result.roles:
        parts.append(counted(len(result.roles), "role set", "roles set"))
    if result.skipped:
        parts.append(counted(len(result.skipped), "token skipped", "tokens skipped"))
    if mended := {outcome.code for outcome in result.mended}:
        parts.append(counted(len(mended), "finding mended", "findings mended"))
    summary = listed(parts, 9) or "nothing changed"
    if result.dry_run:
        return f"A dry run, so nothing was written. The plan: {summary}."
    return f"Wrote {visible(str(result.output))}: {summary}."
