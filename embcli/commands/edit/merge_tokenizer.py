"""What a merge must do about a tokenizer that the adapter brings."""

from typing import Any

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.plan import Plan, Role
from embcli.commands.edit.token_roles import role_settings, stated_roles, stop_ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.sources.models import model_config


def require_rows_for_tokens(model: EditableModel, base: EditableModel, fix: bool) -> None:
    """A table that was resized for training and never saved would crash on the new tokens."""
    tokens, rows = len(model.vocabulary.vocab), model.full_rows if fix else model.token_tensors.rows
    if tokens > rows and tokens > len(base.vocabulary.vocab):
        why = model.why_tokenizer_is_foreign
        raise EmbcliError(
            f"cannot merge {model.name}: its tokenizer has {tokens:,} tokens, and the table has "
            f"{rows:,} rows",
            f"Save the tokenizer that it was trained with in its folder: {why}."
            if why
            else f"Save the adapter with save_embedding_layers=True, or name the resized model "
            f"with {option('base', 'SOURCE')}. {option('fix', True)} makes new, untrained rows.",
        )


def with_new_end_token(model: EditableModel, base: EditableModel) -> dict[str, Any]:
    """The settings that change. peft saves none, so only its tokenizer names a new end token."""
    assert model.folder
    assert base.folder
    config = model.source.config
    token, former = (stated_roles(each, config).get("eos") for each in (model.folder, base.folder))
    if not token or token == former or not model_config.generates(config):
        return {}
    vocabulary, settings, rows = model.vocabulary, model.settings, model.token_tensors.rows
    end_id = vocabulary.ids.get(token, rows)
    if end_id >= rows or end_id in stop_ids(settings):
        return {}
    note(f"the adapter's tokenizer ends with {quoted(token)}, so generation stops on that too")
    role = Role(token, end_id, former, vocabulary.ids.get(former or ""))
    changes = list(role_settings(settings, "eos", role))
    plan = Plan(rows, rows, vocabulary.tokens, None, {}, {}, {}, final_settings=changes)
    edited = settings.edited(plan, vocabulary).files
    return {name: values for name, values in edited.items() if values != settings.files.get(name)}
