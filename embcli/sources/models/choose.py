"""Choose one table among a source's tensors, or list the candidates. Never guess in silence."""

import re
from typing import NamedTuple

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import note, note_guess, warn
from embcli.core.wording import counted, listed, shape_text
from embcli.sources.models import comparing, layouts, model_config
from embcli.sources.models.incomplete import flattened_model, incomplete_tables
from embcli.sources.models.layouts import ROLES, Role
from embcli.sources.models.roles import TensorRoles, has_part, rule_for

_BY_SIZE = "it has a row for each token"
_WHY_NO_HEAD = {
    "onnx": "no output comes from an unquantised linear layer with a value for each token",
    "keras": "Keras does not mark one among its Dense layers",
}


class Choice(NamedTuple):
    tensor: str
    role: str  # token, head, position, type, patch, query or other
    reason: str
    has_other_tokens: bool = False  # than those of the source's vocabulary


class NoChoiceError(EmbcliError):
    """The source is sound, but no table in it, or more than one, fits what was asked."""


class QuantisedError(NoChoiceError):
    """The table holds integer codes, which embcli cannot turn into its values."""


def choose_tensor(source: str, contents: Contents, wanted: str | None) -> Choice:
    """`wanted` is a role or a tensor's name. None asks for the token table."""
    if contents.token_tensor and wanted in (None, "token", contents.token_tensor):
        if contents.tensors[contents.token_tensor].undecoded:
            check_not_quantised(
                source, contents, contents.token_tensor, wanted not in (None, "token")
            )
        return Choice(contents.token_tensor, "token", "the file says so")
    checkpoint = TensorRoles(contents)
    if wanted is None or (wanted == "token" and wanted not in contents.tensors):
        choice = _token_table(source, checkpoint)
    elif wanted in ROLES and wanted not in contents.tensors:
        choice = _by_role(source, checkpoint, wanted)
    else:
        choice = _by_name(source, checkpoint, wanted)
    check_not_quantised(source, contents, choice.tensor, wanted not in (None, *ROLES))
    return choice


def token_candidates(checkpoint: TensorRoles) -> tuple[list[str], str]:
    """The tensors that may be the token table, by the best evidence there is, and that evidence."""
    contents = checkpoint.contents
    if contents.token_tensor:
        return [contents.token_tensor], "the file says so"
    if contents.looked_up:
        of_tokens = [
            n for n in contents.looked_up if checkpoint.role_of(n) not in ("position", "type")
        ]
        return of_tokens or list(contents.looked_up), "the model looks its input up in it"
    named = [name for name in checkpoint.named("token") if not checkpoint.has_bias(name)]
    if contents.looked_up is not None and not named:
        return [], ""  # Its matrices belong to other layers, so their sizes are no evidence.
    if len(contents.tensors) == 1 and not any(map(checkpoint.named, ROLES[1:])):
        return list(contents.tensors), "the only tensor"
    stated = model_config.vocabulary_sizes(contents.config)
    if named and "model_type" not in contents.config:
        named += _other_candidates(checkpoint, named)
    sizes = checkpoint.vocabulary_sizes if len(named) > 1 else stated
    if sized := [name for name in named if checkpoint.rows(name) in (None, *sizes)]:
        return sized, "its name, and a row for each token"
    # A table may have spare rows. If it has too few, prefer a tensor with exactly enough.
    too_short = all((checkpoint.rows(name) or 0) < min(stated, default=0) for name in named)
    if named and not (too_short and _unnamed_candidates(checkpoint)[1] == _BY_SIZE):
        return named, "its name"
    heads = checkpoint.named("head")
    if tied := [name for name in heads if _stands_for_table(contents, name)]:
        return tied, "it is tied to the token table, which is not stored apart"
    return _unnamed_candidates(checkpoint)


