"""A text's tokens, with the characters that each one covers."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from embcli.core.errors import EmbcliError
from embcli.core.vocab import Vocab


def encode_with_offsets(
    vocab: Vocab, texts: Sequence[str], name: str
) -> list[tuple[list[int], list[tuple[int, int]]]]:
    """Each text's IDs, special tokens included, and their spans."""
    document = None
    if vocab.tokenizer:
        # This reports a damaged tokenizer, so the same work below cannot fail.
        vocab.tokenizer.encode(texts, True)
        document = vocab.tokenizer.to_json()
    if document is None:
        raise EmbcliError(
            f"{name} has no tokenizer that says which characters a token covers",
            "Use a copy of the model that has a tokenizer.json.",
        )
    tokenizer = Tokenizer.from_str(document)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return [(encoding.ids, encoding.offsets) for encoding in map(tokenizer.encode, texts)]
