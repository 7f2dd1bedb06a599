import sys
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from embcli import open_table
from tests.support import SAMPLES, run, save_table

pytest.importorskip("matplotlib", reason="the plot extra is not installed")

VECTORS = SAMPLES / "vectors.txt"
KINDS = ["pca", "heatmap", "norms", "similarity"]


@pytest.fixture
def svg(tmp_path):
    return tmp_path / "picture.svg"


def texts(path):
    return [element.text for element in ElementTree.parse(path).findall(".//{*}text")]


def plot(*args):
    return run("plot", *args, "--format", "json").json()


@pytest.mark.parametrize("count", [5, 30])
def test_pca_agrees_with_an_svd(svg, count):
    rows = open_table(VECTORS).lookup(range(count)).astype(np.float64)
    left, sizes, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    report = plot(VECTORS, *range(count), "-o", svg)
    points = np.array([[point["x"], point["y"]] for point in report["points"]])
    assert np.abs(points) == pytest.approx(np.abs(left * sizes)[:, :2])
    assert report["explained_variance"] == pytest.approx((sizes**2 / (sizes**2).sum())[:2])


def test_neighbours_are_drawn_once_and_the_picture_repeats(svg):
    command = (VECTORS, "king", "queen", "cat", "--neighbors", 2, "-o", svg)
    tokens = [point["token"] for point in plot(*command)["points"]]
    assert sorted(tokens) == ["cat", "dog", "king", "mouse", "prince", "queen"]
    assert set(tokens) <= set(texts(svg))
    first = svg.read_bytes()
    run("plot", *command).fails("--force")
    plot(*command, "--force")
    assert svg.read_bytes() == first


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_literal(tmp_path, svg, kind):
    tokens = ["$x^2$", "$\\bad{$", "</text>&", "a\x00\x1b\ufffe", "caf\udcc3"]
    rows = np.random.default_rng(0).normal(size=(5, 4))
    plot(save_table(tmp_path / "t$a$", rows, tokens), *range(5), "--kind", kind, "-o", svg)
    assert {*tokens[:3], "a\\x00\\x1b\\ufffe", "caf\\xc3"} <= set(texts(svg))


def test_labels_never_overlap():
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    from embcli.output.plot_labels import Label, place_labels

    axes = FigureCanvasAgg(Figure()).figure.add_subplot()
    labels = [Label(f"word{number}", (0.5, 0.5), "black", False) for number in range(60)]
    assert 10 < place_labels(axes, labels, halo=False) == len(axes.texts) < 60
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_japanese_gets_a_font_or_a_warning(tmp_path, svg, monkeypatch):
    from embcli.output import plots

    path = save_table(tmp_path / "t", [[1, 0], [0, 1]], ["猫", "ねこ"])
    warned = "no installed font" in run("plot", path, "-o", svg).ok().err
    assert warned == (plots.families_for(["猫ねこ"]) == ["DejaVu Sans", "sans-serif"])
    monkeypatch.setattr(plots, "_installed", list)
    assert "no installed font has" in run("plot", path, "-o", svg, "--force").ok().err


def test_norms_marks_what_check_finds(tmp_path, svg):
    rows = np.random.default_rng(0).normal(size=(300, 32))
    rows[7], rows[9], rows[11, 0] = 0, rows[9] * 1000, np.nan
    path = save_table(tmp_path / "t", rows, [f"w{row}" for row in range(300)])
    report = plot(path, "--kind", "norms", "-o", svg)
    assert (report["marked"], report["shown"]) == ({"zero-rows": [7], "norm-outliers": [9]}, 299)
    assert {"w7", "w9", "zero-rows (1)"} <= set(texts(svg))


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_table_is_sampled_and_says_so(tmp_path, svg, kind):
    np.save(tmp_path / "t.npy", np.random.default_rng(0).normal(size=(70_000, 3)))
    report = plot(tmp_path / "t.npy", "--kind", kind, "-o", svg)
    assert any(f"{report['shown']:,} of 70,000 rows" in text for text in texts(svg))
    assert svg.stat().st_size < 5e6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [[[1, 2]], [[3e38], [-1e-40]], [[0, 0]] * 3])
