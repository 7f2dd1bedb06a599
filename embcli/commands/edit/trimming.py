"""The IDs that a trim keeps.

The corpus and the prompts must split as before, and any text that could be spelled must still be.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.plan import Trim
from embcli.commands.edit.setting_ids import SMALL_NUMBERS
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.commands.shared.corpora import count_corpora, split_documents
from embcli.core.escapes import valid_unicode
from embcli.core.options import OpenOptions
from embcli.formats.datasets.documents import Document, Documents
from embcli.formats.tokenizer.document import TokenizerDocument
from embcli.sources.models import model_config

_OPENINGS_PROVED, _OPENINGS_AT_ONCE = 1000, 20_000
_MOST_DOCUMENTS, _MOST_CHARACTERS = 4000, 4_000_000  # for the estimate


class Trimmed(NamedTuple):
    kept: list[int]  # old IDs, ascending
    same_splits: list[str]  # texts that it promises to split as before
    resplit_share: float | None


def count_for_trim(
    model: EditableModel,
    corpora: Sequence[str],
    field: str | None,
    reading: OpenOptions,
    min_count: int,
    keep: Sequence[int | str],
) -> Trim:
    with model.explaining_damage():
        model.require_rewritable_tokens()  # before the corpus is read, which may take hours
        vocab = model.vocabulary.as_run
    spread = _Spread()
    counts = count_corpora(vocab, model.chat_template, corpora, field, reading, spread)
    documents = list(split_documents(vocab, spread.batch).each()) if spread.batch else []
    return Trim(
        counts.for_trim, min_count, keep, counts.sample, counts.first_words, documents, counts.by_id
    )


class _Spread:
    """Keeps every n-th document of a corpus, and doubles n whenever it has too many."""

    def __init__(self) -> None:
        self.batch: Documents | None = None
        self._step, self._seen = 1, 0

    def __call__(self, batch: Documents) -> None:
        earlier = self.batch.each if self.batch else []
        each = [*earlier, *batch.each[-self._seen % self._step :: self._step]]
        self._seen += len(batch.each)
        while len(each) > _MOST_DOCUMENTS or (each[1:] and _characters(each) > _MOST_CHARACTERS):
            each, self._step = each[::2], 2 * self._step
        self.batch = batch._replace(each=each)


def _characters(documents: Sequence[Document]) -> int:
    return sum(len(text) for each in documents for text in each.texts)


def plan_trim(model: EditableModel, trim: Trim, asked: set[int]) -> Trimmed:
    old, texts = model.vocabulary, [*model.settings.input_texts(), *model.sample_chats]
    openings = _openings(model, trim) if trim.min_count == 1 else []
    fixed = asked | _ids_that_the_model_names(model) | _ids_that_any_text_needs(old)
    opening_ids: set[int] = set()
    if old.document:
        fixed.update(chain.from_iterable(old.narrow.split_all(texts)))
        for start in range(0, len(openings), _OPENINGS_AT_ONCE):
            opening_ids.update(*old.narrow.split_all(openings[start : start + _OPENINGS_AT_ONCE]))
    wanted = fixed.union(np.flatnonzero(trim.counts >= trim.min_count).tolist(), opening_ids)
    if old.document and old.kind == "BPE":
        tokens = (old.tokens[each] for each in wanted if each < len(old.tokens))
        fixed.update([old.ids[token] for token in _Merges(old.document).steps_to(tokens)])
    texts += [*openings[:_OPENINGS_PROVED], *(trim.sample if trim.min_count == 1 else ())]
    kept = sorted(each for each in wanted | fixed if each < model.full_rows)
    return Trimmed(kept, texts, _resplit_share(trim, fixed))


def _openings(model: EditableModel, trim: Trim) -> list[str]:
    """Each document's start after a prompt: the space that ends "query: " joins the next word."""
    prompts = map(valid_unicode, model.settings.prompts())
    ends = {text[len(text.rstrip(": \n")) :] for text in prompts} - {""}
    ends |= {" ", "\n"} if model.chat_template else set()
    return [f"a{end}{word}" for word in sorted(trim.first_words) for end in sorted(ends)]


def _resplit_share(trim: Trim, fixed: set[int]) -> float | None:
    """The share of documents that would lose a token if the corpus had not held them.

    Each in turn stands for a new document, as in leave-one-out validation.
    """
    if trim.uses is None or len(trim.documents) < 2:
        return None
    at_risk = np.ones(len(trim.uses), bool)
    at_risk[[each for each in fixed if each < len(at_risk)]] = False
    resplit = 0
    for document in trim.documents:
        ids, own = np.unique(document[document >= 0], return_counts=True)
        resplit += bool((at_risk[ids] & (trim.uses[ids] - own < trim.min_count)).any())
    return resplit / len(trim.documents)


