"""Give tokens the roles bos, eos, pad and unk, in every file that states them.

A role's former holder stays a special token. Generation still stops on a former end token, since
the model has learned to write it and a chat template may spell it out.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from embcli.commands.edit import new_tokens
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.plan import EditRequest, Plan, ProofError, Role, RowStart, SettingChange
from embcli.commands.edit.setting_texts import Path
from embcli.commands.edit.settings import GENERATION, SPECIAL_TOKENS, ModelSettings, Section
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.commands.shared.audit.token_stats import RESERVED_NAME
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.wording import listed
from embcli.sources.folders import Folder
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model import CONFIG
from embcli.sources.models.model_config import Config
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE, TokenizerSettings, added_token
from embcli.sources.models.vocab_files import TOKENIZER_JSON

ROLES = ("bos", "eos", "pad", "unk")
# Some tokenizers put these around a text, and they are then the start and the end under two names.
TWINS = {"bos": "cls", "eos": "sep"}


def stated_roles(folder: Folder, config: Config) -> dict[str, str]:
    """The token that has each role today."""
    settings = TokenizerSettings(folder, config)
    roles = settings.roles(settings.family(folder.has(TOKENIZER_JSON)))
    return {role: token.content for role, token in roles.items()}


def ids_at(section: Mapping[str, Any], key: str) -> list[int]:
    value = section.get(key)
    return [each for each in (value if isinstance(value, list) else [value]) if type(each) is int]


def stop_ids(settings: ModelSettings) -> list[int]:
    """Once a model has generation settings, transformers never looks in its configuration."""
    if GENERATION in settings.files:
        return ids_at(settings.files[GENERATION], "eos_token_id")
    sections = model_config.text_sections(settings.files.get(CONFIG, {}))
    return next(filter(None, (ids_at(each, "eos_token_id") for each in sections)), [])


def with_special_holders(model: EditableModel, request: EditRequest) -> EditRequest:
    """transformers matches a role's token whole, so that token must be special, and must stay."""
    if not request.roles:
        return request
    if not model.folder:
        raise EmbcliError(
            f"{option('role')}: {model.name} is a table, and has no settings that give roles",
            f"To set its padding row, use `embcli convert` with {option('padding_idx')}.",
        )
    model.require_rewritable_tokens()
    old, new, special, roles = model.vocabulary, {*request.add, *request.add_special}, [], {}
    for role, given in request.roles.items():
        if role not in ROLES:
            raise EmbcliError(
                f"{option('role')}: {quoted(role)} is not a role",
                f"Write ROLE=TOKEN, where ROLE is {listed(ROLES, last='or')}.",
            )
        if given.isdecimal() and given not in new:  # an ID, as in the other options
            given = old.vocab.token(int(given[:18])) or given
        is_renamed = given in request.rename and given not in {*new, *request.rename.values()}
        roles[role] = token = request.rename[given] if is_renamed else given
        old_id = None if token in request.rename else old.ids.get(token)
        if old_id is None and token not in {*new, *request.rename.values()}:
            _refuse_unknown(role, token, old)
        is_word = old_id is not None and old_id not in old.added and token not in new
        if new_tokens.readable_form(token, old) != token or (
            is_word and old_id not in old.vocab.special_ids and not RESERVED_NAME.fullmatch(token)
        ):
            raise _ordinary(token)
        if old_id not in old.vocab.special_ids:
            special.append(token)
    special = [*dict.fromkeys([*request.add_special, *special])]
    return replace(request, add_special=special, roles=roles)


def _refuse_unknown(role: str, token: str, old: Vocabulary) -> None:
    if token and old.find(token) is not None:
        raise _ordinary(token)
    raise EmbcliError(
        f"{option('role')}: {old.name} does not have the token {quoted(token)} to be its {role}",
        f"Check its spelling, or add it too with {option('add_special')}.",
    )


def _ordinary(token: str) -> EmbcliError:
    return EmbcliError(
        f"{option('role')}: {quoted(token)} is ordinary text, and a role needs a special token",
        f"Choose a special token, or make one with {option('add_special')}.",
    )


def with_roles(model: EditableModel, plan: Plan, request: EditRequest) -> Plan:
    if not request.roles or not model.folder:
        return plan
    old, config, roles = model.vocabulary, model.source.config, {}
    former, inherited = stated_roles(model.folder, config), dict[int, RowStart]()
    for role, token in request.roles.items():
        token_id, was = plan.tokens.index(token), former.get(role)
        if token_id >= plan.rows:
            raise EmbcliError(f"{quoted(token)} has no row", f"Add {option('fix', True)}.")
        old_id = old.ids.get(was or "")
        former_id = None if old_id is None else plan.new_id(old_id)
        roles[role] = Role(token, token_id, was and plan.new_name(was), former_id)
        # A copy of an end token's row would take half its probability, so only an end gets one.
        is_new = token_id in plan.ids_with_new_rows and token not in {*old.ids, *request.like}
        may_copy = role == "eos" or old_id not in stop_ids(model.settings)
        if is_new and may_copy and old_id is not None:
            inherited.setdefault(token_id, RowStart("added", (old_id,)))
        if was and former.get(TWINS.get(role, "")) == was:
            roles[TWINS[role]] = roles[role]
        if why := _why_fixed(model, role, roles[role]):
            raise EmbcliError(
                f"{option('role')}: cannot make {quoted(token)} the {role} token, because "
                f"{model.name} {why}",
                f"Keep that ID. {option('rename')} can give its token another name.",
            )
    starts = {name: {**each, **inherited} for name, each in plan.starts.items()}
    plan = replace(plan, roles=roles, starts=starts)
    settings = model.settings.edited(plan, old)
    changes = [each for role in roles.items() for each in role_settings(settings, *role)]
    return replace(plan, final_settings=changes)


