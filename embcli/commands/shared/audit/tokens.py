"""Faults between tokens and rows: one without the other, repeats, padding, and added tokens."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.shared.audit.findings import Finding, check
from embcli.commands.shared.audit.subject import Subject
from embcli.commands.shared.audit.template import template_ids
from embcli.core.dtypes import Ids
from embcli.core.escapes import quoted
from embcli.core.wording import counted
from embcli.sources.word_order import is_ordinary_token, misfit_advice


@check(
    "tokens-beyond-table",
    "error",
    "Resize the table, as model.resize_token_embeddings(len(tokenizer)) does, "
    "or use the tokenizer that it was trained with.",
    item_advice="Export the keys and the vectors again, together.",
    scope="main table",
)
def tokens_beyond_table(subject: Subject) -> Iterator[Finding]:
    rows = subject.table.rows

    def wording(ids: Ids) -> str:
        tokens = counted(len(ids), "token has", "tokens have")
        return f"{tokens} no row: the table ends at ID {rows - 1}"

    if len(beyond := rows + np.flatnonzero(subject.token_stats.has_token[rows:])):
        yield Finding(beyond, wording, advice=misfit_advice(subject.table) or "")


@check(
    "rows-without-token",
    "note",
    "Usual where a table is rounded up in size. Never generate these IDs.",
    item_advice="Give each row a key, or it cannot be looked up by name.",
    scope="main table",
)
def rows_without_token(subject: Subject) -> Iterator[Finding]:
    table = subject.table
    if len(table.vocab) and len(
        bare := np.flatnonzero(~subject.token_stats.has_token[: table.rows])
    ):
        yield Finding(
            bare,
            lambda ids: f"{counted(len(ids), 'row has', 'rows have')} no token",
            advice=misfit_advice(table) or "",
        )


@check(
    "duplicate-tokens",
    "warning",
    "Text reaches only one ID of each. Rename or remove the others.",
    item_advice="A key finds only one row. Remove the repeats, or choose another key column.",
    scope="main table",
)
def duplicate_tokens(subject: Subject) -> Iterator[Finding]:
    groups, noun = subject.token_stats.repeated, "key" if subject.table.holds_items else "token"

    def wording(ids: Ids) -> str:
        tokens = counted(len(groups.holding(ids).sizes), f"{noun} appears", f"{noun}s appear")
        return f"{tokens} more than once, at {counted(len(ids), 'ID')}"

    if len(groups.sizes):
        yield Finding(np.sort(groups.members), wording, {"groups": groups})


@check(
    "padding-is-word",
    "warning",
    "A padding row gets no gradient, and is masked. Give padding a row of its own, and number the "
    "words after it.",
    scope="main table",
    item_advice="Give padding a row of its own, or that item is ignored wherever padding is.",
)
def padding_is_word(subject: Subject) -> Iterator[Finding]:
    table, row = subject.table, subject.table.padding_idx
    if row is None and _first_row_pads(subject):
        word = quoted(table.vocab.token(0) or "")
        text = f"{word} never trained: it has the only zero row, as padding_idx=0 leaves it"
        yield Finding(np.array([0]), text, advice=misfit_advice(table) or "")
    if row is None or not is_ordinary_token(table.vocab, row):
        return
    text = table.vocab.readable(table.vocab.token(row) or "", row)
    # Many configurations name a padding ID that their layer ignores, and it falls on some mark.
    if "model_type" in table.contents.config and not (
        text.strip().isalpha() or subject.value_stats.zero[row]
    ):
        return
    message = f"{quoted(text)} never trains: its row pads, according to {table.padding.origin}"
    yield Finding(np.array([row]), message, advice=misfit_advice(table) or "")


def _first_row_pads(subject: Subject) -> bool:
    """A state dict does not keep padding_idx, so only the row's values show it."""
    table = subject.table
    return (
        table.contents.format == "torch"
        and is_ordinary_token(table.vocab, 0)
        and np.flatnonzero(subject.value_stats.norms == 0).tolist() == [0]
    )


@check(
    "padding-not-zero",
    "note",
    "Usual in a pretrained table. Mask padding when you pool.",
    scope="main table",
)
def padding_not_zero(subject: Subject) -> Iterator[Finding]:
    row = subject.table.padding_idx
    if row is None or subject.table.is_fresh:  # A fresh table's padding row is always zero.
        return
    if (norm := subject.value_stats.norms[row]) > 0:
        yield Finding(np.array([row]), f"the padding row has norm {norm:.4g}")


@check(
    "padding-is-eos",
    "note",
    "Mask labels by position, not by ID, or the model never learns to stop.",
    scope="main table",
)
def padding_is_eos(subject: Subject) -> Iterator[Finding]:
    row = subject.table.padding_idx
    if row is not None and row == subject.table.vocab.end_id:
        yield Finding(np.array([row]), "the padding token is also the end token")


_TRAIN_THE_TABLE = (
    "Train on data that holds these tokens, with the table unfrozen. With PEFT, name them in "
    "trainable_token_indices, or put the table and the head in modules_to_save."
)
_TRAIN_THE_HEAD = (
    "The model can hardly write these tokens. Train with the head unfrozen and with these tokens "
    "in the labels. With PEFT, put the head in modules_to_save."
)


@check("untrained-added-tokens", "warning", _TRAIN_THE_TABLE)
def untrained_added_tokens(subject: Subject) -> Iterator[Finding]:
    found = subject.added.untrained
    if not len(found):
        return
    in_template = list(template_ids(subject.table, subject.model.chat_template))
    is_head = subject.table.origin.role == "head"

    def wording(ids: Ids) -> str:
        tokens = counted(len(ids), "added token has", "added tokens have")
        used = int(np.isin(ids, in_template).sum())
        which = "it" if len(ids) == 1 else "all" if used == len(ids) else f"{used:,}"
        ending = f", and the chat template uses {which}" if used else ""
        return f"{tokens} an untrained row in the {'head' if is_head else 'table'}{ending}"

    needed = np.setdiff1d(found, _never_trained(subject, in_template))
    advice = _TRAIN_THE_HEAD if is_head else _TRAIN_THE_TABLE
    ids = needed if len(needed) else found
    yield Finding(ids, wording, is_only_a_note=not len(needed), advice=advice)


def _never_trained(subject: Subject, in_template: list[int]) -> Ids:
    """Padding and suppressed tokens go unused by design, and no head predicts the start token."""
    table = subject.table
    ids = list(subject.model.suppressed_ids.difference(in_template))
    if table.padding_idx is not None and table.padding_idx not in (
        table.vocab.end_id,
        *in_template,
    ):
        ids.append(table.padding_idx)
    if table.origin.role == "head":
        settings = subject.model.token_settings
        starts = {row for each in settings if each.role == "bos" for row in each.ids}
        ids += starts - {row for each in settings if each.role == "eos" for row in each.ids}
    return np.array(ids, np.int64)
