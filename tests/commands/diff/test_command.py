import numpy as np
import pytest
import torch

import embcli
from embcli.analysis.diff import changes, matching, overlap
from embcli.core import matrix
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.storage import packed_tokens
from tests.support import TINY, ArrayMatrix, imported_by, run, save_table

COUNTS = ("identical", "scaled", "changed", "added", "removed", "moved")


def clean(rows=300, dim=16, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dim), np.float32)


def words(count):
    return [f"w{index}" for index in range(count)]


def rotated(values, seed=0):
    square = clean(values.shape[1], values.shape[1], seed + 100)
    return values @ np.linalg.qr(square)[0]


def counts(report):
    return {name: report[name] for name in COUNTS if report[name]}


@pytest.fixture
def compare(tmp_path):
    def run_diff(a, b, *options, tokens=(None, None), padding=None):
        paths = [
            save_table(tmp_path / f"{name}.safetensors", values, side, padding)
            for name, values, side in zip("ab", (a, b), tokens, strict=True)
        ]
        result = run("diff", *paths, *options, "--format", "json")
        assert result.code == (0 if result.json()["equal"] else 1)
        assert run("diff", *paths, *options).code == result.code
        return result.json()

    return run_diff


class TestChanges:
    def test_equal_values_are_identical_whatever_their_bits(self, compare):
        a = clean()
        a[1, 1], a[2], a[3] = np.nan, np.inf, 0
        b = a.astype(np.float64)
        b[3] = -0.0
        report = compare(a, b)
        assert (counts(report), report["equal"], report["top"]) == ({"identical": 300}, True, [])

    @pytest.mark.parametrize("left", [0, 1e-6])
    def test_wiped_rows_are_changed_and_not_scaled(self, compare, left):
        a = clean()
        b = a.copy()
        b[100:] = clean(200, seed=1) * left
        assert counts(compare(a, b)) == {"identical": 100, "changed": 200}

    def test_top_is_true(self, compare):
        a = clean()
        b = a + clean(seed=1) * np.float32(0.1)
        report = compare(a, b, "--top", 4, tokens=(words(300),) * 2)
        distances = np.linalg.norm(b - a, axis=1)
        ids = np.argsort(-distances)[:4].tolist()
        cosines = torch.cosine_similarity(torch.tensor(a[ids]), torch.tensor(b[ids])).tolist()
        assert [(row["id"], row["token"]) for row in report["top"]] == [(i, f"w{i}") for i in ids]
        assert [row["distance"] for row in report["top"]] == pytest.approx(distances[ids].tolist())
        assert [row["cosine"] for row in report["top"]] == pytest.approx(cosines)
        assert (counts(report), report["same_space"]) == ({"changed": 300}, True)

    @pytest.mark.parametrize(("rows", "dim"), [(300, 16), (4, 5), (300, 1), (6, 1), (6, 2)])
    def test_weight_decay_is_not_training(self, compare, rows, dim):
        torch.manual_seed(0)
        layer = torch.nn.Embedding(rows, dim, padding_idx=0)
        before = layer.weight.detach().numpy().copy()
        optimizer = torch.optim.AdamW(layer.parameters(), lr=0.01, weight_decay=0.1)
        for _ in range(50):
            optimizer.zero_grad()
            layer(torch.tensor([0, 1, 2])).sum().backward()
            optimizer.step()
        report = compare(before, layer.weight.detach().numpy(), padding=0)
        assert counts(report) == {"identical": 1, "scaled": rows - 3, "changed": 2}
        assert report["scale_factor"] == pytest.approx(0.999**50, rel=1e-5)
        assert (report["same_space"], report["padding_changed"]) == (True, False)

    def test_weight_decay_in_bfloat16(self, compare):
        a = clean(dim=64)
        b = a * np.float32(0.9)
        b[5] += 0.2
        assert counts(compare(a, b, "--dtype", "bfloat16")) == {"scaled": 299, "changed": 1}

    def test_rounding_is_not_scaling(self, compare):
        a = clean()
        assert counts(compare(a, a, "--dtype-b", "bfloat16")) == {"changed": 300}
        assert compare(a, a, "--dtype-b", "bfloat16", "--atol", 0.02)["equal"]

    def test_only_one_factor_counts(self, compare):
        a = clean()
        b = a * np.float32(0.9)
        b[7] = a[7] * 3
        assert counts(compare(a, b)) == {"scaled": 299, "changed": 1}

    @pytest.mark.parametrize("rows", [2, 5, 5000])
    def test_one_column_is_not_scaled_by_luck(self, compare, rows):
        a = clean(rows, 1)
        report = compare(a, a + clean(rows, 1, seed=1) * np.float32(0.01))
        assert (report["scaled"], report["same_space"]) == (0, True)

    def test_nan_comes_first_and_zero_has_no_cosine(self, compare):
        a = clean()
        a[9, 0] = np.nan
        b = a.copy()
        b[3], b[200, 1], b[9, 1] = 0, np.nan, a[9, 1] + 0.5
        report = compare(a, b, padding=3)
        top = [(row["id"], row["distance"], row["cosine"]) for row in report["top"]]
        length = pytest.approx(np.linalg.norm(a[3]))
        assert top == [(200, "NaN", None), (3, length, None), (9, pytest.approx(0.5), None)]
        assert report["padding_changed"] is True

    def test_the_block_size_changes_nothing(self, compare, monkeypatch):
        a, tokens = clean(), (words(300), words(300)[:100] + words(300)[:99:-1])

        def reports():
            return [compare(a, b, tokens=tokens) for b in (a * np.float32(0.9), rotated(a))]

        monkeypatch.setattr(overlap, "_MOST_QUERIES", 10)
        expected = reports()
        monkeypatch.setattr(matrix, "BLOCK_VALUES", 100)
        monkeypatch.setattr(matching, "_CHUNK", 7)
        assert reports() == expected


