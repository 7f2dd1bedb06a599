"""Load a model's tokenizer and try it: on its own files' claims, and on the text of each token."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np

from embcli.commands.shared.audit.token_stats import TokenStats
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.formats.tokenizer.document import MALFORMED, TokenizerDocument
from embcli.sources.models import vocab_files
from embcli.sources.models.model_tokenizer import UnsupportedTokenizerError, documents_of
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE, TokenizerSettings

# Tokens are encoded many to a text, which is several times faster than one by one.
_WORDS_IN_A_TEXT, _TEXTS_IN_A_BATCH = 128, 128
_UNKNOWN_TEXT = "a \U000f0a7e\u16a0 b"  # No vocabulary has these characters.
_MARKER = re.compile(r"<.*>|\[.*\]")


class TokenizerTrial:
    """`faults` say why it is broken. It is tried on its tokens only if it `runs`."""

    def __init__(self, table: Table, token_stats: TokenStats, builds: bool) -> None:
        self._table, self._vocab, self._token_stats = table, table.vocab, token_stats
        self.faults: list[str] = []
        self.runs = False
        try:
            if documents := documents_of(table.vocab, table.origin.source):
                self._load(*documents, builds)
        except MALFORMED:
            self.faults.append("the tokenizer's files are malformed")
        except UnsupportedTokenizerError:  # The verdict says that it was not examined.
            pass
        except EmbcliError as error:
            self.faults.append(error.cause)

    def _load(self, stored: TokenizerDocument, document: TokenizerDocument, builds: bool) -> None:
        self.faults += self._id_faults(stored, document)
        if document.option("dropout"):  # It skips merges at random, by design.
            document = document.with_model(dropout=None)
        is_list = document.kind == "WordLevel" or stored.unknown_token is None
        if is_list and (unknown := document.unknown_token) and unknown not in document.piece_ids:
            # A closed list of words may refuse any other, but the trial must go on.
            document = document.with_model(unk_token=next(iter(document.piece_ids), ""))
        self._document, self.runner = document, document.runner()
        # transformers may replace the stored steps, but other programs load the file as it stands.
        for each in (
            (stored, document) if self._vocab_file == vocab_files.TOKENIZER_JSON else (document,)
        ):
            each.with_only_model(type="BPE", vocab={}, merges=[]).runner().encode([""], True)
        if builds:
            self.runner.encode([_UNKNOWN_TEXT], True)
            self.runs = True
        elif document.kind == "BPE":
            pieces = document.piece_ids
            strays = (each for merge in document.merges() for each in merge if each not in pieces)
            self.faults += [
                f"a merge names {quoted(each)}, which is no token" for each in islice(strays, 1)
            ]

    @property
    def _vocab_file(self) -> str | None:
        folder = self._table.contents.folder
        names = vocab_files.NAMES if folder else ()
        return next((n for n in names if folder and self._vocab.origin == folder.path_of(n)), None)

    def _id_faults(self, stored: TokenizerDocument, document: TokenizerDocument) -> Iterator[str]:
        """The first fault in each place that states IDs."""
        ids = self._token_stats.ids
        framing = [*stored.framing(), *document.framing()]
        # A file that turns padding on often keeps the default token without having it.
        padding = [stored.padding] if stored.padding and stored.padding[0] in ids else []
        for where, claims in {
            "the post-processor": framing,
            "the padding setting": padding,
            "the tokenizers library": document.added_ids.items(),
            "the list of added tokens": self._binding(
                [(t.content, t.stated_id) for t in stored.added]
            ),
            **self._claims_of_other_files(),
        }.items():
            wrong = [(token, row) for token, row in dict.fromkeys(claims) if ids.get(token) != row]
            if wrong := [(token, row) for token, row in wrong if self._vocab.token(row) != token]:
                more = f" (and {len(wrong) - 1:,} more)" if wrong[1:] else ""
                yield f"{where} {self._conflict(*wrong[0])}{more}"

    def _conflict(self, token: str, row: int) -> str:
        real, holder = self._token_stats.ids.get(token), self._vocab.token(row)
        said = f"gives {quoted(token)} the ID {row}"
        if real is not None:
            return f"{said}, and the vocabulary gives it {real}"
        return (
            f"{said}, which belongs to {quoted(holder)}"
            if holder
            else f"{said}, and the vocabulary lacks it"
        )

    def _binding(self, claims: Sequence[tuple[str, int | None]]) -> list[tuple[str, int]]:
        """A new token's stated ID does no harm if no row and no other token has it."""
        end = max(self._table.rows, len(self._vocab))
        return [
            (token, row)
            for token, row in claims
            if token and row is not None
            if row < end or self._token_stats.ids.get(token) not in self._vocab.literal_ids
        ]

    def _claims_of_other_files(self) -> dict[str, list[tuple[str, int]]]:
        folder, loaded = self._table.contents.folder, self._vocab_file
        if folder is None or loaded is None:
            return {}
        settings = TokenizerSettings(folder, self._table.contents.config)
        name = SETTINGS_FILE if settings.is_self_contained else "added_tokens.json"
        claims = {name: self._binding([(t.content, t.stated_id) for t in settings.numbered])}
        for name in ("vocab.txt", "vocab.json") if loaded == vocab_files.TOKENIZER_JSON else ():
            if folder.has(name):
                other = vocab_files.read(folder, name, settings, OpenOptions(no_cache=True), None)
                last_ids = {token: row for row, token in enumerate(other.vocab) if token}
                ours = self._token_stats.ids
                claims[name] = [
                    (t, row) for t, row in last_ids.items() if ours.get(t) != row and t.strip()
                ]
        return claims

    @cached_property
    def _added(self) -> dict[int, str]:
        """Less runs of whitespace, which some models add to replace their own."""
        added = self._document.added_ids.items()
        return {row: token for token, row in added if token.replace("▁", " ").strip()}

    @cached_property
    def _texts(self) -> tuple[dict[int, str], dict[int, str]]:
        """The text of ordinary tokens, by ID: those that start a word, and those that go on."""
        document, vocab = self._document, self._vocab
        skipped = {*document.added_ids.values(), *self._token_stats.reserved.tolist()}
        prefix, suffix, is_spaced = document.prefix, document.suffix, vocab.spelling != "plain"
        starts, rests = {}, {}
        for token, row in document.piece_ids.items():
            text = vocab.readable(token)
            if suffix:
                is_start, text = text.endswith(suffix), text.removesuffix(suffix)
            elif is_spaced:
                is_start, text = text[:1] == " ", text.removeprefix(" ")
            else:
                is_start = not (prefix and text.startswith(prefix) and text != prefix)
                text = text if is_start else text.removeprefix(prefix)
            # Whitespace, parts of characters and markers such as <unk> are no words.
            if text.isprintable() and text and " " not in text and row not in skipped:
                if not is_start:
                    rests[row] = text
                elif text[0] not in "<[" or not _MARKER.fullmatch(text):
                    starts[row] = text
        return starts, rests

    @property
    def words_tried(self) -> int:
        return len(self._texts[0])

    def _produced_by(self, words: list[str]) -> set[int]:
        texts = [
            " " + " ".join(words[at : at + _WORDS_IN_A_TEXT])
            for at in range(0, len(words), _WORDS_IN_A_TEXT)
        ]
        return set(chain.from_iterable(self._encoded(texts)))

    def _encoded(self, texts: list[str]) -> Iterator[list[int]]:
        for start in range(0, len(texts), _TEXTS_IN_A_BATCH):
            yield from self.runner.encode(texts[start : start + _TEXTS_IN_A_BATCH], False)

    @cached_property
    def _lost_words(self) -> dict[int, list[int]]:
        """The words that their own text does not produce, with what it does produce."""
        words = self._texts[0]
        rows = sorted(words.keys() - self._produced_by(list(words.values())))
        # Whether a text's first word gets a space varies, so try both ways.
        rows = [
            row
            for row, ids in zip(rows, self._encoded([words[r] for r in rows]), strict=True)
            if row not in ids
        ]
        spaced = zip(rows, self._encoded([f" {words[row]}" for row in rows]), strict=True)
        return {row: ids for row, ids in spaced if row not in ids}

    @cached_property
    def cut_tokens(self) -> dict[int, list[int]]:
        """For each added token that is found inside older tokens, those tokens."""
        cuts = dict(self._lost_words)
        rests, added = self._texts[1], self._added
        all_rests = "\n".join(rests.values())
        markers = [token for token in added.values() if _MARKER.fullmatch(token)]
        may_cut = len(markers) < len(added) or any(
            _MARKER.search(all_rests) and t in all_rests for t in markers[:64]
        )
        # The x makes each the rest of a word. A real conflict shows without it too.
        if may_cut and added.keys() & self._produced_by([f"x{text}" for text in rests.values()]):
            inside, alone = (
                self._encoded([x + text for text in rests.values()]) for x in ("x", "")
            )
            cuts |= {
                row: [*set(a) & set(b)] for row, a, b in zip(rests, inside, alone, strict=True)
            }
        found: dict[int, list[int]] = {}
        for row, ids in cuts.items():
            for each in added.keys() & ids:
                if each != self._vocab.unknown_id and not self._is_spelling_of(row, added[each]):
                    found.setdefault(each, []).append(row)
        return found

    def _is_spelling_of(self, row: int, added: str) -> bool:
        """A vocabulary may hold `▁<mask>` beside the special token `<mask>`."""
        return bool(_MARKER.fullmatch(added)) and self._texts[1].get(row) == added

    @cached_property
    def garbled_tokens(self) -> dict[int, str]:
        """The added tokens that do not survive encoding and decoding, each with how."""
        found, decodes = {}, any(self._document.steps("decoder"))
        for (row, token), ids in zip(
            self._added.items(), self._encoded([*self._added.values()]), strict=True
        ):
            if row not in ids:
                found[row] = f"{quoted(token)} is never produced from its own text"
            elif decodes and _bare(back := self.runner.decode([row])) not in (
                _bare(token),
                _bare(self.runner.normalised(token)),
            ):
                found[row] = f"{quoted(token)} decodes as {quoted(back)}"
        return found

    @cached_property
    def unreachable(self) -> Ids:
        """Words that split into other tokens, and BPE tokens that no merge makes."""
        document = self._document
        lost = self._lost_words.keys() - set(chain.from_iterable(self.cut_tokens.values()))
        if document.kind == "BPE" and not document.option("ignore_merges"):
            made, rests = {made for _, _, made in document.merges()}, self._texts[1]
            lost.update(
                row
                for token, row in document.piece_ids.items()
                if token not in made
                and len(rests.get(row, "")) > 1
                and not _MARKER.fullmatch(token)
            )
        return np.array(sorted(lost), np.int64)


def _bare(text: str) -> str:
    """Less what a decoder changes by design: spaces, and the marks that stand for them."""
    return re.sub(r"\s|▁|^##|^Ġ", "", text)
