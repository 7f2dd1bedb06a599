import sys

import numpy as np
import pytest

from embcli.commands.compare_onehot import demo as onehot
from tests.support import TINY, peak_memory, run, same_bits, save_table

IDS = (1, 2, 2, 0, 0, 2)


def compare(*args):
    result = run("compare-onehot", *args, "--format", "json")
    report = result.json()
    assert result.code == (0 if report["equal"] else 1)
    report["codes"] = [explanation["code"] for explanation in report["explanations"]]
    return report


def gradients(report, way):
    return [row[f"{way}_gradient"] for row in report["gradients"]]


@pytest.fixture(params=["whole", "in blocks"])
def _either_way(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(onehot, "BLOCK_BYTES", 1)


@pytest.mark.usefixtures("_either_way")
class TestWholeOrInBlocks:
    @pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
    def test_finite_values_agree_bit_for_bit(self, dtype):
        report = compare("random:4", *IDS, "--dtype", dtype)
        assert (report["equal"], report["bitwise_equal"], report["max_abs_diff"]) == (True, True, 0)
        assert gradients(report, "lookup") == gradients(report, "onehot") == [2, 1, 3]
        assert report["gradient_rows_differing"] == report["codes"] == []
        rows = run("lookup", "random:4", *IDS, "--dtype", dtype, "--format", "json").json()
        assert report["onehot_output"] == [row["vector"] for row in rows]

    def test_the_padding_row_differs_only_in_its_gradient(self):
        report = compare(TINY, *IDS)
        assert report["bitwise_equal"]
        assert (gradients(report, "lookup"), gradients(report, "onehot")) == ([0, 1, 3], [2, 1, 3])
        assert (report["gradient_rows_differing"], report["codes"]) == ([0], ["padding-gradient"])

    def test_scale_grad_by_freq(self):
        report = compare("random:4", *IDS, "--scale-grad-by-freq")
        assert gradients(report, "lookup") == pytest.approx([1, 1, 1])
        assert report["gradient_rows_differing"] == [0, 2]
        assert report["codes"] == ["scale-grad-by-freq"]

    def test_max_norm_changes_the_lookup_alone(self, tmp_path):
        source = save_table(tmp_path / "t.safetensors", [[0.3, 0.4], [3, 4], [6, 8]])
        report = compare(source, 0, 1, "--max-norm", 1)
        assert (report["equal"], report["codes"]) == (False, ["max-norm"])
        assert report["max_abs_diff"] == pytest.approx(3.2)
        assert "row 1 " in report["explanations"][0]["text"]
        assert compare(source, 0, "--max-norm", 1)["bitwise_equal"]

    def test_negative_zero_is_equal_but_not_bit_for_bit(self, tmp_path):
        report = compare(save_table(tmp_path / "t.safetensors", [[-0.0, 1], [2, 3]]), 0)
        assert (report["equal"], report["bitwise_equal"]) == (True, False)
        assert report["codes"] == ["negative-zero"]
        assert same_bits(report["lookup_output"], np.float32([[-0.0, 1]]))

    def test_an_infinity_elsewhere_spoils_its_column(self, tmp_path):
        source = save_table(tmp_path / "t.safetensors", [[1, 2], [3, 4], [np.inf, 6]])
        report = compare(source, 0)
        assert (report["equal"], report["max_abs_diff"]) == (False, "NaN")
        assert (report["onehot_output"], report["codes"]) == ([["NaN", 2]], ["non-finite"])
        assert compare(source, 2)["equal"]


def test_rounding_in_16_bits_is_no_difference_and_hides_none():
    report = compare(TINY, *[1] * 1000, *[0] * 1000, "--dtype", "bfloat16")
    assert report["gradient_rows_differing"] == [0]
    assert report["codes"] == ["padding-gradient", "rounding"]


def test_a_wrong_linear_layer_would_be_caught(monkeypatch):
    honest = onehot.by_one_hot
    monkeypatch.setattr(onehot, "by_one_hot", lambda weight, ids: honest(weight, ids.roll(1)))
    assert not compare("random:4", 1, 2)["equal"]


def test_the_default_items_hold_the_padding_row_and_the_cost_is_reported():
    report = compare(TINY, "--dim", 3)
    assert 0 in report["ids"]
    assert (report["lookup_bytes"], report["onehot_bytes"]) == (4 * 8 + 48, 4 * 4 * 4 + 48)
    assert min(report["lookup_seconds"], report["onehot_seconds"]) > 0


def test_the_one_hot_matrix_is_shown_only_when_small():
    assert " 2  cat    0  0  1  0\n" in run("compare-onehot", TINY, 2, "--section", "all").ok().out
    assert "Too wide" in run("compare-onehot", "random:100", 2, "--section", "all").ok().out


def test_work_that_cannot_fit_is_refused_with_its_size():
    run("compare-onehot", "random:1000000", "-", stdin="1\n" * 100_000).fails("400.0 GB", "fewer")


def test_an_absent_device_is_named():
    run("compare-onehot", TINY, "--device", "cuda:99").fails("cuda:99", "cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory the Linux way")
def test_512_ids_on_a_large_table_fit_in_4_gb(cache_dir):
    ids = range(0, 250_000, 489)
    assert len(ids) == 512
    arguments = ("random:250000", *ids, "--dim", 768, "--no-cache")
    assert peak_memory("compare-onehot", *arguments) < 2 * 10**9
