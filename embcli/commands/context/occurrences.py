"""Find a word in a sentence, and the tokens that cover it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.segment import UNSPACED_SCRIPTS
from embcli.core.wording import counted

Span = tuple[int, int]

# Korean has spaces, but writes a particle straight after its noun.
_NO_WORD_EDGES = f"[{UNSPACED_SCRIPTS}\uac00-\ud7a3]"


class Tokenized(NamedTuple):
    """A sentence that holds the word."""

    ids: list[int]  # of the whole sentence
    places: list[int]  # the positions of the word's tokens

    @property
    def word_ids(self) -> list[int]:
        return [self.ids[place] for place in self.places]


def find_word(word: str, sentences: Sequence[str], occurrence: int | None) -> list[Span]:
    """The characters of a whole word in each sentence. `occurrence` counts from 1."""
    spans = [
        _span(word, sentence, f"sentence {number}", occurrence)
        for number, sentence in enumerate(sentences, 1)
    ]
    is_repeated = any(len(_whole(word, sentence, re.IGNORECASE)) > 1 for sentence in sentences)
    if occurrence not in (None, 1) and not is_repeated:
        raise EmbcliError(
            f"{option('occurrence')} can have no effect: no sentence has {quoted(word)} twice",
            f"Leave {option('occurrence')} out.",
        )
    return spans


def _span(word: str, sentence: str, where: str, occurrence: int | None) -> Span:
    exact, any_case = _whole(word, sentence), _whole(word, sentence, re.IGNORECASE)
    if not any_case:
        inside = " as a whole word" if word.lower() in sentence.lower() else ""
        raise EmbcliError(
            f"{quoted(word)} is not in {where}{inside}: {quoted(sentence)}",
            "Every sentence must hold the word. Put each sentence in quotes.",
        )
    # A sentence that has the word only once has nothing to choose from.
    if len(any_case) == 1:
        span = any_case[0]
    elif occurrence is None:
        span = (exact or any_case)[0]
        note(
            f"{where} has {quoted(word)} {len(any_case)} times; using number "
            f"{any_case.index(span) + 1}. {option('occurrence', 'N')} picks another"
        )
    elif occurrence <= len(any_case):
        span = any_case[occurrence - 1]
    else:
        raise EmbcliError(
            f"{where} has {quoted(word)} only {counted(len(any_case), 'time')}",
            f"Use an {option('occurrence')} from 1 to {len(any_case)}.",
        )
    if span not in exact:
        note(f"{where} has the word as {quoted(sentence[slice(*span)])}")
    return span


def covering(span: Span, offsets: Sequence[Span]) -> list[int]:
    """The places of the tokens that hold some of those characters. An added [CLS] holds none."""
    return [
        place
        for place, (start, stop) in enumerate(offsets)
        if max(start, span[0]) < min(stop, span[1])
    ]


def _whole(word: str, sentence: str, flags: int = 0) -> list[Span]:
    forms = dict.fromkeys([word, *(unicodedata.normalize(form, word) for form in ("NFC", "NFD"))])
    spans = (
        found.span() for found in re.finditer("|".join(map(re.escape, forms)), sentence, flags)
    )
    return [span for span in spans if all(_is_edge(sentence, place) for place in span)]


def _is_edge(sentence: str, place: int) -> bool:
    if place in (0, len(sentence)):
        return True
    pair = sentence[place - 1 : place + 1]
    kinds = [unicodedata.category(character)[0] for character in pair]
    if kinds[1] == "M":
        return False
    return re.search(_NO_WORD_EDGES, pair) is not None or not set(kinds) <= set("LMN")
