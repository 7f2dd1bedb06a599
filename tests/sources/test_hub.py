import os
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import embcli
from embcli.sources.remote import download
from tests import tiny_models
from tests.hub_server import TOKEN, Hub
from tests.support import imported_by, run, same_bits, spawn
from tests.tiny_models import as_json, model_files, sharded, values, write_folder

SOURCE = "hf:org/model"
TABLE = values(4000, 256)
FILES = model_files(TABLE)
REAL_DELAYS = download.RETRY_DELAYS


@pytest.fixture
def hub(empty_hub):
    empty_hub.push(FILES)
    return empty_hub


def put_in_hf_cache(files, commit=f"{1:040x}", root=None):
    root = root or Path(os.environ["HF_HOME"], "hub")
    folder = Path(root) / "models--org--model"
    write_folder(folder, {"refs/main": commit.encode()})
    write_folder(folder / "snapshots" / commit, files)
    return folder


def row(*items, source=SOURCE):
    return run("lookup", source, *items, "--format", "json").ok().json()[0]["vector"]


def test_a_lookup_fetches_the_header_and_one_row(hub):
    assert same_bits(row("w3999"), TABLE[3999])
    assert hub.sent < len(FILES["tokenizer.json"]) + 68_000
    assert len(hub.requests) == 6


def test_a_second_lookup_asks_only_for_the_commit_and_works_offline(hub, monkeypatch):
    row("w3999")
    hub.requests.clear()
    assert same_bits(row("w3999"), TABLE[3999])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert same_bits(row("w3999"), TABLE[3999])
    run("lookup", SOURCE, "w3000").fails("HF_HUB_OFFLINE")
    assert [request.path for request in hub.requests] == ["/api/models/org/model/revision/main"]


def test_a_scan_fetches_one_tensor_and_later_lookups_use_it(hub, monkeypatch):
    assert same_bits(embcli.open_table(SOURCE).matrix.to_array(), TABLE)
    assert TABLE.nbytes < hub.sent < TABLE.nbytes + 200_000
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert same_bits(row("w1234"), TABLE[1234])


def test_many_lookups_turn_into_one_fetch(hub):
    table = embcli.open_table(SOURCE)
    assert all(same_bits(table.lookup(index), TABLE[index]) for index in range(0, 4000, 20))
    assert len(hub.requests) < 40


def test_a_long_header_is_read_in_blocks(hub):
    many = {f"model.layers.{index}.a_long_name.weight": values(1) for index in range(3000)}
    hub.push({**FILES, "model.safetensors": tiny_models.save({**many, tiny_models.TABLE: TABLE})})
    assert same_bits(row("w3999"), TABLE[3999])
    assert hub.sent < 700_000


def test_no_cache_keeps_nothing(hub, cache_dir):
    assert same_bits(row("w5", "--no-cache"), TABLE[5])
    assert not cache_dir.exists()


def test_a_damaged_cache_is_fetched_again(hub, cache_dir):
    embcli.open_table(SOURCE).matrix.to_array()
    for entry in cache_dir.iterdir():
        entry.write_bytes(b"\0" * 40 + entry.read_bytes()[40:])
    assert same_bits(row("w0"), TABLE[0])


def test_reads_stay_at_one_commit_and_the_next_call_sees_the_new_one(hub):
    hub.after_listing = lambda: hub.push(model_files(TABLE + 1))
    assert same_bits(row("w9"), TABLE[9])
    assert embcli.open_source(SOURCE).folder.for_transformers() == ("org/model", f"{2:040x}")
    assert same_bits(row("w9"), TABLE[9] + 1)
    assert same_bits(row("w9", source=f"{SOURCE}@{1:040x}"), TABLE[9])


def test_a_revision_may_hold_slashes(hub):
    hub.push(model_files(TABLE * 2), "refs/pr/1")
    assert same_bits(row("w9", source=f"{SOURCE}@refs/pr/1"), TABLE[9] * 2)


def test_only_the_shard_with_the_table_is_touched(hub):
    shards = {
        "a.safetensors": {"model.mlp.weight": TABLE},
        "b.safetensors": {tiny_models.TABLE: TABLE},
    }
    hub.push(sharded(FILES, shards))
    assert same_bits(row("w9"), TABLE[9])
    assert not [request for request in hub.requests if "a.safetensors" in request.path]


