"""Sources on web servers and in S3. Every server is on loopback, and started by the test."""

import gzip
import pickle
import shutil
import ssl
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import embcli
from embcli.core.urls import shown_name
from tests import sparse_tables
from tests.hub_server import TOKEN
from tests.support import SAMPLES, imported_by, run, same_bits, save_table, spawn
from tests.tiny_models import model_files, save, values
from tests.web_server import WebServer

TABLE = values(4000, 256)
FILE = {"t.safetensors": save({"weight": TABLE})}
CHANGED = {"t.safetensors": save({"weight": TABLE + 1})}
SIGNED = "X-Amz-Signature=s3cr3t"


@pytest.fixture(params=["web", "s3"])
def server(request):
    return request.getfixturevalue(request.param)


def put_again(server, top, files):
    server.put(files) if isinstance(server, WebServer) else server.put(files, top)


def row(source, *arguments):
    return run("lookup", source, *arguments, "--format", "json").ok().json()[0]["vector"]


def test_a_lookup_moves_a_header_and_a_row_and_a_scan_moves_the_table_once(server):
    source = f"{server.put(FILE)}/t.safetensors"
    server.sent = 0
    assert same_bits(row(source, "3999"), TABLE[3999])
    assert server.sent < 70_000
    for _ in range(2):
        assert same_bits(embcli.open_table(source).matrix.to_array(), TABLE)
    assert server.sent < TABLE.nbytes + 210_000


def test_a_table_too_large_for_the_cache_is_scanned_as_it_arrives(server, monkeypatch, cache_dir):
    monkeypatch.setenv("EMBCLI_CACHE_SIZE", "1MB")
    monkeypatch.setattr("embcli.sources.remote.blobs._FEW_REQUESTS", 0)
    table = embcli.open_table(f"{server.put(FILE)}/t.safetensors")
    assert same_bits(table.matrix.to_array(), TABLE)
    assert not list(cache_dir.glob("remote-tensor*"))


@pytest.mark.skipif(sys.platform == "win32", reason="the files would not be sparse")
def test_a_row_of_a_gigabyte_moves_little(server, tmp_path):
    folder = tmp_path / "sparse"
    rows = sparse_tables.write_distributed(folder, sparse_tables.rows_in(1), 8)
    sparse_tables.write_safetensors(folder / "t.safetensors", rows)
    sparse_tables.write_torch(folder / "t.pt", rows)
    files = {path.name: path for path in folder.iterdir()}
    top = server.put(files | {".metadata": files[".metadata"].read_bytes()})
    for name in ("t.safetensors", "t.pt", ""):
        server.sent = 0
        assert same_bits(row(f"{top}/{name}", rows - 1), sparse_tables.LAST_ROW)
        assert server.sent < 200_000


@pytest.mark.skipif(sys.platform == "win32", reason="the files would not be sparse")
def test_a_lookup_asks_for_one_shard_of_many_and_a_missing_one_is_named(web, tmp_path):
    rows = sparse_tables.write_distributed(tmp_path / "many", 4000, 40)
    top = web.put({path.name: path for path in (tmp_path / "many").iterdir()})
    del web.files["/top/__20_0.distcp"]
    assert same_bits(row(f"{top}/", rows - 1), sparse_tables.LAST_ROW)
    asked = {path for path, _ in web.requests if path.endswith(".distcp")}
    assert asked - {"/top/__0_0.distcp"} == {"/top/__39_0.distcp"}
    for command in (("lookup", f"{top}/", 2000), ("check", f"{top}/")):
        run(*command).fails("__20_0.distcp was not found")