class TestMatching:
    def test_added_removed_and_moved(self, compare):
        a = clean(5)
        b = np.vstack([a[[0, 3, 2, 1]], clean(2, seed=1)])
        tokens = list("abcde"), list("adcbxy")
        report = compare(a, b, tokens=tokens)
        assert counts(report) == {"identical": 4, "added": 2, "removed": 1, "moved": 2}
        assert report["removed_rows"] == [{"id": 4, "token": "e"}]
        assert report["moved_rows"][0] == {"id": 3, "token": "b", "id_a": 1}
        by_id = compare(a, b, "--by", "id", tokens=tokens)
        assert (by_id["by"], counts(by_id)) == ("id", {"identical": 2, "changed": 3, "added": 1})

    def test_a_new_order_alone_is_a_difference(self, compare):
        a = clean()
        report = compare(a, a[::-1], tokens=(words(300), words(300)[::-1]))
        assert (counts(report), report["equal"]) == ({"identical": 300, "moved": 300}, False)

    def test_repeated_tokens_pair_in_order(self, compare):
        a = clean(4)
        report = compare(a[1:], a, tokens=(list("xxy"), list("nxxy")))
        assert counts(report) == {"identical": 3, "added": 1, "moved": 3}

    def test_rows_without_tokens_pair_by_id(self, compare):
        a = clean(6)
        report = compare(a[:5], a[[1, 0, 2, 3, 4, 5]], tokens=(list("abc"), list("bac")))
        assert counts(report) == {"identical": 5, "added": 1, "moved": 2}

    def test_spellings_meet_in_their_readable_form(self, compare):
        a = clean(5)
        ours, theirs = ["<0x41>", "▁king", "▁café", "A", "▁x"], ["A", "Ġking", "ĠcafÃ©", "Ġy"]
        report = compare(a, a[[3, 1, 2, 0]], tokens=(ours, theirs))
        assert counts(report) == {"identical": 3, "added": 1, "removed": 2, "moved": 1}
        assert report["by_readable_form"]

    def test_tokens_on_one_side_only(self, compare, tmp_path):
        a = clean()
        report = compare(a, a + np.eye(300, 16, dtype=np.float32), tokens=(words(300), None))
        assert (report["by"], report["top"][0]["token"][0]) == ("id", "w")
        paths = (tmp_path / f"{name}.safetensors" for name in "ab")
        run("diff", *paths, "--by", "token").fails("b.safetensors has none", "--vocab-b")

    @pytest.mark.parametrize("hash_bits", [2, 9, 31])
    def test_any_order_pairs_as_a_plain_loop_does(self, monkeypatch, hash_bits):
        monkeypatch.setattr(packed_tokens, "_HASH_MASK", 2**hash_bits - 1)
        monkeypatch.setattr(matching, "_JOIN_CHUNK", 50)
        random = np.random.default_rng(hash_bits)
        pool = ["", "é", "\0", *(f"{'x' * (n % 20)}{n}{'y' * (n % 3)}" for n in range(300))]
        pool += [None] * 30
        ours, theirs = ([pool[n] for n in random.integers(len(pool), size=400)] for _ in "ab")
        a, b = (
            embcli.Table(
                ArrayMatrix(clean(rows)), Vocab(TokenList(tokens), declared_spelling="plain")
            )
            for rows, tokens in ((410, ours), (390, theirs))
        )
        free, expected = dict(enumerate(theirs[:390])), []
        for row, token in enumerate(ours):
            same = (
                n for n, other in free.items() if other == token and (token is not None or n == row)
            )
            if (partner := next(same, None)) is not None:
                del free[partner]
                expected.append((row, partner))
        found = matching.match_rows(a, b, None)
        assert list(zip(found.ids_a, found.ids_b, strict=True)) == expected

    def test_gathering_shuffled_rows_changes_nothing(self, compare, monkeypatch):
        a, order = clean(), np.random.default_rng(0).permutation(300)[:290]
        b = a[order]
        b[::7] += clean(42, seed=1)
        tokens = words(300), [f"w{row}" for row in order]
        expected = compare(a, b, "--top", 50, tokens=tokens)
        monkeypatch.setattr(changes, "_FEW_JUMPS", 1)
        monkeypatch.setattr(changes, "_WINDOW_BYTES", 64 * 100)
        assert compare(a, b, "--top", 50, tokens=tokens) == expected
        assert expected["changed"] == 42

    def test_nothing_in_common(self, compare):
        report = compare(clean(2), clean(3), tokens=(list("ab"), list("xyz")))
        assert (counts(report), report["top"]) == ({"added": 3, "removed": 2}, [])


