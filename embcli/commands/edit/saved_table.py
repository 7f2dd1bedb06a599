"""Carry a plan out in a table that embcli saved, which keeps everything in one file."""

from dataclasses import replace

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.output_file import Action, PlannedFile
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.tokenizer_parts import runner_of
from embcli.commands.edit.weights import changed_tensors, outgoing_tensors, safetensors
from embcli.core.contents import Padding
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.formats.safetensors import saved
from embcli.formats.safetensors.safetensors_file import OutgoingTensor
from embcli.formats.tokenizer.tokenizer_assembly import Document


def table_file(model: EditableModel, plan: Plan, document: Document | None) -> PlannedFile:
    """Other layers that were saved with the table, such as a tagger's, are kept."""
    old, contents = model.vocabulary.vocab, model.contents

    def new_id(old_id: int | None) -> int | None:
        return None if old_id is None else plan.new_id(old_id)

    def new_ids(old_ids: frozenset[int]) -> set[int]:
        return {token_id for token_id in map(new_id, old_ids) if token_id is not None}

    added = {token_id: entry.added for token_id, entry in plan.entries.items() if entry.added}
    vocab = replace(
        old,
        tokens=TokenList(plan.tokens),
        tokenizer=runner_of(document, model.name) if document else old.tokenizer,
        special_ids=frozenset(new_ids(old.special_ids) | {i for i in added if added[i].special}),
        literal_ids=frozenset(new_ids(old.literal_ids) | added.keys()),
        end_id=new_id(old.end_id),
        declared_unknown_id=new_id(old.declared_unknown_id),
        declared_spelling=old.spelling,
    )
    padding = Padding(new_id(contents.padding.row if contents.padding else None), "the saved file")
    arrays, metadata = saved.describe(Table(model.token_tensors.each[0].matrix, vocab, padding))
    tensors = outgoing_tensors(model, plan, contents.tensors)
    tensors |= {name: OutgoingTensor.of(array) for name, array in arrays.items()}
    (name,) = model.weights
    is_changed = plan.changes_tokens or bool(changed_tensors(model, plan))
    action: Action = "changed" if is_changed else "copied"
    return safetensors(name, action, tensors, {"format": "pt", **contents.metadata, **metadata})
