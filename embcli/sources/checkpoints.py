"""Find the checkpoints of a training run, and put them in the order of their steps."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from embcli.core.escapes import visible
from embcli.core.notices import note
from embcli.core.wording import listed
from embcli.sources.folders import LocalFolder
from embcli.sources.models.model import weights_in

_NUMBER = r"[0-9]{1,18}"
_STEP = rf"(?i)(?:steps?|checkpoint|ckpt|iter(?:ation)?)[-_=]?({_NUMBER})(?!\.?[0-9])"
_TABLE_FILE = r".*\.(?:safetensors|pt|pth|ckpt|bin|gguf|npy|npz|vec|txt)"
# Shards of one model, and a run's bookkeeping.
_NO_CHECKPOINT = r"-of-[0-9]|^(?:\.|tmp|optim|scheduler|scaler|rng_state|events|log)"


class Checkpoint(NamedTuple):
    source: Any  # a name, or an object in memory
    step: int | None = None


def in_order(sources: Sequence[Any]) -> list[Checkpoint]:
    """Replace each run's folder by its checkpoints, and sort names that differ only in numbers.

    Anything else, such as the base model before `checkpoint-50 checkpoint-100`, keeps its place.
    """
    expanded: list[Any] = []
    for source in sources:
        name = os.fspath(source) if isinstance(source, os.PathLike) else source
        inside = _run_in(Path(name), len(sources) == 1) if isinstance(name, str) and name else []
        expanded += inside or [name]
    ordered = [Checkpoint(source) for source in expanded]
    for places in _families(expanded):
        names = [expanded[place] for place in places]
        numbered = sorted(zip(_steps(names), map(_numbers, names), names, strict=True))
        for place, (step, _, name) in zip(places, numbered, strict=True):
            ordered[place] = Checkpoint(name, step)
    return ordered


def _run_in(path: Path, is_alone: bool) -> list[str]:
    """In a list of sources, a folder that has weights of its own stands for those."""
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a name that is too long
        return []
    own_weights = [name for name in weights_in(LocalFolder(path)) if not _is_numbered(name)]
    if own_weights and not is_alone:
        return []
    entries = [entry.name for entry in sorted(path.iterdir()) if _is_checkpoint(entry)]
    families = sorted(_families(entries), key=len)
    if not families:
        return _run_in(path / "checkpoints", is_alone)
    names = [entries[place] for place in families[-1]]
    if others := [visible(name) for name in entries if name not in names]:
        note(f"leaving out {listed(others)}: named unlike the other checkpoints", str(path))
    if own_weights:
        note("leaving out its own model, which has no step; list it after the others", str(path))
    return [str(path / name) for name in names]


def _is_numbered(name: str) -> bool:
    return bool(re.search("[0-9]", name)) and not re.search(_NO_CHECKPOINT, name)


def _is_checkpoint(path: Path) -> bool:
    if not _is_numbered(path.name):
        return False
    if path.is_dir():
        return bool(weights_in(LocalFolder(path)))
    return bool(re.fullmatch(_TABLE_FILE, path.name))


def _families(sources: Sequence[Any]) -> list[list[int]]:
    """The places of names that are alike but for their numbers."""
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
