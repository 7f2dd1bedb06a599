"""Give a model another's tokenizer.

As after a merge, the result is a folder that exists only as it is read. The rest of `edit` takes it
for any other model, so a swap combines with every other step.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from threading import Lock

import numpy as np

from embcli.commands.edit import swap_rows, token_roles
from embcli.commands.edit.merged_folder import MergedFolder, VirtualSafetensors
from embcli.commands.edit.model import EditableModel, Swap, open_model
from embcli.commands.edit.model_files import ID_MAP
from embcli.commands.edit.output_file import Action, PlannedFile
from embcli.commands.edit.plan import Plan, SettingChange
from embcli.commands.edit.setting_ids import IdUse
from embcli.commands.edit.swap_tokenizer import MORE_TEMPLATES, OtherTokenizer, is_tokenizer_file
from embcli.commands.edit.token_tensors import why_ids_are_fixed
from embcli.commands.edit.weights import outgoing_tensors, safetensors_name, weight_files
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.wording import listed
from embcli.sources.folders import Folder
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model import CONFIG, read_model
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.scratch import scratch

_ID_ROLES = ("bos", "eos", "pad", "unk", "sep", "cls", "mask")


def open_swapped(model: EditableModel, name: str, roles: Mapping[str, str]) -> EditableModel:
    """`roles` are those that the same edit gives. No weight is computed yet."""
    source = model.source
    with source.open_files.collecting(), model.explaining_damage():
        _require_swappable(model)
        swapper = _Swapper(model, OtherTokenizer.read(name, source.options.no_cache), roles)
        folder = swapper.folder()
        contents = read_model(folder, source.options, as_vocabulary=False)
        swapped = open_model(replace(source, contents=contents))
    left_out = {*model.files.left_out, *model.files.copied} - {*swapped.files.copied}
    swap = Swap(model, swapper.other, swapper.plan, swapper.by_role, swapper.actions, left_out)
    return replace(swapped, merge=model.merge, swap=swap)


def _refusal(model: EditableModel, why: str, fix: str) -> EmbcliError:
    return EmbcliError(f"cannot swap the tokenizer of {model.name}: {why}", fix)


def _require_swappable(model: EditableModel) -> None:
    if not model.folder:
        fix = f"Use `embcli build` with {option('init_from')}."
        raise _refusal(model, "it is a table, and not a model's folder", fix)
    model.require_rewritable_tokens()
    model.require_known_tensors(len(model.vocabulary.vocab))
    if why := model.why_tokenizer_is_foreign:
        raise _refusal(model, why, "Save the tokenizer that it was trained with in its folder.")
    if reserved := model.settings.reserved_range(model.vocabulary):
        why = f"it takes every ID after {reserved[0]} for one of its {reserved[1]}"
    elif model.token_tensors.unpadded_rows:
        why = "its head has fewer rows than its table"
    if why:
        raise _refusal(model, why, "Swap it with the model's own code.")


class _Swapper:
    def __init__(
        self, model: EditableModel, other: OtherTokenizer, roles: Mapping[str, str]
    ) -> None:
        assert model.folder
        self._model, self._old, self._config = model, model.vocabulary, model.source.config
        self._former = token_roles.stated_roles(model.folder, self._config)
        self._old_rows = min(tensor.rows for tensor in model.token_tensors.each)
        special = {token.content for token in other.document.added if token.special}
        asked = {role: token for role, token in roles.items() if token in special}
        # A role that its files state is changed later, with all that follows from that.
        self.other = replace(other, roles=asked | other.roles)
        self._match()
        self._keep_needed_tokens()
        self.plan = self._plan()
        self._require_followed_ids()
        self._warn_of_losses()
        self.actions: dict[str, Action] = {}

    def _match(self) -> None:
        new, old = self.other.vocabulary, self._old
        self._kept = swap_rows.kept_ids(old, self._old_rows, new, self.other.rows)
        by_role = swap_rows.ids_by_role(old, self._former, new, self.other.roles)
        self.by_role = {i: was for i, was in by_role.items() if was < self._old_rows}
        self._kept[list(self.by_role)] = list(self.by_role.values())

    def _uses(self) -> Iterator[tuple[str, IdUse]]:
        uses = self._model.settings.ids(self._old)
        return ((file, use) for file, use in uses if not is_tokenizer_file(file))

    def _keep_needed_tokens(self) -> None:
        """The model needs some special tokens, such as the one that its decoder starts on."""
        old, roles = self._old, dict(self.other.roles)
        needs = {
            "eos": model_config.generates(self._config),
            "pad": self._config.get("is_encoder_decoder"),
        }
        needed = []
        for role in filter(needs.get, needs):
            if not swap_rows.holder_of(role, roles) and self._former.get(role) in old.ids:
                roles[role] = self._former[role]
                needed.append(old.ids[roles[role]])
        keys, kept = [f"{role}_token_id" for role in _ID_ROLES], set(self._kept.tolist())
        for _, use in self._uses():
            if use.kind == "required" and not set(use.path[-1:]) & {*keys} and use.id not in kept:
                needed.append(use.id)
        tokens = [old.added[each] for each in dict.fromkeys(needed) if each in old.added]
        if tokens := [each for each in tokens if each.content not in self.other.vocabulary.ids]:
            names = listed([quoted(each.content) for each in tokens])
            note(f"adding {names}, which the model needs and the new tokenizer lacks")
            self.other = self.other.with_tokens(tokens)
        if tokens or roles != self.other.roles:
            self.other = replace(self.other, roles=roles)
            self._match()

    def _plan(self) -> Plan:
        """What happens to the rows and the settings. The tokenizer's files are simply replaced."""
        model, new, kept = self._model, self.other.vocabulary, self._kept
        starts = swap_rows.row_starts(self._old, new, np.flatnonzero(kept < 0).tolist())
        plan = Plan(
            model.token_tensors.rows,
            len(kept),
            new.tokens,
            kept,
            {},
            {},
            {tensor.name: starts for tensor in model.token_tensors.each},
            sets_sizes=True,
            final_settings=list(self._role_settings()),
        )
        why = why_ids_are_fixed(model.contents, plan)
        if model_config.is_of_type(self._config, layouts.POOLS_AT_HIGHEST_ID):
            why = "it takes the highest ID in a text for the end token"
        if why:
            raise _refusal(model, why, "Swap it with the model's own code.")
        padding_id = new.ids.get(self.other.roles.get("pad", ""))
        if why := token_roles.why_padding_is_fixed(self._config, padding_id):
            raise _refusal(model, f"it {why}", "Choose a tokenizer that pads with that ID.")
        return plan

    def _role_settings(self) -> Iterator[SettingChange]:
        settings, ids = self._model.settings, self.other.vocabulary.ids
        for role in _ID_ROLES:
            key, former = f"{role}_token_id", self._old.ids.get(self._former.get(role, ""))
            has_one = model_config.token_id(self._config, key) is not None
            roles = self.other.roles
            token = swap_rows.holder_of(role, roles) if has_one else roles.get(role)
            new_id = ids.get(token or "")
            stops = self._stops(new_id) if role == "eos" else []
            # Some classes of configuration take no null, so the end token stands in, as is usual.
            sections = model_config.text_sections(self._config)
            takes_null = any(each.get(key, 0) is None for each in sections)
            stand_in = None if takes_null else ids.get(swap_rows.holder_of("eos", roles) or "")
            for file, path in token_roles.id_places(settings, role, former):
                is_list = stops[1:] and token_roles.lists_stops(settings, file)
                value = stand_in if new_id is None and file == CONFIG else new_id
                yield SettingChange(file, (*path, key), stops if is_list else value)

    def _stops(self, end_id: int | None) -> list[int]:
        """The model writes any token that has an old end token's row when it means to stop."""
        heirs = np.flatnonzero(np.isin(self._kept, token_roles.stop_ids(self._model.settings)))
        ids = [end_id, *self.other.stop_ids, *(i for i in heirs.tolist() if self._kept[i] >= 0)]
        return [each for each in dict.fromkeys(ids) if each is not None]

    def _require_followed_ids(self) -> None:
        settings, replaced = self._model.settings, {each[:2] for each in self.plan.final_settings}
        for file, use in self._uses():
            if use.kind == "optional" or (file, use.path) in replaced or use.id >= self._old_rows:
                continue
            new_id, is_followed = self.plan.new_id(use.id), use.kind == "required"
            if new_id is None or (
                new_id != use.id and not (is_followed and file in settings.files)
            ):
                raise _refusal(
                    self._model,
                    f"{visible('.'.join(use.path))} in {visible(file)} holds {use.id}, which looks "
                    f"like the ID of {quoted(self._old.vocab.token(use.id) or '')}, and embcli "
                    "cannot follow it into the new vocabulary",
                    "Take that setting out of a copy of the model, and edit the copy.",
                )

    def _warn_of_losses(self) -> None:
        assert self._old.document
        framed = {int(self._kept[each]) for _, each in self.other.document.framing()}
        if lost := [quoted(t) for t, each in self._old.document.framing() if each not in framed]:
            warn(
                f"the model was trained with {listed([*dict.fromkeys(lost)])} around each text, "
                "and the new tokenizer puts no such token there"
            )
        if self._model.chat_template and not self.other.template:
            warn("the new tokenizer has no chat template, so the new model has none")

    def folder(self) -> Folder:
        model = self._model
        assert model.folder
        made = dict(self._weights())
        files = self.other.files_for(model)
        edited = model.settings.edited(self.plan, self._old).files
        edited.get(CONFIG, {}).pop("tokenizer_class", None)
        for name, values in edited.items():
            if not is_tokenizer_file(name) and values != model.settings.files[name]:
                files.append(PlannedFile.of_json(name, values))
        for file in (*files, *weight_files(model, self.plan)):
            if file.name not in made:
                made[file.name] = MemoryBlob(b"".join(file.chunks), file.name)
            self.actions[file.name] = file.action if model.folder.has(file.name) else "new"
        stale = [*model.weight_names, ID_MAP, *(n.removesuffix("/") for n in model.files.left_out)]
        return _SwappedFolder(model.folder, self.other.contents.folder, made, stale)

    def _weights(self) -> Iterator[tuple[str, Blob]]:
        model, moved = self._model, {each.name: each for each in self._model.token_tensors.each}
        for shard, contents in model.weights.items():
            tensors = dict(contents.tensors)
            for name, new in outgoing_tensors(model, self.plan, tensors).items():
                if name in moved:
                    blob = _SpooledBytes(name, new.size, new.chunks)
                    tensors[name] = replace(tensors[name], shape=new.shape, open_bytes=blob.itself)
            typed = {name: (tensor, tensor.dtype) for name, tensor in tensors.items()}
            name, metadata = safetensors_name(shard), contents.metadata or {"format": "pt"}
            yield name, VirtualSafetensors(f"{model.name} ({name})", typed, metadata)


