"""The files of the edited model. Making this list refuses whatever cannot be done rightly."""

from typing import NamedTuple

from embcli.commands.edit import model_files
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.new_tokenizer import edited_document
from embcli.commands.edit.output_file import Action, PlannedFile
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.token_tensors import refuse_fixed_ids
from embcli.commands.edit.tokenizer_files import text_files
from embcli.commands.edit.weights import (
    changed_tensors,
    outgoing_tensors,
    safetensors,
    weight_files,
)
from embcli.core.contents import Padding
from embcli.core.table import Table
from embcli.formats.safetensors import saved
from embcli.formats.safetensors.safetensors_file import OutgoingTensor
from embcli.formats.tokenizer.document import TokenizerDocument
from embcli.storage.blob import Blob


class NewModel(NamedTuple):
    files: list[PlannedFile]
    left_out: list[str]  # every file of the source that is not written
    old_size: int  # of the files that these replace
    document: TokenizerDocument | None  # the new tokenizer, if it changes


def new_model(model: EditableModel, plan: Plan) -> NewModel:
    with model.explaining_damage():
        return _new_model(model, plan)


def _new_model(model: EditableModel, plan: Plan) -> NewModel:
    old, folder = model.vocabulary, model.folder
    document = edited_document(old, plan) if plan.changes_tokens and old.document else None
    if folder is None:
        old_size = sum(status.st_size for status in model.source.open_files.inputs.values())
        return NewModel(
            [_table_file(model, plan, document), *_id_map(plan)], [], old_size, document
        )
    refuse_fixed_ids(model.contents, plan, model.name)
    texts, dropped = text_files(model, plan, document)
    files = [*weight_files(model, plan), *_id_map(plan), *texts]
    settled = {*dropped, *(file.name for file in files)}
    files += [
        PlannedFile.copy_of(n, file) for n, file in _others(model).items() if n not in settled
    ]
    old_size = _size_of(model.original)
    left_out = {*model.files.left_out, *model.files.copied} - {file.name for file in files}
    if merge := model.merge:
        left_out |= merge.folder.left_out - {file.name for file in files}
        files = [
            f._replace(action="changed") if f.name in merge.changed_files else f for f in files
        ]
    if swap := model.swap:
        left_out |= set(swap.left_out) - {file.name for file in files}
        files = [f._replace(action=swap.actions.get(f.name, f.action)) for f in files]
    folder.require_certainty("edit")
    return NewModel(sorted(files, key=lambda file: file.name), sorted(left_out), old_size, document)


def _size_of(model: EditableModel) -> int:
    assert model.folder
    return sum(
        file.size
        for file in (*_others(model).values(), *map(model.folder.open, model.weight_names))
    )


def _others(model: EditableModel) -> dict[str, Blob]:
    """Offline, the hub's cache holds only what transformers needed, which is not the README."""
    assert model.folder
    folder = model.folder
    return {
        name: folder.open(name)
        for name in model.files.copied
        if not (folder.is_offline and model_files.is_documentation(name))
        or folder.is_available_offline(name)
    }


def _table_file(
    model: EditableModel, plan: Plan, document: TokenizerDocument | None
) -> PlannedFile:
    """A table that embcli saved is one file. Other layers in it, such as a tagger's, are kept."""
    vocab, contents = model.vocabulary.after(plan, document).vocab, model.contents
    row = contents.padding.row if contents.padding else None
    padding = Padding(None if row is None else plan.new_id(row), "the saved file")
    arrays, metadata = saved.describe(Table(model.token_tensors.each[0].matrix, vocab, padding))
    tensors = outgoing_tensors(model, plan, contents.tensors)
    tensors |= {name: OutgoingTensor.of(array) for name, array in arrays.items()}
    (name,) = model.weights
    is_changed = plan.changes_tokens or bool(changed_tensors(model, plan))
    action: Action = "changed" if is_changed else "copied"
    return safetensors(name, action, tensors, {"format": "pt", **contents.metadata, **metadata})


def _id_map(plan: Plan) -> list[PlannedFile]:
    if plan.kept is None:
        return []
    new_ids = {str(old_id): new_id for new_id, old_id in enumerate(plan.kept.tolist())}
    return [PlannedFile.of_json(model_files.ID_MAP, new_ids, "new")]
