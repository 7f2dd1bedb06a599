"""Prove a swap against the two sources: the old model's rows, and the other's tokenizer."""

import re
from collections.abc import Iterator

import numpy as np

from embcli.commands.edit.model import EditableModel, Swap
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.settings import GENERATION
from embcli.commands.edit.swap_rows import holder_of
from embcli.commands.edit.token_roles import stated_roles, stop_ids
from embcli.commands.edit.tokenizer_proof import name_of
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core.escapes import has_raw_bytes, quoted, visible
from embcli.sources.models import model_config

# Tokenizers differ most in what they do with spaces, digits, letter case and accents.
_TEXTS = (
    "The King's 12345 horses   weren't\tthere.\n\n  def f(x): return x**2 # OK",
    " Cafe\u0301 café ﬁn, Straße, Привет, 你好世界, नमस्ते 🙂 ",
)
_SAMPLED_TOKENS = 300


def swap_faults(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    """`model` is the result of the swap alone, and `plan` holds the later steps."""
    if swap := model.swap:
        # The other proofs follow the later steps from `model` to `written`.
        swapped = model if plan.changes_tokens else written
        yield from _other_tokens(swap, swapped)
        yield from _other_roles(swap, swapped)
        yield from _changed_rows(swap, written, plan)
        yield from _parted_words(swap)


def _other_tokens(swap: Swap, swapped: EditableModel) -> Iterator[str]:
    other, new = swap.tokenizer, swapped.vocabulary
    if new.tokens != other.vocabulary.tokens or not new.document:
        yield f"its tokens would not be those of {other.vocabulary.name}"
        return
    chats = [each.text for each in other.template.samples] if other.template else []
    texts = [*_TEXTS, *chats, "".join(_sampled_texts(new))]
    expected, found = (each.runner().encode(texts, True) for each in (other.document, new.document))
    for text, theirs, ours in zip(texts, expected, found, strict=True):
        if theirs != ours:
            yield f"{quoted(text)} would not split as {other.vocabulary.name} splits it"
    # A role that the same edit gives may be one that the template writes.
    template = swapped.chat_template
    if (template and template.text) != (other.template and other.template.text):
        yield f"its chat template would not be that of {other.vocabulary.name}"


def _sampled_texts(vocabulary: Vocabulary) -> list[str]:
    tokens = list(enumerate(vocabulary.tokens))[:: 1 + len(vocabulary.tokens) // _SAMPLED_TOKENS]
    texts = (vocabulary.vocab.readable(token, row) for row, token in tokens if token)
    return [text for text in texts if not has_raw_bytes(text)]


def _other_roles(swap: Swap, swapped: EditableModel) -> Iterator[str]:
    assert swapped.folder
    config, vocab, settings = swapped.source.config, swapped.vocabulary.vocab, swapped.settings
    roles = swap.tokenizer.roles
    if stated_roles(swapped.folder, config) != roles:
        yield "its special tokens would have other roles"
    for role in ("bos", "eos", "pad"):
        for values in (config, settings.files.get(GENERATION, {})):
            token_id = model_config.token_id(values, f"{role}_token_id")
            expected = {roles.get(role) or holder_of("eos", roles), holder_of(role, roles)}
            if token_id is not None and vocab.token(token_id) not in expected:
                yield f"{role}_token_id would be {token_id}, {name_of(vocab.token(token_id))}"
    assert swap.plan.kept is not None
    stops = {int(swap.plan.kept[each]) for each in stop_ids(settings) if each < swap.plan.rows}
    old_stops = [i for i in stop_ids(swap.original.settings) if swap.plan.new_id(i) is not None]
    if model_config.generates(config) and old_stops and stops.isdisjoint(old_stops):
        yield "generation would no longer stop where it did"


def _changed_rows(swap: Swap, written: EditableModel, plan: Plan) -> Iterator[str]:
    """Every row that is kept must have its old bits, and every other must be finite."""
    found = {tensor.name: tensor for tensor in written.token_tensors.each}
    assert swap.plan.kept is not None
    between = plan.old_ids(swap.plan.rows)
    for old in swap.original.token_tensors.each:
        if old.name not in found or found[old.name].rows != plan.rows:
            yield f"{quoted(old.name, 200)} would not have a row for each token"
            return
        is_of_swap = between >= 0
        is_of_swap[list(plan.starts.get(old.name, ()))] = False
        sources = np.where(is_of_swap, swap.plan.kept[between], -1)
        old_matrix = old.matrix
        for first, block in found[old.name].matrix.blocks("proving") if old.width else ():
            ids = sources[first : first + len(block)]
            if block[ids >= 0].tobytes() != old_matrix.rows(ids[ids >= 0]).tobytes():
                yield f"a row of {quoted(old.name, 200)} does not have its old token's bits"
            if not np.isfinite(block[ids < 0]).all():
                yield f"a new row of {quoted(old.name, 200)} holds NaN or infinity"


def _parted_words(swap: Swap) -> Iterator[str]:
    """Run both tokenizers: a word that each has as one token must keep its row."""
    old, new = swap.original.vocabulary, swap.tokenizer.vocabulary
    assert swap.plan.kept is not None
    found = (re.fullmatch(r" ?([a-z]{2,})(?:</w>)?", text) for text in _sampled_texts(new))
    words = [each[1] for each in found if each]
    texts = [f"a {word}" for word in words]
    splits = (each.narrow.split_all(texts) for each in (old, new))
    for word, was, now in zip(words, *splits, strict=True):
        is_whole = _is_word(old, was[-1:], word) and _is_word(new, now[-1:], word)
        has_row = is_whole and was[-1] < min(t.rows for t in swap.original.token_tensors.each)
        if has_row and swap.plan.kept[now[-1]] != was[-1] and now[-1] not in swap.by_role:
            yield f"{visible(word)} is a token of both, and would not keep its row"


def _is_word(vocabulary: Vocabulary, ids: list[int], word: str) -> bool:
    assert vocabulary.document
    if not ids or ids[0] in vocabulary.added:
        return False
    text = vocabulary.vocab.readable(vocabulary.tokens[ids[0]] or "")
    suffix, marks_start = vocabulary.document.suffix, vocabulary.vocab.spelling != "plain"
    return text == (word + suffix if suffix or not marks_start else f" {word}")
