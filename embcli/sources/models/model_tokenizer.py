"""A model's tokenizer, put together from its files as transformers would, on first use."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.vocab import Vocab
from embcli.formats.text.json_text import parse_strict_json
from embcli.formats.tokenizer import tokenizer_assembly as assembly
from embcli.formats.tokenizer.document import MALFORMED, AddedToken, TokenizerDocument
from embcli.formats.tokenizer.tokenizer_families import Family, flag
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer
from embcli.sources.models.tokenizer_settings import TokenizerSettings

_ADVICE = (
    f"Pass a tokenizer.json with {option('tokenizer')}, or give tokens or IDs in place of "
    f"{option('text', True)}."
)


class UnsupportedTokenizerError(EmbcliError):
    """The tokenizer may be sound, but embcli cannot put it together."""


class TokenizerParts(NamedTuple):
    name: str
    # The stored tokenizer.json, or as much of one as the vocabulary files give.
    load: Callable[[], TokenizerDocument]
    is_tokenizer_json: bool
    family: Family | None
    settings: TokenizerSettings
    unnumbered: Sequence[AddedToken]
    ids: Mapping[str, int]  # of the added and special tokens


class ModelTokenizer:
    def __init__(self, parts: TokenizerParts) -> None:
        self._parts = parts
        self.settings, self.family = parts.settings, parts.family
        self._runner = JsonTokenizer(lambda: self._json, parts.name)

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        return self._runner.encode(texts, special)

    def decode_tokens(self, tokens: list[str]) -> str | None:
        return self._runner.decode_tokens(tokens)

    def to_json(self) -> str | None:
        try:
            return self._json
        except EmbcliError as error:
            warn(f"the tokenizer is left out: {error.cause}")
            return None

    def documents(self) -> tuple[TokenizerDocument, TokenizerDocument]:
        """As stored, and as transformers runs it. The two share their vocabulary and merges."""
        try:
            stored = self._parts.load()
            return stored, self._assemble(stored)
        except MALFORMED:
            raise EmbcliError(f"the tokenizer of {self._parts.name} is damaged", _ADVICE) from None

    @cached_property
    def _json(self) -> str:
        return self.documents()[1].to_json().decode()

    def _assemble(self, document: TokenizerDocument) -> TokenizerDocument:
        parts, settings = self._parts, self._parts.settings
        # A family's steps are meant for one kind of vocabulary.
        family = parts.family if parts.family and parts.family.model == document.kind else None
        roles = {role: token.content for role, token in settings.roles(family).items()}
        if family:
            document = assembly.with_family(document, family, settings.values, roles.get("unk", ""))
        overrides = settings.is_self_contained
        document = assembly.with_tokens(document, settings.numbered, parts.ids, overrides)
        document = assembly.with_tokens(document, parts.unnumbered, parts.ids, override=False)
        if frame := self._frame(family):
            before, after = ([roles.get(name, name) for name in side] for side in frame)
            step = assembly.frame(before, after, parts.ids)
            document = document.with_steps(post_processor=[step])
        return document

    def _frame(self, family: Family | None) -> tuple[Sequence[str], Sequence[str]] | None:
        """The special tokens before and after each text. None keeps those of the tokenizer.json."""
        values = self._parts.settings.values
        changed_by = [key for key in family.frame_settings if values.get(key)] if family else []
        if family and family.frame and not changed_by:
            return family.frame
        if self._parts.is_tokenizer_json:
            return None
        if changed_by:
            raise UnsupportedTokenizerError(
                f"the tokenizer of {self._parts.name} sets {changed_by[0]}, which embcli can "
                "follow only from a tokenizer.json",
                _ADVICE,
            )
        before = ["bos"] if flag(values, "add_bos_token", False) else []
        return before, ["eos"] if flag(values, "add_eos_token", False) else []


def documents_of(vocab: Vocab, name: str) -> tuple[TokenizerDocument, TokenizerDocument] | None:
    """The tokenizer as it is stored, and as it runs. None if no tokenizer.json can describe it."""
    if isinstance(vocab.tokenizer, ModelTokenizer):
        return vocab.tokenizer.documents()
    if not vocab.tokenizer or not (text := vocab.tokenizer.to_json()):
        return None
    document = TokenizerDocument(parse_strict_json(text.encode(), name), name)
    return document, document


class UnknownTokenizer:
    """Splitting at whitespace would give plausible and wrong IDs, so this refuses."""

    def __init__(self, name: str, kind: str) -> None:
        self._name, self._kind = name, kind

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        raise EmbcliError(
            f"{self._name} has no tokenizer.json, and embcli cannot build its tokenizer "
            f"({quoted(self._kind)}) from the other files",
            _ADVICE,
        )

    def to_json(self) -> None:
        return None