def _other_candidates(checkpoint: TensorRoles, named: list[str]) -> list[str]:
    """Other tensors that could be the token table, as `embedding_fr` is beside `embedding`."""
    heads = set(checkpoint.heads(named))
    outputs = [name for name in checkpoint.named("head") if "emb" in name and name not in heads]
    says_tokens = any(has_part(name, layouts.OF_TOKENS) for name in named)
    return [
        name
        for name in (*checkpoint.named("other"), *outputs)
        if not checkpoint.has_bias(name)
        and not has_part(name, layouts.OF_FEATURES)
        and (not says_tokens or has_part(name, layouts.OF_TOKENS))
    ]


def _unnamed_candidates(checkpoint: TensorRoles) -> tuple[list[str], str]:
    others = [name for name in checkpoint.named("other") if not checkpoint.has_bias(name)]
    bare = [
        name
        for name in checkpoint.unnamed_matrices
        if not checkpoint.has_bias(name) and not has_part(name, layouts.LINEAR_LAYER)
    ]
    for pool in (others, bare):
        if sized := [name for name in pool if checkpoint.rows(name) in checkpoint.vocabulary_sizes]:
            return sized, _BY_SIZE
    if (
        "model_type" in checkpoint.contents.config
        or checkpoint.named("patch")
        or checkpoint.named("query")
    ):
        return [], ""
    if others:
        most = max(checkpoint.rows(name) or 0 for name in others)
        longer = [name for name in bare if (checkpoint.rows(name) or 0) > most]
        return others + longer, "the only embedding"
    if len(checkpoint.matrices) == 1 and bare:
        return bare, "the only matrix"
    return bare, "the only matrix with no bias"


def _stands_for_table(contents: Contents, head: str) -> bool:
    """safetensors keeps one of two tied tensors, and may record the other's name."""
    rules = (rule_for(dropped) for dropped, kept in contents.metadata.items() if kept == head)
    if any(rule and rule.role == "token" for rule in rules):
        return True
    return model_config.has_language_head(contents.config) and bool(
        model_config.ties_head(contents.config)
    )


def _token_table(source: str, checkpoint: TensorRoles) -> Choice:
    _refuse_incomplete(source, checkpoint, "token")
    candidates, reason = token_candidates(checkpoint)
    if not candidates:
        raise flattened_model(source, checkpoint) or _nothing_for(source, checkpoint, "token")
    choice = _single(source, checkpoint, candidates, "token", reason)
    if checkpoint.role_of(choice.tensor) != "token" and len(checkpoint.matrices) > 1:
        note_guess(
            f"using {quoted(choice.tensor, 200)} as the token table: {choice.reason}", source
        )
    return choice


def _refuse_incomplete(
    source: str, checkpoint: TensorRoles, role: Role, name: str | None = None
) -> None:
    """Refuse an empty or flat table, if it was asked for by `name` or no sound one exists."""
    if role != "other" and (name or not any(map(checkpoint.rows, checkpoint.named(role)))):
        for error in incomplete_tables(source, checkpoint, role):
            if name in (None, error.tensor):
                raise error


def _by_role(source: str, checkpoint: TensorRoles, role: Role) -> Choice:
    _refuse_incomplete(source, checkpoint, role)
    if role == "head" and not checkpoint.named("head"):
        _refuse_incomplete(source, checkpoint, "token")
    tables = token_candidates(checkpoint)[0] if role == "head" else []
    candidates = checkpoint.heads(tables) if role == "head" else checkpoint.named(role)
    if candidates:
        return _single(source, checkpoint, candidates, role, option("tensor", role))
    if tables and model_config.ties_head(checkpoint.contents.config):
        note(
            f"{no_head_wording(checkpoint.contents)}: the configuration ties it to the token table",
            source,
        )
        return _single(source, checkpoint, tables, role, "the head is tied to the token table")
    if role == "head" and (why := _WHY_NO_HEAD.get(checkpoint.contents.format)):
        raise NoChoiceError(
            f"found no output head in {source}: {why}",
            "Open the model that it was exported from, or name the layer's weights with "
            f"{option('tensor')}. They may have a column, not a row, for each token.",
        )
    raise _nothing_for(source, checkpoint, role)


