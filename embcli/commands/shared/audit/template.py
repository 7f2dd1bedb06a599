"""What the chat template really writes, found by rendering short chats."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.formats.tokenizer.chat_template import ANSWER, NEXT_QUESTION, QUESTION, ChatTemplate

# Text that was meant to be one token, whether or not the vocabulary has it.
_MARKUP = r"<[^\s<>]{1,60}>|\[/?[A-Z_|]{2,30}\]"


class Marker(NamedTuple):
    text: str
    id: int | None


def template_ids(table: Table, template: ChatTemplate | None) -> set[int]:
    """The added and special tokens that a chat template writes."""
    if template is None:
        return set()
    # The source has those of branches that no sample takes, such as tool calls.
    text = "\n".join([template.text, *(sample.text for sample in template.samples)])
    used = set(_control_tokens(table.vocab, text).values())
    uses_end = table.vocab.end_id is not None and "eos_token" in template.text
    return used | ({table.vocab.end_id} if uses_end and table.vocab.end_id is not None else set())


def unstopped_turn_end(
    vocab: Vocab, template: ChatTemplate | None, stops: Collection[int]
) -> Marker | None:
    """What ends the assistant's turn, if generation would run past it. `stops` are the end IDs."""
    if template is None:
        return None
    one_turn, two_turns, _ = (sample.text for sample in template.samples)
    ending = _between(one_turn, ANSWER if ANSWER in one_turn else QUESTION)
    before_next = _between(two_turns, ANSWER, NEXT_QUESTION)
    markers = list(_markers(vocab, ending, stops))
    following = list(_markers(vocab, before_next, stops))
    # A template may end every turn with one token, and the whole chat with another.
    if markers and markers[:1] == following[:1]:
        markers = [each for each in markers if each in following]
    if not markers or any(marker.id in stops for marker in markers):
        return None
    # Of `</answer><|end|>`, the end of the turn is the one that ends the user's turn too.
    after_user = list(_markers(vocab, _between(one_turn, QUESTION, ANSWER), stops))
    return min(markers, key=lambda marker: (marker not in after_user, marker.id is None))


def has_no_turn_end(vocab: Vocab, template: ChatTemplate, stops: Collection[int]) -> bool:
    """Whether nothing after an answer stops generation, not even the start of the next turn."""
    one_turn, two_turns, _ = (sample.text for sample in template.samples)
    after = _between(one_turn, ANSWER) + _between(two_turns, ANSWER, NEXT_QUESTION)
    return ANSWER in one_turn and not any(x.id in stops for x in _markers(vocab, after, stops))


def _between(text: str, start: str, end: str | None = None) -> str:
    rest = text.rpartition(start)[2] if start in text else ""
    return rest.partition(end)[0] if end else rest


def _control_tokens(vocab: Vocab, text: str) -> dict[str, int]:
    ids = sorted(vocab.special_ids | vocab.literal_ids)
    tokens = zip(vocab.tokens.at(ids), ids, strict=True)
    return {token: row for token, row in tokens if token and token.strip() and token in text}


def _markers(vocab: Vocab, text: str, stops: Collection[int]) -> Iterator[Marker]:
    """The control tokens in a text, in order. Any token that stops generation counts as one."""
    known = _control_tokens(vocab, text)
    known |= {vocab.readable(token, row): row for row in stops if (token := vocab.token(row))}
    longest_first = map(re.escape, sorted(known, key=len, reverse=True))
    for found in re.findall("|".join([*longest_first, _MARKUP]), text):
        ids = [known[found]] if found in known else vocab.match([found])[0]
        yield Marker(found, ids[-1] if ids else None)
