"""Faults that show when the tokenizer is loaded and tried."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.shared.audit.findings import Finding, check
from embcli.commands.shared.audit.subject import Subject
from embcli.core.dtypes import Ids
from embcli.core.escapes import quoted
from embcli.core.wording import counted
from embcli.sources.models.tokenizer_fit import UNRELATED_PLURALS, rows_fit_words

# Sound tokenizers have a few: their trainers keep pieces that later ones made needless.
_USUAL_UNREACHABLE, _FEW = 0.02, 4


@check(
    "tokenizer-broken",
    "error",
    "Get the tokenizer's files again, or save them all together from the tokenizer that the model "
    "was trained with.",
    scope="main table",
    ids_are_rows=False,
)
def tokenizer_broken(subject: Subject) -> Iterator[Finding]:
    faults = subject.tokenizer.faults if subject.tokenizer else []
    if cause := subject.model.unreadable_tokenizer:
        faults = [cause]
    if faults:
        yield Finding(np.empty(0, np.int64), "; ".join(faults), {"faults": faults}, len(faults))


@check(
    "tokenizer-mismatch",
    "warning",
    "Save the tokenizer that these weights were trained with in the folder. A model that has "
    "seen little English may look like this too.",
    scope="main table",
    ids_are_rows=False,
)
def tokenizer_mismatch(subject: Subject) -> Iterator[Finding]:
    table = subject.table
    is_of_a_model = subject.model.is_whole and "model_type" in table.contents.config
    if is_of_a_model and rows_fit_words(table.vocab, table.matrix) is False:
        yield Finding(np.empty(0, np.int64), UNRELATED_PLURALS, {}, 1)


@check(
    "unreachable-tokens",
    "warning",
    "Text splits otherwise than in training. See whether merges were lost, or whether a setting "
    "such as do_lower_case fits this vocabulary.",
    scope="main table",
)
def unreachable_tokens(subject: Subject) -> Iterator[Finding]:
    trial = subject.tokenizer
    if (
        trial
        and trial.runs
        and len(trial.unreachable) > max(_FEW, _USUAL_UNREACHABLE * trial.words_tried)
    ):
        yield Finding(
            trial.unreachable,
            lambda ids: (
                f"{counted(len(ids), 'token is', 'tokens are')} not produced from their own text"
            ),
        )


@check(
    "added-token-conflict",
    "warning",
    "Add such a token as a whole word, with the space before it, or spell it as a marker like "
    "<name>.",
    scope="main table",
)
def added_token_conflict(subject: Subject) -> Iterator[Finding]:
    trial, vocab = subject.tokenizer, subject.table.vocab
    if not (trial and trial.runs and (trial.cut_tokens or trial.garbled_tokens)):
        return

    def fault(row: int) -> str:
        if row in trial.garbled_tokens:
            return trial.garbled_tokens[row]
        cut = sorted(trial.cut_tokens[row])
        example = quoted(vocab.readable(vocab.token(cut[0]) or ""))
        older = counted(len(cut), "older token")
        return f"{quoted(vocab.token(row) or '')} cuts {older}, such as {example}"

    def wording(ids: Ids) -> str:
        more = f"; and {counted(len(ids) - 3, 'more added token')}" if len(ids) > 3 else ""
        return "; ".join(map(fault, ids[:3].tolist())) + more

    ids = np.array(sorted({*trial.cut_tokens, *trial.garbled_tokens}), np.int64)
    cut = np.array(sorted({row for rows in trial.cut_tokens.values() for row in rows}), np.int64)
    yield Finding(ids, wording, {"cut_ids": cut})