def no_head_wording(contents: Contents) -> str:
    """The wording for a missing head: "not found" where the format's reader may miss one."""
    return f"no output head {'is stored' if contents.heads is None else 'was found'}"


def _by_name(source: str, checkpoint: TensorRoles, wanted: str) -> Choice:
    tensors = checkpoint.contents.tensors
    spellings = (wanted, f"{wanted}.weight")
    endings = tuple(f".{spelling}" for spelling in spellings)
    names = [name for name in spellings if name in tensors][:1] or [
        name for name in tensors if name.endswith(endings)
    ]
    if len(names) > 1:
        raise _unclear(
            f"{source} has {len(names)} tensors named {quoted(wanted)}", checkpoint, names
        )
    if not names:
        from difflib import get_close_matches

        close = [visible(name) for name in get_close_matches(wanted, list(tensors), 3)]
        hint = f"Did you mean {listed(close, last='or')}? " if close else ""
        raise EmbcliError(
            f"{source} has no tensor named {quoted(wanted, 200)}",
            f"{hint}{option('tensor')} takes a name from `embcli info`, or "
            f"{listed(ROLES, 6, 'or')}.",
        )
    if rule := rule_for(names[0]):
        _refuse_incomplete(source, checkpoint, rule.role or "other", names[0])
    role = _role_of_named(checkpoint, names[0])
    has_other_tokens = role == "token" and _has_other_tokens(source, checkpoint, names[0])
    return Choice(names[0], role, f"named by {option('tensor')}", has_other_tokens)


def _has_other_tokens(source: str, checkpoint: TensorRoles, name: str) -> bool:
    """A folder holds one tokenizer, even where an encoder and a decoder have a table each."""
    others = [
        other
        for other in checkpoint.named("token")
        if checkpoint.rows(other) != checkpoint.rows(name)
    ]
    tokens = len(checkpoint.contents.read_vocab(checkpoint.rows(name))) if others else 0
    owners = [other for other in others if checkpoint.rows(other) == tokens]
    if owners:
        note(
            f"its {counted(tokens, 'token')} are those of {quoted(owners[0], 200)}; "
            f"{option('vocab')} gives this table's",
            source,
        )
    return bool(owners)


def _role_of_named(checkpoint: TensorRoles, name: str) -> Role:
    role = checkpoint.role_of(name)
    if role not in (None, "other"):
        return role or "other"
    tables = token_candidates(checkpoint)[0]
    if name in tables:
        return "token"
    return "head" if name in checkpoint.heads(tables) else "other"


def _single(
    source: str, checkpoint: TensorRoles, names: list[str], role: Role, reason: str
) -> Choice:
    """The one table among `names`, once averaged copies and tied copies are set aside."""
    live = [name for name in names if not has_part(name, layouts.AVERAGED_COPY)] or names
    present = [name for name in live if checkpoint.tensor(name)] or live[:1]
    # The shortest path is the owner of a shared table: `shared`, not `encoder.embed_tokens`.
    first, *rest = sorted(present, key=lambda name: name.count("."))
    tensors = checkpoint.contents.tensors
    # A lookup cannot wait for large tensors to be compared whole. `check` and `info` do that.
    if any(comparing.sample_differs(tensors[first], tensors[name]) for name in rest):
        what = "tables that could be the token table" if role == "token" else f"{role} tables"
        raise _unclear(f"{source} has {len(present)} {what}", checkpoint, present)
    if rest and not all(comparing.sample_is_whole(tensors[first], tensors[name]) for name in rest):
        reason += f"; it has the shortest name of {len(present)} tensors that agree in a sample"
        note_guess(
            f"using {quoted(first, 200)} and not {quoted(rest[0], 200)}, which agrees with it in "
            "a sample of rows; `embcli check` compares them all",
            source,
        )
    elif rest:
        reason += f"; {counted(len(rest), 'tied copy holds', 'tied copies hold')} the same values"
    compared, not_averaged = set(present), set(live)
    for name in names:
        if name not in compared:
            why = "its shard is not here" if name in not_averaged else "it is an averaged copy"
            note_guess(f"using {quoted(first, 200)} and not {quoted(name, 200)}: {why}", source)
    return Choice(first, role, reason)