def _why_fixed(model: EditableModel, name: str, role: Role) -> str | None:
    assert model.folder
    config = model.source.config
    if name == "pad":
        return why_padding_is_fixed(config, role.id)
    if role.id == role.former_id:
        return None
    if name == "eos" and model_config.is_of_type(config, layouts.POOLS_AT_HIGHEST_ID):
        return "takes the highest ID in a text for its end"
    if name == "unk" and model.vocabulary.kind == "Unigram":
        family = TokenizerSettings(model.folder, config).family(model.folder.has(TOKENIZER_JSON))
        return "has a class of tokenizer whose code fixes that ID" if family else None
    return None


def why_padding_is_fixed(config: Config, new_id: int | None) -> str | None:
    old_id = model_config.token_id(config, "pad_token_id")
    if new_id != old_id and model_config.positions_depend_on_padding(config):
        return f"numbers its positions from the padding ID, {old_id}"
    return None


def role_settings(settings: ModelSettings, name: str, role: Role) -> Iterator[SettingChange]:
    """`settings` have the new IDs and names already."""
    key, id_key = f"{name}_token", f"{name}_token_id"
    yield SettingChange(SETTINGS_FILE, (key,), role.token)
    if SPECIAL_TOKENS in settings.files:
        yield SettingChange(SPECIAL_TOKENS, (key,), role.token)
    for file, path in id_places(settings, name, role.former_id):
        has_list = isinstance(_section(settings.files[file], path).get(id_key), list)
        stops = stop_ids(settings) if name == "eos" else []
        ids = list(dict.fromkeys([role.id, *stops]))
        is_list = ids[1:] and (has_list or lists_stops(settings, file))
        yield SettingChange(file, (*path, id_key), ids if is_list else role.id)
    for file, path, section in _sections(settings):
        if (token := added_token(section.get(key))) and token.content == role.former:
            yield SettingChange(file, (*path, key), role.token)
        if role.former_id in ids_at(section, f"forced_{id_key}"):
            yield SettingChange(file, (*path, f"forced_{id_key}"), role.id)


def id_places(settings: ModelSettings, role: str, former_id: int | None) -> list[tuple[str, Path]]:
    """The sections that state a role's ID, and those in which transformers looks for it."""
    key, config = f"{role}_token_id", settings.files.get(CONFIG, {})
    of_text = list(model_config.text_sections(config))
    places = [
        (file, path)
        for file, path, section in _sections(settings)
        if former_id in ids_at(section, key)
        or (key in section and any(section is each for each in of_text))
    ]
    if role in ("bos", "eos", "pad"):
        places += [(CONFIG, path) for path in settings.text_model_paths(config) if config]
        places += [(GENERATION, ())] * (GENERATION in settings.files)
    return list(dict.fromkeys(places))


def lists_stops(settings: ModelSettings, file: str) -> bool:
    """Whether generation takes its end tokens from this file, which may then list several."""
    if GENERATION in settings.files:
        return file == GENERATION
    config = settings.files.get(CONFIG, {})
    takes_one = re.fullmatch(layouts.ONE_END_TOKEN, str(config.get("model_type")))
    return file == CONFIG and model_config.generates(config) and not takes_one


def _sections(settings: ModelSettings) -> Iterator[tuple[str, Path, Section]]:
    """Those that keys alone lead to."""
    for file, values in settings.files.items():
        for path, section in settings.sections(values):
            if _section(values, path) is section:
                yield file, path, section


def _section(values: Any, path: Path) -> Any:
    for key in path:
        values = values.get(key) if isinstance(values, dict) else None
    return values


# The proof


def role_faults(model: EditableModel, written: EditableModel, plan: Plan) -> Iterator[str]:
    """Read each role back as transformers would: from the tokenizer, and from the settings."""
    if not plan.roles or not written.folder:
        return
    stated, new = stated_roles(written.folder, written.source.config), written.vocabulary
    for name, role in plan.roles.items():
        if stated.get(name) != role.token or role.id not in new.vocab.special_ids:
            yield f"the tokenizer would not have {quoted(role.token)} as its {name} token"
    assert new.document
    unknown, pad = plan.roles.get("unk"), plan.roles.get("pad")
    if unknown and new.document.unknown_token not in (None, unknown.token):
        yield f"unknown text would not become {quoted(unknown.token)}"
    if pad and new.document.padding not in (None, (pad.token, pad.id)):
        yield f"tokenizer.json would not pad with {quoted(pad.token)}"
    if "eos" in plan.roles and GENERATION in written.settings.files:
        stops = set(map(plan.renumbered, stop_ids(model.settings)))
        for lost in stops.difference(stop_ids(written.settings)):
            yield f"generation would no longer stop on ID {lost}"


def prove_role_ids(settings: ModelSettings, new: Vocabulary, plan: Plan) -> None:
    """Wherever a file of any format gives a role's ID, it must be the new one."""
    found: dict[tuple[str, Path], list[int]] = {}
    for file, use in settings.ids(new) if plan.roles else ():
        found.setdefault((file, use.path), []).append(use.id)
    for name, role in plan.roles.items():
        key = f"{name}_token_id"
        loaded = [(file, (*path, key)) for file, path in id_places(settings, name, None)]
        others = [at for at, ids in found.items() if at[1][-1:] == (key,) and role.former_id in ids]
        for file, path in (*loaded, *others):
            if role.id not in found.get((file, path), ()):
                raise ProofError(
                    "roles",
                    f"{visible('.'.join(path))} in {visible(file)} would not give {role.id}",
                    "Take that setting out of a copy of the model, and edit the copy.",
                )
