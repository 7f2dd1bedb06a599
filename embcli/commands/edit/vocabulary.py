"""A vocabulary as an edit sees it: its tokens, its tokenizer, and the pieces of a token."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from embcli.analysis.tokenising import split_texts
from embcli.commands.edit.plan import Plan
from embcli.core.errors import EmbcliError
from embcli.core.escapes import has_raw_bytes, quoted
from embcli.core.tokens import TokenList
from embcli.core.vocab import Tokenizer, Vocab
from embcli.formats.tokenizer.document import AddedToken, TokenizerDocument
from embcli.formats.tokenizer.narrow_tokenizer import NarrowTokenizer
from embcli.formats.tokenizer.tokenizer_assembly import usual_decoder
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer
from embcli.sources.models.model_tokenizer import ModelTokenizer, documents_of

_KINDS = ("BPE", "WordPiece", "Unigram", "WordLevel")


class Vocabulary:
    def __init__(self, vocab: Vocab, name: str) -> None:
        self.vocab, self.name = vocab, name
        self._expected: set[str] = set()
        self._plain: NarrowTokenizer | None = None
        self._built: Tokenizer | None = None

    @cached_property
    def tokens(self) -> list[str | None]:
        return list(self.vocab.tokens)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens) if token is not None}

    @cached_property
    def document(self) -> TokenizerDocument | None:
        """The tokenizer as transformers would run it. None for a plain list of tokens."""
        if self.vocab.tokenizer is None:
            return None
        document = self._documents[1]
        if document.kind not in _KINDS:
            raise self.cannot_rewrite(f"its model is of the type {quoted(document.kind)}")
        document = document.with_model(type=document.kind)
        if document.has_stage("decoder"):
            return document
        return document.with_steps(decoder=usual_decoder(document.kind, self.vocab.spelling))

    @property
    def stored_document(self) -> TokenizerDocument:
        """The tokenizer.json with its own steps, which the tokenizer's class may replace."""
        return self._documents[0]

    @cached_property
    def _documents(self) -> tuple[TokenizerDocument, TokenizerDocument]:
        try:
            documents = documents_of(self.vocab, self.name)
        except EmbcliError as error:
            raise self.cannot_rewrite(error.cause) from error
        if not documents:
            raise self.cannot_rewrite("it has no tokenizer.json, and is of an unfamiliar class")
        return documents

    @property
    def kind(self) -> str | None:
        return self.document.kind if self.document else None

    @cached_property
    def added(self) -> dict[int, AddedToken]:
        """The tokens that are matched in the text before it is split, by their stated IDs."""
        tokens = self.document.added if self.document else []
        return {token.stated_id: token for token in tokens if token.stated_id is not None}

    @property
    def lowest_score(self) -> float:
        """Of a Unigram tokenizer's pieces, or else 0."""
        assert self.document
        return self.document.score(self.document.rarest_id) if self.kind == "Unigram" else 0.0

    @cached_property
    def narrow(self) -> NarrowTokenizer:
        return self.narrowed_to(self._expected)

    def narrowed_to(self, texts: Collection[str]) -> NarrowTokenizer:
        assert self.document
        return NarrowTokenizer(self.document, texts, self._built)

    def reuse_tokenizer(self) -> None:
        """Say that `vocab` has split text already, so that narrow copies would only cost time."""
        if isinstance(self.vocab.tokenizer, ModelTokenizer):  # Only that kind runs `document`.
            self._built = self.vocab.tokenizer

    def release(self) -> None:
        """Free the parsed tokenizer, which may take 100 MB. It is read again if it is needed."""
        for name in ("document", "_documents", "narrow", "ids"):
            vars(self).pop(name, None)
        self._plain = None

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
        return bool(self.document and self.document.prepends_space)

    @property
    def marked_tokens(self) -> list[str]:
        """The special and added tokens."""
        ids = sorted(self.vocab.special_ids | self.vocab.literal_ids)
        return [token for token in self.vocab.tokens.at(ids) if token]

    def after(self, plan: Plan, document: TokenizerDocument | None) -> "Vocabulary":
        """The vocabulary that the plan leads to. `document` is its tokenizer, if that changes."""
        old = self.vocab

        def new_id(old_id: int | None) -> int | None:
            return None if old_id is None else plan.new_id(old_id)

        def new_ids(old_ids: frozenset[int]) -> set[int]:
            return {token_id for token_id in map(new_id, old_ids) if token_id is not None}

        added = {token_id: entry.added for token_id, entry in plan.entries.items() if entry.added}
        vocab = replace(
            old,
            tokens=TokenList(plan.tokens),
            tokenizer=document.runner() if document else old.tokenizer,
            special_ids=frozenset(
                new_ids(old.special_ids) | {i for i in added if added[i].special}
            ),
            literal_ids=frozenset(new_ids(old.literal_ids) | added.keys()),
            end_id=new_id(old.end_id),
            declared_unknown_id=new_id(old.declared_unknown_id),
            declared_spelling=old.spelling,
        )
        new = Vocabulary(vocab, self.name)
        if document:
            new.document = document
        return new

    def own_texts(self, ids: Iterable[int], spaced_too: bool = True) -> list[tuple[int, str]]:
        """The text that each token stands for, alone and after a space. Half a letter has none."""
        assert self.document
        texts, suffix = {}, self.document.suffix
        for token_id in ids:
            if token_id in self.added:
                texts[token_id] = self.added[token_id].content
            elif token_id < len(self.tokens) and (token := self.tokens[token_id]):
                text = self.vocab.readable(token.removesuffix(suffix))
                if not has_raw_bytes(text):
                    texts[token_id] = text.removeprefix(" ") if self.prepends_space else text
        spaced = ((each, f" {text}") for each, text in texts.items() if not text[:1].isspace())
        return [*texts.items(), *(spaced if spaced_too else ())]

    def find(self, token: str) -> int | None:
        """The ID of a token, given as it is stored or as it reads."""
        return next(iter(self.vocab.match([token])[0]), None)

    def check_stated_ids(self) -> None:
        """Refuse a tokenizer whose files state other IDs than those it really gives."""
        if not self.document:
            return
        real_ids, tokens = self.document.added_ids, self.tokens
        for token_id, added in self.added.items():
            token, real = added.content, real_ids.get(added.content)
            if real != token_id or self.ids.get(token) != token_id:
                raise self.cannot_rewrite(
                    f"its files give {quoted(token)} the ID {token_id}, and it really gets {real}"
                )
        for token, token_id in self.document.pieces():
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
            ids = split_texts(self.vocab, [text]).ids.tolist()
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
                ids = self._without_added(avoid).split(self.added[token_id].content)
            for each in ids:
                if each != self.vocab.unknown_id:
                    yield from self._longest_pieces(each, avoid) if each in avoid else [each]

    def _longest_pieces(self, token_id: int, avoid: Collection[int]) -> Iterator[int]:
        """Spell a token's stored form with the longest other tokens, from the left."""
        assert self.document
        token, prefix = self.tokens[token_id] or "", self.document.prefix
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
            texts = [token.content for each, token in self.added.items() if each in avoid]
            self._plain = NarrowTokenizer(self.document.with_added([]), texts)
        return self._plain
