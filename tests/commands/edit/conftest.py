import shutil
from functools import cache

import pytest

from tests.commands.edit import models


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """`saved(kind)` is the folder of a tiny model. Nothing may change it."""
    return cache(lambda kind: models.save(kind, tmp_path_factory.mktemp("model")))


@pytest.fixture
def copy_of(saved, tmp_path):
    """`copy_of(kind)` is a folder that a test may damage."""
    return lambda kind: shutil.copytree(saved(kind), tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def corpus(write):
    return write("corpus.txt", "\n".join(models.CORPUS))
