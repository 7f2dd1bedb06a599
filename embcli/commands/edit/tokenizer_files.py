"""Carry a plan out in the tokenizer, the settings and the templates, so that they all agree."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import orjson

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.model_files import OTHER_TOKENIZER_FILES
from embcli.commands.edit.new_tokenizer import with_new_references
from embcli.commands.edit.output_file import PlannedFile
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.settings import ADDED_TOKENS, SPECIAL_TOKENS, Section
from embcli.formats.tokenizer import sentencepiece
from embcli.formats.tokenizer.document import TokenizerDocument
from embcli.sources.folders import Folder
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE, TokenizerSettings
from embcli.sources.models.vocab_files import MERGES, NAMES, TOKENIZER_JSON

_SENTINEL = r"<extra_id_\d+>"
# Other forms of the tokenizer. embcli cannot write them, and they would be read in its place.
_NOT_REWRITTEN = rf"{OTHER_TOKENIZER_FILES}|dict\.txt"


class TextFiles(NamedTuple):
    written: list[PlannedFile]
    dropped: list[str]  # the source's files that would be stale


def text_files(model: EditableModel, plan: Plan, document: TokenizerDocument | None) -> TextFiles:
    """`document` is the new tokenizer, or None if it stays as it is."""
    assert model.folder
    old, files = model.settings, TextFiles([], [])
    new = old.edited(plan, model.vocabulary)
    if document:
        tokenizer = _TokenizerFiles(model, plan, document)
        tokenizer.update_settings(new.files)
        files = TextFiles(tokenizer.written, tokenizer.dropped)
    for name, values in new.files.items():
        if values != old.files.get(name):
            is_new = not model.folder.has(name)
            files.written.append(PlannedFile.of_json(name, values, "new" if is_new else "changed"))
    for name, text in new.text_files.items():
        if text != old.text_files[name]:
            files.written.append(PlannedFile.of_bytes(name, text.encode(errors="surrogateescape")))
    return files


class _TokenizerFiles:
    def __init__(self, model: EditableModel, plan: Plan, document: TokenizerDocument) -> None:
        assert model.folder
        self._model, self._plan, self._document = model, plan, document
        self._folder: Folder = model.folder
        self._old_settings = TokenizerSettings(self._folder, model.source.config)
        self.dropped = [name for name in self._folder.names if re.fullmatch(_NOT_REWRITTEN, name)]
        if "unk" in plan.roles and plan.roles["unk"].id != plan.roles["unk"].former_id:
            self.dropped += [n for n in self._folder.names if NAMES.get(n) == "sentencepiece-model"]
        # A SentencePiece model cannot hold every change, so such a model gains a tokenizer.json.
        self._has_json = self._folder.has(TOKENIZER_JSON)
        self._gets_json = self._has_json or not self._folder_has("vocab.txt", "vocab.json")
        self.written = [*self._tokenizer_json(), *self._vocabulary_files()]

    def update_settings(self, files: dict[str, Section]) -> None:
        """Add what the tokenizer's settings say of added and special tokens."""
        settings, old = files.setdefault(SETTINGS_FILE, {}), self._old_settings
        family = old.family(self._has_json)
        # Beside a SentencePiece model, llama.cpp's converter looks for added tokens only here.
        has_pieces = self._folder_has(*(n for n in NAMES if NAMES[n] == "sentencepiece-model"))
        if old.is_self_contained or not self._gets_json or has_pieces:
            if not old.is_self_contained:  # From now on transformers ignores that file.
                settings |= files.get(SPECIAL_TOKENS, {})
            settings["added_tokens_decoder"] = {
                str(token.stated_id): token.fields() for token in self._document.added
            }
        # Otherwise the class would add its default token, such as [MASK], again under the old name.
        stated = old.roles(None)
        for role, token in old.roles(family).items():
            if role not in stated and token.content in self._plan.renames:
                settings[f"{role}_token"] = self._plan.renames[token.content]
        self._list_special_tokens(settings, files.get(SPECIAL_TOKENS, {}))
        if not settings and not self._folder.has(SETTINGS_FILE):
            del files[SETTINGS_FILE]

    def _list_special_tokens(self, settings: Section, special_map: Section) -> None:
        plan, old = self._plan, self._model.vocabulary
        added = [entry.added for entry in plan.entries.values() if entry.added]
        renamed = set(plan.renames.values())
        new = [token.content for token in added if token.special and token.content not in renamed]
        if any(re.fullmatch(_SENTINEL, token) for token in plan.renames):
            # T5's class adds its sentinel tokens again on loading, unless extra_ids is 0.
            settings["extra_ids"] = 0
        elif not new:
            return
        # That class lists its sentinels as special only where the settings list nothing.
        texts = (token.content for token in old.added.values() if token.special)
        new += [plan.new_name(token) for token in texts if re.fullmatch(_SENTINEL, token)]
        for section in (settings, special_map):
            is_newer = isinstance(section.get("extra_special_tokens"), list)
            key = "extra_special_tokens" if is_newer else "additional_special_tokens"
            listed = section.get(key) or []
            known = {each.get("content") if isinstance(each, dict) else each for each in listed}
            section[key] = [*listed, *(token for token in new if token not in known)]

    def _folder_has(self, *names: str) -> bool:
        return any(map(self._folder.has, names))

    def _tokenizer_json(self) -> Iterator[PlannedFile]:
        document = self._document
        if self._has_json:
            # The file keeps its own steps. Those in `document` are the ones transformers uses.
            stored = self._model.vocabulary.stored_document
            stored = with_new_references(stored, self._plan)
            document = stored.with_tokens_of(document)
        if self._gets_json:
            data = document.to_json(indented=True)
            yield PlannedFile.of_bytes(TOKENIZER_JSON, data, "changed" if self._has_json else "new")

    def _vocabulary_files(self) -> Iterator[PlannedFile]:
        plan, document = self._plan, self._document
        pieces = document.piece_ids
        if self._folder.has(ADDED_TOKENS):
            listed = {plan.new_name(t) for t in self._folder.read_settings(ADDED_TOKENS)}
            ids = {token.content: token.stated_id for token in document.added}
            wanted = {t: each for t, each in ids.items() if t in listed or t not in pieces}
            yield PlannedFile.of_json(ADDED_TOKENS, wanted)
        if (old := self._model.vocabulary.document) and old.piece_ids == pieces:
            return
        for name in filter(self._folder.has, (*NAMES, MERGES)):
            if name != TOKENIZER_JSON and name not in self.dropped:
                data = self._rewritten(name, pieces)
                if data is None and not self._gets_json:
                    raise self._model.vocabulary.cannot_rewrite(f"{name} cannot hold these tokens")
                if data is None:
                    self.dropped.append(name)
                elif data != self._folder.read_small(name):
                    yield PlannedFile.of_bytes(name, data)

    def _rewritten(self, name: str, pieces: Mapping[str, int]) -> bytes | None:
        """None where the file's format cannot hold the new vocabulary."""
        if name == "vocab.json":
            return orjson.dumps(pieces)
        if name == MERGES:
            if self._plan.kept is None and not self._plan.extension:
                return self._folder.read_small(name)
            lines = [f"{left} {right}\n" for left, right, _ in self._document.merges()]
            fits = all(len(line.split()) == 2 for line in lines)
            return "".join(["#version: 0.2\n", *lines]).encode() if fits else None
        if name == "vocab.txt":
            is_whole = list(pieces.values()) == list(range(len(pieces)))
            fits = is_whole and not re.search("[\r\n]", "".join(pieces))
            return "".join(f"{token}\n" for token in pieces).encode() if fits else None
        return self._sentencepiece_model(self._folder.read_small(name) or b"", pieces)

    def _sentencepiece_model(self, data: bytes, pieces: Mapping[str, int]) -> bytes | None:
        """Rename and remove pieces by name, because a model may number them in its own way."""
        plan, old = self._plan, self._model.vocabulary
        # SentencePiece's BPE merges by the order of the pieces. Its Unigram needs exact scores.
        learned = plan.extension.ids if plan.extension and old.kind == "BPE" else frozenset()
        if any(not entry.added for each, entry in plan.entries.items() if each not in learned):
            return None

        def new_name(piece: str) -> str | None:
            is_gone = piece in old.ids and plan.new_name(piece) not in pieces
            return None if is_gone else plan.new_name(piece)

        try:
            data = sentencepiece.with_pieces_changed(data, new_name)
            if learned:
                tokens = plan.tokens[: max(learned) + 1]
                special = {token.content: token.special for token in self._document.added}
                data = sentencepiece.with_pieces_added(data, tokens, special)
            return data or None
        except ValueError:
            return None
