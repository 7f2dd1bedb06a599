"""The vocabulary before the edit: its tokens, its tokenizer, and the pieces of a token."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson

from embcli.analysis.usage import split_documents
from embcli.commands.edit.narrow_tokenizer import NarrowTokenizer
from embcli.commands.edit.tokenizer_parts import library_ids, pieces_in
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.vocab import Vocab
from embcli.formats.tokenizer.tokenizer_assembly import Document, usual_decoder
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer
from embcli.sources.models.model_tokenizer import ModelTokenizer

_KINDS = ("BPE", "WordPiece", "Unigram", "WordLevel")


class Vocabulary:
    def __init__(self, vocab: Vocab, name: str) -> None:
        self.vocab, self.name = vocab, name
        self._expected: set[str] = set()
        self._plain: NarrowTokenizer | None = None

    @cached_property
    def tokens(self) -> list[str | None]:
        return list(self.vocab.tokens)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens) if token is not None}

    @cached_property
    def document(self) -> Document | None:
        """The tokenizer as transformers would run it. None for a plain list of tokens."""
        if self.vocab.tokenizer is None:
            return None
        document = dict(self._documents[1])
        model = document["model"] = dict(document["model"])
        model.setdefault("type", _kind_of(model))
        if model["type"] not in _KINDS:
            raise self.cannot_rewrite(f"its model is of the type {quoted(str(model['type']))}")
        document["added_tokens"] = document.get("added_tokens") or []
        if "decoder" not in document:
            document["decoder"] = usual_decoder(model, self.vocab.spelling)
        return document

    @property
    def stored_document(self) -> Document:
        """The tokenizer.json with its own steps, which the tokenizer's class may replace."""
        return self._documents[0]

    @cached_property
    def _documents(self) -> tuple[Document, Document]:
        tokenizer = self.vocab.tokenizer
        if isinstance(tokenizer, ModelTokenizer):
            try:
                return tokenizer.documents()  # A large file is parsed only once.
            except EmbcliError as error:
                raise self.cannot_rewrite(error.cause) from error
        text = tokenizer and tokenizer.to_json()
        if not text:
            raise self.cannot_rewrite("it has no tokenizer.json, and is of an unfamiliar class")
        document = orjson.loads(text)
        return document, document

    @property
    def kind(self) -> str | None:
        return self.document["model"]["type"] if self.document else None

    @cached_property
    def added(self) -> dict[int, dict[str, Any]]:
        """The entries of the tokens that are matched in the text before it is split."""
        entries = self.document["added_tokens"] if self.document else []
        return {entry["id"]: entry for entry in entries}

    @property
    def continuing_prefix(self) -> str:
        """What marks a piece that goes on with a word, such as WordPiece's ##."""
        model = self.document["model"] if self.document else {}
        return model.get("continuing_subword_prefix") or ""

    @cached_property
    def lowest_score(self) -> float:
        """Of a Unigram tokenizer's pieces."""
        assert self.document
        return float(min(score for _, score in self.document["model"]["vocab"]))

    @cached_property
    def narrow(self) -> NarrowTokenizer:
        assert self.document
        return NarrowTokenizer(self.document, self.name, self._expected)

    def expect(self, texts: Iterable[str]) -> None:
        """Say which texts will be split, before any is. That may spare building the tokenizer."""
        self._expected.update(texts)

    @property
    def runner(self) -> JsonTokenizer:
        return self.narrow.whole

    @property
    def as_run(self) -> Vocab:
        """The vocabulary with `runner` as its tokenizer, so that only one is built."""
        return replace(self.vocab, tokenizer=self.runner) if self.document else self.vocab

    @cached_property
    def prepends_space(self) -> bool:
        """Whether the normaliser puts a space before each text, as older Llama files do."""
        return b'"type":"Prepend"' in orjson.dumps((self.document or {}).get("normalizer"))

    def find(self, token: str) -> int | None:
        """The ID of a token, given as it is stored or as it reads."""
        return next(iter(self.vocab.match([token])[0]), None)

    def check_stated_ids(self) -> None:
        """Refuse a tokenizer whose files state other IDs than those it really gives."""
        if not self.document:
            return
        real_ids, tokens = library_ids(self.document), self.tokens
        for token_id, entry in self.added.items():
            token, real = entry["content"], real_ids.get(entry["content"])
            if real != token_id or self.ids.get(token) != token_id:
                raise self.cannot_rewrite(
                    f"its files give {quoted(token)} the ID {token_id}, and it really gets {real}"
                )
        for token, token_id in pieces_in(self.document):
            if token_id >= len(tokens) or tokens[token_id] != token:
                raise self.cannot_rewrite(f"the table and the tokenizer disagree on ID {token_id}")

    def cannot_rewrite(self, why: str) -> EmbcliError:
        return EmbcliError(
            f"embcli cannot rewrite the tokenizer of {self.name}: {why}",
            "If transformers can load it and save it with a tokenizer.json, edit that copy.",
        )

    def split(self, text: str) -> list[int]:
        """The IDs that the text has today, without those of unknown pieces."""
        if self.document:
            ids = self.narrow.split(text)
        else:
            ids = split_documents(self.vocab, [text]).tolist()
        return [each for each in ids if each >= 0 and each != self.vocab.unknown_id]

    def pieces_of_text(self, text: str, avoid: Collection[int]) -> tuple[int, ...]:
        """The same, with each ID in `avoid` broken into smaller pieces."""
        if self.prepends_space:
            text = text.removeprefix(" ")  # The tokenizer puts this space back.
        ids = self.split(text)
        # Where the whole text is unknown, the space before it is all that is left.
        if text.strip() and not "".join(self.tokens[each] or "" for each in ids).strip("▁ "):
            return ()
        return tuple(piece for each in ids for piece in self._sound(each, avoid))

    def pieces_of_token(self, token_id: int, avoid: Collection[int]) -> tuple[int, ...]:
        """The pieces that would spell a token if it were not there. `avoid` holds its ID."""
        token = self.tokens[token_id] if token_id < len(self.tokens) else None
        if token is None or not self.document:
            words = re.sub(r"[_-]", " ", token or "")
            return tuple(each for each in self.split(words) if each not in avoid)
        return tuple(self._sound(token_id, avoid))

    def _sound(self, token_id: int, avoid: Collection[int]) -> Iterator[int]:
        if token_id not in avoid:
            yield token_id
        elif self.document:
            ids = [token_id]
            if token_id in self.added:
                ids = self._without_added(avoid).split(self.added[token_id]["content"])
            for each in ids:
                if each != self.vocab.unknown_id:
                    yield from self._longest_pieces(each, avoid) if each in avoid else [each]

    def _longest_pieces(self, token_id: int, avoid: Collection[int]) -> Iterator[int]:
        """Spell a token's stored form with the longest other tokens, from the left."""
        token, prefix = self.tokens[token_id] or "", self.continuing_prefix
        if re.fullmatch(r"<0x[0-9A-F]{2}>", token):  # One byte has no pieces.
            return
        rest = token.removeprefix(prefix)
        mark = prefix if rest != token else ""
        while rest:
            length = 1
            for stop in range(min(len(rest), 64), 0, -1):
                found = self.ids.get(mark + rest[:stop])
                if found is not None and found not in avoid:
                    yield found
                    length = stop
                    break
            rest, mark = rest[length:], prefix

    def _without_added(self, avoid: Collection[int]) -> NarrowTokenizer:
        assert self.document
        if self._plain is None:
            texts = [entry["content"] for each, entry in self.added.items() if each in avoid]
            self._plain = NarrowTokenizer({**self.document, "added_tokens": []}, self.name, texts)
        return self._plain


def _kind_of(model: dict[str, Any]) -> str:
    """Older files do not state the type."""
    if isinstance(model["vocab"], list):
        return "Unigram"
    if "merges" in model:
        return "BPE"
    return "WordPiece" if "continuing_subword_prefix" in model else "WordLevel"
