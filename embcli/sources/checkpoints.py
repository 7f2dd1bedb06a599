"""Find the checkpoints of a training run, and put them in the order of their steps."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from embcli.core.escapes import visible
from embcli.core.notices import note
from embcli.core.urls import shown_name
from embcli.core.wording import listed
from embcli.sources.folder_kinds import is_piece
from embcli.sources.folders import Folder
from embcli.sources.models.model import weights_in
from embcli.sources.schemes import folder_named, has_scheme

_NUMBER = r"[0-9]{1,18}"
_STEP = rf"(?i)(?:steps?|checkpoint|ckpt|iter(?:ation)?)[-_=]?({_NUMBER})(?!\.?[0-9])"
_TABLE_FILE = r".*\.(?:safetensors|pt|pth|ckpt|bin|gguf|npy|npz|vec|txt)"
# Shards of one model, and a run's bookkeeping.
_NO_CHECKPOINT = r"-of-[0-9]|^(?:\.|tmp|optim|scheduler|scaler|rng_state|events|log)"


class Checkpoint(NamedTuple):
    source: Any  # a name, or an object in memory
    step: int | None = None


def in_order(sources: Sequence[Any], no_cache: bool = False) -> list[Checkpoint]:
    """Replace each run's folder by its checkpoints, and sort names that differ only in numbers.

    Anything else, such as the base model before `checkpoint-50 checkpoint-100`, keeps its place.
    """
    expanded: list[Any] = []
    is_alone = len(sources) == 1
    for source in sources:
        name = os.fspath(source) if isinstance(source, os.PathLike) else source
        # In a list, a remote name is one checkpoint: looking into each would cost many requests.
        may_be_run = isinstance(name, str) and (is_alone or not has_scheme(name))
        folder = folder_named(name, no_cache) if may_be_run else None
        expanded += (folder and _checkpoints_of_run(folder, is_alone)) or [name]
    ordered = [Checkpoint(source) for source in expanded]
    # Leave out a URL's query: the digits of a signature are not step numbers.
    shown = [shown_name(source) if isinstance(source, str) else source for source in expanded]
    for places in _name_groups(shown):
        names = [shown[place] for place in places]
        numbered = sorted(zip(_steps(names), map(_numbers, names), names, places, strict=True))
        for place, (step, *_, given_at) in zip(places, numbered, strict=True):
            ordered[place] = Checkpoint(expanded[given_at], step)
    return ordered


def _checkpoints_of_run(folder: Folder, is_alone: bool) -> list[str]:
    """The checkpoints in a run's folder.

    In a list of several sources, a folder with weights of its own is one checkpoint, not a run.
    """
    has_own_weights = _is_in_pieces(folder) or not all(map(_is_numbered, weights_in(folder)))
    if has_own_weights and not is_alone:
        return []
    entries = _checkpoints_in(folder)
    families = sorted(_name_groups(entries), key=len)
    if not families:
        is_deeper = "checkpoints" in folder.subfolder_names
        return _checkpoints_of_run(folder.subfolder("checkpoints"), is_alone) if is_deeper else []
    names = [entries[place] for place in families[-1]]
    if others := [visible(name) for name in entries if name not in names]:
        note(f"leaving out {listed(others)}: named unlike the other checkpoints", folder.name)
    if has_own_weights:
        note("leaving out its own model, which has no step; list it after the others", folder.name)
    return [folder.path_of(name) for name in names]


def _is_numbered(name: str) -> bool:
    return bool(re.search("[0-9]", name)) and not re.search(_NO_CHECKPOINT, name)


def _is_in_pieces(folder: Folder) -> bool:
    """Whether it is one checkpoint that many processes wrote. Their numbers are not steps."""
    return any(map(is_piece, [*folder.names, *(f"{name}/" for name in folder.subfolder_names)]))


def _checkpoints_in(folder: Folder) -> list[str]:
    names = [
        name
        for name in filter(_is_numbered, folder.names)
        if re.fullmatch(_TABLE_FILE, name) and not is_piece(name)
    ]
    for name in filter(_is_numbered, folder.subfolder_names):
        inner = folder.subfolder(name)
        if not is_piece(f"{name}/") and (weights_in(inner) or _is_in_pieces(inner)):
            names.append(name)
    return sorted(names)


def _name_groups(sources: Sequence[Any]) -> list[list[int]]:
    """Group the indexes of the names that differ only in their numbers."""
    places: dict[str, list[int]] = {}
    for place, source in enumerate(sources):
        if isinstance(source, str) and _numbers(source):
            places.setdefault(re.sub(_NUMBER, "0", source.rstrip("/")), []).append(place)
    return [
        family
        for family in places.values()
        if len(family) > 1 or re.search(_STEP, Path(sources[family[0]]).name)
    ]


def _steps(names: list[str]) -> list[int]:
    """The number after a word such as "step", or else the first number that varies."""
    stated = [re.findall(_STEP, name) for name in names]
    if all(stated) and (len(names) == 1 or len({steps[-1] for steps in stated}) > 1):
        return [int(steps[-1]) for steps in stated]
    columns = list(zip(*map(_numbers, names), strict=True))
    return list(next((column for column in columns if len(set(column)) > 1), columns[-1]))


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(_NUMBER, name)]
