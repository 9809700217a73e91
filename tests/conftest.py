import gc
import importlib
import os
import shutil
import signal
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock
from hypothesis import settings

from nmt.cli.train import run_job
from nmt.experiments.supervisor import Supervisor
from tests.support import IN_FULL, ROOT, STARTED, call, reversal_pairs, train, write_pairs

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
yaml.SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # for OmegaConf, which reads conf/ for every command

# One thread here and in every child: tiny models gain nothing from more, and sums then round alike everywhere.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every child would compile the package again
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests/quick_start"), os.getenv("PYTHONPATH")]))


def pytest_collection_finish():
    gc.freeze()  # or every collection would search all that the libraries have imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NMT_LEASE_DIR", str(tmp_path / "leases"))
    monkeypatch.delenv("NMT_PLUGINS", raising=False)
    yield
    while STARTED:  # a sweep's jobs have groups of their own, and stop when their sweep dies
        with STARTED.pop() as process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def mine(monkeypatch):
    """Writes the user's mine.py, and forgets it after the test."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within the same second must count

    def write(*code):
        Path("mine.py").write_text("\n\n".join(map(textwrap.dedent, code)), encoding="utf-8")
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()

    yield write
    for name in ("mine", "helper"):
        sys.modules.pop(name, None)


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory):
    """Trains a run once for all of pytest's workers. Tests must not change it."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "shared"
    folder.mkdir(exist_ok=True)

    def run(name, *overrides):
        with FileLock(folder / "lock"):
            if not (folder / "pairs.tsv").exists():
                write_pairs(folder / "pairs.tsv", reversal_pairs(600))
            if not (folder / name / "metrics.json").exists():
                train(folder / name, folder / "pairs.tsv", *overrides)
        return folder / name

    return run


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("corpus") / "pairs.tsv", reversal_pairs(200))


@pytest.fixture(scope="session")
def trained(shared_run):
    """A finished run that has learnt most of the toy task."""
    return shared_run("run", "trainer.max_epochs=4", *IN_FULL)


@pytest.fixture(scope="session")
def barely_trained(shared_run):
    """On the same split, with the same tokenizers."""
    return shared_run("barely", "trainer.max_epochs=1", "model=luong", *IN_FULL)


@pytest.fixture(scope="session")
def both_ways(shared_run):
    """With subwords, tags and the lexical shortcut."""
    languages = "data.source_lang=hch", "data.target_lang=tar", "data.columns=[0,1]", "data.both_ways=true"
    recipe = "experiment=fast", "tokenizer.vocab_size=320", "model.lexical=true", "model.dropout=0"
    return shared_run("both", *languages, *recipe, "data.batch_tokens=300", "trainer.max_steps=200")


@pytest.fixture(scope="session")
def exported(both_ways):
    folder = both_ways.with_name("exported")
    with FileLock(f"{folder}.lock"):
        assert folder.exists() or call("export", both_ways, folder, "--precision", "fp32", "--no-page").code == 0
    return folder


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    """Which spares their imports. Gives the jobs, in the order in which they started."""
    started = []

    def carry_out(_, jobs):
        for each in jobs:
            started.append(each)
            run_job(each)

    monkeypatch.setattr(Supervisor, "_carry_out", carry_out)
    return started


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not (path or os.environ.get("CI")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright  # only now, so that the other tests run without it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """With no network. An error, or a request for anything but a file, fails the test."""
    page, trouble = browser.new_page(offline=True), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or trouble.append(request.url)
    )
    yield page
    page.close()
    assert not trouble
