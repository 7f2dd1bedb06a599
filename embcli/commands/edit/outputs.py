"""The files of the edited model. Making this list refuses whatever cannot be done rightly."""

from typing import NamedTuple

from embcli.commands.edit import model_files
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.new_tokenizer import edited_document
from embcli.commands.edit.output_file import PlannedFile
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.saved_table import table_file
from embcli.commands.edit.tokenizer_files import text_files
from embcli.commands.edit.weights import weight_files
from embcli.formats.tokenizer.document import TokenizerDocument


class NewModel(NamedTuple):
    files: list[PlannedFile]
    left_out: list[str]  # the source's files that would not match the new model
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
        return NewModel([table_file(model, plan, document), *_id_map(plan)], [], old_size, document)
    texts, dropped = text_files(model, plan, document)
    files = [*weight_files(model, plan), *_id_map(plan), *texts]
    settled = {*dropped, *(file.name for file in files)}
    # Offline, the hub's cache holds only what transformers needed, which is not the README.
    others = {
        name: folder.open(name)
        for name in model_files.names_to_copy(folder)
        if not model_files.is_documentation(name) or folder.can_read(name)
    }
    files += [PlannedFile.copy_of(n, file) for n, file in others.items() if n not in settled]
    read = [*model.weights, *filter(None, [model.index])]
    old_size = sum(file.size for file in (*others.values(), *map(folder.open, read)))
    left_out = [*dropped, *(n for n in model_files.names_left_behind(folder) if n not in read)]
    return NewModel(sorted(files, key=lambda file: file.name), sorted(left_out), old_size, document)


def _id_map(plan: Plan) -> list[PlannedFile]:
    if plan.kept is None:
        return []
    new_ids = {str(old_id): new_id for new_id, old_id in enumerate(plan.kept.tolist())}
    return [PlannedFile.of_json(model_files.ID_MAP, new_ids, "new")]
