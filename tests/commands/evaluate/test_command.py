import gzip

import numpy as np
import pytest

from tests.support import SAMPLES, run, save_table

VECTORS, PAIRS, ANALOGIES = (
    SAMPLES / name for name in ("vectors.txt", "pairs.tsv", "analogies.txt")
)
MATCHING = [
    ([], {"case_insensitive": False}),
    (["--ignore-case"], {}),
    (["--ignore-case", "--within", 900], {"restrict_vocab": 900}),
]


def evaluated(*args):
    (result,) = run("evaluate", *args, "--format", "json").json()["files"]
    del result["file"]
    return result


@pytest.fixture(scope="module")
def lee(public):
    """A vocabulary that has many words in two letter cases."""
    gensim = pytest.importorskip("gensim.models", reason="gensim is not installed")
    path = public / "gensim/lee_fasttext.vec"
    return path, gensim.KeyedVectors.load_word2vec_format(path)


@pytest.mark.parametrize("name", ["wordsim353.tsv", "simlex999.txt"])
@pytest.mark.parametrize(("options", "settings"), MATCHING)
def test_pairs_agree_with_gensim(public, lee, name, options, settings):
    path = public / "gensim" / name
    pearson, spearman, unknown = lee[1].evaluate_word_pairs(path, **settings)
    result = evaluated(lee[0], path, *options)
    assert (result["pearson"], result["spearman"], result["coverage"]) == pytest.approx(
        (pearson[0], spearman[0], 1 - unknown / 100), abs=1e-5
    )


@pytest.mark.parametrize(("options", "settings"), MATCHING)
def test_analogies_agree_with_gensim(public, lee, options, settings):
    path = public / "gensim/questions-words.txt"
    accuracy, sections = lee[1].evaluate_word_analogies(path, **settings)
    result = evaluated(lee[0], path, *options)
    assert result["total"] == 19544
    assert result["accuracy"] == pytest.approx(accuracy)
    assert [(part["section"], part["correct"], part["covered"]) for part in result["sections"]] == [
        (part["section"], len(part["correct"]), len(part["correct"]) + len(part["incorrect"]))
        for part in sections[:-1]
    ]


def test_the_main_table_has_each_section_and_each_file():
    header, *rows = run("evaluate", VECTORS, PAIRS, ANALOGIES, "--format", "tsv").tsv()
    wanted = [header.index(name) for name in ("section", "total", "covered", "correct")]
    assert [[row[at] for at in wanted] for row in rows] == [
        ["", "20", "19", ""],
        ["gender", "6", "5", "5"],
        ["verbs", "6", "6", "4"],
        ["", "12", "11", "9"],
    ]


def test_letter_case_is_folded_only_on_request(write):
    path = write("upper.txt", "MAN KING WOMAN QUEEN\n")
    assert "--ignore-case would cover 1 of 1" in run("evaluate", VECTORS, path).ok().err
    assert evaluated(VECTORS, path)["accuracy"] is None
    assert evaluated(VECTORS, path, "--ignore-case")["accuracy"] == 1


def test_leading_space(hub_model, write):
    folder, path = hub_model("openai-community/gpt2"), write("a.txt", "he himself she herself\n")
    assert "--leading-space would cover" in run("evaluate", folder, path).ok().err
    assert evaluated(folder, path, "--leading-space")["correct"] == 1


@pytest.mark.parametrize(
    ("rows", "covered"), [(np.zeros((3, 2)), 0), (np.ones((3, 1)), 3), (np.ones((1, 2)), 0)]
)
def test_no_correlation_is_null(tmp_path, write, rows, covered):
    table = save_table(tmp_path / "t.safetensors", rows, list("abc"[: len(rows)]))
    result = evaluated(table, write("p.txt", "a b 1\na c 2\nb c 3\n"))
    assert (result["covered"], result["spearman"], result["pearson"]) == (covered, None, None)
    assert evaluated(table, write("q.txt", "a b c a\n"))["correct"] == 0


def each_line(form):
    def rewrite(text):
        rows = [line.split("\t") for line in text.splitlines()[1:]]
        return "".join(form(number, *row) + "\n" for number, row in enumerate(rows))

    return rewrite


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "My pairs\n\nWord 1,Word 2,Human (mean)\n" + text.replace("\t", ","),
        lambda text: text.replace("\t", ";").replace(".", ",").replace("\n", ";;\n;;;\n"),
        lambda text: (
            "sep=;\nPairs\nPOS;SD;WORD_B;Word A;Similarity\n"
            + each_line(lambda n, a, b, score: f"N;0.{n};{b};{a};{score}")(text)
        ),
        lambda text: text.replace("\t", "   ").replace("7", "７"),
        each_line(lambda n, a, b, score: f'"{a}","{b}","{score.replace(".", ",")}"'),
        each_line(lambda n, a, b, score: f"{n},{a},{b},{score}"),
        each_line(lambda n, a, b, score: f"{score}\t{a}\t{b}"),
        each_line(lambda n, a, b, score: f"{a}\t{b}\tN\t{score}\t0.{n}"),
        each_line(lambda n, a, b, score: f"{a} , {b} , {score}"),
    ],
)
def test_pairs_as_people_save_them(write, change):
    changed = write("changed", change(PAIRS.read_text()))
    assert evaluated(VECTORS, changed) == evaluated(VECTORS, PAIRS)


@pytest.mark.parametrize("delimiter", ["\t", ",", "  "])
def test_analogies_as_people_save_them(write, delimiter):
    lines = [
        line + delimiter * 3 if line[0] in ":#" else line.replace(" ", delimiter)
        for line in ANALOGIES.read_text().splitlines()
    ]
    assert evaluated(VECTORS, write("a", "\r\n".join(lines))) == evaluated(VECTORS, ANALOGIES)


def test_analogies_under_a_header(write):
    sheet = "A set of questions\nword4,Category,word1,word2,word3\nqueen,gender,man,king,woman\n"
    plain = ": gender\nman king woman queen\n"
    assert evaluated(VECTORS, write("a.csv", sheet)) == evaluated(VECTORS, write("a", plain))


def test_a_damaged_line_is_named(write):
    result = run("evaluate", VECTORS, write("p", PAIRS.read_text() + "cat\tdog\tn/a\n")).ok()
    assert "line 22" in result.err
    assert "19 of 20 pairs" in result.out


@pytest.mark.parametrize("content", ["", "# nothing\n", "cat\ndog\n", "cat 1 2 3\n", ": a\n"])
def test_other_files_are_refused(write, content):
    run("evaluate", VECTORS, write("p", content)).fails("neither word pairs nor analogies")


def test_encodings_and_tables_with_no_tokens(write, tmp_path):
    path = write("p", "cat dog 1\n猫 犬 2\n".encode("shift_jis"))
    run("evaluate", VECTORS, path).fails("line 2", "--file-encoding")
    assert evaluated(VECTORS, path, "--file-encoding", "shift_jis")["missing"] == ["猫", "犬"]
    run("evaluate", save_table(tmp_path / "t.safetensors", [[1]]), PAIRS).fails("--vocab")


def test_the_verdict_names_each_of_several_files():
    said = " ".join(run("evaluate", VECTORS, PAIRS, ANALOGIES).ok().out.split())
    assert "pairs.tsv: Spearman's correlation is 0.77 over 19 pairs. analogies.txt: The" in said
