"""A line of a PyTorch tutorial in place of the source. It is parsed to say what to type instead."""

import ast
import os
import re
import unicodedata

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import retry
from embcli.sources.inline import is_pasted

_START = r"(?i)\s*(?:[\w.]+ *= *)?(?=(?:torch\.)?nn\.\w+(?:\.\w+)? *\(|embedding(?:bag)?\()"
# What stands in for a variable, in the order of torch's arguments.
_SMALL_NUMBERS = {"num_embeddings": 10, "embedding_dim": 5, "padding_idx": 0}
_LONGEST = 1000


def reject_python(command: str, source: str, items: list[str]) -> None:
    """Let through only a plain call of nn.Embedding, and whatever is not Python."""
    text = unicodedata.normalize("NFKC", source).replace("、", ",")
    start = re.match(_START, text)
    if not start or len(text) > _LONGEST or os.path.lexists(source):
        return
    code = text[start.end() :].strip()
    try:
        tree = ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    by_name = {ast.unparse(call.func).rpartition(".")[2].lower(): call for call in calls}
    cause = f"{quoted(source)} is Python, and embcli runs none"
    if (call := by_name.get("from_pretrained")) and call.args:
        weights = ast.unparse(call.args[0])
        again = retry(source=weights, padding_idx=_stated(call, "padding_idx")) * is_pasted(weights)
        raise EmbcliError(cause, f"Give the weights themselves, or their file.{again}")
    layer = by_name.get("embedding") or by_name.get("embeddingbag")
    if layer is None:
        again = retry(source="nn.Embedding(10, 5)")
        raise EmbcliError(cause, f"The only layer that it reads is nn.Embedding.{again}")
    pool = None
    if "embeddingbag" in by_name:
        pool = _stated(layer, "mode") or "mean"
        layer.keywords = [each for each in layer.keywords if each.arg != "mode"]
    has_variables = _put_numbers_in(layer)
    is_spelled_right = re.match(r"(?:torch\.)?(?:nn\.)?Embedding\(", code) and text == source
    if layer is tree and is_spelled_right and not has_variables:
        return
    layer.func = ast.Name("nn.Embedding")
    changes: dict[str, object] = {"source": ast.unparse(layer)}
    if ids := [call.args[0] for call in calls if call.func is layer and call.args]:
        is_variable = isinstance(ids[0], ast.Name)
        changes["items"] = (items or ["0"]) if is_variable else [ast.unparse(ids[0]), *items]
    if pool and command == "lookup":
        changes["pool"] = pool
    how = "with numbers in place of its variables" if has_variables else "alone"
    raise EmbcliError(cause, f"Write nn.Embedding {how}, and any IDs after it.{retry(**changes)}")


def _stated(call: ast.Call, name: str) -> object:
    """The value of a keyword argument, if it is written out."""
    values = (each.value for each in call.keywords if each.arg == name)
    written = (each.value for each in values if isinstance(each, ast.Constant))
    return next((each for each in written if isinstance(each, int | str)), None)


def _put_numbers_in(layer: ast.Call) -> bool:
    """Replace each size that is a variable, such as `len(vocab)`. Says whether there was one."""

    def written_out(name: str | None, node: ast.expr) -> ast.expr:
        is_variable = any(isinstance(each, ast.Name) for each in ast.walk(node))
        return (
            ast.Constant(_SMALL_NUMBERS[name]) if is_variable and name in _SMALL_NUMBERS else node
        )

    before = ast.dump(layer)
    layer.args[:3] = list(map(written_out, _SMALL_NUMBERS, layer.args))
    for each in layer.keywords:
        each.value = written_out(each.arg, each.value)
    return ast.dump(layer) != before