class TestSpaces:
    @pytest.mark.parametrize(
        ("rows", "dim"), [(300, 3), (300, 8), (2000, 64), (60, 100), (400, 1100)]
    )
    @pytest.mark.parametrize("seed", range(2))
    def test_a_rotated_copy(self, compare, rows, dim, seed):
        a = clean(rows, dim) + 1
        report = compare(a, rotated(a, seed))
        assert (report["same_space"], report["changed"], len(report["top"])) == (False, rows, 10)
        assert report["neighbor_overlap"] > 0.99
        assert report["rotation_cosine"] == pytest.approx(1, abs=1e-3)

    @pytest.mark.parametrize("dims", [(32, 32), (32, 8), (8, 32)])
    def test_unrelated_tables_with_one_offset(self, compare, dims):
        report = compare(clean(2000, dims[0]) + 3, clean(2000, dims[1], seed=1) + 3)
        assert report["same_space"] is False
        assert report["neighbor_overlap"] < 0.03
        assert abs(report["rotation_cosine"]) < 0.06
        assert report["changed"] == (2000 if dims[0] == dims[1] else None)

    def test_a_wider_copy(self, compare):
        a = clean()
        a[5], a[6] = np.nan, 0
        report = compare(a, rotated(np.hstack([a, 0 * a])))
        assert (report["neighbor_overlap"], report["rotation_cosine"]) == pytest.approx(
            (1, 1), 0.01
        )

    @pytest.mark.parametrize("dim", [1, 2, 5])
    @pytest.mark.parametrize("noise", [0, 0.01])
    def test_one_heavily_trained_row_is_a_change(self, compare, dim, noise):
        a = clean(4, dim)
        b = a + clean(4, dim, seed=1) * np.float32(noise)
        b[2] = clean(1, dim, seed=2) * 5 - 100 * a[2]
        report = compare(a, b)
        assert (report["same_space"], report["top"][0]["id"]) == (True, 2)

    def test_long_training_stays_in_one_space(self, compare):
        a = clean(2000, 64)
        assert compare(a, a + 3 * clean(2000, 64, seed=1))["same_space"]

    @pytest.mark.parametrize("shapes", [((1, 1), (1, 2)), ((3, 4), (3, 2)), ((7, 9), (7, 2))])
    @pytest.mark.parametrize("fill", [0.0, 1.0, np.nan])
    def test_degenerate_tables(self, compare, shapes, fill):
        a, b = (np.full(shape, fill, np.float32) for shape in shapes)
        assert compare(a, b)["same_space"] is False
        assert compare(a, a)["equal"]


