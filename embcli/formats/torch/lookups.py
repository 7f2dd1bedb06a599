"""How a saved module looks up its tables: the padding row, and the other options of the layer.

A pickled layer has them as attributes. TorchScript has them only in its code, which is parsed
here and never run.
"""

import ast
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from embcli.core.contents import Padding, StoredTensor
from embcli.core.errors import damaged
from embcli.core.layer import LayerOptions

# By the name of the argument of `nn.Embedding`.
Arguments = Mapping[str, Any]

# The parameters of each function that looks rows up. `_` is one that does not matter here.
_SIGNATURES = {
    "functional.embedding": "_ weight padding_idx max_norm norm_type scale_grad_by_freq",
    "functional.embedding_bag": (
        "_ weight _ max_norm norm_type scale_grad_by_freq _ _ _ _ padding_idx"
    ),
    "torch.embedding": "weight _ padding_idx scale_grad_by_freq",
    "torch.embedding_bag": "weight _ _ scale_grad_by_freq _ _ _ _ padding_idx",
    "torch.embedding_renorm_": "weight _ max_norm norm_type",
}


def with_arguments(tensor: StoredTensor, arguments: Arguments, origin: str) -> StoredTensor:
    def number(name: str) -> float | None:
        value = arguments.get(name)
        is_number = type(value) is float or (type(value) is int and abs(value) < 1 << 62)
        return float(arguments[name]) if is_number else None

    row, norm_type = arguments.get("padding_idx"), number("norm_type")
    rows = tensor.shape[0] if tensor.shape else 0
    padding = Padding(row % rows if type(row) is int and -rows <= row < rows else None, origin)
    scales_gradient = bool(arguments.get("scale_grad_by_freq") in (True, 1))
    layer = LayerOptions(number("max_norm"), 2.0 if norm_type is None else norm_type)
    return replace(
        tensor, padding=padding, layer=layer._replace(scale_grad_by_freq=scales_gradient)
    )


def parse_script(code: str | bytes, source: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in its strings
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise damaged(source, "its TorchScript code cannot be parsed") from None


def lookups_in(code: ast.AST, attributes: Mapping[Any, Any]) -> dict[str, dict[str, Any]]:
    """The arguments with which the methods in `code` look up each tensor.

    A tensor is named by its path from the module, or as `CONSTANTS.c0` if the module is frozen.
    `attributes` holds the module's own values, which an argument may refer to.
    """
    found: dict[str, dict[str, Any]] = {}
    for method in ast.walk(code):
        if not isinstance(method, ast.FunctionDef) or not method.args.args:
            continue
        variables = {method.args.args[0].arg: ""}  # the module itself
        nodes = [node for node in ast.walk(method) if isinstance(node, ast.Assign | ast.Call)]
        for node in sorted(nodes, key=lambda node: node.lineno):
            if isinstance(node, ast.Call):
                weight, arguments = _lookup(node, variables, attributes)
                if weight:
                    found.setdefault(weight, {}).update(arguments)
            elif isinstance(name := node.targets[0], ast.Name):
                variables[name.id] = _path(node.value, variables) or name.id
    return found


def _lookup(
    call: ast.Call, variables: Mapping[str, str], attributes: Mapping[Any, Any]
) -> tuple[str | None, Arguments]:
    function = ".".join((_path(call.func, variables) or "").split(".")[-2:])
    given = dict(zip(_SIGNATURES.get(function, "").split(), call.args, strict=False))
    if "weight" not in given:
        return None, {}
    weight, arguments = _path(given.pop("weight"), variables), {}
    for name, node in given.items():
        try:
            arguments[name] = ast.literal_eval(node)
        except (ValueError, TypeError):
            path = _path(node, variables)
            arguments[name] = float("inf") if path == "inf" else attributes.get(path)
    if function.startswith("torch.") and arguments.get("padding_idx") == -1:
        del arguments["padding_idx"]  # In torch's own operators, -1 stands for None.
    return weight, arguments


def _path(node: ast.expr, variables: Mapping[str, str]) -> str | None:
    """`self.words.weight` as `words.weight`, however it is spread over variables."""
    parts: list[str] = []
    while not isinstance(node, ast.Name):
        match node:
            case ast.Attribute(value=node, attr=attribute):
                parts.append(attribute)
            case ast.Call(func=ast.Attribute(attr="detach"), args=[node]):
                pass
            case ast.Call(func=ast.Name(id="getattr"), args=[node, ast.Constant(value=attribute)]):
                parts.append(str(attribute))
            case _:
                return None
    return ".".join(filter(None, [variables.get(node.id, node.id), *reversed(parts)]))
