"""What to say about a command or an option that does not exist."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches
from typing import Any, NamedTuple

from embcli.core.escapes import quoted, shell_word
from embcli.core.segment import has_unspaced_script
from embcli.core.urls import shown_name
from embcli.core.wording import listed

# What torch, transformers and other programs call these options.
_OTHER_NAMES = {
    "--dim": (
        "embedding-dim",
        "embed-dim",
        "emb-dim",
        "hidden-size",
        "d-model",
        "width",
        "dims",
        "d",
        "次元",
        "size",
        "vector-size",
        "embedding-size",
        "dimension",
        "dimensions",
    ),
    "--padding-idx": ("pad-idx", "pad-id", "pad-token-id", "padding", "padding-value"),
    "--length": ("max-len", "max-length", "maxlen", "seq-len", "max-seq-len", "pad-to"),
    "--precision": ("decimals", "digits", "round"),
    "--side": ("padding-side", "pad-side"),
    "--text": ("sentence", "sentences"),
    "--epochs": ("epoch", "num-epochs", "n-epochs"),
    "--pool": ("mode", "pooling"),
    "--lr": ("learning-rate",),
    "--lowercase": ("lower", "uncased", "do-lower-case"),
    "--format": ("f", "output-format"),
    "--output": ("out", "save"),
    "--force": ("f", "overwrite"),
    "--seed": ("random-state", "manual-seed"),
    "--limit": ("n", "head", "top"),
    "-k": ("n", "top", "top-k", "topk", "topn", "k", "limit"),
    "--top": ("n", "k", "top-k", "limit"),
}
_ROW_COUNT = ("num-embeddings", "vocab-size", "n-vocab", "num-rows", "num-classes")
# What goes by position, and is typed as if it were an option.
_SOURCE_NAMES = ("source", "model", "file", "table", "weights", "embedding", "embeddings")
_ITEM_NAMES = ("word", "words", "id", "index", "indices", "idx", "input", "query", "data", "corpus")
_OTHER_VALUES = {
    "torch": ("pytorch", "tensor", "pt", "テンソル"),
    "npy": ("numpy", "np"),
    "mean": ("avg", "average"),
    "word2vec": ("skipgram", "skip-gram", "w2v"),
    "next-word": ("lm", "lstm", "language-model"),
    "all": ("everything", "全部"),
    "left": ("pre", "左"),
    "right": ("post", "右"),
}
_HELP = ("help", "?", "tutorial", "ヘルプ", "使い方")
_OTHER_COMMANDS = {
    "lookup": ("embed", "embedding", "get", "encode", "forward", "埋め込み", "検索"),
    "show-table": ("show", "table", "print", "weight", "weights", "list", "表示"),
    "padding": ("pad", "パディング"),
    "compare-onehot": ("onehot", "one-hot", "compare", "ワンホット"),
    "neighbors": ("similar", "most-similar", "nearest", "analogy", "類似語"),
    "train --task word2vec": ("word2vec", "skipgram", "skip-gram"),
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
        flags = {
            flag: _choices(each)
            for each in context.command.get_params(context)
            for flag in each.opts
            if not getattr(each, "hidden", False)
        }
        return UsageAdvice(
            error.message, *_for_an_option(error.option_name, flags, typed, see_help)
        )
    if padded := next((word for word in typed if re.fullmatch("--pad=-?[0-9]+", word)), None):
        corrected = _replaced(typed, padded, ["--padding-idx", padded.partition("=")[2]])
        return UsageAdvice(cause, "--padding-idx chooses the padding row.", corrected)
    if cause.startswith("Missing argument") and context and len(typed) == 1:
        example = re.search(r"^ +(embcli .*[^\\])$", context.command.help or "", re.MULTILINE)
        return UsageAdvice(cause, see_help, example[1] if example else None)
    wrong = re.search(r": '([^']*)' is not one of ", cause)
    if wrong and (meant := _like(wrong[1].lower(), _choices(error.param), _OTHER_VALUES)):
        corrected = _replaced(_without_equals(typed), wrong[1], meant)
        return UsageAdvice(cause, f"Did you mean {meant[0]}?", corrected)
    return UsageAdvice(cause, see_help)


def _like(word: str, names: Sequence[str], other_names: dict[str, tuple[str, ...]]) -> list[str]:
    """The name that the word stands for, or else is a misspelling of."""
    meant = [name for name, others in other_names.items() if word in others]
    meant = [name for name in meant if name.split()[0] in names]
    return meant or get_close_matches(word, names, 1, 0.7)


def _for_a_command(typed: list[str], commands: Sequence[str]) -> UsageAdvice:
    word = next(each for each in typed if not each.startswith("-"))
    name, cause = word.lower().replace("_", "-"), f"No such command {quoted(shown_name(word))}."
    if name == "version":
        return UsageAdvice(cause, "--version prints the version.", command_line(["--version"]))
    if name in _HELP:
        about = [each for each in typed if each in commands][:1]
        return UsageAdvice(cause, "-h prints the help.", command_line([*about, "-h"]))
    parts = [name, *name.split("-")] if re.fullmatch(r"[\w-]+", word) else [name]
    if meant := [each for part in parts for each in _like(part, commands, _OTHER_COMMANDS)]:
        corrected = _replaced(typed, word, meant[0].split())
        return UsageAdvice(cause, f"Did you mean {meant[0]}?", corrected)
    if re.search(r"[^\w-]", word):
        command = "lookup" if len(typed) > 1 or " " in word.partition("(")[0] else "show-table"
        return UsageAdvice(cause, "The command comes first.", command_line([command, *typed]))
    return UsageAdvice(cause, "See `embcli --help`.", command_line(["-h"]))


def _for_an_option(
    unknown: str, flags: dict[str, list[str]], typed: list[str], see_help: str
) -> tuple[str, str | None]:
    """`flags` has the command's options, each with its choices if it has any."""
    name = unknown.lstrip("-").replace("_", "-").lower()
    if name in _ROW_COUNT:
        fix = "The source gives the number of rows: write nn.Embedding(4, 5) as random:4x5."
        return fix, _with_a_size(typed, unknown)
    if "--minus" in flags and any(re.fullmatch(r"-[^\W\d]{2,}", word) for word in typed):
        signs = {"-": "--minus", "+": "--plus"}
        words = [
            [signs[w[0]], w[1:]] if re.fullmatch(r"[-+][^\W\d]{2,}", w) else [w] for w in typed
        ]
        return "An analogy takes --minus and --plus.", command_line(
            [w for each in words for w in each]
        )
    if re.fullmatch(r"-[0-9]", unknown) and "--ids" in flags:
        return (
            "An ID never counts from the end: torch raises an IndexError for a negative one. "
            "Put -- before tokens that start with a dash."
        ), None
    if name in ("text", "sentence") and "--task" in flags:
        return "The text to train on is a file, or - for standard input.", _piped(typed, unknown)
    if name in (*_SOURCE_NAMES, *_ITEM_NAMES) and unknown.startswith("--"):
        return f"Give it with no option before it. {see_help}", _by_position(typed, unknown, name)
    return _for_another_name(unknown, name, flags, typed, see_help)


