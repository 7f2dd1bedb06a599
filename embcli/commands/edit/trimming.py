"""The IDs that a trim must keep, beyond those that the corpus uses.

The corpus must split as before, and any text that could be spelled before must still be.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from embcli.commands.edit.vocabulary import Vocabulary
from embcli.formats.tokenizer.document import TokenizerDocument


def needed_ids(old: Vocabulary, wanted: Iterable[int]) -> set[int]:
    """`wanted`, the added and special tokens, the alphabet, and the intermediate BPE tokens."""
    vocab, document = old.vocab, old.document
    needed = {*wanted, *old.added, *vocab.special_ids}
    roles = (vocab.unknown_id, vocab.end_id, vocab.declared_padding_id, vocab.named_padding_id)
    needed.update(token_id for token_id in roles if token_id is not None)
    if not document or old.kind == "WordLevel":
        return needed
    needed.update(_alphabet(old, document))
    if old.kind == "BPE":
        tokens = (old.tokens[each] for each in needed if each < len(old.tokens))
        needed.update([old.ids[token] for token in _Merges(document).steps_to(tokens)])
    if old.kind == "Unigram":
        # transformers' classes fix the unknown token's ID in their code, so it must not move.
        needed.update(range(min(document.option("unk_id") or 0, 256)))
        needed.add(document.rarest_id)
    return needed


def _alphabet(old: Vocabulary, document: TokenizerDocument) -> Iterator[int]:
    """The smallest pieces, and any longer piece that holds a character that has none."""
    prefix, suffix, pieces = document.prefix, document.suffix, document.piece_ids
    byte_ids = [pieces.get(f"<0x{byte:02X}>") for byte in range(256)]
    yield from (token_id for token_id in byte_ids if token_id is not None)
    if document.option("byte_fallback") and None not in byte_ids:
        # Byte pieces can spell any text, but "▁" decodes to a space only as its own piece.
        yield from (token_id for token, token_id in pieces.items() if token == "▁")
        return
    for token, token_id in pieces.items():
        text = token.removeprefix(prefix).removesuffix(suffix) or token
        if len(text) == 1:
            yield token_id
        elif old.kind != "BPE" and not re.fullmatch(r"\[\w+\]", token):
            first = token[: len(token) - len(text) + 1]
            if first not in pieces or any(prefix + letter not in pieces for letter in text[1:]):
                yield token_id


class _Merges:
    def __init__(self, document: TokenizerDocument) -> None:
        self._prefix, self._suffix = document.prefix, document.suffix
        self._ranks: dict[tuple[str, str], tuple[int, str]] = {}
        self._ways: dict[str, list[tuple[str, str]]] = {}
        for rank, (left, right, made) in enumerate(document.merges()):
            self._ranks[left, right] = rank, made
            self._ways.setdefault(made, []).append((left, right))

    def steps_to(self, tokens: Iterable[str | None]) -> set[str]:
        """Every token that BPE makes on its way to these."""
        steps: set[str] = set()
        waiting = [token for token in tokens if token is not None]
        while waiting:
            for part in self._parts_of(waiting.pop()):
                if part not in steps:
                    steps.add(part)
                    waiting.append(part)
        return steps

    def _parts_of(self, token: str) -> Iterable[str]:
        """Several merges may make one token. Running BPE on the token shows which one does."""
        ways = self._ways.get(token, [])
        if len(ways) > 1:
            symbols = self._symbols(token)
            while len(symbols) > 2:
                pairs = enumerate(map(self._ranks.get, pairwise(symbols)))
                ranked = [(found[0], place, found[1]) for place, found in pairs if found]
                if not ranked:
                    break
                _, place, made = min(ranked)
                symbols[place : place + 2] = [made]
            if tuple(symbols) in ways:
                return symbols
        return [part for way in ways for part in way]

    def _symbols(self, token: str) -> list[str]:
        body = token.removeprefix(self._prefix)
        text = body.removesuffix(self._suffix) or body
        symbols = [token[: len(token) - len(body)] + text[:1]]
        symbols += [self._prefix + letter for letter in text[1:]]
        symbols[-1] += body[len(text) :]
        return symbols
