"""What `edit` would do, for `usage` to advise on."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from embcli.commands.edit import new_tokens
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core.errors import EmbcliError
from embcli.core.vocab import Vocab


def addable(vocab: Vocab, name: str, words: Sequence[str], most: int) -> list[str]:
    """The first of those words that `add` would neither skip nor refuse."""
    old = Vocabulary(vocab, name)
    try:
        if not old.document:
            return list(words[:most])
    except EmbcliError:  # `edit` cannot rewrite this tokenizer, so nothing more is known.
        return list(words[:most])
    old.expect(chain.from_iterable(map(new_tokens.texts_to_split, words[: 3 * most])))
    found: list[str] = []
    for start in range(0, len(words), 3 * most or len(words) or 1):
        entries = {}
        for word in words[start : start + 3 * most]:
            with suppress(EmbcliError):
                if new_tokens.existing_id(word, False, old) is None:
                    entries[word] = new_tokens.entry_for(word, False, old)
        cutting = new_tokens.cutters(entries.values(), old)
        found += [word for word in entries if entries[word].content not in cutting]
        if len(found) >= most:
            break
    return found[:most]
