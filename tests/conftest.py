import os

import pytest
import torch
from hypothesis import settings

from tests.support import reversal_pairs, train, write_pairs

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# One thread here and in every child: tiny models gain nothing from more, and sums then round alike everywhere.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NMT_LEASE_DIR", str(tmp_path / "leases"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("corpus") / "pairs.tsv", reversal_pairs(200))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run that has learnt most of the toy task. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained")
    train(folder / "run", write_pairs(folder / "pairs.tsv", reversal_pairs(600)), "trainer.max_epochs=4")
    return folder / "run"


@pytest.fixture(scope="session")
def barely_trained(trained):
    """On the same split, with the same tokenizers."""
    train(trained.parent / "barely", trained.parent / "pairs.tsv", "trainer.max_epochs=1", "model=luong")
    return trained.parent / "barely"
