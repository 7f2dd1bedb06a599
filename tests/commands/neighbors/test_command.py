import json
import subprocess

import numpy as np
import pytest

from tests.support import EMBCLI, SAMPLES, imported_by, on_terminal, run, save_table

VECTORS = SAMPLES / "vectors.txt"


def neighbors(*args, stdin=b""):
    return run("neighbors", *args, "--format", "json", stdin=stdin).json()


def column(rows, name):
    return [row[name] for row in rows]


def agrees(rows, expected):
    assert column(rows, "token") == [word for word, _ in expected]
    assert column(rows, "score") == pytest.approx([score for _, score in expected], abs=2e-6)


@pytest.fixture(scope="module")
def gensim():
    return pytest.importorskip("gensim.models", reason="gensim is not installed")


@pytest.fixture
def plane(tmp_path):
    rows = [[1, 0], [0, 0], [np.nan, 1], [3, 4], [2, 0], [-1, 0], [2, 0]]
    return save_table(tmp_path / "plane.safetensors", rows, list("abcdefg"))


def test_columns_and_the_sample_analogy():
    header, first, _ = run(
        "neighbors", VECTORS, "king", "--minus", "man", "--plus", "woman", "-k", 2
    ).tsv()
    assert header == ["query", "rank", "id", "token", "score"]
    assert first[:4] == ["king", "1", "47", "queen"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gensim/euclidean_vectors.bin", {"binary": True}),
        ("gensim/lee_fasttext.vec", {}),
        ("gensim/test_glove.txt", {"no_header": True}),
        ("finalfusion-rust/analogy.bin", {"binary": True}),
    ],
)
def test_neighbours_and_analogies_agree_with_gensim(public, gensim, name, options):
    model = gensim.KeyedVectors.load_word2vec_format(public / name, **options)
    a, b, c, d = (model.index_to_key[row] for row in (12, 20, 30, 33))
    ask = (public / name, "--tokens")
    agrees(neighbors(*ask, a, b), model.most_similar(a) + model.most_similar(b))
    agrees(neighbors(*ask, d, "--within", 15), model.most_similar(d, restrict_vocab=15))
    expected = model.most_similar([a, b, d], [c])
    agrees(neighbors(*ask, a, "--plus", b, "--plus", d, "--minus", c), expected)
    agrees(neighbors(*ask, "--plus", a, "--plus", b, "--plus", d, "--minus", c), expected)


def test_a_word_made_from_subwords_is_a_query(public, gensim):
    path = public / "gensim/lee_fasttext_new.bin"
    model = gensim.fasttext.load_facebook_vectors(str(path))
    agrees(neighbors(path, "governmentish", "-k", 5), model.most_similar("governmentish", topn=5))


def test_bert(hub_model):
    folder = hub_model("google-bert/bert-base-uncased")
    shown = run("neighbors", folder, "king", "-k", 3, "--format", "table").ok().out
    for part in ("queen   0.6469", "kings   0.5739", "prince  0.5343", "cosine of about 0.4"):
        assert part in shown
    (best,) = neighbors(folder, "king", "--minus", "man", "--plus", "woman", "-k", 1)
    assert (best["token"], round(best["score"], 4)) == ("queen", 0.6509)


def test_gpt2_and_its_leading_space(hub_model):
    folder = hub_model("openai-community/gpt2")
    rows = neighbors(folder, " king", "-k", 2)
    assert [(row["query"], row["text"], round(row["score"], 4)) for row in rows] == [
        ("Ġking", " kings", 0.7325),
        ("Ġking", " King", 0.6961),
    ]
    shown = " ".join(run("neighbors", folder, "king", "--format", "table").ok().out.split())
    assert '" king" (ID 5822)' in shown
    assert "cosine of about 0.27" in shown


@pytest.mark.parametrize(
    ("options", "tokens", "scores"),
    [
        ([], "egdf", [1, 1, 0.6, -1]),
        (["--metric", "dot"], "degbf", [3, 2, 2, 0, -1]),
        (["--metric", "euclidean"], "begfd", [1, 1, 1, 2, 20**0.5]),
        (["--min-score", 0.6], "egd", [1, 1, 0.6]),
        (["--metric", "euclidean", "--max-distance", 1], "beg", [1, 1, 1]),
        (["--within", 4], "d", [0.6]),
    ],
)
def test_metrics_ties_and_rows_with_no_score(plane, options, tokens, scores):
    agrees(neighbors(plane, "a", *options), list(zip(tokens, scores, strict=True)))


def test_center_agrees_with_gensim_on_centred_rows(gensim):
    model = gensim.KeyedVectors.load_word2vec_format(VECTORS)
    model.vectors -= model.vectors.mean(axis=0)
    agrees(neighbors(VECTORS, "cat", "--center"), model.most_similar("cat"))