def test_a_mirror_with_no_listing_is_asked_for_the_usual_files(hub, monkeypatch):
    hub.has_listing = False
    assert same_bits(row("w3999"), TABLE[3999])
    assert hub.sent < len(FILES["tokenizer.json"]) + 68_000
    unpinned = [request.path for request in hub.requests if f"{1:040x}" not in request.path]
    assert unpinned[1:] == ["/org/model/resolve/main/config.json"]

    hub.push(sharded(FILES, {"a.safetensors": {tiny_models.TABLE: TABLE + 1}}))
    assert same_bits(row("w3999"), TABLE[3999] + 1)
    assert same_bits(row("9", source=f"{SOURCE}/a.safetensors"), TABLE[9] + 1)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert same_bits(row("w3999"), TABLE[3999] + 1)


@pytest.mark.parametrize("siblings", [None, slice(0), slice(1)])
def test_files_are_listed_by_the_paged_tree(hub, siblings):
    files = {**{f"notes/{n}.md": b"." for n in range(25)}, **FILES}
    files["odd name.safetensors"] = files.pop("model.safetensors")
    hub.push(files)
    hub.siblings = siblings
    assert same_bits(row("w3999"), TABLE[3999])
    assert sum("/tree/" in request.path for request in hub.requests) == 3


@pytest.mark.parametrize(
    "fault",
    [{"api_status": status} for status in (200, 403, 429, 500, 503)]
    + [{"has_tree": False}, {"has_tree": False, "siblings": None}],
)
def test_files_are_fetched_while_the_api_fails(hub, fault):
    vars(hub).update(fault)
    assert same_bits(row("w3999"), TABLE[3999])


def test_a_failing_api_is_named_if_the_files_cannot_be_guessed(hub):
    hub.push({"odd name.safetensors": FILES["model.safetensors"]})
    hub.api_status = 503
    run("lookup", SOURCE, "1").fails("HTTP 503")


def test_a_mirror_with_no_listing_names_a_missing_or_gated_model(hub):
    hub.has_listing, hub.token = False, "hf_another"
    run("lookup", SOURCE, "1").fails(f"{SOURCE} is gated")
    hub.token = None
    hub.push({"README.md": b"nothing here"})
    run("lookup", SOURCE, "1").fails(f"{SOURCE} was not found", "HTTP 404")


def test_torch_weights_are_downloaded_once_with_a_note(hub):
    weights = tiny_models.torch_bytes({tiny_models.TABLE: torch.from_numpy(TABLE)})
    hub.push({"config.json": FILES["config.json"], "pytorch_model.bin": weights})
    hub.faults = ["cut", "ignore range"]
    assert "downloading all of pytorch_model.bin" in run("lookup", SOURCE, "7").ok().err
    hub.sent = 0
    assert same_bits(row("3999"), TABLE[3999])
    assert hub.sent < 1000


def test_a_vocabulary_needs_no_weights(hub):
    assert embcli.open_table("random:4000", vocab=SOURCE).vocab.token(12) == "w12"
    assert not [request for request in hub.requests if "safetensors" in request.path]


def test_a_cached_model_needs_neither_the_network_nor_the_client(hub):
    put_in_hf_cache(FILES)
    assert same_bits(row("w9"), TABLE[9])
    heavy = {"huggingface_hub", "torch", "transformers", "tokenizers"}
    assert not heavy & imported_by("lookup", SOURCE, "w9")
    assert hub.requests == []


def test_hf_hub_cache_overrides_hf_home(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "elsewhere"))
    put_in_hf_cache(model_files(TABLE + 5), root=tmp_path / "elsewhere")
    assert same_bits(row("w9"), TABLE[9] + 5)


@pytest.mark.parametrize("lacking", FILES)
@pytest.mark.parametrize("has_listing", [False, True])
def test_a_partly_cached_model_is_completed(hub, lacking, has_listing):
    folder = put_in_hf_cache({name: data for name, data in FILES.items() if name != lacking})
    if has_listing:
        tree = {"format_version": 1, "files": dict.fromkeys(FILES, 0)}
        write_folder(folder, {f"trees/{1:040x}.json": as_json(tree)})
    table = embcli.open_table(SOURCE)
    assert same_bits(table.lookup("w3999"), TABLE[3999])
    assert table.contents.config["vocab_size"] == 4000
    fetched = {
        request.path.rpartition("/")[2] for request in hub.requests if "resolve" in request.path
    }
    assert fetched == {lacking}