def test_degenerate_tables(tmp_path, kind, rows):
    report = plot(save_table(tmp_path / "t", rows), "--kind", kind, "-o", tmp_path / "a.PNG")
    assert report["shown"] == len(rows)
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--neighbors", 3], "needs items"),
        (["king", "--kind", "heatmap", "--neighbors", 3], "--kind pca"),
        (["--center"], "no effect"),
        (["king", "--rows", "0:3"], "exclude"),
        (["--match", "zzz"], "nothing to draw"),
        (["-o", "a.jpg"], "neither .png nor .svg"),
    ],
)
def test_bad_usage_writes_nothing(svg, options, message):
    run("plot", VECTORS, "-o", svg, *options).fails(message)
    assert not list(svg.parent.iterdir())


def test_a_missing_extra_names_its_install_command(svg, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    run("plot", VECTORS, "-o", svg).fails("pip install 'matplotlib>=")


def coloured(tmp_path, svg, values, *options):
    np.save(tmp_path / "t.npy", np.random.default_rng(0).normal(size=(len(values), 3)))
    lines = "".join(f"{row},{value}\n" for row, value in enumerate(values))
    (tmp_path / "meta.csv").write_text(f"n,topic\n{lines}")
    given = ("--metadata", tmp_path / "meta.csv", "--color-by", "topic")
    return plot(tmp_path / "t.npy", *options, *given, "-o", svg)


def test_each_value_has_its_own_colour_in_the_picture_and_the_legend(tmp_path, svg):
    values = ["_hidden"] * 5 + ["$x$"] * 3 + [""] * 2
    report = coloured(tmp_path, svg, values)
    assert [point["topic"] for point in report["points"]] == [value or None for value in values]
    root = ElementTree.parse(svg)
    groups = {group.get("id", ""): group for group in root.findall(".//{*}g")}
    legend = [text.text for text in groups["legend_1"].findall(".//{*}text")]
    assert legend == ["topic", "$x$ (3)", "_hidden (5)", "no value (2)"]

    def fills(group):
        return [use.get("style").split(";")[0] for use in group.findall(".//{*}use")]

    dots = [fill for name, g in groups.items() if "PathCollection" in name for fill in fills(g)]
    assert [dots.count(fill) for fill in fills(groups["legend_1"])] == [3, 5, 2]


def test_rare_values_share_a_colour_and_many_numbers_get_a_scale(tmp_path, svg):
    coloured(tmp_path, svg, [f"t{row}" for row in range(20)] + ["t19"])
    assert {"t19 (2)", "8 more (8)"} <= set(texts(svg))
    coloured(tmp_path, svg, [*range(1000, 1030), ""], 3, "--neighbors", 30, "--force")
    assert {"topic", "1010", "no value (1)"} <= set(texts(svg))


def test_color_by_names_what_it_lacks(tmp_path, svg):
    run("plot", VECTORS, "--color-by", "x", "-o", svg).fails("--metadata FILE")
    run("plot", VECTORS, "--color-by", "x", "--kind", "norms", "-o", svg).fails("--kind pca")
    (tmp_path / "meta.csv").write_text("topic\n" + "x\n" * 114)
    given = ("--metadata", tmp_path / "meta.csv", "--color-by", "topics")
    run("plot", VECTORS, *given, "-o", svg).fails("no column 'topics'", "'topic'")


def test_dates_and_skewed_numbers_get_a_scale_that_suits_them(tmp_path, svg):
    coloured(tmp_path, svg, [f"{2001 + month // 12}-{month % 12 + 1:02}-15" for month in range(60)])
    assert {"2002", "2005"} <= set(texts(svg))
    coloured(tmp_path, svg, [2**power for power in range(15)], "--force")
    assert {"10", "100", "1,000"} <= set(texts(svg))


@pytest.mark.parametrize(("size", "unit"), [(1e308, "1e+308"), (1e-312, "1e-312")])
@pytest.mark.parametrize("kind", ["pca", "heatmap", "norms"])
def test_an_axis_of_extreme_values_names_its_unit(tmp_path, svg, kind, size, unit):
    np.save(tmp_path / "t.npy", size * np.array([[1.5, 0], [-1.5, 0], [0, 1.2], [0, -1.2]]))
    report = plot(tmp_path / "t.npy", "--kind", kind, "-o", svg)
    assert any(text.endswith(f"in units of {unit}") for text in texts(svg))
    if kind == "pca":
        assert abs(report["points"][0]["x"]) / size == pytest.approx(1.5)