def test_tokens_are_found_without_fetching_a_large_vocabulary(web, tmp_path):
    count = 300_000
    table = np.arange(count, dtype=np.float32)[:, None]
    path = save_table(tmp_path / "t.safetensors", table, [f"w{n}" for n in range(count)])
    source, wanted = f"{web.put({path.name: path})}/{path.name}", [299_999, 7, 123_456, 200_000]
    found = run("lookup", source, *(f"w{n}" for n in wanted), "--format", "json").ok().json()
    assert [line["vector"] for line in found] == [[n] for n in wanted]
    assert web.sent < 250_000


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_an_unknown_token_is_settled_without_fetching_a_large_vocabulary(web, tmp_path, suffix):
    tokens = [*(f"word{n}" for n in range(200_000)), "\N{LATIN SMALL LIGATURE FI}g"]
    table, path = np.arange(len(tokens), dtype=np.float32)[:, None], tmp_path / f"t{suffix}"
    embcli.convert(save_table(tmp_path / "first.safetensors", table, tokens), output=path)
    source = f"{web.put({path.name: path})}/{path.name}"
    run("lookup", source, "wrod123").fails("unknown token", "Did you mean 'word123'")
    assert row(source, "fig") == [200_000]
    assert web.sent < 1_000_000


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_row_of_parquet_that_convert_wrote_moves_one_small_group(web, tmp_path, dtype):
    table, path = values(60_000, 30).astype(dtype), tmp_path / "t.parquet"
    tokens = [f"{n * 2654435761 % 2**32:x}g" for n in range(len(table))]
    embcli.convert(save_table(tmp_path / "t.safetensors", table, tokens), output=path)
    source = f"{web.put({path.name: path})}/{path.name}"
    assert (dtype(row(source, 34_900)) == table[34_900]).all()
    assert web.sent < 1_600_000
    assert len(web.requests) < 9


def test_an_id_that_is_also_a_token_of_a_remote_frame_gets_its_warning(web, tmp_path):
    tokens, path = [str(n + 1) for n in range(60_000)], tmp_path / "t.parquet"
    embcli.convert(save_table(tmp_path / "t.safetensors", values(60_000, 1), tokens), output=path)
    assert "also a token" in run("lookup", f"{web.put({path.name: path})}/{path.name}", 7).ok().err


def test_a_new_version_is_never_answered_from_the_cache(server):
    top = server.put(FILE)
    assert same_bits(row(f"{top}/t.safetensors", "3999"), TABLE[3999])
    put_again(server, top, CHANGED)
    assert same_bits(row(f"{top}/t.safetensors", "3999"), TABLE[3999] + 1)


@pytest.mark.parametrize("new", [CHANGED, {"t.safetensors": b"short"}])
def test_an_object_that_changes_mid_read_is_an_error(server, new):
    top = server.put(FILE)
    table = embcli.open_table(f"{top}/t.safetensors")
    sent = pickle.dumps(table)
    assert same_bits(pickle.loads(sent).lookup(2000), TABLE[2000])
    put_again(server, top, new)
    for read in (lambda: table.lookup(3000), table.matrix.to_array):
        with pytest.raises(embcli.EmbcliError, match="changed while it was being read"):
            read()
    with pytest.raises(embcli.EmbcliError):
        pickle.loads(sent)


def test_a_file_that_is_opened_again_must_be_the_same_version(server):
    top = server.put(model_files(TABLE))
    folder = embcli.open_source(top, no_cache=True).folder
    put_again(server, top, model_files(TABLE + 1))
    with pytest.raises(embcli.EmbcliError, match="changed while it was being read"):
        folder.open("model.safetensors")


def test_a_url_works_wherever_a_file_is_taken(server, tmp_path):
    names = ("vectors.txt", "vocab.txt", "pairs.tsv", "shapes.png")
    top = server.put({name: (SAMPLES / name).read_bytes() for name in names} | {"ids": b"3 4"})
    for command in (
        "lookup random:119 5 --vocab {}/vocab.txt",
        "neighbors {}/vectors.txt king",
        "evaluate sample:vectors {}/pairs.tsv",
        "patches {}/shapes.png",
    ):
        here, there = (run(*command.format(place).split()).ok() for place in (SAMPLES, top))
        assert there.out.replace(top, str(SAMPLES)) == here.out


