"""A new scheme is one line, and then works wherever a name is taken."""

import gzip
import sys
from types import SimpleNamespace

from embcli.sources import local, schemes
from tests.support import SAMPLES, run
from tests.tiny_models import model_files, values, write_folder


def test_a_new_scheme_serves_every_kind_of_input(tmp_path, monkeypatch):
    files = {
        "words.gz": gzip.compress(b"w1 w2 w2\n"),
        "pairs": b"w1 w2 1\nw1 w3 2\nw2 w4 3\n",
        "topics.csv": b"topic\n" + b"a\n" * 30,
        "shapes.png": (SAMPLES / "shapes.png").read_bytes(),
    }
    for step in (1, 2):
        write_folder(tmp_path / f"run/step-{step}", model_files(values(30, 8, seed=step)))
    write_folder(tmp_path, files)

    def locate(name, options, as_vocabulary):
        return local.locate(str(tmp_path / name.removeprefix("lab:")), options, as_vocabulary)

    monkeypatch.setitem(sys.modules, "embcli.sources.lab", SimpleNamespace(locate=locate))
    monkeypatch.setitem(schemes.SCHEMES, "lab:", "lab")
    for line in (
        "lookup @run/step-1 w9 --metadata @topics.csv",
        "info @run/step-1/model.safetensors --vocab @run/step-2",
        "history @run",
        "usage @run/step-1 @words.gz",
        "evaluate @run/step-1 @pairs",
        "patches @shapes.png",
    ):
        here, there = (
            run(*line.replace("@", start).split()).ok().out for start in (f"{tmp_path}/", "lab:")
        )
        assert there.replace("lab:", f"{tmp_path}/").split() == here.split(), line


def test_what_is_not_a_file_is_named_where_one_is_needed(tmp_path):
    run("evaluate", "sample:vectors", tmp_path).fails("is a folder")
    run("evaluate", "sample:vectors", "random:4").fails("random:4 is not a file")
