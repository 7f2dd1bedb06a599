"""Compare the sets of weights in one folder. A second save often leaves the first one behind."""

import re
from collections.abc import Iterator, Mapping

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder
from embcli.sources.models import comparing, model
from embcli.sources.models.inventory import table_roles
from embcli.sources.models.model_facts import StaleWeights
from embcli.sources.models.shards import read_index

# The names that transformers and Mistral give to weights: whole or a shard, and perhaps a variant.
_WEIGHTS = (
    r"(model|pytorch_model|consolidated)(\.(?:fp|bf)\d+)?(?:-\d+(-of-\d+))?(\.(?:fp|bf)\d+)?"
    r"\.(safetensors|bin)"
)


def stale_weights(
    folder: Folder, options: OpenOptions, not_checked: list[str]
) -> Iterator[StaleWeights]:
    """Each set that differs from the one that transformers loads. Extends `not_checked`."""
    sets = _sets_in(folder)
    if len(sets) < 2:
        return
    first, *others = sets
    options = OpenOptions(no_cache=options.no_cache)
    for files in others:
        if not all(map(folder.is_available_offline, [*first, *files])):
            not_checked.append(f"{files[0]}: comparing it with {first[0]} would mean a download")
            continue
        try:
            ours, theirs = _open(folder, first, options), _open(folder, files, options)
            if differing := _differing(ours, theirs):
                yield StaleWeights(first, files, differing)
        except EmbcliError as error:
            not_checked.append(f"{files[0]}: {error.cause}")


def _sets_in(folder: Folder) -> list[list[str]]:
    """The files of each set, with the set that transformers prefers first."""
    sets: dict[tuple[str | None, ...], list[str]] = {}
    for name in sorted(folder.names):
        if parts := re.fullmatch(_WEIGHTS, name):
            sets.setdefault(parts.groups(), []).append(name)
    if len(sets) < 2:
        return list(sets.values())
    loaded = next(filter(folder.has, model.USUAL_WEIGHTS), "")
    is_index = loaded.endswith(model.INDEX_SUFFIX)
    loaded_files = set(read_index(folder, loaded).values()) if is_index else {loaded}
    return sorted(sets.values(), key=loaded_files.isdisjoint)


def _open(folder: Folder, files: list[str], options: OpenOptions) -> Contents:
    tensors: dict[str, StoredTensor] = {}
    for name in files:
        tensors |= read_blob(folder.open(name), options).tensors
    return Contents("weights", tensors)


def _differing(ours: Contents, theirs: Contents) -> list[str]:
    """Token tables and heads are compared whole, and every other tensor at a few rows."""
    pairs = {name: name for name in ours.tensors if name in theirs.tensors}
    tables: dict[str, str] = {}
    for role in ("token", "head"):
        here, there = _with_role(table_roles(ours), role), _with_role(table_roles(theirs), role)
        tables |= {name: name for name in here if name in there}
        if len(here) == len(there) == 1:  # Another program may have named them otherwise.
            tables[here[0]] = there[0]
    differing = []
    for name, other in (tables | pairs).items():
        first, second = ours.tensors[name], theirs.tensors[other]
        if first.shape == second.shape and not comparing.are_comparable(first, second):
            continue
        if name in tables:
            differs = not comparing.same_values(first, second)
        else:
            differs = first.dtype != "bool" and comparing.sample_differs(first, second)
        differing += [name] if differs else []
    return differing


def _with_role(roles: Mapping[str, str], role: str) -> list[str]:
    return [name for name in roles if roles[name] == role]
