"""The manual's own commands and code, on a smaller model."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from nmt.corpus.downloads import DEMO
from tests.documents.test_review import reviewed
from tests.support import ROOT, SMALL, blocks, call, example, finish, lines_of, read_json, run_commands, start, tiny


def test_the_walk_throughs_commands(jobs_in_this_process):
    assert len(run_commands("docs/walkthrough.md", "trainer.logger=false")) == 5
    assert "the baseline" in Path("evaluations/first/report.html").read_text() and Path("map.png").exists()


@pytest.mark.filterwarnings("ignore")
def test_the_readmes_offline_commands_and_the_api_examples(jobs_in_this_process):
    assert len(run_commands("README.md", "seed=1", "model=luong")) == 5
    for block in blocks("docs/api.md", "python"):
        exec(block, {})
    assert Path("attention.png").exists() and Path("map.png").exists() and list(Path().rglob("report.html"))


def test_the_way_from_a_plug_in_to_the_table(jobs_in_this_process, monkeypatch):
    Path("my_models.py").write_text(example("ConvGru"))
    monkeypatch.setenv("NMT_PLUGINS", "my_models.py")
    Path("long.tsv").write_text("\n".join(lines_of(DEMO)[-20:]))
    Path("other.txt").write_text("The cat.\n" * 20)
    assert run_commands("docs/sweeps.md", "seed=1", "trainer.logger=false") == {"train", "evaluate", "compare"}
    header, _, *rows = (line for line in lines_of("sweeps/idea/table.md") if line.startswith("|"))
    assert "long BLEU" in header and "test chrF" in header and Path("sweeps/size/data_size.pdf").exists()
    assert {row.split()[1] for row in rows} == {"model=bahdanau", "model=luong", "model=convgru", "other"}


def test_the_way_from_a_draft_to_a_better_model(monkeypatch):
    def with_a_reviewer(command, *arguments):
        if "--memory" in arguments:
            reviewed("sheet.xlsx", {"Correction": "A zebra sleeps."})
        return call(command, *arguments)

    monkeypatch.setattr("tests.support.call", with_a_reviewer)
    Path("letter.txt").write_text("Una zebra dorme. Il cane vede una sedia.\n")
    assert run_commands("docs/review.md") == {"train", "translate", "evaluate"}
    assert Path("finished.txt").read_text().startswith("A zebra sleeps. ")
    assert read_json("runs/second/metrics.json")["data/extra/reviewed/pairs"] == 1
    assert lines_of("runs/first/test/sources.txt") == lines_of("runs/second/test/sources.txt")


def test_ci_runs_the_readmes_test_command():
    (command,) = (block for block in blocks("README.md", "bash") if "pytest" in block)
    assert command in (ROOT / ".ci/run").read_text()


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text("utf-8")):
            assert (linked := page.parent / (target or page.name)).exists(), (page, target)
            if anchor and linked.suffix == ".md":
                headings = re.findall("^#+ (.*)", linked.read_text("utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], (page, anchor)


@pytest.mark.heavy
def test_the_wheel_holds_everything_and_trains_outside_the_checkout():
    for name in ("nmt", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / name, f"source/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    files = [str(path.relative_to("source")) for path in Path("source").glob("*/**/*") if path.is_file()]
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd="source", check=True, capture_output=True)
    with zipfile.ZipFile(*Path().glob("*.whl")) as wheel:
        assert {re.sub("^conf/", "nmt/conf/", name) for name in files} <= set(wheel.namelist())
        wheel.extractall("site")
    result = finish(start("train", *tiny(*SMALL), env={"PYTHONPATH": os.path.abspath("site")}))
    assert result.code == 0 and os.path.abspath("site/nmt/corpus") in result.out and "Warning" not in result.out
