"""`nn.Embedding(4, 5, padding_idx=0)` as a source. The text is parsed, and never evaluated."""

import ast
import re
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from embcli.core.contents import Padding
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.layer import LayerOptions
from embcli.core.messages import option, retry
from embcli.core.options import OpenOptions
from embcli.core.wording import listed

# torch's arguments, in its order, with the types that each takes.
_ARGUMENTS: dict[str, tuple[type, ...]] = {
    "num_embeddings": (int,),
    "embedding_dim": (int,),
    "padding_idx": (int, type(None)),
    "max_norm": (float, int, type(None)),
    "norm_type": (float, int),
    "scale_grad_by_freq": (bool,),
    "sparse": (bool,),  # It changes how the gradient is stored, and no value.
}
_EXAMPLE = "Write the numbers out, as in 'nn.Embedding(4, 5, padding_idx=0)'."
_LONGEST = 1000


def read_layer(name: str, options: OpenOptions) -> tuple[int, OpenOptions, Padding, LayerOptions]:
    """Its rows, the options with its width, its padding row, and its other arguments."""
    given = _arguments(name)
    rows, dim, padding = (given.get(key) for key in list(_ARGUMENTS)[:3])
    if rows is None or dim is None or rows < 1 or dim < 1:
        raise EmbcliError(f"{name} needs num_embeddings and embedding_dim, of 1 or more", _EXAMPLE)
    if padding is not None and not -rows <= padding < rows:
        raise EmbcliError(
            f"{name}: padding_idx must be within num_embeddings, as torch also says",
            f"Use one from 0 to {rows - 1}.",
        )
    if any((given.get(key) or 0) < 0 for key in ("max_norm", "norm_type")):
        raise EmbcliError(f"{name}: a norm cannot be negative", "Leave the minus sign out.")
    options.reject(("dim",), f"{name} gives the width")
    if padding is not None:
        options.reject(("padding_idx",), f"{name} gives the padding row")
    declared = Padding(None if padding is None else padding % rows, "the layer's padding_idx")
    layer = LayerOptions(**{key: given[key] for key in LayerOptions._fields if key in given})
    return rows, replace(options, dim=dim), declared, layer


def _arguments(name: str) -> dict[str, Any]:
    try:
        call = ast.parse(name[name.index("Embedding(") :][:_LONGEST].strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise EmbcliError(
            f"{quoted(name)} is not one call of nn.Embedding", f"{_EXAMPLE} The IDs go after it."
        )
    if len(call.args) > len(_ARGUMENTS):
        raise EmbcliError(f"{name} has too many arguments", _EXAMPLE)
    written = [
        *zip(_ARGUMENTS, call.args, strict=False),
        *((k.arg, k.value) for k in call.keywords),
    ]
    given: dict[str, Any] = {}
    for key, node in written:
        if (key, ast.unparse(node)) in (("dtype", "torch.float32"), ("device", "'cpu'")):
            continue
        if key in ("dtype", "device"):
            hint = f"Leave it out. {option('dtype')} casts the table." if key == "dtype" else None
            why = "torch would draw other random numbers"
            raise EmbcliError(f"{name}: with this {key}, {why}", hint or "Leave it out.")
        if key not in _ARGUMENTS or key in given:
            raise _wrong_keyword(name, key or "**", given)
        given[key] = _value(node)
        if key == "max_norm" and given[key] is True:  # torch takes it as 1.
            given[key] = 1.0
        if type(given[key]) not in _ARGUMENTS[key]:
            raise EmbcliError(f"{name}: {key} cannot be {quoted(ast.unparse(node))}", _EXAMPLE)
    return given


def _wrong_keyword(name: str, key: str, given: dict[str, Any]) -> EmbcliError:
    fix = f"It takes {listed(list(_ARGUMENTS), 9)}."
    if key in given:
        return EmbcliError(f"{name}: {key} is given twice", fix)
    if meant := get_close_matches(key, set(_ARGUMENTS) - set(given), 1, 0.6):
        fix += retry(renamed={name: re.sub(rf"\b{key}(?= *=)", meant[0], name)})
    return EmbcliError(f"{name}: {key} is no argument of nn.Embedding", fix)


def _value(node: ast.expr) -> object:
    """The value of a literal. Anything else comes back as it is, and so has the wrong type."""
    try:
        return ast.literal_eval(node)
    except (TypeError, ValueError):
        return node