class TestOptions:
    def test_a_shared_option_goes_where_it_fits(self, tmp_path):
        saved = tmp_path / "t.safetensors"
        run("build", TINY, "--dim", 5, "--seed", 3, "-o", saved).ok()
        run("diff", TINY, saved, "--dim", 5, "--seed", 3, "--encoding", "utf-8").ok()
        run("diff", saved, TINY, "--dim-b", 5, "--seed-b", 3, "--tensor", "weight").ok()
        run("diff", "-", TINY, "--dim", 5, "--seed", 3, stdin=saved.read_bytes()).ok()
        run("diff", saved, saved, "--dim", 5).fails("--dim can have no effect")
        run("diff", saved, TINY, "--seed-a", 5).fails("--seed-a can have no effect")

    def test_a_side_overrides(self):
        report = run("diff", TINY, TINY, "--dim", 64, "--seed-b", 1, "--format", "json").json()
        assert (report["same_space"], report["changed"]) == (False, 3)
        run("diff", TINY, TINY, "--dim", 5, "--dim-a", 2, "--dim-b", 2).fails("override")

    def test_a_tensor_name_for_one_side(self, tmp_path):
        np.savez(tmp_path / "many.npz", first=clean(), second=clean(seed=1))
        np.save(tmp_path / "one.npy", clean(seed=1))
        run("diff", tmp_path / "many.npz", tmp_path / "one.npy", "--tensor", "second").ok()
        run("diff", *[tmp_path / "one.npy"] * 2, "--tensor", "second").fails("second")

    def test_stdin_serves_once(self):
        run("diff", "-", "-").fails("both be standard input")

    def test_torch_is_not_imported(self, tmp_path):
        table = save_table(tmp_path / "t.safetensors", clean())
        assert "torch" not in imported_by("diff", table, table)


def test_a_real_fine_tune(hub_model):
    base = "distilbert/distilbert-base-uncased"
    models = hub_model(base), hub_model(f"{base}-finetuned-sst-2-english")
    report = run("diff", *models, "--format", "json").json()
    assert counts(report) == {"identical": 18_950, "changed": 11_572}
    assert [row["token"] for row in report["top"][:3]] == ["technology", "uncommon", "##oya"]


def test_two_real_spaces(hub_model):
    models = hub_model("openai-community/gpt2"), hub_model("FacebookAI/roberta-base")
    report = run("diff", *models, "--format", "json").json()
    assert (report["by"], report["matched"], report["same_space"]) == ("token", 50_257, False)
    figures = report["mean_cosine"], report["neighbor_overlap"], report["rotation_cosine"]
    assert figures == pytest.approx((0.003, 0.58, 0.524), abs=0.03)


class TestLargeIntegers:
    @pytest.mark.parametrize(
        ("dtype", "value"),
        [("<i8", 2**53), (">i8", -(2**53) - 1), ("<i8", 2**63 - 2), ("<u8", 2**64 - 2)],
    )
    @pytest.mark.parametrize("order", "CF")
    def test_neighbours_beyond_float64_differ(self, tmp_path, dtype, value, order):
        a = np.array([[1, value], [value, 2], [3, 4]], dtype, order=order)
        b = a.copy(order)
        b[1, 0] = value + 1
        paths = tmp_path / "a.npy", tmp_path / "b.npy"
        np.save(paths[0], a)
        np.save(paths[1], b)
        report = run("diff", *paths, "--format", "json").json()
        assert (counts(report), report["max_difference"]) == ({"identical": 2, "changed": 1}, 1)
        assert (report["top"][0]["id"], report["top"][0]["distance"]) == (1, 1)
        run("diff", paths[1], paths[1]).ok()
        run("diff", *paths, "--atol", 1).ok()

    @pytest.mark.filterwarnings("ignore:some int64 values")
    def test_against_floats_and_in_other_containers(self, tmp_path):
        exact = np.array([[2**53 + 1, 0]])
        torch.save({"weight": torch.from_numpy(exact)}, tmp_path / "t.pt")
        for table in (exact, tmp_path / "t.pt"):
            assert not embcli.diff(table, exact.astype(np.float64)).equal
            assert embcli.diff(table, exact, rows=0).equal

    @pytest.mark.parametrize("exact", [2**24, 2**53])
    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("t.csv", "token,x,y\na,0.1,2\nb,-%d,3\n"),
            ("t.json", "[[1, 2], [%d, 3]]"),
            ("t.txt", "a 0.1 2\nb %d 3\n"),
            ("t.jsonl", '{"token": "a", "key": 123456789012345, "vector": [%d, 2]}\n'),
        ],
    )
    def test_text_is_compared_at_the_precision_that_it_has(self, tmp_path, name, text, exact):
        paths = tmp_path / f"a{name}", tmp_path / f"b{name}"
        paths[0].write_text(text % exact)
        paths[1].write_text(text % (exact + 1))
        assert "rounded" not in run("diff", paths[0], paths[0]).ok().err
        result = run("diff", *paths, "--format", "json")
        if exact == 2**24:
            assert (result.code, result.json()["identical"]) == (1, result.json()["matched"] - 1)
        else:
            result.fails("more digits than a float holds", "--dtype float64")

    def test_lookup_says_when_it_rounds(self, tmp_path):
        np.save(tmp_path / "t.npy", np.array([[2**60], [2**53 + 1]]))
        assert not run("lookup", tmp_path / "t.npy", 0).ok().err
        assert "rounded" in run("lookup", tmp_path / "t.npy", 1).ok().err