class _SpooledBytes(Blob):
    """Bytes that can only be made in order. They go to a scratch file when they are first read."""

    def __init__(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        self.name, self.size, self._chunks, self._lock = name, size, chunks, Lock()

    def itself(self) -> Blob:
        return self

    def fill(self, buffer: memoryview, offset: int) -> None:
        with self._lock:
            spooled = self._spooled
        spooled.read_into(buffer, offset)

    @cached_property
    def _spooled(self) -> Blob:
        return scratch("a tensor", lambda file: file.writelines(self._chunks))


class _SwappedFolder(MergedFolder):
    """The `made` files, and the model's that are neither `stale` nor of its old tokenizer."""

    def __init__(
        self, base: Folder, other: Folder | None, made: Mapping[str, Blob], stale: Collection[str]
    ) -> None:
        super().__init__(other or base, base, made, stale)
        self.name, self._other = base.name, other

    @property
    def has_listing(self) -> bool:
        return self.base.has_listing

    @property
    def is_offline(self) -> bool:
        return self.base.is_offline

    def is_available_offline(self, name: str) -> bool:
        holder = self._holder(name)
        return name in self.made or (holder is not None and holder.is_available_offline(name))

    def _holder(self, path: str) -> Folder | None:
        name, other = path.partition("/")[0], self._other
        if name == MORE_TEMPLATES and other and name in other.subfolder_names:
            return other
        is_there = name in self.base.names or name in self.base.subfolder_names
        is_gone = name in self._replaced or is_tokenizer_file(name)
        return self.base if is_there and not is_gone else None
