"""A tokenizer cut down to a few texts, which it splits exactly as the whole one does.

An edit splits only a handful of texts. Building a whole Unigram tokenizer of 250,000 pieces for
them takes over a second and 300 MB. But a piece can only be chosen if its letters occur in the
text, so all the other pieces can be left out.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from embcli.commands.edit.tokenizer_parts import library_ids, merges_in, pieces_in, runner_of
from embcli.formats.tokenizer.tokenizer_assembly import Document

# Past these sizes, the whole tokenizer is as quick to build.
_LONGEST_TEXT, _MOST_CHARACTERS = 200, 50_000
_NO_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}


class NarrowTokenizer:
    """IDs are those of the whole tokenizer. Any other text is passed on to that one."""

    def __init__(self, document: Document, name: str, texts: Collection[str] = ()) -> None:
        self.whole = runner_of(document, name)  # It is built on first use.
        steps = {**document, "post_processor": None, "padding": None}
        first_steps = runner_of({**steps, "model": _NO_MODEL, "added_tokens": []}, name)
        self.normalised, self.words_of = first_steps.normalised, first_steps.words_of
        self._texts = {text for text in texts if len(text) <= _LONGEST_TEXT}
        if sum(map(len, self._texts)) > _MOST_CHARACTERS:
            self._texts = set()
        self._narrow_ids: dict[int, int] = {}
        if self._texts:
            pieces = self._possible_pieces(document)
            narrow = {**steps, "model": _model_with(document, pieces)}
            self._narrow = runner_of(narrow, name)
            ids = dict(pieces) | library_ids(document)
            pairs = zip(ids.values(), self._narrow.ids_of(ids), strict=True)
            self._narrow_ids = {whole: each for whole, each in pairs if each is not None}
        self._whole_ids = {each: whole for whole, each in self._narrow_ids.items()}

    def split(self, text: str) -> list[int]:
        if text not in self._texts:
            return self.whole.encode([text], special=False)[0]
        return [self._whole_ids[each] for each in self._narrow.encode([text], special=False)[0]]

    def decode(self, ids: Sequence[int]) -> str:
        if not self._texts or not all(each in self._narrow_ids for each in ids):
            return self.whole.decode(ids)
        return self._narrow.decode([self._narrow_ids[each] for each in ids])

    def _possible_pieces(self, document: Document) -> list[tuple[str, int]]:
        model = document["model"]
        prefix = model.get("continuing_subword_prefix") or ""
        suffix = model.get("end_of_word_suffix") or ""

        # Spaces are ignored, because a tokenizer may put one in after an added token.
        def letters(text: str) -> str:
            return text.replace("▁", "").replace("Ġ", "").replace(" ", "")

        spelled = {letters("".join(self.words_of(text))) for text in self._texts}
        parts = {"", *(part for text in spelled for part in _substrings(text))}
        parts |= {prefix + part for part in parts}
        parts |= {part + suffix for part in parts}
        # These are known by name, whatever the text.
        named = [entry["content"] for entry in document["added_tokens"]]
        named += [model.get("unk_token") or "", *(f"<0x{byte:02X}>" for byte in range(256))]
        if model["type"] == "Unigram":
            # The lowest score sets the penalty for an unknown character.
            named.append(min(model["vocab"], key=lambda piece: piece[1])[0])
            named += [] if model.get("unk_id") is None else [model["vocab"][model["unk_id"]][0]]
        parts.update(map(letters, named))
        return [piece for piece in pieces_in(document) if letters(piece[0]) in parts]


def _substrings(text: str) -> Iterable[str]:
    return (text[start:stop] for stop in range(len(text) + 1) for start in range(stop))


def _model_with(document: Document, pieces: list[tuple[str, int]]) -> dict[str, Any]:
    model = dict(document["model"])
    if model["type"] == "Unigram":
        ids = [token_id for _, token_id in pieces]
        if model.get("unk_id") is not None:
            model["unk_id"] = ids.index(model["unk_id"])
        return {**model, "vocab": [model["vocab"][token_id] for token_id in ids]}
    known = model["vocab"] = {token: place for place, (token, _) in enumerate(pieces)}
    if model["type"] == "BPE":
        model["merges"] = [
            [left, right] for left, right, made in merges_in(document, among=known) if made in known
        ]
    return model