def test_a_query_with_no_direction_gets_a_warning_and_spoils_no_other(plane):
    result = run("neighbors", plane, "b", "c", "f", "-k", 1)
    assert [row[:4] for row in result.tsv()[1:]] == [["f", "1", "3", "d"]]
    assert "vectors of 'b' and 'c' are zero or not finite" in result.err
    streamed = run("neighbors", plane, stdin="b\n")
    assert (len(streamed.tsv()), "'b' is zero" in streamed.err) == (1, True)
    assert len(run("neighbors", plane, "absent", "--missing", "zero").tsv()) == 1


@pytest.mark.parametrize(
    ("items", "cited"),
    [
        (["b"], "'b'"),
        (["c", "--metric", "dot"], "'c'"),
        (["a", "--minus", "b"], "'b'"),
        (["a", "--minus", "a"], "'a' - a"),
    ],
)
def test_arguments_that_have_no_answer_at_all_are_an_error(plane, items, cited):
    result = run("neighbors", plane, *items).fails(f"the vector of {cited} is zero or not finite")
    assert result.out == ""


@pytest.mark.parametrize(
    ("rows", "found"),
    [([[1, 2]], []), ([[0, 0], [0, 0]], []), ([[2], [-1], [5]], [("0", 2, None), ("0", 1, None)])],
)
def test_degenerate_tables_with_no_vocabulary(tmp_path, rows, found):
    path = save_table(tmp_path / "t.safetensors", rows)
    answers = run("neighbors", path, "--format", "json", stdin="0\n").json()
    assert [(row["query"], row["id"], row["token"]) for row in answers] == found
    assert "query" in run("neighbors", path, "--center", "--format", "table", stdin="0\n").ok().out


def test_a_sentence_is_one_query_without_its_own_words(gensim):
    model = gensim.KeyedVectors.load_word2vec_format(VECTORS)
    mean = (model["king"] + model["queen"]) / 2
    expected = [pair for pair in model.most_similar([mean]) if pair[0] not in ("king", "queen")]
    rows = neighbors(VECTORS, "--text", "-k", 3, stdin="king queen\n")
    agrees(rows, expected[:3])
    assert column(rows, "query") == ["king queen"] * 3


@pytest.mark.parametrize(
    "source",
    [
        ["lookup", "cat", "king"],
        ["lookup", "cat", "king", "--no-header"],
        ["lookup", "cat", "king", "--format", "json"],
        ["lookup", "cat", "king", "--format", "jsonl"],
        ["show-table", "--rows", "39,46"],
        ["show-table", "--rows", "39,46", "--norm"],
        ["show-table", "--rows", "39,46", "--no-header"],
    ],
)
def test_vectors_lead_back_to_their_tokens(source):
    printed = run(source[0], VECTORS, *source[1:]).ok().stdout
    rows = neighbors(VECTORS, "--vectors", "-k", 1, "--metric", "euclidean", stdin=printed)
    assert [(row["query"], row["token"], row["score"]) for row in rows] == [
        ("cat", "cat", 0),
        ("king", "king", 0),
    ]


@pytest.mark.parametrize("options", [[], ["--no-header"], ["--format", "jsonl"]])
def test_pooled_vectors_are_named_by_their_sequence(options):
    pooled = run("lookup", VECTORS, "--text", "cat cat", "king", "--pool", "mean", *options)
    rows = neighbors(VECTORS, "--vectors", "-k", 1, stdin=pooled.stdout)
    assert [(row["query"], row["token"]) for row in rows] == [("0", "cat"), ("1", "king")]


@pytest.mark.parametrize(
    "text",
    [
        "6 8\n-2 0\n",
        "6,8\r\n\r\n-2, 0",
        "6\t8\n-2e0\t0\n",
        "[6, 8]\n[-2, 0]\n",
        "[[6, 8], [-2, 0]]",
        json.dumps([{"vector": [6, 8]}, {"vector": [-2, 0]}], indent=2),
        '{\n"embedding": [6, 8]\n}\n{\n"embedding": [-2, 0]\n}\n',
    ],
)
def test_vectors_from_elsewhere(plane, text):
    assert column(neighbors(plane, "--vectors", "-k", 1, stdin=text), "token") == ["d", "f"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n1 2 3\n", "line 2: 3 values"),
        ("1\t0\t1\t2\n", "line 1: 4 values"),
        ("1 x\n", "'x' is not a number"),
        ("[1, null]\n", "'None' is not a number"),
        ('{"id": 1}\n', 'no "vector"'),
        ("[\n[1, 2],\n[1 2]]", "line 3: not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("id\ttoken\td0\n0\ta\t1\n", "1 value,"),
    ],
    ids=range(8),
)
def test_bad_vectors(plane, text, message):
    run("neighbors", plane, "--vectors", stdin=text).fails(message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--vectors"], "takes no items"),
        (["--metric", "euclidean", "--min-score", 1], "--max-distance"),
        (["--metric", "euclidean", "--center"], "no effect"),
        (["--max-distance", 1], "--metric euclidean"),
        (["--plus", "kign"], "'king'"),
        (["-k", 0], "at least 1"),
    ],
)
def test_bad_usage(options, message):
    run("neighbors", VECTORS, "cat", *options).fails(message)