def test_weight_decay_is_not_drift(compare):
    a = clean() + 3  # As in a trained table, the rows share a mean.
    b = a * np.float32(0.999)
    b[7] += 0.1
    report = compare(a, b, "--remove-drift")
    assert (counts(report), report["drift_share"]) == ({"scaled": 299, "changed": 1}, 0)


def test_the_same_token_tables_say_nothing_of_the_heads(tmp_path):
    paths = tmp_path / "a.npz", tmp_path / "b.npz"
    for seed, path in enumerate(paths, 1):
        np.savez(path, **{"embed_tokens.weight": clean(), "lm_head.weight": clean(seed=seed)})
    assert "--tensor head" in run("diff", *paths).ok().err
    assert not run("diff", *paths, "--tensor", "token").ok().err
    assert run("diff", *paths, "--tensor", "head").code == 1


@pytest.mark.parametrize(
    ("tokens", "same"),
    [(["ab", "c", None], True), (["a", "bc", None], False), (["ab", "c", ""], False)],
)
def test_packed_tokens_with_the_same_text_may_still_differ(tokens, same):
    ours, theirs = (
        packed_tokens.TokenPacker().add_all(each).tokens("t")
        for each in (["ab", "c", None], tokens)
    )
    assert ours.same_at(theirs, range(3)) == same


class TestChosenRows:
    @pytest.fixture
    def chosen(self, compare):
        a = clean()
        b = np.vstack([a[:299], clean(2, seed=1)])
        b[[5, 7, 250]] += np.float32([[1], [2], [3]])
        tokens = words(300), [*words(299), "new1", "new2"]
        return lambda *options: compare(a, b, *options, tokens=tokens)

    def test_counts_and_top_are_of_those_rows(self, chosen):
        report = chosen("--rows", "0:10,5")
        assert counts(report) == {"identical": 8, "changed": 2}
        assert [row["id"] for row in report["top"]] == [7, 5]
        assert counts(chosen("--match", "w2.0|299|new1")) == {
            "identical": 9,
            "changed": 1,
            "added": 1,
            "removed": 1,
        }
        assert counts(chosen("--added")) == {"added": 2}
        assert counts(chosen("--added", "--match", "2")) == {"added": 1}
        assert chosen("--rows", "0:5")["equal"]

    def test_a_choice_of_nothing_is_no_pass(self):
        run("diff", TINY, TINY, "--match", "zebra").fails("no row is chosen by --match")
        run("diff", TINY, TINY, "--added").fails("no new rows", "--rows")

    def test_the_space_is_that_of_the_whole_tables(self, compare):
        a = clean()
        b = a.copy()
        b[:20] = clean(20, seed=1)
        assert compare(a, b, "--rows", "0:20")["same_space"]
        assert not compare(a, rotated(a), "--rows", 3)["same_space"]


class TestDrift:
    def test_a_common_step_is_taken_out(self, compare):
        a, step = clean(), clean(1, seed=1) / 5
        b = a + step
        b[9], b[4] = a[9] + step / 2, a[4] + step / 4
        assert {row["id"] for row in compare(a, b)["top"]}.isdisjoint({4, 9})
        report = compare(a, b, "--remove-drift", "--top", 3)
        expected = np.linalg.norm(step) * np.array([0.75, 0.5, 0])
        assert [row["id"] for row in report["top"][:2]] == [4, 9]
        assert [row["distance"] for row in report["top"]] == pytest.approx(expected, abs=1e-5)
        alone = compare(a, b, "--remove-drift", "--rows", 4)
        assert alone["top"] == report["top"][:1]

    def test_so_are_directions_along_which_all_rows_spread(self, compare):
        a, spread = clean(2000, 64) * 10, clean(2000, 3, seed=1) @ clean(3, 64, seed=2)
        b = a + 2 * clean(1, 64, seed=3) + spread
        b[[5, 6]] += clean(2, 64, seed=4) / 4
        report = compare(a, b, "--remove-drift", "--top", 2)
        assert {row["id"] for row in report["top"]} == {5, 6}

    @pytest.mark.parametrize("changed", [20, 300])
    def test_independent_changes_are_no_drift(self, compare, changed):
        a = clean()
        b = a.copy()
        b[:changed] += clean(changed, seed=1) / 10
        b[3] += 1
        plain, without = compare(a, b), compare(a, b, "--remove-drift")
        assert plain["drift_share"] < 0.05
        assert without["top"][0]["distance"] == pytest.approx(plain["top"][0]["distance"], 0.02)
