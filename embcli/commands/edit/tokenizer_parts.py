"""Questions about a parsed tokenizer.json."""

from collections.abc import Container, Iterator, Sequence
from itertools import count

import orjson

from embcli.core.errors import EmbcliError
from embcli.formats.tokenizer.tokenizer_assembly import Document
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer


def runner_of(document: Document, name: str) -> JsonTokenizer:
    def as_json() -> str:
        try:
            return orjson.dumps(document).decode()
        except TypeError as error:  # such as half of a surrogate pair
            raise EmbcliError(
                f"the tokenizer of {name} is damaged: {error}", "Get its files again."
            ) from None

    return JsonTokenizer(as_json, name)


def pieces_in(document: Document) -> Iterator[tuple[str, int]]:
    """Each token of the tokenizer's model with its ID. Added tokens need not be among them."""
    vocab = document["model"]["vocab"]
    if isinstance(vocab, list):
        return ((entry[0], token_id) for token_id, entry in enumerate(vocab))
    ids: dict[str, int] = vocab
    return iter(ids.items())


def merges_in(
    document: Document, among: Container[str] | None = None
) -> Iterator[tuple[str, str, str]]:
    """The two tokens of each merge, and the token that it makes, in order of rank.

    `among` leaves out the merges of any other token.
    """
    model = document["model"]
    prefix = model.get("continuing_subword_prefix") or ""
    for merge in model.get("merges") or ():
        pair: Sequence[str] = merge.split(" ") if isinstance(merge, str) else merge
        if among is None or (pair[0] in among and pair[-1] in among):
            yield pair[0], pair[-1], pair[0] + pair[-1].removeprefix(prefix)


def library_ids(document: Document) -> dict[str, int]:
    """The IDs that the tokenizers library gives the added tokens. It ignores those that they state.

    A token of the vocabulary keeps its ID there, and the others are numbered from its size on.
    """
    vocab = document["model"]["vocab"]
    contents = dict.fromkeys(entry["content"] for entry in document["added_tokens"])
    known = vocab
    if isinstance(vocab, list):
        known = {token: token_id for token, token_id in pieces_in(document) if token in contents}
    following = count(len(vocab))
    return {each: known[each] if each in known else next(following) for each in contents if each}
