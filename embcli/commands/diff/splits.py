"""Whether two tokenizers split text alike: by their rules, and on a corpus."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from embcli.analysis.tokenising import SplitTexts
from embcli.commands.shared.corpora import split_documents, through_template
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import valid_unicode
from embcli.core.messages import option
from embcli.core.notices import Silence, listening, warn
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.datasets.documents import Documents
from embcli.formats.tokenizer.document import MALFORMED, TokenizerDocument
from embcli.sources.models.chat_templates import chat_template_of
from embcli.sources.models.model_tokenizer import documents_of

_EXAMPLES, _TOKENS_BEFORE, _TOKENS_SHOWN = 5, 2, 8
# What a step says that has no bearing on the tokens, and the defaults that a file may leave out.
_IDLE_KEYS = ("trim_offsets",)
_DEFAULTS = {"use_regex": True, "split": True, "prepend_scheme": "always"}
_MODEL_OPTIONS = (
    *("ignore_merges", "byte_fallback", "fuse_unk", "dropout", "max_input_chars_per_word"),
    *("continuing_subword_prefix", "end_of_word_suffix"),
)


class SplitExample(NamedTuple):
    """A document's tokens as they read, from just before the first that differs."""

    file: str
    line: int
    a: list[str]
    b: list[str]


class InputSplits(NamedTuple):
    documents: int
    split_differently: int
    tokens_a: int
    tokens_b: int
    examples: list[SplitExample]


def tokenizer_differences(a: Table, b: Table) -> list[str] | None:
    """The parts of the tokenizers that differ. None unless both have one that can be read."""
    if not (a.vocab.tokenizer and b.vocab.tokenizer):
        return None
    try:
        with listening(Silence()):
            found = [documents_of(each.vocab, each.origin.source) for each in (a, b)]
        if not (found[0] and found[1]):
            return None
        ours, theirs = found[0][1], found[1][1]
        if ours.to_json() == theirs.to_json():
            return []
        pairs = zip(_parts(ours), _parts(theirs), strict=True)
        return [name for (name, one), (_, other) in pairs if one != other]
    except (EmbcliError, *MALFORMED):  # `check` is the command that says what is wrong with it.
        return None


def _parts(document: TokenizerDocument) -> Iterator[tuple[str, Any]]:
    """All that decides a split, in one spelling. IDs do not: the comparison of rows has those."""
    scores = {token: np.float32(document.score(row)) for token, row in document.pieces()}
    # transformers also lists some pieces as added tokens, and some added tokens as pieces.
    yield "vocabulary", dict.fromkeys(document.added_ids) | _without(scores, document.added_ids)
    yield "merges", list(document.merges())
    normalizer = list(map(_settings, document.steps("normalizer")))
    yield "normaliser", normalizer
    yield "pre-tokenizer", list(map(_settings, document.steps("pre_tokenizer")))
    options = [document.option(key) or None for key in _MODEL_OPTIONS]
    yield "model", (document.kind, document.unknown_token, options)
    added = {
        each._replace(stated_id=None, special=True, normalized=each.normalized and bool(normalizer))
        for each in document.added
    }
    yield "added tokens", added
    yield "start and end tokens", document.frame()


def _without(scores: dict[str, Any], tokens: Iterable[str]) -> dict[str, Any]:
    for token in tokens:
        scores.pop(token, None)
    return scores


def _settings(step: dict[str, Any]) -> dict[str, Any]:
    if step.get("type") == "BertNormalizer" and step.get("strip_accents") is None:
        step = step | {"strip_accents": step.get("lowercase")}
    if step.get("type") == "Metaspace":  # in its older spelling
        never = {"prepend_scheme": "never"} if step.get("add_prefix_space") is False else {}
        step = step | never | {"add_prefix_space": None, "str_rep": None}
    return {
        key: value
        for key, value in step.items()
        if key not in _IDLE_KEYS and value != _DEFAULTS.get(key)
    }


def compare_splits(a: Table, b: Table, corpus: Iterable[Documents]) -> InputSplits:
    """Compares tokens and not IDs, which a trim changes. Chats go through each one's template."""
    for table, side in ((a, "a"), (b, "b")):
        if not table.vocab.tokenizer and not len(table.vocab):
            raise EmbcliError(
                f"{option('input')} splits text, and {table.origin.source} has no tokens",
                f"Supply them with {option(f'tokenizer_{side}')} or {option(f'vocab_{side}')}.",
            )
    numbering = _Numbering(by_readable_form=a.vocab.spelling != b.vocab.spelling)
    documents = differing = tokens_a = tokens_b = faults = 0
    examples: list[SplitExample] = []
    streams = map(through_template, tee(corpus), map(chat_template_of, (a, b)))
    for batch, other_batch in zip(*streams, strict=True):
        ours, theirs = split_documents(a.vocab, batch), split_documents(b.vocab, other_batch)
        tokens_a, tokens_b = tokens_a + len(ours.ids), tokens_b + len(theirs.ids)
        documents += len(batch.each)
        pairs = zip(batch.each, other_batch.each, strict=True)
        faults += sum(bool(one.fault or other.fault) for one, other in pairs)
        numbers = numbering.of(a.vocab, ours), numbering.of(b.vocab, theirs)
        for document, one, other in zip(batch.each, *numbers, strict=True):
            if one.tobytes() != other.tobytes():
                differing += 1
                if len(examples) < _EXAMPLES:
                    parts = map(numbering.tokens, _from_first_difference(one, other))
                    examples.append(SplitExample(batch.name, document.line, *parts))
    if faults:
        warn(f"a template cannot render {counted(faults, 'chat')}, so their messages stand alone")
    return InputSplits(documents, differing, tokens_a, tokens_b, examples)


def _from_first_difference(one: Ids, other: Ids) -> tuple[Ids, Ids]:
    shared = min(len(one), len(other))
    first = int(np.append(one[:shared] != other[:shared], True).argmax())
    start = max(0, first - _TOKENS_BEFORE)
    return one[start : start + _TOKENS_SHOWN], other[start : start + _TOKENS_SHOWN]


class _Numbering:
    """Gives a token one number, whichever vocabulary it comes from."""

    def __init__(self, by_readable_form: bool) -> None:
        self._by_readable_form = by_readable_form
        self._numbers: dict[str, int] = {}
        self._readable: list[str] = []

    def of(self, vocab: Vocab, split: SplitTexts) -> list[Ids]:
        ids, places = np.unique(split.ids, return_inverse=True)
        known = ids[ids >= 0].tolist()
        unknown = vocab.token(vocab.unknown_id) if vocab.unknown_id is not None else None
        numbers = [self._number(vocab, unknown or "<unknown>", None)] * (len(ids) - len(known))
        for row, token in zip(known, vocab.tokens.at(known), strict=True):
            numbers.append(self._number(vocab, token or f"<{row}>", row))
        return split._replace(ids=np.array(numbers, np.int64)[places]).each()

    def _number(self, vocab: Vocab, token: str, row: int | None) -> int:
        name = vocab.readable(token, row) if self._by_readable_form else token
        if name not in self._numbers:
            self._numbers[name] = len(self._readable)
            self._readable.append(valid_unicode(vocab.readable(token, row)))
        return self._numbers[name]

    def tokens(self, numbers: Ids) -> list[str]:
        return [self._readable[number] for number in numbers]
