import numpy as np
import pytest
import torch

from tests.support import TINY, run, same_bits, save_table

WEIGHT = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0], [9.0, 10.0]]


def padding(*args, **options):
    return run("padding", *args, "--format", "json", **options).ok().json()


@pytest.fixture
def pretrained(tmp_path):
    return save_table(tmp_path / "t.safetensors", WEIGHT, padding_idx=3)


def test_a_fresh_padding_row_is_zero_and_gets_no_gradient():
    report = padding(TINY, "[[1, 2, 2], [2]]")
    assert report["padding_idx"] == 0
    assert (report["row_norm"], report["row_is_zero"], report["gradient_is_zero"]) == (
        0,
        True,
        True,
    )
    assert report["ids"] == [[1, 2, 2], [2, 0, 0]]
    assert report["mask"] == [[1, 1, 1], [1, 0, 0]]
    assert [row["gradient_with"] for row in report["rows"]] == [0, 1, 3]
    assert [row["gradient_without"] for row in report["rows"]] == [2, 1, 3]


def test_side_and_length():
    report = padding(TINY, "[[1, 2], [3]]", "--side", "left", "--length", 3)
    assert report["ids"] == [[0, 1, 2], [0, 0, 3]]
    assert report["mask"] == [[0, 1, 1], [0, 0, 1]]
    run("padding", TINY, 1, 2, 3, "--length", 2).fails("--length 3")
    run("padding", TINY, 1, "--length", 10**10).fails("limit")


def test_padding_that_was_typed_is_masked_too():
    assert padding(TINY, "[[1, 0, 2], [3]]", "--side", "left")["mask"] == [[1, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW"])
@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_the_step_equals_one_on_the_whole_table(pretrained, optimizer, decay):
    report = padding(
        pretrained, "[[4, 1, 1], [0]]", "--optimizer", optimizer.lower(), "--weight-decay", decay
    )
    for key, padding_idx in (("after", 3), ("after_without", None)):
        layer = torch.nn.Embedding.from_pretrained(torch.tensor(WEIGHT), False, padding_idx)
        step = getattr(torch.optim, optimizer)(layer.parameters(), lr=0.1, weight_decay=decay)
        layer(torch.tensor([[4, 1, 1], [0, 3, 3]])).sum().backward()
        step.step()
        expected = layer.weight.detach()[[3, 0, 1, 4]]
        np.testing.assert_allclose([row[key] for row in report["rows"]], expected, rtol=1e-6)
    assert report["row_moved"] == (decay > 0)
    assert report["gradient_is_zero"]


def test_a_pretrained_row_is_shown_as_stored_and_both_means_are_given(pretrained):
    report = padding(pretrained, "[[0, 1], [2]]")
    assert not report["row_is_zero"]
    assert report["row_norm"] == pytest.approx(np.hypot(7, 8))
    assert same_bits(report["vectors"], np.float32(WEIGHT)[[[0, 1], [2, 3]]])
    assert report["masked_mean"] == [[2, 3], [5, 6]]
    assert report["unmasked_mean"] == [[2, 3], [6, 7]]
    assert report["mean_distance"] == pytest.approx([0, 2**0.5])


def test_a_negative_padding_idx_is_resolved():
    assert padding("random:5", "--padding-idx", -1)["padding_idx"] == 4


def test_with_no_items_it_makes_a_ragged_batch_and_leaves_stdin_alone():
    assert padding(TINY, stdin="junk\n")["ids"] == [[1, 2, 3], [1, 0, 0]]
    assert padding(TINY, "-", stdin="2 3\n3\n")["ids"] == [[2, 3], [3, 0]]


def test_with_no_padding_row_it_says_how_to_set_one():
    assert "--padding-idx" in run("padding", "[[1, 2], [3, 4]]").ok().out
    assert padding("random:4")["padding_idx"] is None


def test_the_verdict_follows_what_happened(pretrained):
    def verdict(*args):
        return " ".join(run("padding", *args).ok().out.split("\n\n")[-1].split())

    assert "got no gradient, and did not move" in verdict(TINY)
    assert "weight decay moved it" in verdict(pretrained, "--weight-decay", 0.1)
    assert "Nothing in this batch needed padding" in verdict(TINY, 1, 2)


def test_tsv_is_the_table_of_rows():
    header, padding_row, *_ = run("padding", TINY, "--format", "tsv").tsv()
    assert dict(zip(header, padding_row, strict=True))["gradient_without"] == "2.0"


@pytest.mark.filterwarnings("error")
def test_an_infinite_row_does_not_hide_the_other_means(tmp_path):
    source = save_table(tmp_path / "t.safetensors", [[0], [4], [float("inf")]], padding_idx=0)
    assert "off by up to 2:" in " ".join(run("padding", source, "[[1, 2], [1]]").ok().out.split())
