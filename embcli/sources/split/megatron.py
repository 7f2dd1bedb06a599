"""Megatron's layout: `mp_rank_TT[_PPP][_EEE]/model_optim_rng.pt` in an iteration's folder.

TT is the tensor-parallel rank, PPP the pipeline stage and EEE the expert-parallel rank. The saved
arguments say how many of each there are. DeepSpeed's `mp_rank_TT_model_states.pt` is read too.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from embcli.core.contents import Contents, StoredTensor, matrix_shape
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.notices import note, note_guess
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.sources.folders import Folder
from embcli.sources.models.model import with_model_files
from embcli.sources.reading import read_folder
from embcli.sources.split.chunks import GET_ALL, PartFiles
from embcli.sources.split.tensor_parallel import FORMAT, ParallelParts, part_count

_LATEST = "latest_checkpointed_iteration.txt"
_FILE_NAMES = ("model_optim_rng.pt", "model_rng.pt")
_RANK = r"mp_rank_(\d\d)((?:_\d{3}){0,2})"
_DEEPSPEED_ENDING = "_model_states.pt"
_AXES = {
    r"(?:word_embeddings(?:_for_head)?|output_layer)\.weight|(?:output_layer|lm_head)\.bias": 0,
    r"(?:query_key_value|query|key_value|linear_qkv|dense_h_to_4h|linear_fc1)\.(?:weight|bias)": 0,
    r"(?:\w*attention\.dense|linear_proj|dense_4h_to_h|linear_fc2)\.weight": 1,
}


def read_latest(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents:
    """A run's folder stands for the iteration that Megatron would resume from."""
    text = (folder.read_small(_LATEST) or b"").decode("ascii", "replace").strip()
    if not re.fullmatch(r"release|[0-9]{1,18}", text):
        raise EmbcliError(
            f"{folder.path_of(_LATEST)} holds {quoted(text)}, which is not an iteration",
            "Name one iteration's folder.",
        )
    name = text if text == "release" else f"iter_{int(text):07}"
    note(f"reading {name}, which its {_LATEST} names", folder.name)
    return read_folder(folder.subfolder(name), options, as_vocabulary)


def read(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    is_one_rank = re.fullmatch(_RANK, folder.own_name) is not None
    top = folder.parent() if is_one_rank else folder
    found = _parts_in(top, folder.own_name) if top else []
    if top is None or not found:
        return None
    parts, first = ParallelParts(PartFiles(top), options), found[0]
    contents = parts.read(first[0])
    # Early versions have only model_parallel_size, and no pipeline.
    stated = _count(contents.config, top, "tensor_model_parallel_size", "model_parallel_size")
    ranks = stated or int(found[-1][1]) + 1
    stages = _count(contents.config, top, "pipeline_model_parallel_size") or 1
    stages = stages if first[2] else 1
    if int(found[-1][1]) >= ranks:
        raise EmbcliError(
            f"{top.name} has {found[-1][0]}, but its saved arguments call for "
            f"{counted(ranks, 'part')}",
            f"The parts may be from different saves. {GET_ALL}",
        )
    if ranks == stages == 1 and (is_one_rank or "/" not in first[0]):
        return None
    if stated is None and ranks > 1:
        note_guess(f"joined {ranks} parts; nothing says that there were no more", top.name)
    tensors: dict[str, StoredTensor] = {}
    for stage in range(stages):
        names = [_part_name(first, rank, stage, stages) for rank in range(ranks)]
        # Each stage numbers its layers from 0, so later stages need a prefix.
        prefix = f"stage{stage}." if stage else ""
        tensors |= {prefix + name: whole for name, whole in parts.join(names, _AXES).items()}
    return with_model_files(replace(contents, format=FORMAT, tensors=tensors), top, options)


def is_part(contents: Contents) -> bool:
    """A merged checkpoint may keep the arguments of its parts, so the table must be short too."""
    ranks, rows = map(contents.config.get, ("tensor_model_parallel_size", "padded_vocab_size"))
    if type(ranks) is not int or ranks < 2:
        return False
    tables = (name for name in contents.tensors if name.endswith("word_embeddings.weight"))
    return any(matrix_shape(contents.tensors[name].shape)[0] * ranks == rows for name in tables)


def _parts_in(top: Folder, named: str) -> list[re.Match[str]]:
    """The parts that exist, in order. Likely names are tried too, for servers with no listing."""
    folders = sorted({*top.subfolder_names, named, "mp_rank_00", "mp_rank_00_000"})
    ranks = [name for name in folders if re.fullmatch(_RANK, name)]
    paths = [f"{name}/{file}" for name in ranks for file in _FILE_NAMES]
    paths += sorted({*top.names, f"mp_rank_00{_DEEPSPEED_ENDING}"})
    pattern = rf"{_RANK}(/.*|{re.escape(_DEEPSPEED_ENDING)})"
    return [match for path in paths if (match := re.fullmatch(pattern, path)) and top.has(path)]


def _count(arguments: Mapping[str, Any], top: Folder, *keys: str) -> int | None:
    return next(filter(None, (part_count(arguments.get(key), top.name) for key in keys)), None)


def _part_name(example: re.Match[str], rank: int, stage: int, stages: int) -> str:
    """Named as `example` is. Expert-parallel ranks hold the same tables, so rank 0 is read."""
    numbers = example[2].count("_")
    suffix = f"_{stage:03}" + "_000" * (numbers - 1) if stages > 1 else "_000" * numbers
    return f"mp_rank_{rank:02}{suffix}{example[3]}"
