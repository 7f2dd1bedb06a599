"""Learn new tokens from a corpus: first the characters that have none, then joined old tokens.

Each new token is a run of tokens in the old split of a word. So BPE gets merges that come after
all the old ones, and Unigram gets pieces that score just above their parts. Either then splits any
text as before, and only joins some of the pieces.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from embcli.analysis.tokenising import SplitTexts, split_texts
from embcli.commands.edit.extension_proof import saving_on
from embcli.commands.edit.pair_merging import LearnedMerge, commonest_pairs, most_useful
from embcli.commands.edit.plan import Extension, ExtensionCorpus, Plan, RowStart, TokenEntry
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import progress, warn
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.tokenizer.document import AddedToken

_UNKNOWN_PENALTY = 10  # Unigram scores an unknown character this far below its rarest piece.
_SCORE_MARGIN = 1e-4  # for each token that a Unigram piece saves
_CANDIDATES = 2  # for each token that is wanted, where the intermediate ones can be dropped
_WORDS_AT_ONCE = 20_000
_BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]


class LearnedToken(NamedTuple):
    entry: TokenEntry
    old_ids: tuple[int, ...]  # of the pieces that spelled it, less the unknown ones
    was_partly_unknown: bool
    merge: tuple[str, str] | None  # that makes it, in BPE

    def start(self, old: Vocabulary, avoid: Collection[int]) -> RowStart:
        """As for a token added by name, but that `check` must not find a duplicate row."""
        if self.was_partly_unknown and len(set(self.old_ids)) < 2:
            return RowStart(
                "added"
            )  # It would be a copy of the one piece that is known, such as a comma.
        pieces = (piece for each in self.old_ids for piece in old.pieces_of_token(each, avoid))
        return RowStart("added", tuple(pieces), may_copy=False)


def learn_tokens(
    old: Vocabulary, corpus: ExtensionCorpus, others: Collection[TokenEntry]
) -> list[LearnedToken]:
    """`others` are the tokens that the same edit adds or renames."""
    learned = _Learner(old, corpus, others).learn()
    if not learned:
        raise EmbcliError(
            f"{option('extend_from')}: the corpus has no word that a new token would shorten",
            "Give text in the language or the domain that the tokenizer should learn.",
        )
    return learned


def extended(
    plan: Plan,
    old: Vocabulary,
    corpus: ExtensionCorpus,
    learned: Iterable[LearnedToken],
    ids: Iterable[int],
) -> Plan:
    """The plan has the learned tokens and their rows. This adds their merges, and the saving."""
    merges = [token.merge for token in learned if token.merge]
    extension = Extension(frozenset(ids), merges, [*corpus.held_out, *corpus.sample])
    saving = saving_on(corpus.held_out, old, replace(plan, extension=extension))
    return replace(plan, extension=extension._replace(held_out=saving))


class _Learner:
    """Works on symbols: the old IDs, then the missing characters, then what each merge makes."""

    def __init__(
        self, old: Vocabulary, corpus: ExtensionCorpus, others: Collection[TokenEntry]
    ) -> None:
        assert old.document
        self._old, self._document, self._wanted = old, old.document, corpus.new_tokens
        added = [*old.added.values(), *(entry.added for entry in others if entry.added)]
        self._words = _as_the_model_sees(corpus.words, added, old)
        self._taken = {*old.ids, *(entry.content for entry in others)}
        self._missing = self._missing_characters()
        self._names = [*(token or "" for token in old.tokens), *self._missing]
        self._runs: dict[int, tuple[int, ...]] = {}  # what each merge's symbol is made of
        self._has_bytes = bool(self._document.option("byte_fallback"))
        self._is_bpe = old.kind == "BPE"
        self._kept_apart = _digits_to_keep_apart(old)

    def learn(self) -> list[LearnedToken]:
        first, wanted = len(self._old.tokens), self._wanted
        characters = dict(enumerate(self._missing.values(), first))
        if self._is_bpe and self._has_bytes:
            # Bytes can spell them, so they must earn their place. Each saves at least as much as
            # any merge that holds it, and so comes before it.
            merges = self._merges(wanted)
            saved = {i: n * (len(self._bytes_of(i)) - 1) for i, n in characters.items()}
            saved |= {merge.made: merge.saved for merge in merges}
            best = sorted(filter(saved.get, saved), key=lambda each: -saved[each])[:wanted]
        else:
            room = max(wanted - len(characters), 0)
            merges = self._merges(room if self._is_bpe else _CANDIDATES * room)
            merges = most_useful(merges, room)
            best = [*islice(characters, wanted), *(merge.made for merge in merges)]
            if len(characters) > wanted:
                left = counted(len(characters) - wanted, "character")
                warn(f"{left} of the corpus will stay unknown: raise {option('new_tokens')}")
        by_symbol = {merge.made: merge for merge in merges}
        once = sum(by_symbol[each].saved == 1 for each in best if each in by_symbol)
        if 0 < len(best) < wanted:
            warn(f"the corpus is too small for {wanted:,} new tokens: it gives {len(best):,}")
        elif once:
            warn(f"the corpus is small: it holds {once:,} of the new tokens only once")
        return [self._token(symbol, by_symbol.get(symbol)) for symbol in best]

    def _missing_characters(self) -> dict[str, int]:
        """The smallest pieces that the words need and the tokenizer lacks, the commonest first."""
        if self._old.vocab.spelling == "byte-level":
            return {}
        prefix, suffix, pieces = self._document.prefix, self._document.suffix, self._taken
        forms = {(before, after) for before in ("", prefix) for after in ("", suffix)}
        alphabet = {
            each
            for each in pieces
            if len(each) == 1 and all(before + each + after in pieces for before, after in forms)
        }
        if self._document.option("byte_fallback"):  # As a piece, a line end would save nothing.
            alphabet.update(chr(byte) for byte in range(128) if _BYTE_PIECES[byte] in pieces)
        missing: Counter[str] = Counter()
        for word, count in self._words.items():
            if not alphabet.issuperset(word):
                for piece in self._document.symbols(word):
                    missing[piece] = missing.get(piece, 0) + count
        known = pieces | alphabet
        return {piece: count for piece, count in missing.most_common() if piece not in known}

    def _merges(self, most: int) -> list[LearnedMerge]:
        if not most:
            return []
        counts = np.fromiter(self._words.values(), np.int64)
        pairs = commonest_pairs(self._split_words(), counts, len(self._names), self._may_join)
        merges = []
        with progress("learning", most, "tokens") as advance:
            for merge in islice(pairs, most):
                self._names.append(self._joined(merge.left, merge.right))
                self._taken.add(self._names[-1])
                self._runs[merge.made] = self._run(merge.left) + self._run(merge.right)
                merges.append(merge)
                advance(1)
        return merges

    def _split_words(self) -> SplitTexts:
        """As the old model splits them, once it has the missing characters."""
        old, document = self._old, self._document
        symbols = [*(i for _, i in document.pieces()), *range(len(old.tokens), len(self._names))]
        # Unigram's IDs are places in a list, so the old added tokens need one too.
        symbols = list(range(len(self._names))) if old.kind == "Unigram" else symbols
        model = document.with_pieces((self._names[i], i, self._score(i)) for i in symbols)
        model = model.with_steps(normalizer=[], pre_tokenizer=[], post_processor=[]).with_added([])
        model = model.with_model(dropout=None) if document.option("dropout") else model
        vocab, words = Vocab(TokenList([]), old.name, model.runner()), iter(self._words)
        parts = [split_texts(vocab, [])]
        with progress("splitting", len(self._words), "words") as advance:
            while some := list(islice(words, _WORDS_AT_ONCE)):
                parts.append(split_texts(vocab, some))
                advance(len(some))
        ids = np.concatenate([part.ids for part in parts])
        apart = [document.unknown_token, *(_BYTE_PIECES if self._has_bytes else ())]
        ids[np.isin(ids, [*old.added, *(old.ids.get(each or "", -1) for each in apart)])] = -1
        return SplitTexts(ids, np.concatenate([part.lengths for part in parts]))

    def _joined(self, left: int, right: int) -> str:
        return self._names[left] + self._names[right].removeprefix(self._document.prefix)

    def _may_join(self, left: int, right: int) -> bool:
        first, second, made = self._names[left], self._names[right], self._joined(left, right)
        if made in self._taken or (self._kept_apart and re.search(self._kept_apart, made)):
            return False
        # A token that happened to read as <0x41>, or to start with ##, would decode wrongly.
        decode = self._old.narrow.decode_tokens
        return all(
            decode([*around, first, second, *around]) == decode([*around, made, *around])
            for around in ([], ["a"])
        )

    def _run(self, symbol: int) -> tuple[int, ...]:
        return self._runs.get(symbol, (symbol,))

    def _score(self, symbol: int) -> float:
        if self._old.kind != "Unigram":
            return 0.0
        if symbol in self._runs:
            run = self._runs[symbol]
            return sum(map(self._score, run)) + _SCORE_MARGIN * (len(run) - 1)
        if symbol < self._document.piece_count:
            return self._document.score(symbol)
        return self._old.lowest_score - _UNKNOWN_PENALTY

    def _bytes_of(self, symbol: int) -> list[int]:
        """The old IDs that spell a missing character."""
        pieces = (_BYTE_PIECES[byte] for byte in self._names[symbol].encode() if self._has_bytes)
        return [self._old.ids[piece] for piece in pieces if piece in self._old.ids]

    def _token(self, symbol: int, merge: LearnedMerge | None) -> LearnedToken:
        first_new = len(self._old.tokens)
        spelled = [[i] if i < first_new else self._bytes_of(i) for i in self._run(symbol)]
        pair = (self._names[merge.left], self._names[merge.right]) if merge else None
        pair = pair if self._is_bpe else None
        entry = TokenEntry(self._names[symbol], None, self._score(symbol))
        return LearnedToken(entry, tuple(chain(*spelled)), not all(spelled), pair)


def _digits_to_keep_apart(old: Vocabulary) -> str | None:
    """What no new token may hold, where the model has only ever seen numbers digit by digit."""
    assert old.document
    # transformers may run the tokenizer without this step. Other programs keep it.
    if any(step.get("individual_digits") for step in old.stored_document.steps("pre_tokenizer")):
        return "[0-9]"
    # SentencePiece has no such step: it just never learns a piece with two digits.
    pieces = "\0".join(each for each in old.document.piece_ids if not each.startswith("<"))
    is_implied = old.vocab.spelling == "sentencepiece" and not re.search("[0-9]{2}", pieces)
    return "[0-9]{2}" if is_implied else None


def _as_the_model_sees(
    words: Mapping[str, int], added: Iterable[AddedToken], old: Vocabulary
) -> Counter[str]:
    """Without the added tokens, normalised, and cut wherever the tokenizer cuts."""
    everything, counts = "\0".join(words), Counter[str]()
    patterns = [
        (r"(?<!\w){}(?!\w)" if token.single_word else "{}").format(re.escape(token.content))
        for token in sorted(added, key=lambda token: -len(token.content))
        if token.content and token.content in everything
    ]
    between_added = re.compile("|".join(patterns) or "\0").split
    words_of, space = old.narrow.words_of, " " * old.prepends_space
    with progress("normalising", len(words), "words") as advance:
        for some in _batches(words.items()):
            for text, count in some:
                for part in filter(None, between_added(text.removeprefix(space))):
                    for word in words_of(part):
                        counts[word] = counts.get(word, 0) + count
            advance(len(some))
    return counts


def _batches(items: Iterable[tuple[str, int]]) -> Iterator[Sequence[tuple[str, int]]]:
    remaining = iter(items)
    while some := list(islice(remaining, _WORDS_AT_ONCE)):
        yield some