def test_no_input_gives_no_rows():
    assert run("neighbors", VECTORS).tsv() == [["query", "rank", "id", "token", "score"]]


@pytest.mark.parametrize(
    ("command", "line", "answer"),
    [
        (["neighbors", "-k", "1"], "king", "queen"),
        (["neighbors", "-k", "1", "--vectors"], "1 " * 16, "\t1\t"),
        (["similarity", "--pairs"], "king queen", "0.9013"),
    ],
)
def test_a_program_that_waits_gets_its_answer(command, line, answer):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*EMBCLI, *command, VECTORS, "--no-header"], **pipes) as process:
        for _ in range(2):
            print(line, file=process.stdin, flush=True)
            assert answer in process.stdout.readline()


def test_a_terminal_gets_a_table_that_fits():
    screen = on_terminal("neighbors", VECTORS, "king", env={"NO_COLOR": "1"}).ok().out
    assert "king 1 47 queen 0.9013" in " ".join(screen.split())
    assert "Two random rows" in screen
    assert max(map(len, screen.splitlines())) <= 80


def test_no_question_imports_torch(tmp_path):
    for command in (
        ["neighbors", "king"],
        ["similarity", "king", "queen"],
        ["evaluate", SAMPLES / "analogies.txt"],
        ["plot", "--kind", "norms", "-o", tmp_path / "a.png"],
    ):
        assert not {"torch", "scipy", "tkinter"} & imported_by(command[0], VECTORS, *command[1:])


def test_center_keeps_the_precision_of_values_that_are_far_from_zero(tmp_path):
    rows = (10000 + 0.01 * np.random.default_rng(0).normal(size=(50, 8))).astype(np.float32)
    path = save_table(tmp_path / "t", rows, [f"w{row}" for row in range(50)])
    wide = rows.astype(np.float64) - rows.mean(axis=0, dtype=np.float64)
    for items, own in ((["w0"], [0]), (["--text", "w0 w1 w2"], [0, 1, 2])):
        query = wide[own].mean(axis=0)
        cosines = wide @ query / np.linalg.norm(wide, axis=1) / np.linalg.norm(query)
        best = [row for row in np.argsort(-cosines).tolist() if row not in own][:10]
        found = neighbors(path, *items, "--center")
        assert column(found, "id") == best
        assert column(found, "score") == pytest.approx(cosines[best], abs=1e-8)
        matrix = run("similarity", path, *items, "w9", "--center").tsv()
        assert float(matrix[1][3]) == pytest.approx(cosines[9], abs=1e-8)


def test_dot_products_too_large_for_float64_are_ranked_and_given_as_infinity(tmp_path):
    rows = 1e200 * np.array([[1, -1], [3, 2], [5, 2], [2, 2], [1, 4]], np.float64)
    result = run("neighbors", save_table(tmp_path / "t", rows), 0, "--metric", "dot")
    found = [(row[2], row[4]) for row in result.tsv()[1:]]
    assert found == [("2", "inf"), ("1", "inf"), ("3", "0.0"), ("4", "-inf")]
    assert "too large for float64" in result.err


@pytest.mark.parametrize("options", [[], ["--center"], ["--metric", "euclidean", "--within", 50]])
def test_all_equals_asking_for_every_row(options, monkeypatch):
    monkeypatch.setattr("embcli.analysis.neighbors._QUERIES_PER_PASS", 50)
    every = run("neighbors", VECTORS, "--all", "-k", 2, *options).tsv()
    assert len(every) == 1 + 2 * 114
    assert every == run("neighbors", VECTORS, *range(114), "-k", 2, *options).tsv()


def test_all_names_the_most_isolated_rows_and_counts_those_with_no_score(plane):
    result = run("neighbors", plane, "--all", "-k", 1, "--format", "table").ok()
    isolated = result.out.partition("most isolated")[2].splitlines()[3:5]
    assert [line.split()[:2] for line in isolated] == [["5", "f"], ["3", "d"]]
    assert "2 rows are zero or not finite" in result.err
    assert column(neighbors(plane, "--all", "-k", 1), "query_id") == [0, 3, 4, 5, 6]
    run("neighbors", plane, "a", "--all").fails("takes no items")
    run("neighbors", plane, "--vectors", "--all").fails("takes no --vectors")


def test_fields_choose_the_columns():
    found = neighbors(VECTORS, "king", "-k", 1, "--fields", "token,query_id")
    assert found == [{"token": "queen", "query_id": 46}]
