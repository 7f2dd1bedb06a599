"""Everything that a program may rely on, as a flat list of names.

`python -m tests.trust.promises` adds what is new to promises.txt. It never removes a line.
It also brings the types of the shared keywords up to date.
"""

import inspect
import tempfile
from pathlib import Path

import numpy as np
import typer

import embcli
from embcli.cli.app import make_app
from embcli.formats import registry
from tests.support import SAMPLES, TINY, run, save_table
from tests.trust import keywords
from tests.trust.commands import command_lines

RECORD = Path(__file__).with_name("promises.txt")
_TABLE_MEMBERS = ("lookup", "to_torch", "shape", "rows", "dim", "dtype", "padding_idx", "close")
_SOURCE_MEMBERS = ("table", "tables", "tensors", "format", "files", "config", "vocab", "close")


def _options():
    group = typer.main.get_command(make_app())
    for name, command in [("embcli", group), *group.commands.items()]:
        options = [option for option in command.params if option.param_type_name == "option"]
        yield f"{name} options", [flag for option in options for flag in option.opts]
        for option in options:
            if not option.hidden and (choices := getattr(option.type, "choices", None)):
                yield f"{name} {option.opts[0]}", list(choices)


def _keys(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [f"{path}.{key}", *_keys(item, f"{path}.{key}")]
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")


def _tiny_model(folder):
    from transformers import BertConfig, BertModel

    folder.mkdir()
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n")
    config = BertConfig(vocab_size=7, hidden_size=4, num_hidden_layers=1, num_attention_heads=1)
    BertModel(config).save_pretrained(folder)
    return folder


def _outputs(folder):
    values = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    tokens = ["<pad>", "the", "cat", "sat", *(f"w{row}" for row in range(396))]
    source = save_table(folder / "source.safetensors", values, tokens, 0)
    values[7], values[8] = values[2], np.nan
    faulty = save_table(folder / "faulty.safetensors", values, [*tokens, "extra"], 0)
    spelled = save_table(folder / "spelled.safetensors", [[1], [2]], ["▁a", "\udcff"])
    (folder / "ids.txt").write_text("999\n")
    words = ["-o", folder / "words.safetensors", "--force"]
    lines = {
        **command_lines(source, folder),
        "lookup of odd tokens": ["lookup", spelled, 0, 1],
        "similarity --pairs": ["similarity", source, "--pairs"],
        "evaluate analogies": ["evaluate", SAMPLES / "vectors.txt", SAMPLES / "analogies.txt"],
        "check with faults": ["check", faulty, "--input", folder / "ids.txt"],
        "diff with changes": ["diff", source, faulty],
        "context": ["context", _tiny_model(folder / "model"), "a", "a b", "b a"],
        "patches": ["patches", SAMPLES / "shapes.png"],
        "train word2vec": ["train", "sample:text", "--task", "word2vec", "--epochs", 1, *words],
        "cache": ["cache"],
        "edit": ["edit", faulty, "--fix", "--add", "new", "--dry-run"],
        "padding --lstm": ["padding", source, "--lstm", "--sparse"],
        "similarity --all": ["similarity", source, "--all", "--min-score", 0.9999],
    }
    run("lookup", TINY, 0).ok()  # So that the cache has an entry to list.
    for name, arguments in lines.items():
        answers = [run(*arguments, "--format", kind, stdin="the cat\n") for kind in ("json", "tsv")]
        yield f"{name} json", list(dict.fromkeys(_keys(answers[0].json())))
        columns = answers[1].out.partition("\n")[0].split("\t")
        yield f"{name} columns", [f"{place}:{column}" for place, column in enumerate(columns)]


def _library():
    yield "python", embcli.__all__
    yield "python Table", [name for name in _TABLE_MEMBERS if hasattr(embcli.Table, name)]
    yield "python Source", [name for name in _SOURCE_MEMBERS if hasattr(embcli.Source, name)]
    functions = [getattr(embcli, name) for name in embcli.__all__ if name.islower()]
    for function in (*functions, embcli.Table.lookup, embcli.Table.to_torch):
        yield f"python {function.__qualname__}", list(inspect.signature(function).parameters)
    yield "formats", [name for kind in registry.FORMATS for name in (kind.name, *kind.aliases)]


def current():
    with tempfile.TemporaryDirectory() as folder:
        return dict([*_options(), *_outputs(Path(folder)), *_library()])


def recorded():
    lines = (line.split("\t") for line in RECORD.read_text(encoding="utf-8").splitlines())
    return {subject: names.split(" ") for subject, names in lines}


def missing_from(promises, wanted):
    return [
        (subject, name)
        for subject, names in wanted.items()
        for name in names
        if name not in promises.get(subject, ())
    ]


if __name__ == "__main__":
    keywords.MODULE.write_text(keywords.module_text(), encoding="utf-8")
    promises = recorded()
    for subject, name in missing_from(promises, current()):
        promises.setdefault(subject, []).append(name)
    text = "".join(f"{subject}\t{' '.join(names)}\n" for subject, names in promises.items())
    RECORD.write_text(text, encoding="utf-8")
