"""Tokens, with what is known about them: spelling, special IDs and a tokenizer."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import cached_property
from itertools import product
from typing import Protocol

from embcli.core import spelling
from embcli.core.frozen import frozen_by_identity
from embcli.core.spelling import Spelling
from embcli.core.tokens import TokenList, Tokens


class Tokenizer(Protocol):
    """A model's own tokenizer. It must load nothing until it is first used."""

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        """Each text's IDs, never padded or truncated."""

    def to_json(self) -> str | None:
        """An equivalent tokenizer.json, if there is one, so that a saved table can keep it."""


@frozen_by_identity
class Vocab:
    """The `declared_` fields hold what a file says. Without those, properties use token names."""

    tokens: Tokens = field(default_factory=TokenList)
    origin: str | None = None
    tokenizer: Tokenizer | None = None
    special_ids: frozenset[int] = frozenset()
    # Added tokens, which are stored as plain text even in a byte-level vocabulary.
    literal_ids: frozenset[int] = frozenset()
    end_id: int | None = None
    declared_padding_id: int | None = None
    declared_unknown_id: int | None = None
    declared_spelling: Spelling | None = None

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[str | None]:
        return iter(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocab of {len(self):,} tokens>"

    def token(self, token_id: int) -> str | None:
        return self.tokens.at([token_id])[0]

    def readable(self, token: str, token_id: int | None = None) -> str:
        return token if token_id in self.literal_ids else spelling.readable(token, self.spelling)

    def match(self, texts: Sequence[str], readable_first: bool = False) -> list[tuple[int, ...]]:
        """Every ID of each text, taken as a stored form or, failing that, as a readable form."""
        found = self.tokens.find(texts)
        if self.spelling == "plain":
            return found
        for place, text in enumerate(texts):
            if readable_first or not found[place]:
                forms = self.tokens.find(spelling.stored_forms(text, self.spelling))
                literal = found[place] if self.literal_ids.issuperset(found[place]) else ()
                found[place] = next(filter(None, forms), literal)
        return found

    def match_normalised(self, text: str) -> tuple[int, ...]:
        """The IDs of the token that equals `text` in some Unicode normal form, NFC first."""
        if not text.isascii():
            normal = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
            forms = [form for form in normal if form != text]
            if found := next(filter(None, self.match(forms, self.spelling == "byte-level")), ()):
                return found
        token_id = self.normal_forms.get(unicodedata.normalize("NFKC", text))
        return () if token_id is None else (token_id,)

    def find_any_case(self, *names: str) -> int | None:
        """The lowest ID of a token that is one of `names` in any letter case."""
        cases = [
            "".join(letters)
            for name in names
            for letters in product(*({letter.lower(), letter.upper()} for letter in name))
        ]
        return min((ids[0] for ids in self.tokens.find(cases) if ids), default=None)

    @cached_property
    def spelling(self) -> Spelling:
        if self.declared_spelling:
            return self.declared_spelling
        # The first few hundred IDs are often bytes or reserved names, so look past them.
        start = max(0, min(1000, len(self) - 256))
        sample = self.tokens.at(range(start, start + 256))
        return spelling.guess_spelling([token for token in sample if token])

    @cached_property
    def named_padding_id(self) -> int | None:
        """The ID of a token that is named like padding, for when no file declares one."""
        return self.find_any_case("<pad>", "[pad]")

    @cached_property
    def unknown_id(self) -> int | None:
        if self.declared_unknown_id is not None:
            return self.declared_unknown_id
        return self.find_any_case("<unk>", "[unk]")

    @cached_property
    def normal_forms(self) -> dict[str, int]:
        """The few tokens that normalisation changes: each one's NFKC form, and its ID."""
        if self.tokens.read_normal_forms and self.spelling == "plain":
            return self.tokens.read_normal_forms()
        changed: dict[str, int] = {}
        for token_id, token in enumerate(self.tokens):
            if token and not token.isascii():
                text = self.readable(token, token_id)
                if not unicodedata.is_normalized("NFKC", text):
                    changed.setdefault(unicodedata.normalize("NFKC", text), token_id)
        return changed
