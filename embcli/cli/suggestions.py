"""What to say about a command or an option that does not exist."""

import re
import shlex
from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches
from typing import Any, NamedTuple

from embcli.core.escapes import quoted
from embcli.core.urls import shown_name
from embcli.core.wording import listed

# What torch, transformers and other programs call these options.
_OTHER_NAMES = {
    "--dim": ("embedding-dim", "embed-dim", "emb-dim", "hidden-size", "d-model", "width", "dims"),
    "--padding-idx": ("pad-idx", "pad-id", "pad-token-id", "padding", "padding-index"),
    "--pool": ("mode", "pooling"),
    "--lr": ("learning-rate",),
    "--lowercase": ("lower", "uncased", "do-lower-case"),
    "--format": ("f", "json", "jsonl", "csv", "tsv", "markdown", "torch", "output-format"),
    "--output": ("out", "save"),
    "--force": ("f", "overwrite"),
    "--seed": ("random-state", "manual-seed"),
    "--limit": ("n", "head", "top"),
    "-k": ("n", "top", "top-k", "topk", "topn", "k", "limit"),
    "--top": ("n", "k", "top-k", "limit"),
}
_ROW_COUNT = ("num-embeddings", "vocab-size", "n-vocab", "num-rows")
_OTHER_COMMANDS = {
    "lookup": ("embed", "embedding", "get", "encode", "forward"),
    "show-table": ("show", "table", "print", "weight", "weights", "list"),
    "padding": ("pad",),
    "compare-onehot": ("onehot", "one-hot", "compare"),
    "neighbors": ("similar", "most-similar", "nearest", "analogy"),
}


class UsageAdvice(NamedTuple):
    cause: str
    fix: str
    command: str | None = None  # what was typed, corrected


def advice_for(error: Any, typed: list[str], commands: Sequence[str]) -> UsageAdvice:
    """`error` is one of typer's."""
    context, cause = getattr(error, "ctx", None), " ".join(error.format_message().split())
    see_help = f"See `{context.command_path if context else 'embcli'} --help`."
    if cause.startswith("No such command"):
        return _for_a_command(typed, commands)
    if context and type(error).__name__ == "NoSuchOption":
        parameters = context.command.get_params(context)
        flags = [
            flag for each in parameters if not getattr(each, "hidden", False) for flag in each.opts
        ]
        return UsageAdvice(
            error.message, *_for_an_option(error.option_name, flags, typed, see_help)
        )
    if padded := next((word for word in typed if re.fullmatch("--pad=-?[0-9]+", word)), None):
        corrected = _replaced(typed, padded, ["--padding-idx", padded.partition("=")[2]])
        return UsageAdvice(cause, "--padding-idx chooses the padding row.", corrected)
    return UsageAdvice(cause, see_help)


def _for_a_command(typed: list[str], commands: Sequence[str]) -> UsageAdvice:
    word = next(each for each in typed if not each.startswith("-"))
    name, cause = word.lower().replace("_", "-"), f"No such command {quoted(shown_name(word))}."
    if name in ("help", "version"):
        about = [each for each in typed if each in commands][:1] if name == "help" else []
        flag = "-h" if name == "help" else "--version"
        return UsageAdvice(cause, f"{flag} prints the {name}.", _line([*about, flag]))
    meant = [command for command, names in _OTHER_COMMANDS.items() if name in names]
    if meant := meant or get_close_matches(name, commands, 1, 0.7):
        return UsageAdvice(cause, f"Did you mean {meant[0]}?", _replaced(typed, word, meant))
    if re.search(r"[^\w-]", word):
        command = "lookup" if len(typed) > 1 or " " in word.partition("(")[0] else "show-table"
        return UsageAdvice(cause, "The command comes first.", _line([command, *typed]))
    return UsageAdvice(cause, "See `embcli --help`.")


def _for_an_option(
    unknown: str, flags: list[str], typed: list[str], see_help: str
) -> tuple[str, str | None]:
    name = unknown.lstrip("-").replace("_", "-").lower()
    if name in _ROW_COUNT:
        fix = "The source gives the number of rows: write nn.Embedding(4, 5) as random:4x5."
        return fix, _with_a_size(typed, unknown)
    if "--minus" in flags and any(re.fullmatch(r"-[^\W\d]{2,}", word) for word in typed):
        signs = {"-": "--minus", "+": "--plus"}
        words = [
            [signs[w[0]], w[1:]] if re.fullmatch(r"[-+][^\W\d]{2,}", w) else [w] for w in typed
        ]
        return "An analogy takes --minus and --plus.", _line([w for each in words for w in each])
    meant = _flags_like(name, flags, unknown.startswith("--"))
    guess = f"Did you mean {listed(sorted(meant), 6, 'or')}? " if meant else ""
    corrected = None
    if len(meant) == 1:
        is_a_format = meant == ["--format"] and name in (
            "json",
            "jsonl",
            "csv",
            "tsv",
            "markdown",
            "torch",
        )
        corrected = _replaced(typed, unknown, [*meant, name] if is_a_format else meant)
    if not unknown.startswith("--"):
        return f"{guess}Put -- before items that start with a dash.", corrected
    return f"{guess}{see_help}", corrected


def _flags_like(name: str, flags: list[str], is_long: bool) -> list[str]:
    meant = [flag for flag in flags if name in _OTHER_NAMES.get(flag, ())]
    long_flags = [flag for flag in flags if flag.startswith("--")]
    if not meant and name[:1].isalpha():
        meant = [flag for flag in long_flags if flag[2:] == name]
        meant = meant or [flag for flag in long_flags if flag[2:].startswith(name)]
    if not meant and is_long:
        likeness = {flag: SequenceMatcher(None, name, flag[2:]).ratio() for flag in long_flags}
        best = max(likeness.values(), default=0)
        meant = [flag for flag, ratio in likeness.items() if ratio == best >= 0.7]
    return meant


def _with_a_size(typed: list[str], flag: str) -> str | None:
    """`lookup --num-embeddings 4 0 1` becomes `lookup random:4 0 1`."""
    words = [
        part for word in typed for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    place = words.index(flag)
    rows = "".join(words[place + 1 : place + 2])
    if not rows.isdigit():
        return None
    rest = [*words[1:place], *words[place + 2 :]]
    rest = [
        "--dim" if w[2:].replace("_", "-") in _OTHER_NAMES["--dim"] and w[:2] == "--" else w
        for w in rest
    ]
    return _line([words[0], f"random:{rows}", *rest])


def _replaced(typed: list[str], old: str, new: list[str]) -> str | None:
    for place, word in enumerate(typed):
        if word == old or word.startswith(f"{old}="):
            value = [word[len(old) + 1 :]] if word != old else []
            return _line([*typed[:place], *new, *value, *typed[place + 1 :]])
    return None


def _line(words: list[str]) -> str:
    return shlex.join(["embcli", *map(shown_name, words)])