def test_an_edit_of_a_cached_model_has_the_files_that_the_cache_lacks(hub, tmp_path):
    put_in_hf_cache(FILES, hub.push({**FILES, "chat_template.jinja": b"{{ messages }}"}))
    run("edit", SOURCE, "--add", "zz", "-o", tmp_path / "edited").ok()
    assert (tmp_path / "edited/chat_template.jinja").read_bytes() == b"{{ messages }}"


def test_a_shard_that_the_cache_lacks_is_read_remotely(hub):
    files = sharded(FILES, {"a.safetensors": {tiny_models.TABLE: TABLE}})
    put_in_hf_cache(
        {name: files[name] for name in files if name != "a.safetensors"}, hub.push(files)
    )
    assert same_bits(row("w3999"), TABLE[3999])


def test_offline_a_partly_cached_model_says_so(hub, monkeypatch):
    put_in_hf_cache({name: FILES[name] for name in ("config.json", "model.safetensors")})
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "may lack files" in run("lookup", SOURCE, "9").ok().err
    run("lookup", "hf:org/other", "9").fails("not in the local caches", "HF_HUB_OFFLINE")
    assert hub.requests == []


@pytest.mark.parametrize("fault", ["hang up", "busy", "cut", "wrong range", "short range"])
def test_a_passing_fault_is_retried(hub, fault):
    hub.faults = [fault, fault, None, fault, fault]
    assert same_bits(row("w3999"), TABLE[3999])
    assert hub.faults == []


def test_a_scan_resumes_where_the_connection_dropped(hub):
    hub.faults = [None, *["cut"] * 6]
    assert same_bits(embcli.open_table(SOURCE).matrix.to_array(), TABLE)
    assert hub.sent < TABLE.nbytes + 200_000


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("hang up", "the connection failed"),
        ("busy", "HTTP 503"),
        ("wrong range", "the wrong range"),
        ("ignore range", "ignores range requests"),
    ],
)
@pytest.mark.parametrize("sound_requests", [0, 1])
def test_a_lasting_fault_is_an_error_and_spoils_no_cache(hub, fault, message, sound_requests):
    hub.faults = [None] * sound_requests + [fault] * 4
    run("lookup", SOURCE, "w3999").fails("model.safetensors", message)
    hub.faults = []
    assert same_bits(row("w3999"), TABLE[3999])


def test_when_the_hub_is_down_the_last_commit_seen_serves(hub):
    row("w3999")
    hub.close()
    result = run("lookup", SOURCE, "w3999").ok()
    assert "using the commit that was last seen" in result.err
    assert same_bits(np.float32(result.tsv()[1][4:]), TABLE[3999])
    run("lookup", "hf:org/other", "1").fails("cannot fetch hf:org/other from 127.0.0.1")


def test_a_missing_model_or_revision_is_named(hub):
    run("lookup", "hf:org/other", "1").fails("hf:org/other was not found", "HF_TOKEN")
    run("lookup", f"{SOURCE}@nope", "1").fails(f"{SOURCE}@nope has no such revision")


@pytest.mark.parametrize(
    "source", ["hf:", "hf:a/b/../c", "hf:../x", "hf:org/model@", "hf:org/model@../../x", "hf:a b/c"]
)
def test_a_malformed_name_makes_no_request(hub, source):
    run("lookup", source, "1").fails("does not name a Hugging Face model")
    assert hub.requests == []


def test_a_gated_model_opens_with_its_token_and_no_token_is_ever_shown(hub):
    hub.token = "hf_another"
    result = spawn("lookup", SOURCE, "w9", "--debug")
    assert result.code == 2
    assert "is gated" in result.err
    assert TOKEN not in result.err + result.out
    hub.token = TOKEN
    assert same_bits(row("w9"), TABLE[9])


def test_a_mistyped_token_is_not_shown(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}é")
    assert TOKEN not in run("lookup", SOURCE, "w9").fails("HF_TOKEN holds a character").err


def test_the_token_does_not_follow_a_redirect(hub):
    hub.weights_host = other = Hub()
    other.push(FILES)
    assert same_bits(row("w3999"), TABLE[3999])
    other.close()
    assert {request.authorization for request in hub.requests} == {f"Bearer {TOKEN}"}
    assert [request.authorization for request in other.requests] == [None, None]