def test_a_large_text_file_or_archive_is_read_in_growing_blocks(server):
    table = np.round(values(20_000, 20), 3)
    text = "".join(f"w{n} {' '.join(map(str, line))}\n" for n, line in enumerate(table)).encode()
    top = server.put({"my vectors.txt": text, "v.gz": gzip.compress(text, 1)})
    for name in ("my vectors.txt", "v.gz"):
        assert same_bits(row(f"{top}/{name}", "w19999"), table[-1])
    server.sent = 0
    opened = embcli.open_table(f"{top}/my vectors.txt")
    assert server.sent < 70_000  # The index and the choice of dtype come from the cache.
    assert all(same_bits(opened.lookup(n), table[n]) for n in range(0, 20_000, 2500))


def test_what_is_missing_or_empty_is_named(server):
    top = server.put({"empty.txt": b""})
    run("lookup", f"{top}/absent.npy", "0").fails(f"{top}/absent.npy", "found" * ("http" in top))
    run("lookup", f"{top}/absent/", "0").fails("found no model's files")
    run("lookup", f"{top}/empty.txt", "0").fails("is empty")


def test_no_cache_keeps_nothing(server, cache_dir):
    assert same_bits(row(f"{server.put(FILE)}/t.safetensors", "3999", "--no-cache"), TABLE[3999])
    assert not cache_dir.exists()


def test_a_server_that_ignores_ranges_is_downloaded_from_once(web):
    web.has_ranges, source = False, f"{web.put(FILE)}/t.safetensors"
    assert "ignores range requests" in run("lookup", source, "3999").ok().err
    assert run("lookup", source, "3999").ok().err == ""
    assert same_bits(row(source, "3999"), TABLE[3999])


@pytest.mark.parametrize(
    ("habit", "most_bytes"),
    [
        ({"states_size": False}, 100_000),
        ({"states_size": False, "has_head": False}, TABLE.nbytes + 100_000),
        ({"block": 4096}, 100_000),
        ({"longest_range": 30_000}, 100_000),
        ({"weak_after": 1}, 100_000),
    ],
)
def test_what_http_allows_is_read_without_a_retry(web, monkeypatch, habit, most_bytes):
    monkeypatch.setattr("embcli.sources.remote.download.RETRY_DELAYS", ())
    vars(web).update(habit)
    top = web.put(FILE | model_files(TABLE[:5]))
    assert same_bits(row(f"{top}/t.safetensors", "3999"), TABLE[3999])
    assert web.sent < most_bytes
    assert same_bits(embcli.open_table(f"{top}/t.safetensors").matrix.to_array(), TABLE)
    assert same_bits(row(top, "w3"), TABLE[3])


def test_a_server_may_stop_serving_ranges(web):
    table = embcli.open_table(f"{web.put(FILE)}/t.safetensors")
    web.has_ranges = False
    assert same_bits(table.lookup(2000), TABLE[2000])


def test_a_server_that_states_no_version_is_never_cached(web, cache_dir):
    web.has_versions = False
    assert "no version" in run("lookup", f"{web.put(FILE)}/t.safetensors", "3999").ok().err
    assert not cache_dir.exists()


def test_files_that_differ_only_in_their_query_are_kept_apart(web, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.web_server.zlib", type("Weak", (), {"crc32": lambda data: 1}))
    for number, files in enumerate((FILE, CHANGED)):
        source = f"{web.put(files)}/t.safetensors?id={number}"
        assert same_bits(row(source, "3999"), TABLE[3999] + number)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:pass@host:8/a@b?sig=1@2", "https://host:8/a@b"),
        ("https://token@host/a", "https://host/a"),
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("https://me:a b?c#d@e@host/a#access_token=1", "https://host/a"),
        ("HTTP://[::1]:80/a@b?mail=a@b", "HTTP://[::1]:80/a@b"),
        ("s3://bucket/a#1?versionId=2", "s3://bucket/a#1"),
        ("a?b@c", "a?b@c"),
    ],
)
def test_how_a_name_is_shown(given, shown):
    assert shown_name(given) == shown


def test_an_expired_link_is_explained(web):
    web.required = "fresh"
    source = f"{web.put(FILE)}/t.safetensors?{SIGNED}"
    assert "s3cr3t" not in run("lookup", source, "0").fails("HTTP 403", "expired").err


