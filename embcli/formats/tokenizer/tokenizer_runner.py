"""Run a tokenizer.json with the tokenizers library, which is imported on first use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.messages import option


class JsonTokenizer:
    def __init__(self, load_json: Callable[[], str], name: str) -> None:
        self._load_json, self._name = load_json, name

    def encode(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        tokenizer = self._tokenizer
        with self._explaining_failure():
            encodings = tokenizer.encode_batch_fast(list(texts), add_special_tokens=special)
        return [encoding.ids for encoding in encodings]

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The IDs, special tokens included, and the characters that each covers."""
        tokenizer = self._tokenizer
        with self._explaining_failure():
            encoding = tokenizer.encode(text)
        return encoding.ids, encoding.offsets

    def decode(self, ids: Sequence[int]) -> str:
        with self._explaining_failure():
            return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def decode_tokens(self, tokens: list[str]) -> str | None:
        """They need not be in the vocabulary. None if the tokenizer has no decoder."""
        decoder = self._tokenizer.decoder
        return str(decoder.decode(tokens)) if decoder else None

    def ids_of(self, tokens: Iterable[str]) -> list[int | None]:
        """The ID that the library really gives each token, whatever the file states."""
        return list(map(self._tokenizer.token_to_id, tokens))

    def normalised(self, text: str) -> str:
        normaliser = self._tokenizer.normalizer
        return str(normaliser.normalize_str(text)) if normaliser else text

    def words_of(self, text: str) -> list[str]:
        """The text once it is normalised and cut into words, but not yet into pieces."""
        text, splitter = self.normalised(text), self._tokenizer.pre_tokenizer
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else [text]

    def to_json(self) -> str:
        return self._load_json()

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        text = self._load_json()
        with self._explaining_failure():
            tokenizer = Tokenizer.from_str(text)
        # Some files pad or cut every text to a fixed length. transformers ignores that too.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, MemoryError):
            raise
        except BaseException as error:  # The library raises plain Exception, or panics.
            raise EmbcliError(
                f"the tokenizer of {self._name} failed: {visible(str(error)[:200])}",
                f"Pass another with {option('tokenizer')}, or give tokens or IDs in place of "
                f"{option('text', True)}.",
            ) from error
