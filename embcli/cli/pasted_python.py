"""A line of a PyTorch tutorial in place of the source. It is parsed to say what to type instead."""

import ast
import os
import re
import unicodedata

from embcli.commands.shared.opening import names_a_source
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import retry

_START = r"(?i)\s*(?:[\w.]+ *= *)?(?=(?:(?:torch\.)?nn|F)\.[\w.]+ *\(|embedding(?:bag)?\()"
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
        again = retry(source=weights, padding_idx=_stated(call, "padding_idx")) * names_a_source(
            weights
        )
        raise EmbcliError(cause, f"Give the weights themselves, or their file.{again}")
    if (call := by_name.get("one_hot")) and call.args:
        rows = ast.unparse(call.args[1]) if call.args[1:] else _stated(call, "num_classes")
        table = f"random:{rows if str(rows).isdigit() else _SMALL_NUMBERS['num_embeddings']}"
        again = retry(command="compare-onehot", source=table, items=[ast.unparse(call.args[0])])
        raise EmbcliError(cause, f"compare-onehot makes the one-hot vectors of IDs.{again}")
    layer = by_name.get("embedding") or by_name.get("embeddingbag")
    if layer is None:
        again = retry(source="nn.Embedding(10, 5)")
        raise EmbcliError(cause, f"The only layer that it reads is nn.Embedding.{again}")
    is_plain = layer is tree and re.match(r"(?:torch\.)?(?:nn\.)?Embedding\(", code)
    has_variables = _put_numbers_in(layer)
    if has_variables or not is_plain or text != source:
        how = "with numbers in place of its variables" if has_variables else "alone"
        again = _retry_with(layer, calls, command, items)
        raise EmbcliError(cause, f"Write nn.Embedding {how}, and any IDs after it.{again}")


def _retry_with(layer: ast.Call, calls: list[ast.Call], command: str, items: list[str]) -> str:
    """The layer as the source, and what it is called on as the items."""
    pool = None
    if ast.unparse(layer.func).lower().endswith("bag"):
        pool = _stated(layer, "mode") or "mean"
        layer.keywords = [each for each in layer.keywords if each.arg != "mode"]
    layer.func = ast.Name("nn.Embedding")
    changes: dict[str, object] = {"source": ast.unparse(layer)}
    if ids := [call.args[0] for call in calls if call.func is layer and call.args]:
        is_variable = isinstance(ids[0], ast.Name)
        changes["items"] = (items or ["0"]) if is_variable else [ast.unparse(ids[0]), *items]
    if pool and command == "lookup":
        changes["pool"] = pool
    return retry(**changes)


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
