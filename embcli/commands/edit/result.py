"""What `edit` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from embcli.commands.edit.destination import EditDestination
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.outputs import NewModel
from embcli.commands.edit.plan import ROW_FINDINGS, Plan, Saving
from embcli.commands.edit.weights import changed_tensors
from embcli.commands.shared.audit import Finding
from embcli.commands.shared.results import ReportResult
from embcli.core.escapes import visible
from embcli.core.messages import Message, option
from embcli.output.report import Report, View

_WHY_LEFT = {
    "untrained-added-tokens": "only training mends that",
    "stale-weights": "the new folder has only the weights that are loaded",
    "collapsed": "go back to an earlier checkpoint",
}


class RowChange(NamedTuple):
    id: int  # in the new model
    token: str | None
    change: str  # "renamed", "made special", or why it has a new value, such as "added"
    # The tokens whose rows its value comes from, or its old name. Empty for the mean row.
    made_from: list[str]


class TensorChange(NamedTuple):
    name: str
    dtype: str
    shape_before: list[int]
    shape_after: list[int]
    new_rows: int  # the rows whose values embcli made


class FileChange(NamedTuple):
    name: str
    change: str  # "changed", "new", "copied" or "left out"
    bytes: int | None


class SkippedToken(NamedTuple):
    token: str
    reason: str


class MergedAdapter(NamedTuple):
    base: str
    tensors: list[str]  # those that the adapter changed or brought
    untied: bool  # whether the base's head was tied to its table, and no longer is


class SwappedTokenizer(NamedTuple):
    source: str
    rows_kept: int  # bit for bit
    kept_by_role: int  # of those
    rows_to_train: int


class RoleChange(NamedTuple):
    role: str
    token: str
    id: int
    former: str | None  # the token that had the role


class EditOutcome(NamedTuple):
    code: str  # of the finding
    message: str


@dataclass(frozen=True, eq=False)
class EditResult(ReportResult):
    """What changed, or with `dry_run`, what would."""

    source: str
    output: str | None
    dry_run: bool
    rows_before: int
    rows_after: int
    rows_removed: int
    bytes_before: int
    bytes_after: int
    changes: list[RowChange] = field(repr=False)
    tensors: list[TensorChange]
    files: list[FileChange]
    mended: list[EditOutcome]
    left: list[EditOutcome]  # by `fix`, each with the reason
    # After a trim, the estimated share of new documents of the same kind that split differently.
    split_differently: float | None
    roles: list[RoleChange]
    skipped: list[SkippedToken]
    proved: list[
        str
    ]  # of "tokens", "splits", "settings", "files", "check", "merge" and "extension"
    merged: MergedAdapter | None
    swapped: SwappedTokenizer | None
    held_out: Saving | None  # after an extension, unless its corpus was too small to spare any

    def render(self, view: View) -> Report:
        from embcli.commands.edit import report as edit_report

        return edit_report.report(self, view)


def describe(
    model: EditableModel,
    plan: Plan,
    new: NewModel,
    destination: EditDestination | None,
    dry_run: bool,
    findings: Sequence[Finding],
    proved: list[str],
) -> EditResult:
    name_of = destination.name_of if destination else lambda file: file.name
    swapped = {change.id: change for change in _swapped_rows(model, plan)}
    tensors = model.original.token_tensors.each if model.swap else changed_tensors(model, plan)
    return EditResult(
        model.name,
        str(destination.path) if destination else None,
        dry_run,
        model.original.token_tensors.rows,
        plan.rows,
        0 if plan.kept is None else plan.old_rows - int((plan.kept < plan.old_rows).sum()),
        new.old_size,
        sum(file.size for file in new.files),
        sorted([*swapped.values(), *_row_changes(model, plan)], key=lambda change: change.id),
        [
            TensorChange(
                tensor.name,
                tensor.stored.dtype,
                list(tensor.stored.shape),
                list(tensor.shape_after(plan)),
                len({*plan.starts[tensor.name], *swapped}),
            )
            for tensor in tensors
        ],
        [
            *(FileChange(name_of(file), file.action, file.size) for file in new.files),
            *(FileChange(name, "left out", None) for name in new.left_out),
        ],
        [EditOutcome(each.code, Message(each.text)) for each in plan.repairs if each.is_mended],
        list(_left(plan, findings)),
        plan.resplit_share,
        [RoleChange(name, each.token, each.id, each.former) for name, each in plan.roles.items()],
        [SkippedToken(*each) for each in plan.skipped.items()],
        proved,
        model.merge and MergedAdapter(model.merge.base, [*model.merge.tensors], model.merge.unties),
        _swapped(model, plan),
        plan.extension.held_out if plan.extension else None,
    )


def _row_changes(model: EditableModel, plan: Plan) -> Iterator[RowChange]:
    old_tokens, old_names = model.vocabulary.tokens, {new: old for old, new in plan.renames.items()}
    starts = {i: start for each in [*plan.starts.values()][::-1] for i, start in each.items()}
    for token_id, entry in plan.entries.items():
        if entry.content in old_names:
            yield RowChange(token_id, entry.content, "renamed", [old_names[entry.content]])
        elif token_id not in starts:
            yield RowChange(token_id, entry.content, "made special", [])
    for token_id, start in starts.items():
        token = plan.tokens[token_id] if token_id < len(plan.tokens) else None
        pieces = [old_tokens[piece] or "" for piece in start.pieces]
        yield RowChange(token_id, token, start.reason, pieces)


def _swapped_rows(model: EditableModel, plan: Plan) -> Iterator[RowChange]:
    """The rows that a swap makes, and that no later step removes or makes again."""
    if swap := model.swap:
        old_tokens, table = (
            swap.original.vocabulary.tokens,
            swap.original.token_tensors.each[0].name,
        )
        for row, start in swap.plan.starts[table].items():
            if (token_id := plan.new_id(row)) is not None and token_id not in plan.starts[table]:
                token = plan.tokens[token_id] if token_id < len(plan.tokens) else None
                pieces = [old_tokens[piece] or "" for piece in start.pieces]
                yield RowChange(token_id, token, start.reason, pieces)


def _swapped(model: EditableModel, plan: Plan) -> SwappedTokenizer | None:
    if not (swap := model.swap):
        return None
    table = swap.original.token_tensors.each[0].name
    ids = {
        row: plan.new_id(row) for row in range(swap.plan.rows) if row not in swap.plan.starts[table]
    }
    kept = {row for row, each in ids.items() if each is not None and each not in plan.starts[table]}
    others = sum(token is not None for token in plan.tokens) - len(kept)
    name = swap.tokenizer.vocabulary.name
    return SwappedTokenizer(name, len(kept), len(kept.intersection(swap.by_role)), others)


def _left(plan: Plan, findings: Sequence[Finding]) -> Iterator[EditOutcome]:
    yield from (EditOutcome(r.code, Message(r.text)) for r in plan.repairs if not r.is_mended)
    handled = {(repair.code, repair.tensor) for repair in plan.repairs}
    padding = [each.value for each in plan.setting_changes if each.path[-1] == "pad_token_id"]
    for finding in findings:
        if finding.code == "zero-rows" and finding.ids.tolist() == padding[:1]:
            continue  # It is the padding row, now that the padding ID is right.
        is_handled = handled & {(finding.code, None), (finding.code, finding.tensor)}
        if is_handled or finding.severity == "note":
            continue
        why = _WHY_LEFT.get(finding.code, "no repair is safe")
        if finding.code in ROW_FINDINGS and finding.code not in _WHY_LEFT:
            again = option("reinit_finding", finding.code)
            why = f"that may be by design, so only {again} starts them again"
        if finding.code in ROW_FINDINGS and finding.tensor not in plan.starts:
            why = "its rows do not belong to tokens"
        where = (
            f"in {visible(finding.tensor)}, "
            if finding.code in ROW_FINDINGS and finding.tensor
            else ""
        )
        yield EditOutcome(finding.code, Message(f"{where}{finding.message}; {why}"))
