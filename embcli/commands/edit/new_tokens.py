"""How each kind of tokenizer is taught a new token, so that other text splits as before.

BPE never produces a vocabulary entry that no merge makes, so there a new token is an added token:
it is found in the text before the text is split. Unigram finds any piece of its vocabulary, and
loses the spaces around an added token, so there it becomes a piece.
"""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping

from embcli.commands.edit.new_tokenizer import cuts, edited_document, ids_that_hold
from embcli.commands.edit.plan import Plan, TokenEntry
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.commands.shared.audit.token_stats import RESERVED_NAME
from embcli.core import limits, spelling
from embcli.core.errors import EmbcliError
from embcli.core.escapes import has_raw_bytes, quoted, to_bytes
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.segment import UNSPACED_SCRIPTS
from embcli.core.wording import listed
from embcli.formats.tokenizer.document import AddedToken
from embcli.formats.tokenizer.narrow_tokenizer import NarrowTokenizer

# Added to a new piece's score for each character, so that it just beats the pieces it replaces.
_SCORE_MARGIN = 1e-3


def is_word(text: str) -> bool:
    """Whether the text starts and ends as a word does, unlike a marker such as <tool>."""
    return text[:1].isalnum() and unicodedata.category(text[-1])[0] in "LMN"


def _is_spaced_word(text: str) -> bool:
    return is_word(text) and not re.search(f"[{UNSPACED_SCRIPTS}]", text[0] + text[-1])


def spaces_join_words(old: Vocabulary) -> bool:
    """Whether a word in running text takes the space before it as its first character."""
    is_bpe = old.document and old.kind == "BPE" and not old.document.suffix
    return bool(is_bpe) and old.vocab.spelling != "plain"


def readable_form(text: str, old: Vocabulary) -> str:
    """A token as it reads. It may be given as it would be stored, as Ġword or ▁word."""
    if not text or has_raw_bytes(text):
        fault = "is not valid UTF-8" if text else "is empty"
        raise EmbcliError(f"the new token {quoted(text)} {fault}", "Give each token as text.")
    limits.TOKEN_BYTES.check(len(to_bytes(text)), "a new token")
    mark = {"byte-level": "Ġ", "sentencepiece": "▁"}.get(old.vocab.spelling)
    return old.vocab.readable(text) if mark and text.startswith(mark) else text


def entry_for(text: str, special: bool, old: Vocabulary, as_added: bool = False) -> TokenEntry:
    """`as_added` is for a token that is an added token already, and must stay one."""
    if not old.document:
        return TokenEntry(text, AddedToken(text) if special else None)
    if not special:
        if not spaces_join_words(old) or old.prepends_space:
            text = text.removeprefix(" ") if text.strip() else text
        if not as_added and (piece := _as_piece(text, old)):
            return piece
    if old.vocab.spelling == "byte-level" and spelling.readable(text, "byte-level") != text:
        raise EmbcliError(
            f"{quoted(text)} would not decode to itself: this tokenizer would take each of its "
            "accented letters for a single byte",
            f"Add it with the space before it, as {quoted(' ' + text)}, or spell it in ASCII.",
        )
    # A normaliser that prepends a space does so to the token too, which suits only a word.
    prepends = old.prepends_space
    added = AddedToken(
        text,
        single_word=not special and not prepends and _is_spaced_word(text),
        normalized=not special and (is_word(text) or not prepends) and not _gains_spaces(text, old),
        special=special,
    )
    return TokenEntry(text, added)


def _gains_spaces(text: str, old: Vocabulary) -> bool:
    """Normalised, a line break may become a space, and such a token would match every space."""
    normalised = old.narrow.normalised(text)
    return normalised.count(" ") > text.count(" ") or (text.isspace() and normalised != text)


def renamed_entry(old_id: int, text: str, old: Vocabulary) -> TokenEntry:
    token = str(old.tokens[old_id])
    if not old.document:
        return TokenEntry(text)
    if old_id not in old.added and not RESERVED_NAME.fullmatch(token):
        raise EmbcliError(
            f"{quoted(token)} is an ordinary token, and other text depends on its spelling",
            f"Only reserved and added tokens can be renamed. {option('add')} makes a new one.",
        )
    was = old.added.get(old_id)
    entry = entry_for(text, bool(was and was.special), old, as_added=bool(was))
    if was and was.special:
        return entry._replace(added=was._replace(content=entry.content))
    return entry


def existing_id(text: str, special: bool, old: Vocabulary) -> int | None:
    """The ID of the token that `text` already is, if there is one."""
    if special or not old.document:
        return old.ids.get(text)
    ids = old.narrow.split(text)
    is_lost = not old.narrow.normalised(text).strip() and old.narrow.normalised(text) != text
    if len(ids) == 1 and ids[0] != old.vocab.unknown_id and not is_lost:
        return ids[0]
    # An added token that is spelled like a token of the vocabulary would only share its ID.
    return old.ids.get(entry_for(text, special, old).content)


def _as_piece(text: str, old: Vocabulary) -> TokenEntry | None:
    assert old.document
    prefix = old.document.prefix
    if old.kind == "WordPiece" and prefix and text.startswith(prefix) and text != prefix:
        return TokenEntry(text)
    words = old.narrow.words_of(text) if old.kind == "Unigram" else []
    if len(words) != 1 or any(map(str.isspace, text)) or not words[0].strip("▁"):
        return None
    if not _is_spaced_word(text):
        return TokenEntry(words[0].removeprefix("▁"))
    total = sum(map(old.document.score, old.split(text)))
    # The lowest score sets the penalty for an unknown character, so it must not change.
    return TokenEntry(words[0], None, max(total + _SCORE_MARGIN * len(text), old.lowest_score))


def warn_of_bare_words(entries: Mapping[int, TokenEntry], old: Vocabulary) -> None:
    bare = [entry.content for entry in entries.values() if entry.added and entry.added.single_word]
    if bare and spaces_join_words(old):
        warn(
            f"this tokenizer joins a word to the space before it, so in running text the space "
            f"before {listed([*map(quoted, bare)], 3, 'or')} becomes a token of its own. To "
            f"avoid that, add {quoted(' ' + bare[0])}"
        )


def cutters(
    entries: Iterable[TokenEntry], old: Vocabulary, staying: Container[int] | None = None
) -> dict[str, str]:
    """The new tokens that would cut an old one in pieces, each with that token's text.

    An added ' tup' is found before the text is split, and so is found in ' tuple'.
    """
    if not old.document:
        return {}
    trial = [entry for entry in entries if entry.content not in old.ids]
    holders = ids_that_hold(old, (entry.content for entry in trial)) if trial else []
    texts = old.own_texts(each for each in holders if staying is None or each in staying)
    asked, found = [text for _, text in texts], dict[str, str]()
    before = old.narrowed_to(asked).split_all(asked)
    # A longer new token may hide a shorter one, so try again without those that were found.
    while texts and trial:
        numbered = dict(enumerate(trial, len(old.tokens)))
        tokens = [*old.tokens, *(entry.content for entry in trial)]
        plan = Plan(len(old.tokens), len(tokens), tokens, None, {}, numbered, {})
        after = NarrowTokenizer(edited_document(old, plan), asked).split_all(asked)
        for cut in cuts(plan, texts, before, after):
            for token_id in numbered.keys() & cut.new_ids:
                found.setdefault(numbered[token_id].content, cut.text)
        trial = [entry for entry in trial if entry.content not in found]
        if len(trial) == len(numbered):
            break
    return found


def texts_to_split(text: str) -> tuple[str, ...]:
    """What the old tokenizer is asked about a new token."""
    return text, text.removeprefix(" ")
