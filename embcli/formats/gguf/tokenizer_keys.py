"""The `tokenizer.ggml.*` keys of a GGUF file."""

from dataclasses import dataclass
from typing import Any

from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.formats.gguf.header import GgufHeader
from embcli.formats.tokenizer.sentencepiece import PieceType

PREFIX = "tokenizer.ggml."


@dataclass(frozen=True)
class TokenizerKeys:
    header: GgufHeader
    tokens: list[str]
    types: list[int]  # each token's PieceType

    @property
    def file_name(self) -> str:
        return self.header.file.name

    def value(self, name: str, default: object = None) -> Any:
        return self.header.scalars.get(PREFIX + name, default)

    def token_id(self, role: str) -> int | None:
        """None if the file gives none, or gives -1, which it stores as a large unsigned number."""
        found = self.value(f"{role}_token_id")
        return found if type(found) is int and 0 <= found < len(self.tokens) else None

    def id_of(self, token: str) -> int | None:
        return self.tokens.index(token) if token in self.tokens else None

    @property
    def unknown_id(self) -> int | None:
        stated = self.token_id("unknown")
        if stated is None and PieceType.UNKNOWN in self.types:
            return self.types.index(PieceType.UNKNOWN)
        return stated

    def added_to_each_text(self, role: str, by_default: bool) -> tuple[int, ...]:
        """The ID that goes at the start (bos) or the end (eos) of each text, if any does."""
        token_id = self.token_id(role)
        is_added = self.value(f"add_{role}_token", by_default)
        return (token_id,) if is_added and token_id is not None else ()


def cannot_split(file_name: str, reason: str) -> EmbcliError:
    return EmbcliError(
        f"{option('text', True)} cannot use the tokenizer in {file_name}: {reason}",
        f"Pass the original model's tokenizer: {option('tokenizer')} hf:ORG/NAME, or its file.",
    )