def _for_another_name(
    unknown: str, name: str, flags: dict[str, list[str]], typed: list[str], see_help: str
) -> tuple[str, str | None]:
    value = _taken_out(typed, unknown)[1] if unknown.startswith("--") else ""
    # Another option's value says what was meant: `--json`, or `--padding left`.
    for word, rest in ((value, []), (name, [name])):
        if len(takers := [flag for flag in flags if word in flags[flag]]) == 1:
            if rest and any(flag.startswith(unknown) for flag in flags):
                break
            fix = f"Did you mean {takers[0]}? {see_help}"
            return fix, _replaced(typed, unknown, [*takers, *rest])
    meant = _flags_like(name, list(flags), unknown.startswith("--"))
    guess = f"Did you mean {listed(sorted(meant), 6, 'or')}? " if meant else ""
    corrected = _replaced(typed, unknown, meant) if len(meant) == 1 else None
    if not unknown.startswith("--"):
        return f"{guess}Put -- before items that start with a dash.", corrected
    # A lesson changes nothing, so it is safe to offer one without the option.
    if not meant and "--code" in flags and re.fullmatch("|--.*|True|False|[0-9.]+", value):
        command, _, rest = _taken_out(typed, unknown)
        is_flag = value.startswith("--")
        corrected = _replaced(typed, unknown, []) if is_flag else command_line([command, *rest])
        guess = "Leave it out. "
    return f"{guess}{see_help}", corrected


def _choices(parameter: Any) -> list[str]:
    return [str(each) for each in getattr(getattr(parameter, "type", None), "choices", ())]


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


def _without_equals(typed: list[str]) -> list[str]:
    return [part for word in typed for part in (word.split("=", 1) if word[:2] == "--" else [word])]


def _taken_out(typed: list[str], flag: str) -> tuple[str, str, list[str]]:
    """The command, the flag's value, and all else that was typed."""
    words = _without_equals(typed)
    place = words.index(flag)
    return words[0], "".join(words[place + 1 : place + 2]), words[1:place] + words[place + 2 :]


def _by_position(typed: list[str], flag: str, name: str) -> str | None:
    if name in _ITEM_NAMES:
        return _replaced(typed, flag, [])
    command, source, rest = _taken_out(typed, flag)
    return command_line([command, source, *rest]) if source else None


def _piped(typed: list[str], flag: str) -> str | None:
    """`train --text 'a b'` becomes `echo 'a b' | embcli train - --task word2vec -o FILE`."""
    command, text, rest = _taken_out(typed, flag)
    rest += ["--task", "word2vec"] * ("--task" not in rest)
    rest += [] if {"-o", "--output"} & {*rest} else ["-o", "trained.safetensors"]
    has_source = not rest[0].startswith("-")
    start, rest = [command, *rest[:has_source]], rest[has_source:]
    if len(text.split()) < 2 and not has_unspaced_script(text):
        return command_line([*start, text, *rest]) if text else None
    return f"echo {shell_word(text)} | {command_line([*start, '-', *rest])}"


def _with_a_size(typed: list[str], flag: str) -> str | None:
    """`lookup --num-embeddings 4 0 1` becomes `lookup random:4 0 1`."""
    command, rows, rest = _taken_out(typed, flag)
    if not rows.isdigit():
        return None
    rest = [
        "--dim" if w[2:].replace("_", "-") in _OTHER_NAMES["--dim"] and w[:2] == "--" else w
        for w in rest
    ]
    return command_line([command, f"random:{rows}", *rest])


def _replaced(typed: list[str], old: str, new: list[str]) -> str | None:
    for place, word in enumerate(typed):
        if word == old or word.startswith(f"{old}="):
            value = [word[len(old) + 1 :]] if word != old else []
            return command_line([*typed[:place], *new, *value, *typed[place + 1 :]])
    return None


def command_line(words: list[str]) -> str:
    return " ".join(["embcli", *(shell_word(shown_name(word)) for word in words)])
