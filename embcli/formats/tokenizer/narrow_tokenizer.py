"""A tokenizer cut down to a few texts, which it splits exactly as the whole one does.

Building a whole Unigram tokenizer of 250,000 pieces takes over a second and 300 MB. But a piece
can only be chosen if its letters occur in the text, so all the other pieces can be left out.
"""

from collections.abc import Collection, Sequence
from operator import itemgetter

from embcli.core.vocab import Tokenizer
from embcli.formats.tokenizer.document import TokenizerDocument

_MOST_CHARACTERS = 100_000  # Past this, the whole tokenizer is as quick to build.
_INDEXED_LENGTH = 6  # A longer piece is searched for only if its start occurs.
_BETWEEN = "\ud800"  # No token can hold it.


class NarrowTokenizer:
    """IDs are those of the whole tokenizer. Any other text is passed on to that one.

    `built` is the whole tokenizer, if the caller has it running. It then splits every text.
    """

    def __init__(
        self,
        document: TokenizerDocument,
        texts: Collection[str] = (),
        built: Tokenizer | None = None,
    ) -> None:
        if document.option("dropout"):  # It would split a text at random.
            document, built = document.with_model(dropout=None), None
        self.whole, self._built = document.runner(), built
        steps = document.with_steps(post_processor=[]).with_added([])
        first_steps = steps.with_only_model(type="WordLevel", vocab={}, unk_token="").runner()
        self.normalised, self.words_of = first_steps.normalised, first_steps.words_of
        self.decode_tokens = first_steps.decode_tokens
        self._texts = set() if built or sum(map(len, texts)) > _MOST_CHARACTERS else set(texts)
        self._narrow_ids: dict[int, int] = {}
        if self._texts:
            pieces = self._possible_pieces(document)
            self._narrow = _with_only(pieces, document.with_steps(post_processor=[])).runner()
            ids = dict(pieces) | document.added_ids
            pairs = zip(ids.values(), self._narrow.ids_of(ids), strict=True)
            self._narrow_ids = {whole: each for whole, each in pairs if each is not None}
        self._whole_ids = {each: whole for whole, each in self._narrow_ids.items()}

    def split(self, text: str) -> list[int]:
        return self.split_all([text])[0]

    def split_all(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's IDs, with no special tokens around them."""
        if not self._texts.issuperset(texts):
            return (self._built or self.whole).encode(texts, special=False)
        encoded = self._narrow.encode(texts, special=False) if texts else []
        return [[self._whole_ids[each] for each in ids] for ids in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        if not self._texts or not all(each in self._narrow_ids for each in ids):
            return self.whole.decode(ids)
        return self._narrow.decode([self._narrow_ids[each] for each in ids])

    def _possible_pieces(self, document: TokenizerDocument) -> list[tuple[str, int]]:
        # Spaces are ignored, because a tokenizer may put one in after an added token.
        def letters(text: str) -> str:
            return text.replace("▁", "").replace("Ġ", "").replace(" ", "")

        spelled = "\0".join({letters("".join(self.words_of(text))) for text in self._texts})
        starts = {
            spelled[place : place + length]
            for place in range(len(spelled) + 1)
            for length in range(_INDEXED_LENGTH + 1)
        }
        # One string is far quicker to clean than each piece in turn.
        pieces = list(map(itemgetter(0), document.pieces()))
        joined = _BETWEEN.join(["", *pieces, ""]).replace(_BETWEEN + document.prefix, _BETWEEN)
        texts = letters(joined.replace(document.suffix + _BETWEEN, _BETWEEN)).split(_BETWEEN)[1:-1]
        # These are known by name, whatever the text.
        named = {*document.added_ids, document.unknown_token}
        named.update(f"<0x{byte:02X}>" for byte in range(256))
        if document.kind == "Unigram":
            named.add(pieces[document.rarest_id])
        return [
            piece
            for piece, text in zip(document.pieces(), texts, strict=True)
            if (text[:_INDEXED_LENGTH] in starts and (text in starts or text in spelled))
            or piece[0] in named
        ]


def _with_only(pieces: list[tuple[str, int]], document: TokenizerDocument) -> TokenizerDocument:
    places = {piece_id: place for place, (_, piece_id) in enumerate(pieces)}
    numbered = ((piece, places[each], document.score(each)) for piece, each in pieces)
    narrow = document.with_pieces(numbered).without_stray_merges()
    return narrow.with_references(str, lambda each: places.get(each, each))