def _ids_that_the_model_names(model: EditableModel) -> set[int]:
    old = model.vocabulary
    ids = set(model.settings.named_ids(old))
    for _, use in model.settings.ids(old):
        if use.kind == "required":
            ids.add(use.id)
        elif use.kind == "suspected" and use.id < SMALL_NUMBERS:
            ids.update(range(use.id + 1))  # An ID that does not move is right either way.
    padding = model.contents.padding
    if padding and padding.row is not None:
        ids.add(padding.row)
        # The model may number its positions from the padding ID.
        has_offset = model_config.positions_depend_on_padding(model.source.config)
        if model.folder and (has_offset or padding.row < SMALL_NUMBERS):
            ids.update(range(padding.row))
    if reserved := model.settings.reserved_range(old):
        ids.update(range(reserved[0], model.full_rows))
    return ids


def _ids_that_any_text_needs(old: Vocabulary) -> set[int]:
    """The added and special tokens, and the alphabet."""
    vocab, document = old.vocab, old.document
    needed = {*old.added, *vocab.special_ids}
    roles = (vocab.unknown_id, vocab.end_id, vocab.declared_padding_id, vocab.named_padding_id)
    needed.update(token_id for token_id in roles if token_id is not None)
    if document:
        needed.update(token_id for _, token_id in document.framing())
    if document and old.kind != "WordLevel":
        needed.update(_alphabet(old, document))
    if document and old.kind == "Unigram":
        # transformers' classes fix the unknown token's ID in their code, so it must not move.
        needed.update(range(min(document.option("unk_id") or 0, SMALL_NUMBERS)))
        needed.add(document.rarest_id)
    return needed


def _alphabet(old: Vocabulary, document: TokenizerDocument) -> Iterator[int]:
    """The smallest pieces, and any longer piece that holds a character that has none."""
    prefix, suffix, pieces = document.prefix, document.suffix, document.piece_ids
    byte_ids = [pieces.get(f"<0x{byte:02X}>") for byte in range(256)]
    yield from (token_id for token_id in byte_ids if token_id is not None)
    if document.option("byte_fallback") and None not in byte_ids:
        # Byte pieces can spell any text, but "▁" decodes to a space only as its own piece.
        yield from (token_id for token, token_id in pieces.items() if token == "▁")
        return
    for token, token_id in pieces.items():
        text = token.removeprefix(prefix).removesuffix(suffix) or token
        if len(text) == 1:
            yield token_id
        elif old.kind != "BPE" and not re.fullmatch(r"\[\w+\]", token):
            first = token[: len(token) - len(text) + 1]
            if first not in pieces or any(prefix + letter not in pieces for letter in text[1:]):
                yield token_id


class _Merges:
    def __init__(self, document: TokenizerDocument) -> None:
        self._prefix, self._suffix = document.prefix, document.suffix
        self._document = document
        self._ways: dict[str, list[tuple[str, str]]] = {}
        for left, right, made in document.merges():
            self._ways.setdefault(made, []).append((left, right))

    @cached_property
    def _ranks(self) -> dict[tuple[str, str], tuple[int, str]]:
        merges = enumerate(self._document.merges())
        return {(left, right): (rank, made) for rank, (left, right, made) in merges}

    def steps_to(self, tokens: Iterable[str | None]) -> set[str]:
        """Every token that BPE makes on its way to these."""
        steps: set[str] = set()
        waiting = [token for token in tokens if token is not None]
        while waiting:
            for part in self._parts_of(waiting.pop()):
                if part not in steps:
                    steps.add(part)
                    waiting.append(part)
        return steps

    def _parts_of(self, token: str) -> Iterable[str]:
        """Several merges may make one token. Running BPE on the token shows which one does."""
        ways = self._ways.get(token, [])
        if len(ways) > 1:
            symbols = self._symbols(token)
            while len(symbols) > 2:
                pairs = enumerate(map(self._ranks.get, pairwise(symbols)))
                ranked = [(found[0], place, found[1]) for place, found in pairs if found]
                if not ranked:
                    break
                _, place, made = min(ranked)
                symbols[place : place + 2] = [made]
            if tuple(symbols) in ways:
                return symbols
        return [part for way in ways for part in way]

    def _symbols(self, token: str) -> list[str]:
        body = token.removeprefix(self._prefix)
        text = body.removesuffix(self._suffix) or body
        symbols = [token[: len(token) - len(body)] + text[:1]]
        symbols += [self._prefix + letter for letter in text[1:]]
        symbols[-1] += body[len(text) :]
        return symbols
