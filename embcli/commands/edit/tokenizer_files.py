"""Carry a plan out in every file that holds the model's tokens, so that they all agree."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.model_files import OTHER_TOKENIZER_FILES
from embcli.commands.edit.output_file import PlannedFile
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.settings import SPECIAL_TOKENS, Section
from embcli.commands.edit.tokenizer_document import with_references_updated
from embcli.commands.edit.tokenizer_parts import merges_in, pieces_in
from embcli.formats.tokenizer import protobuf, sentencepiece
from embcli.formats.tokenizer.tokenizer_assembly import Document
from embcli.sources.folders import Folder
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE, TokenizerSettings
from embcli.sources.models.vocab_files import MERGES, NAMES, TOKENIZER_JSON

_ADDED_TOKENS = "added_tokens.json"
_SENTINEL = r"<extra_id_\d+>"
# Other forms of the tokenizer. embcli cannot write them, and they would be read in its place.
_NOT_REWRITTEN = rf"{OTHER_TOKENIZER_FILES}|dict\.txt"


class TokenizerFiles:
    """`written` holds the new files, and `dropped` the names of those that would be stale."""

    def __init__(self, model: EditableModel, plan: Plan, document: Document) -> None:
        assert model.folder
        self._model, self._plan, self._document = model, plan, document
        self._folder: Folder = model.folder
        self._old_settings = TokenizerSettings(self._folder, model.source.config)
        self.dropped = [name for name in self._folder.names if re.fullmatch(_NOT_REWRITTEN, name)]
        # A SentencePiece model cannot hold every change, so such a model gains a tokenizer.json.
        self._has_json = self._folder.has(TOKENIZER_JSON)
        self._gets_json = self._has_json or not self._folder_has("vocab.txt", "vocab.json")
        self.written = [*self._tokenizer_json(), *self._vocabulary_files()]

    def update_settings(self, files: dict[str, Section]) -> None:
        """Add what the tokenizer's settings say of added and special tokens."""
        settings, old = files.setdefault(SETTINGS_FILE, {}), self._old_settings
        family = old.family(self._has_json)
        if old.is_self_contained or not self._gets_json:
            if not old.is_self_contained:  # From now on transformers ignores that file.
                settings |= files.get(SPECIAL_TOKENS, {})
            settings["added_tokens_decoder"] = {
                str(entry["id"]): {key: value for key, value in entry.items() if key != "id"}
                for entry in self._document["added_tokens"]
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
        texts = (entry["content"] for entry in old.added.values() if entry.get("special"))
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
            lists = {
                key: document["model"][key] for key in ("vocab", "merges") if key in stored["model"]
            }
            stored = with_references_updated(stored, self._plan)
            stored["model"] |= lists
            document = {**stored, "added_tokens": document["added_tokens"]}
        if self._gets_json:
            data = orjson.dumps({"version": "1.0", **document}, option=orjson.OPT_INDENT_2)
            yield PlannedFile.of_bytes(TOKENIZER_JSON, data, "changed" if self._has_json else "new")

    def _vocabulary_files(self) -> Iterator[PlannedFile]:
        plan, document = self._plan, self._document
        if self._folder.has(_ADDED_TOKENS):
            pieces = dict(pieces_in(document))
            listed = {plan.new_name(t) for t in self._folder.read_settings(_ADDED_TOKENS)}
            ids = {entry["content"]: entry["id"] for entry in document["added_tokens"]}
            wanted = {t: each for t, each in ids.items() if t in listed or t not in pieces}
            yield PlannedFile.of_json(_ADDED_TOKENS, wanted)
        old_document = self._model.vocabulary.document
        old_vocab, vocab = (
            old_document and old_document["model"]["vocab"],
            document["model"]["vocab"],
        )
        if old_vocab is vocab or old_vocab == vocab:
            return
        pieces = dict(pieces_in(document))
        for name in filter(self._folder.has, (*NAMES, MERGES)):
            if name != TOKENIZER_JSON and name not in self.dropped:
                data = self._rewritten(name, pieces)
                if data is None and not self._gets_json:
                    raise self._model.vocabulary.cannot_rewrite(f"{name} cannot hold these tokens")
                if data is None:
                    self.dropped.append(name)
                elif data != self._folder.read_small(name):
                    yield PlannedFile.of_bytes(name, data)

    def _rewritten(self, name: str, pieces: dict[str, int]) -> bytes | None:
        """None where the file's format cannot hold the new vocabulary."""
        if name == "vocab.json":
            return orjson.dumps(pieces)
        if name == MERGES:
            if self._plan.kept is None:
                return self._folder.read_small(name)
            lines = [f"{left} {right}\n" for left, right, _ in merges_in(self._document)]
            return "".join(["#version: 0.2\n", *lines]).encode()
        if name == "vocab.txt":
            is_whole = list(pieces.values()) == list(range(len(pieces)))
            fits = is_whole and not re.search("[\r\n]", "".join(pieces))
            return "".join(f"{token}\n" for token in pieces).encode() if fits else None
        return self._sentencepiece_model(self._folder.read_small(name) or b"", pieces)

    def _sentencepiece_model(self, data: bytes, pieces: dict[str, int]) -> bytes | None:
        """Rename and remove pieces by name, because a model may number them in its own way."""
        plan, old = self._plan, self._model.vocabulary
        if any(not entry.added for entry in plan.entries.values()):
            return None
        message: list[bytes] = []
        try:
            for number, value in protobuf.fields(data):
                if number == sentencepiece.PIECE and isinstance(value, bytes):
                    parts: dict[int, Any] = dict(protobuf.fields(value))
                    text = parts[sentencepiece.TEXT].decode()
                    new_text = plan.new_name(text)
                    if text in old.ids and new_text not in pieces:
                        continue
                    head = protobuf.field(sentencepiece.TEXT, text.encode())
                    if not value.startswith(head):
                        return None
                    value = (
                        protobuf.field(sentencepiece.TEXT, new_text.encode()) + value[len(head) :]
                    )
                message.append(protobuf.field(number, value))
        except (AttributeError, KeyError, ValueError):
            return None
        return b"".join(message) or None
