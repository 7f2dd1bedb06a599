import numpy as np
import pytest
import torch

from embcli import open_table
from tests.support import SAMPLES, run, save_table

VECTORS = SAMPLES / "vectors.txt"
WORDS = ["king", "queen", "cat", "king"]


def scores(*args, stdin=b""):
    rows = run("similarity", *args, "--format", "json", stdin=stdin).json()
    return np.array([row["scores"] for row in rows])


def cosines(rows):
    return torch.cosine_similarity(rows[:, None], rows[None], dim=2).numpy()


@pytest.fixture
def plane(tmp_path):
    rows = [[1, 0], [0, 0], [3, 4], [0, 2]]
    return save_table(tmp_path / "t.safetensors", rows, ["a", "zero", "b c", "\x1b[31m"])


def test_the_matrix_agrees_with_torch():
    table = open_table(VECTORS)
    rows = torch.from_numpy(table.lookup(WORDS)).double()
    mean = torch.from_numpy(table.matrix.to_array()).double().mean(dim=0)
    assert scores(VECTORS, *WORDS) == pytest.approx(cosines(rows))
    assert scores(VECTORS, *WORDS, "--center") == pytest.approx(cosines(rows - mean))
    assert scores(VECTORS, *WORDS, "--metric", "dot") == pytest.approx((rows @ rows.T).numpy())
    distances = torch.cdist(rows, rows).numpy()
    assert scores(VECTORS, *WORDS, "--metric", "euclidean") == pytest.approx(distances)


def test_a_score_has_the_same_bits_from_every_command():
    matrix = scores(VECTORS, stdin="king\nqueen\n")
    pair = run("similarity", VECTORS, "--pairs", stdin="queen king\n").tsv()[1][2]
    nearest = run("neighbors", VECTORS, "king").tsv()[1][4]
    assert matrix[0, 1] == matrix[1, 0] == float(pair) == float(nearest)
    assert matrix[0, 0] == 1


def test_tsv_has_a_column_for_each_item_and_nan_for_a_zero_row(plane):
    result = run("similarity", plane, "a", "b c", "zero")
    assert result.tsv() == [
        ["id", "token", "a", "b c", "zero"],
        ["0", "a", "1.0", "0.6", "nan"],
        ["2", "b c", "0.6", "1.0", "nan"],
        ["1", "zero", "nan", "nan", "nan"],
    ]
    assert "'zero' is zero or not finite" in result.err


def test_a_token_in_the_header_cannot_act_on_a_terminal(plane):
    assert run("similarity", plane, 3, "--format", "table").ok().out.count("\\x1b[31m") == 2


def test_one_column_no_vocabulary_and_no_items(tmp_path):
    path = save_table(tmp_path / "t.safetensors", [[2], [-3]])
    assert run("similarity", path, 0, 1).tsv()[:2] == [
        ["id", "token", "0", "1"],
        ["0", "", "1.0", "-1.0"],
    ]
    assert run("similarity", path).tsv() == [["id", "token"]]
    assert run("similarity", path, "--pairs").tsv() == [["a", "b", "score"]]
    assert "token" in run("similarity", path, "--format", "table").ok().out


def test_sentences_are_pooled_without_special_tokens(hub_model):
    folder = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    table, texts = open_table(folder), ["the cat sat", "a dog"]
    means = torch.tensor(np.array([table.lookup(text.split()).mean(axis=0) for text in texts]))
    expected = cosines(means)
    assert scores(folder, "--text", *texts) == pytest.approx(expected, abs=1e-6)
    pairs = run("similarity", folder, "--text", "--pairs", stdin="\n" + "\t".join(texts)).tsv()
    assert pairs[1][:2] == texts
    assert float(pairs[1][2]) == pytest.approx(expected[0, 1], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a\tb c\r\n\r\n  a   a\r\n", []),
        ("0 2\n\n0\t0\n", []),
        ("a\tb c\nx a\na y\na a\n", ["--missing", "skip"]),
        ("0 2\n9 0\n0 0\n", ["--missing", "skip"]),
    ],
)
def test_pairs(plane, text, options):
    assert run("similarity", plane, "--pairs", *options, stdin=text).tsv() == [
        ["a", "b", "score"],
        ["a", "b c", "0.6"],
        ["a", "a", "1.0"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a a\na b c\n", "line 2: 'a b c' is 3 items"),
        ("a\t\n", "is 1 item"),
        ("0 1\n0 a\n", "--tokens"),
        ("a a\n\na x\n", "'x' on line 3"),
    ],
)
def test_bad_pairs(plane, text, message):
    run("similarity", plane, "--pairs", stdin=text).fails(message)


def test_all_lists_each_close_pair_once_as_faiss_does(tmp_path):
    faiss = pytest.importorskip("faiss", reason="faiss is not installed")
    random = np.random.default_rng(0)
    rows = random.normal(size=(5000, 24)).astype(np.float32)
    rows[random.choice(5000, 300)] = rows[:300] + 0.2 * random.normal(size=(300, 24))
    np.save(tmp_path / "t.npy", rows)
    found = run("similarity", tmp_path / "t.npy", "--all", "--min-score", 0.97).tsv()
    faiss.normalize_L2(rows)
    index = faiss.IndexFlatIP(24)
    index.add(rows)
    ends, _, others = index.range_search(rows, 0.97)
    pairs = zip(np.repeat(range(5000), np.diff(ends).astype(int)), others, strict=True)
    expected = sorted((a, b) for a, b in pairs if a < b)
    assert len(expected) > 150
    assert [(int(a), int(b)) for a, b, _ in found[1:]] == expected


@pytest.mark.parametrize(
    "options",
    [
        ["--min-score", 0.8],
        ["--min-score", 0.8, "--center"],
        ["--metric", "euclidean", "--max-distance", 0.5],
    ],
)
def test_all_gives_what_pairs_gives_for_the_same_rows(options):
    found = run("similarity", VECTORS, "--all", *options, "--format", "json").json()
    lines = "".join(f"{a} {b}\n" for a in range(114) for b in range(a + 1, 114))
    piped = run("similarity", VECTORS, "--pairs", *options, "--format", "json", stdin=lines)
    assert found
    assert found == piped.json()


def test_all_finds_exact_copies_and_counts_the_rows_that_have_no_score(tmp_path):
    path = save_table(tmp_path / "t", [[0.1, 0.7], [0, 0], [np.nan, 1], [0.1, 0.7], [0.1, 0.71]])
    result = run("similarity", path, "--all", "--min-score", 1)
    assert result.tsv() == [["a", "b", "score"], ["0", "3", "1.0"]]
    assert "2 rows are zero or not finite" in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--all"], "--min-score 0.97"),
        (["--all", "--metric", "euclidean"], "--max-distance"),
        (["--all", "--min-score", 1, "king"], "takes no items"),
        (["--all", "--min-score", 1, "--pairs"], "takes no --pairs"),
        (["--all", "--min-score", 1, "--text"], "no effect"),
        (["king", "--min-score", 1], "--all"),
        (["king", "--fields", "a"], "not a field"),
    ],
)
def test_bad_usage(options, message):
    run("similarity", VECTORS, *options).fails(message)


def test_fields_choose_the_columns():
    assert run("similarity", VECTORS, "king", "--fields", "token").tsv() == [["token"], ["king"]]
    pair = run("similarity", VECTORS, "--pairs", "--fields", "b_id,a", stdin="king queen")
    assert pair.tsv() == [["b_id", "a"], ["47", "king"]]
