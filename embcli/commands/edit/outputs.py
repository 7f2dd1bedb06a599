"""The files of the edited model. Making this list refuses whatever cannot be done rightly."""

from typing import NamedTuple

from embcli.commands.edit import model_files
from embcli.commands.edit.chat_templates import check_renames, rename_in_template
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.new_tokens import try_out
from embcli.commands.edit.output_file import PlannedFile
from embcli.commands.edit.plan import Plan, Trim
from embcli.commands.edit.saved_table import table_file
from embcli.commands.edit.tokenizer_document import check_splits_alike, edited_document
from embcli.commands.edit.tokenizer_files import TokenizerFiles
from embcli.commands.edit.weights import weight_files
from embcli.formats.tokenizer.tokenizer_assembly import Document


class NewModel(NamedTuple):
    files: list[PlannedFile]
    left_out: list[str]  # the source's files that would not match the new model
    old_size: int  # of the files that these replace


def new_model(model: EditableModel, plan: Plan, trim: Trim | None) -> NewModel:
    with model.explaining_damage():
        return _new_model(model, plan, trim)


def _new_model(model: EditableModel, plan: Plan, trim: Trim | None) -> NewModel:
    document, folder = _new_tokenizer(model, plan, trim), model.folder
    if folder is None:
        old_size = sum(status.st_size for status in model.source.open_files.inputs.values())
        return NewModel([table_file(model, plan, document), *_id_map(plan)], [], old_size)
    check_renames(model.settings.templates(), plan.renames)
    settings = model.settings.edited(plan, model.vocabulary.vocab)
    files, dropped = [*weight_files(model, plan), *_id_map(plan)], []
    if document:
        tokenizer = TokenizerFiles(model, plan, document)
        tokenizer.update_settings(settings)
        files += tokenizer.written
        dropped = tokenizer.dropped
    for name, values in settings.items():
        if values != model.settings.files.get(name):
            files.append(
                PlannedFile.of_json(name, values, "changed" if folder.has(name) else "new")
            )
    for name, template in model.settings.template_files.items():
        if (renamed := rename_in_template(template, plan.renames)) != template:
            files.append(PlannedFile.of_bytes(name, renamed.encode(errors="surrogateescape")))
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
    return NewModel(sorted(files, key=lambda file: file.name), sorted(left_out), old_size)


def _new_tokenizer(model: EditableModel, plan: Plan, trim: Trim | None) -> Document | None:
    old = model.vocabulary
    if not plan.changes_tokens or not old.document:
        return None
    document = edited_document(old, plan)
    try_out(document, plan.entries, old)
    if trim:
        check_splits_alike(document, old, plan, trim)
    return document


def _id_map(plan: Plan) -> list[PlannedFile]:
    if plan.kept is None:
        return []
    new_ids = {str(old_id): new_id for new_id, old_id in enumerate(plan.kept.tolist())}
    return [PlannedFile.of_json(model_files.ID_MAP, new_ids, "new")]