def test_names_from_a_repository_never_become_paths(hub, tmp_path, cache_dir):
    hub.push({"../escape.safetensors": FILES["model.safetensors"]})
    run("lookup", SOURCE, "1").fails("holds no weights")
    hub.push(sharded(FILES, {"../escape.safetensors": {tiny_models.TABLE: TABLE}}))
    run("lookup", SOURCE, "1").fails("outside its folder")
    assert list(tmp_path.iterdir()) == [cache_dir]
    assert not [request for request in hub.requests if "escape" in request.path]


def test_one_of_several_files_of_weights_can_be_named(hub):
    second = model_files(TABLE + 1)["model.safetensors"]
    hub.push({"big.safetensors": FILES["model.safetensors"], "small.safetensors": second})
    run("lookup", f"{SOURCE}@main", "9").fails("several", f"{SOURCE}/big.safetensors@main")
    assert same_bits(row("9", source=f"{SOURCE}/small.safetensors@main"), TABLE[9] + 1)
    run("lookup", f"{SOURCE}/other.gguf", "9").fails("no such file")


def test_a_gguf_file_is_read_by_ranges(hub, tmp_path):
    table = np.tile(TABLE, 4)
    tiny_models.write_gguf(tmp_path / "m.gguf", table, [f"token-{n}" for n in range(4000)])
    hub.push({"m.gguf": (tmp_path / "m.gguf").read_bytes()})
    assert same_bits(row("token-3999"), table[3999])
    assert hub.sent < 150_000


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    asked = []
    clock = SimpleNamespace(sleep=asked.append, time=lambda: 0)
    monkeypatch.setattr(download, "time", clock)
    return asked


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        ((503, {"Retry-After": "40"}), 40),
        ((429, {"Retry-After": "Thu, 01 Jan 1970 00:01:00 GMT"}), 60),
        ((429, {"RateLimit": '"resolvers";r=0;t=55', "Retry-After": "3"}), 56),
    ],
)
def test_the_client_waits_as_long_as_the_hub_asks(hub, waits, fault, seconds):
    hub.faults = [fault]
    assert f"waiting {seconds} seconds" in run("lookup", SOURCE, "9").ok().err
    assert waits == [seconds]


def test_a_wait_of_hours_is_reported_and_not_sat_out(hub, waits):
    hub.faults = [(429, {"Retry-After": "7200"})]
    run("lookup", SOURCE, "9").fails("HTTP 429", "7,200 seconds")
    assert waits == []


def test_a_busy_hub_gets_half_a_minute_and_an_absent_one_three_seconds(hub, waits, monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAYS", REAL_DELAYS)
    hub.faults = ["busy"] * 6
    assert same_bits(row("w9"), TABLE[9])
    assert sum(waits) == 30
    waits.clear()
    hub.close()
    run("lookup", "hf:org/other", "9").fails("the connection failed")
    assert sum(waits) == 3


@pytest.mark.parametrize(
    ("status", "said", "expected"),
    [
        (401, "Invalid credentials in Authorization header", "HF_TOKEN is not valid"),
        (403, "Access to this resource is disabled.", "has been disabled"),
        (401, "Invalid username or password.", "was not found"),
    ],
)
def test_a_refusal_is_named_for_what_it_is(hub, status, said, expected):
    hub.refusal = (status, {"X-Error-Message": said})
    run("lookup", SOURCE, "9").fails(expected)


@pytest.mark.skipif(find_spec("socksio") is not None, reason="socksio is installed")
def test_a_socks_proxy_with_no_package_for_it_is_named(hub):
    proxy = {"ALL_PROXY": hub.url.replace("http", "socks5")}
    spawn("lookup", SOURCE, "9", env=proxy).fails("SOCKS proxy", "pip install socksio")
    assert hub.requests == []


def test_torch_files_other_than_bin_are_read_by_ranges_where_the_server_allows(hub):
    hub.push({"best.pt": tiny_models.torch_bytes({"weight": torch.from_numpy(TABLE)})})
    assert same_bits(row("3999"), TABLE[3999])
    assert hub.sent < 100_000
    hub.faults = ["ignore range"]
    assert "downloading all of best.pt" in run("lookup", SOURCE, "7", "--no-cache").ok().err


def test_a_file_on_the_hub_works_where_only_a_file_is_taken(hub):
    hub.push({**FILES, "tests/pairs.tsv": b"w1 w2 1\nw1 w3 2\nw2 w4 3\n"})
    run("evaluate", SOURCE, f"{SOURCE}/tests/pairs.tsv").ok()
    run("evaluate", SOURCE, f"{SOURCE}/tests").fails("is not a file")