def test_neither_the_hubs_token_nor_a_password_reaches_another_host(web, empty_hub):
    with closing(WebServer()) as other:
        other.put(FILE)
        web.redirect_to = other.url
        source = f"{web.url}/top/t.safetensors".replace("//", "//me:s3cr3t@")
        assert same_bits(row(source, "3999"), TABLE[3999])
    assert {authorization for _, authorization in other.requests} == {None}
    assert TOKEN not in str(web.requests)
    assert empty_hub.requests == []


def test_https_checks_the_certificate(tmp_path, monkeypatch, cache_dir):
    if not shutil.which("openssl"):
        pytest.skip("openssl, which makes the certificate, is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(WebServer(tls)) as server:
        source = f"{server.put(FILE)}/t.safetensors"
        run("lookup", source, "0").fails("is not trusted", "SSL_CERT_FILE")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert same_bits(row(source, "3999"), TABLE[3999])


def test_a_web_source_needs_neither_fsspec_nor_the_hubs_client(web):
    imported = imported_by("lookup", f"{web.put(FILE)}/t.safetensors", "0")
    assert not {"fsspec", "huggingface_hub", "torch"} & imported


def test_s3_uses_the_usual_credentials_and_never_shows_them(s3, empty_hub, cache_dir):
    top = s3.put(model_files(TABLE))
    s3.authorizations.clear()
    result = spawn("lookup", top, "w3999", "--debug").ok()
    assert same_bits(np.float32(result.tsv()[1][4:]), TABLE[3999])
    assert result.err == ""
    assert all("Credential=dummy-key/" in header for header in s3.authorizations)
    assert not any(b"dummy-" in entry.read_bytes() for entry in cache_dir.iterdir())
    with_login = top.replace("//", "//dummy-key:dummy/secret@")
    assert "secret@" not in run("lookup", with_login, "0").fails("AWS_ACCESS_KEY_ID").err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_a_forked_worker_reads_from_its_parents_table(s3):
    script = (
        "import embcli, os, sys; table = embcli.open_table(sys.argv[1])\n"
        "if not os.fork(): print(float(table.lookup(3000)[0]), flush=True); os._exit(0)\n"
        "os.wait(); print(float(table.lookup(3999)[0]))"
    )
    command = [sys.executable, "-c", script, f"{s3.put(FILE)}/t.safetensors"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    assert same_bits([*map(float, printed.split())], TABLE[[3000, 3999], 0])


def test_an_earlier_version_of_an_object(s3):
    top = s3.put({})
    bucket = top.split("/")[2]
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    s3.put(FILE, top)
    version = s3.client.head_object(Bucket=bucket, Key="top/t.safetensors")["VersionId"]
    s3.put(CHANGED, top)
    assert same_bits(row(f"{top}/t.safetensors?versionId={version}", "3999"), TABLE[3999])


def test_a_link_that_s3_signed(s3):
    bucket = s3.put(FILE).split("/")[2]
    link = s3.client.generate_presigned_url(
        "get_object", {"Bucket": bucket, "Key": "top/t.safetensors"}
    )
    assert same_bits(row(link, "3999"), TABLE[3999])
    assert "dummy-key" not in run("info", link, "--format", "json").ok().out


def test_without_credentials_only_a_public_object_opens(s3, monkeypatch):
    public, private = s3.put(FILE, ACL="public-read"), s3.put(FILE)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert same_bits(row(f"{public}/t.safetensors", "3999"), TABLE[3999])
    run("lookup", f"{private}/t.safetensors", "0").fails("no credentials were found", "AWS_PROFILE")


def test_a_store_that_is_unknown_or_not_installed_is_named(s3, monkeypatch):
    run("lookup", "nosuchstore://a/b", "0").fails("not a URL that embcli can read")
    run("lookup", "http://", "0").fails("not a valid URL")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    run("lookup", "s3://bucket/a", "0").fails("needs s3fs", "pip install")


def test_a_file_url_is_a_path(tmp_path):
    (tmp_path / "a b.safetensors").write_bytes(FILE["t.safetensors"])
    assert same_bits(row((tmp_path / "a b.safetensors").as_uri(), "7"), TABLE[7])
