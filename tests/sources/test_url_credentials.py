"""No command shows or stores a URL's password or query, whichever argument the URL is."""

import base64
import pickle

import numpy as np
import pytest

import embcli
from tests.support import SAMPLES, run, same_bits, save_table
from tests.tiny_models import model_files, values, write_folder

SECRET = "s3cr3t"
FILES = {
    **model_files(values(300, 128)),
    **{
        f"step-{n}/{name}": data
        for n in (1, 2)
        for name, data in model_files(values(300, 128, seed=n)).items()
    },
    **{name: (SAMPLES / name).read_bytes() for name in ("shapes.png", "tagged.txt", "vocab.txt")},
    "pairs": b"w1 w2 1\nw1 w3 2\nw2 w4 3\n",
    "words": b"w1 w2 w2\n",
    "blank": b"\n",
    "topics.csv": b"topic\n" + b"a\n" * 300,
}
# `@NAME` stands for the URL of that file, and `@` for the model's folder.
COMMANDS = [
    "info @model.safetensors",
    "lookup random:300 w9 --vocab @tokenizer.json",
    "neighbors @ w9 --metadata @topics.csv",
    "diff @model.safetensors @step-1",
    "history @step-2 @step-1",
    "check @ --input @words --text --baseline @step-1",
    "evaluate @ @pairs",
    "usage @ @words",
    "patches @shapes.png",
]
WRITING_COMMANDS = [
    "convert @ -o converted.safetensors",
    "build @words --from-corpus --init-from @ -o built.pt",
    "lookup @ w1 --code",
    "cache",
]
FAILING_COMMANDS = [
    "lookup @absent 0 --debug",
    "usage @ @blank",
    "edit @ --trim-to @words -o edited",
    "train @ @tagged.txt -o trained.safetensors",
    "patches @shapes.png --model @",
    "lookup @ w1 -o @out.tsv",
    "convert @ -o @out.gz",
]


@pytest.mark.parametrize("in_login", [False, True])
def test_credentials_are_sent_but_never_printed_or_cached(web, tmp_path, monkeypatch, in_login):
    top = web.put(FILES)
    web.required = base64.b64encode(f"me:{SECRET}".encode()).decode() if in_login else SECRET
    monkeypatch.chdir(tmp_path)

    def url(name):
        address = f"{top}/{name}"
        return address.replace("//", f"//me:{SECRET}@") if in_login else f"{address}?t={SECRET}"

    def command(line):
        result = run(*(url(word[1:]) if word[0] == "@" else word for word in line.split()))
        assert SECRET not in result.out + result.err, line
        return result

    for line in COMMANDS:
        command(f"{line} --format json").json()
        assert command(f"{line} --format table").code in (0, 1), line
    for line in WRITING_COMMANDS:
        command(line).ok()
    for line in FAILING_COMMANDS:
        assert command(line).code == 2, line
    opened = embcli.open_source(url("model.safetensors"))
    assert SECRET not in f"{opened!r} {opened.table()!r} {opened.files} {opened.table().origin}"
    assert list(tmp_path.glob("cache/remote-*"))
    for file in tmp_path.rglob("*"):
        assert file.is_dir() or SECRET.encode() not in file.read_bytes(), file


@pytest.mark.parametrize("secret", [f"me:{SECRET}@", f"me:a {SECRET}@", ""])
def test_neither_advice_nor_a_pickle_holds_a_secret(web, secret):
    table = values(300, 16)
    table[7] = np.nan
    top = web.put(model_files(table)).replace("//", f"//{secret}") + f"?Signature={SECRET}"
    for name in ("table", "tsv", "csv", "json", "jsonl", "markdown"):
        result = run("check", top, "--format", name)
        assert (result.code, "non-finite" in result.out) == (1, True)
        assert SECRET not in result.out + result.err, name
    opened = embcli.open_table(top)
    made = [embcli.check(top), embcli.lookup(top, [1]), embcli.info(top), opened]
    assert not [each for each in made if SECRET in f"{pickle.dumps(each)} {each} {each!r}"]
    assert same_bits(pickle.loads(pickle.dumps(opened)).lookup("w3"), table[3])


def test_the_command_that_check_advises_has_no_secret(web, tmp_path):
    table = values(300, 16)
    table[7] = np.nan
    path = save_table(tmp_path / "t.safetensors", table, [f"w{n}" for n in range(300)])
    url = f"{web.put({path.name: path})}/{path.name}"
    report = run("check", f"{url}?Signature={SECRET}", "--format", "json").out
    assert f"embcli edit {url} " in report
    assert SECRET not in report


def test_an_output_cannot_be_a_url(web, tmp_path):
    model = write_folder(tmp_path / "model", model_files(values(6, 4)))
    run("convert", model, "-o", f"{web.url}/t.npy").fails("only on this machine")
    run("edit", model, "--add", "x", "-o", f"{web.url}/edited").fails("only on this machine")
    assert web.requests == []


def test_a_token_that_is_a_url_keeps_its_query_in_an_error():
    run("lookup", "sample:vectors", "http://a.example/?page=2").fails("?page=2'")
