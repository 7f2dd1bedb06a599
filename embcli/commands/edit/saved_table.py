"""Carry a plan out in a table that embcli saved, which keeps everything in one file."""

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.output_file import Action, PlannedFile
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.weights import changed_tensors, outgoing_tensors, safetensors
from embcli.core.contents import Padding
from embcli.core.table import Table
from embcli.formats.safetensors import saved
from embcli.formats.safetensors.safetensors_file import OutgoingTensor
from embcli.formats.tokenizer.document import TokenizerDocument


def table_file(model: EditableModel, plan: Plan, document: TokenizerDocument | None) -> PlannedFile:
    """Other layers that were saved with the table, such as a tagger's, are kept."""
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
