"""An edit proves itself: it opens what it wrote, and compares that with the source and the plan.

Nothing here asks which options were given. A new step of `edit` says in the plan what it changes,
and is then held to that.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from embcli.commands.edit.model import EditableModel, open_model
from embcli.commands.edit.outputs import NewModel
from embcli.commands.edit.plan import Plan, ProofError, refuse_any
from embcli.commands.edit.setting_texts import Renamer
from embcli.commands.edit.settings import ModelSettings
from embcli.commands.edit.swap_proof import swap_faults
from embcli.commands.edit.token_roles import prove_role_ids, role_faults
from embcli.commands.edit.tokenizer_proof import name_of, prove_other_files, prove_tokenizer
from embcli.commands.edit.weights import changed_tensors
from embcli.commands.shared.audit import errors_in
from embcli.core import dtypes
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import Silence, listening, progress
from embcli.core.options import OpenOptions
from embcli.core.wording import shape_text
from embcli.formats.safetensors import safetensors_file
from embcli.sources.source import Source
from embcli.storage.blob import FileBlob
from embcli.storage.open_files import OpenFiles

_SAMPLED_ROWS, _MERGED_ROWS = 256, 8
_NO_CACHE = OpenOptions(no_cache=True)


def prove_planned(model: EditableModel, plan: Plan, new: NewModel) -> list[str]:
    """For a dry run: what can be proved with no files."""
    with model.explaining_damage():
        old = model.vocabulary
        planned = old.after(plan, new.document)
        proved = prove_tokenizer(old, planned, plan)
        return [*proved, *prove_settings(model, plan)]


def prove_written(model: EditableModel, plan: Plan, new: NewModel, path: Path) -> list[str]:
    """`path` is the new folder or file, still under its temporary name. Returns the proofs."""
    with progress("proving", None, ""), model.explaining_damage():
        refuse_any("files", _lost_files(model, new, path))
        source, written = _reopened(path, model.keeps_tokens)
        with source:
            refuse_any("files", _lost_tensors(model, written, plan))
            refuse_any("merge", _unmerged(model, written, plan))
            refuse_any("swap", swap_faults(model, written, plan))
            proved = ["merge"] * bool(model.merge) + ["swap"] * bool(model.swap)
            proved += prove_tokenizer(model.vocabulary, written.vocabulary, plan)
            prove_other_files(model, written, plan)
            refuse_any("roles", role_faults(model, written, plan))
            proved += prove_settings(model, plan, written)
            for each in (model.original, model, written):  # `check` builds the whole tokenizer.
                each.vocabulary.release()
            refuse_any("check", _new_errors(model, written, plan))
    return [*proved, "files", "check"]


def _reopened(path: Path, keeps_tokens: bool) -> tuple[Source, EditableModel]:
    # Whatever there is to say about these files was said about the source.
    with listening(Silence()):
        try:
            source = _open(path)
            written = replace(open_model(source), keeps_tokens=keeps_tokens)
            len(written.vocabulary.tokens)
        except EmbcliError as error:
            raise ProofError("check", f"the new model cannot be opened: {error.cause}") from error
    return source, written


def _open(path: Path) -> Source:
    if path.is_dir():
        return Source.open(str(path.absolute()), _NO_CACHE)
    # `Source.open` refuses a file with a temporary name, as a leftover.
    files = OpenFiles()
    with files.collecting():
        contents = safetensors_file.read(FileBlob.open(path), _NO_CACHE)
    return Source(path.name, contents, _NO_CACHE, files)


# The files and the tensors


def _lost_files(model: EditableModel, new: NewModel, path: Path) -> Iterator[str]:
    if not (folder := model.folder):
        return
    for file in new.files:
        if not (path / file.name).is_file() or (path / file.name).stat().st_size != file.size:
            yield f"{visible(file.name)} was not written whole"
    # The weights may have new file names, so they are accounted for tensor by tensor.
    known = {*(file.name for file in new.files), *new.left_out, *model.weights, model.index}
    for name in (*folder.names, *(f"{each}/" for each in folder.subfolder_names)):
        is_folder = name.endswith("/")
        if name in known or (is_folder and any(str(each).startswith(name) for each in known)):
            continue
        if not is_folder or folder.subfolder(name[:-1]).names:
            yield f"{visible(name)} is neither copied nor listed as left out"


def _lost_tensors(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    resized = {tensor.name: tensor for tensor in changed_tensors(model, plan)}
    found = written.contents.tensors
    for name, old in model.contents.tensors.items():
        if not model.folder and name.startswith("embcli."):
            continue  # A saved table keeps its vocabulary in tensors.
        shape = resized[name].shape_after(plan) if name in resized else old.shape
        if name not in found or (found[name].shape, found[name].dtype) != (shape, old.dtype):
            yield f"{quoted(name, 200)} was not written as {old.dtype} {shape_text(shape)}"
    for name, tensor in resized.items():
        old_ids = plan.old_ids(tensor.rows)
        old_ids[list(plan.starts.get(name, ()))] = -1
        if plan.unpadded_rows:  # The rows that only pad a head may get new values.
            old_ids[old_ids >= plan.unpadded_rows] = -1
        ids = np.flatnonzero(old_ids >= 0)
        if not tensor.width:
            continue
        ids = np.append(ids[:: 1 + len(ids) // _SAMPLED_ROWS], ids[-1:])
        rows = replace(tensor, stored=found[name]).matrix.rows(ids)
        if rows.tobytes() != tensor.matrix.rows(old_ids[ids]).tobytes():
            yield f"rows of {quoted(name, 200)} are not at their tokens' IDs"


def _unmerged(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    """Some rows of each merged tensor, computed anew. `_lost_tensors` follows rows that moved."""
    moved = {
        t.name for t in (model.token_tensors.each if model.swap else changed_tensors(model, plan))
    }
    for name, tensor in model.merge.tensors.items() if model.merge else ():
        if name not in moved and 0 not in tensor.shape:
            matrix, found = tensor.open(), written.contents.tensors[name]
            ids = np.unique(np.linspace(0, matrix.shape[0] - 1, _MERGED_ROWS).astype(np.int64))
            expected = dtypes.rounded(matrix.rows(ids), found.dtype)
            # A product of other rows may differ in its last bit, and so round the other way.
            values, margin = found.open().rows(ids), np.abs(np.nan_to_num(expected)).max() / 128
            is_equal = np.isclose(values, expected, 0, 0, equal_nan=True)
            is_rare = (~is_equal).sum() <= 1 + is_equal.size // 100
            if not is_rare or not np.allclose(values, expected, 0, margin, equal_nan=True):
                yield f"{quoted(name, 200)} does not have the adapted values"


# The settings


def prove_settings(
    model: EditableModel, plan: Plan, written: EditableModel | None = None
) -> list[str]:
    """With no `written`, this tries the planned settings."""
    if not model.folder:
        return []
    old = model.vocabulary
    if written:
        settings = ModelSettings(
            written.folder, {*model.token_tensors.sizes, plan.rows}, written.files.copied
        )
        new = written.vocabulary
    else:
        settings, new = model.settings.edited(plan, old), old.after(plan, None)
    _prove_names(settings, Renamer(plan.renames, old.marked_tokens), plan)
    found, present = defaultdict(list), {*settings.files, *settings.text_files}
    for file, use in settings.ids(new):
        found[file, use.path].append(use.id)
    prove_role_ids(settings, new, plan)
    optional, replaced = defaultdict(set), {each[:2] for each in plan.final_settings}
    for file, use in model.settings.with_changes(plan).ids(old):
        place = file, tuple(map(plan.new_name, use.path))
        planned = plan.new_id(use.id) if use.id < model.full_rows else use.id
        if use.kind == "optional":
            optional[place].add(planned)
            continue
        if file not in present or use.id >= model.full_rows or place in replaced:
            continue  # The user's own file is there, or it was no token's ID, or a role set it.
        if planned in found[place]:
            found[place].remove(planned)
            continue
        what = "removes that token" if planned is None else f"moves that token to {planned}"
        raise ProofError(
            "settings",
            f"{_place(file, use.path)} holds {use.id}, which looks like the ID of "
            f"{name_of(old.vocab.token(use.id))}. The edit {what}, and embcli cannot follow",
            "Take that setting out of a copy of the model, edit the copy, and put the setting "
            "back. id_map.json gives each new ID.",
        )
    for place, ids in optional.items():
        for stray in set(found[place]) - ids:
            raise ProofError("settings", f"{_place(*place)} would hold {stray}, another token's ID")
    return ["roles"] * bool(plan.roles) + ["settings"]


def _prove_names(settings: ModelSettings, renamer: Renamer, plan: Plan) -> None:
    # An old name may be another token's new one.
    gone = plan.renames.keys() - {entry.content for entry in plan.entries.values()}
    for file, content in (settings.files | settings.text_files).items() if gone else ():
        for path, name in renamer.left_in(content, gone):
            raise ProofError(
                "settings",
                f"{_place(file, path)} holds {quoted(name)}, and embcli cannot tell whether that "
                "is the token",
                f"Change it there in a copy of the model, or leave it out of {option('rename')}.",
            )


def _place(file: str, path: Sequence[str]) -> str:
    return visible(f"{'.'.join(path)} in {file}" if path else file)


# The audit


def _new_errors(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    """Only a row that the edit made can be newly non-finite, so no table is read whole."""
    for tensor in written.token_tensors.each:
        made = np.array(sorted(plan.starts.get(tensor.name, ())), np.int64)
        made = made[made < tensor.rows] if tensor.width else made[:0]
        for ids in np.array_split(made, 1 + len(made) // 1024):
            if len(ids) and not np.isfinite(tensor.matrix.rows(ids)).all():
                yield f"non-finite: a new row of {quoted(tensor.name, 200)} holds NaN or infinity"
    with listening(Silence()):
        errors = errors_in(written.source, ignore=["non-finite"])
        known = errors_in(model.original.source, ignore=["non-finite"]) if errors else []
    counts = {(finding.code, finding.tensor): finding.count for finding in known}
    for finding in errors:
        if finding.count > counts.get((finding.code, finding.tensor), 0):
            yield f"{finding.code}: {finding.message}"
