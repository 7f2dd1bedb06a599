"""Run a tokenizer.json with the tokenizers library, which is imported on first use."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from embcli.core.errors import EmbcliError


class JsonTokenizer:
    def __init__(self, load_json: Callable[[], str], name: str) -> None:
        self._load_json, self._name = load_json, name

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        tokenizer = self._tokenizer
        try:
            encodings = tokenizer.encode_batch_fast(list(texts), add_special_tokens=special)
        except Exception as error:  # The library raises nothing more specific.
            raise self._failure(error) from error
        return [encoding.ids for encoding in encodings]

    def to_json(self) -> str:
        return self._load_json()

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        text = self._load_json()
        try:
            tokenizer = Tokenizer.from_str(text)
        except Exception as error:
            raise self._failure(error) from error
        # Some files pad or cut every text to a fixed length. transformers ignores that too.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def _failure(self, error: Exception) -> EmbcliError:
        return EmbcliError(
            f"the tokenizer of {self._name} failed: {error}",
            "Pass another with --tokenizer, or give tokens or IDs in place of --text.",
        )
