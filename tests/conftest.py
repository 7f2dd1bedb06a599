import gc
import os
import signal
from pathlib import Path

import pytest

from tests import support

# The longest files start first, so that no worker is left alone with one at the end.
_LONGEST_FILES = (
    "test_every_command",
    "test_guides",
    "test_properties",
    "test_fuzz",
    "test_verify",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in _LONGEST_FILES)
    # The collector would walk the millions of objects of torch and transformers again and again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test names: an archive holds the time, and workers must agree on names."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """One cache for the whole run, away from the user's, and none of the user's settings."""
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMBCLI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # No test may ask a cloud machine for its credentials.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # PYTHONUNBUFFERED would hide what happens when a pipe closes at the final flush.
        for name in ("PYTHONUNBUFFERED", "COLUMNS", "LINES", "NO_COLOR", "EMBCLI_CACHE_SIZE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty cache for this test alone."""
    monkeypatch.setenv("EMBCLI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def write(tmp_path):
    """`write(name, text or bytes)` makes a file and returns its path."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def public():
    """The folder of files that other projects wrote."""
    folder = os.environ.get("EMBCLI_TEST_DATA")
    if not folder:
        pytest.skip("EMBCLI_TEST_DATA does not name a folder of public test files")
    return Path(folder)


@pytest.fixture(scope="session")
def hub_model():
    """`hub_model(name)` puts a model in the Hugging Face cache and returns its folder."""
    return support.fetch_model