def _described(checkpoint: TensorRoles, names: list[str]) -> str:
    tensors = [(visible(name), checkpoint.tensor(name)) for name in names]
    return listed([f"{n} {shape_text(t.shape)}" if t else n for n, t in tensors], 8)


def _unclear(what: str, checkpoint: TensorRoles, names: list[str]) -> NoChoiceError:
    return NoChoiceError(
        f"{what}: {_described(checkpoint, names)}", f"Choose one with {option('tensor', 'NAME')}."
    )


def _nothing_for(source: str, checkpoint: TensorRoles, role: Role) -> NoChoiceError:
    roles = [other for other in ROLES if other != role and checkpoint.named(other)]
    if roles:
        choices = listed([option("tensor", roles[0]), *roles[1:]], last="or")
        hint = f"Choose a table that it has with {choices}."
    elif matrices := checkpoint.named("other") or checkpoint.matrices:
        hint = (
            f"Name a tensor with {option('tensor')}, such as "
            f"{_described(checkpoint, matrices[:3])}."
        )
    else:
        hint = (
            f"It holds no matrix. `embcli info` lists its tensors, and {option('tensor')} "
            "takes any."
        )
    what = "output head" if role == "head" else f"{role} table"
    return NoChoiceError(f"{source} has no {what}", hint)


def check_not_quantised(source: str, contents: Contents, name: str, by_name: bool = False) -> None:
    """Refuse a quantised weight that was not decoded. Its codes are not the model's values."""
    tensor = contents.tensors[name]
    # bitsandbytes can store its codes in a float type.
    has_codes = tensor.dtype.startswith(("int", "uint", "float8"))
    if not has_codes and f"{name}.absmax" not in contents.tensors:
        if tensor.undecoded:
            fault = f"{quoted(name, 200)} is not what the model uses: {tensor.undecoded.reason}"
            if not by_name:
                raise QuantisedError(
                    f"in {source}, {fault}",
                    f"Open the original. {option('tensor', visible(name))} shows it as stored.",
                )
            warn(fault, source)
        return
    scale = tensor.undecoded.scale if tensor.undecoded else _scale_of(contents, name)
    library = _quantising_library(contents, name, scale)
    codes = f"{quoted(name, 200)} holds {tensor.dtype} codes"
    if (scale or library or tensor.undecoded) and not by_name:
        by = f" with {library}" if library else ""
        scaled = f", to be scaled by {quoted(scale, 200)}" if scale else ""
        why = f": {tensor.undecoded.reason}" if tensor.undecoded else ""
        raise QuantisedError(
            f"{source} is quantised{by}: {codes}{scaled}, and embcli cannot decode them{why}",
            f"Open an unquantised or GGUF copy. {option('tensor', visible(name))} shows the "
            "raw codes.",
        )
    if scale:
        warn(f"{codes}, shown without their scale, {quoted(scale, 200)}", source)
    elif (
        tensor.undecoded
        or library
        or ("int" in tensor.dtype and (contents.config or rule_for(name)))
    ):
        warn(f"{codes}: if the model is quantised, they are not its real values", source)


def _scale_of(contents: Contents, name: str) -> str | None:
    module = re.sub(rf"(?:{layouts.QUANTISED_CODES}|weight)$", "", name)
    scales = (
        other
        for other in contents.tensors
        if other.startswith(module)
        and re.fullmatch(layouts.QUANTISATION_PARTS, other[len(module) :].lower().lstrip("._"))
    )
    return next(scales, None)


def _quantising_library(contents: Contents, name: str, scale: str | None) -> str | None:
    settings = model_config.setting(contents.config, "quantization_config", dict) or {}
    if isinstance(stated := settings.get("quant_method"), str):
        return visible(stated[:100])
    signs = layouts.QUANTISING_LIBRARIES.items()
    return next(
        (by for sign, by in signs if name.endswith(sign) or (scale or "").endswith(sign)), None
    )
