"""The manual's own commands and code, on a smaller model."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from nmt.data.presets import DEMO
from tests.support import IN_FULL, ROOT, TINY, blocks, call, finish, lines_of, start

SMALL = [*TINY, *IN_FULL, "trainer.max_epochs=1", "data.max_examples=200"]


@pytest.mark.filterwarnings("ignore")
def test_the_readmes_offline_commands_and_the_api_examples():
    Path("pairs.tsv").write_text("\n".join(lines_of(DEMO)[2:]), encoding="utf-8")
    commands = [shlex.split(part) for block in blocks("README.md", "bash") for part in re.split("&&|\n", block)]
    ours = [(Path(words[0]).name, words[1:]) for words in commands if words and "nmt-" in words[0]]
    assert {program for program, _ in ours} == {"nmt-train", "nmt-translate", "nmt-evaluate", "nmt-compare"}
    for program, arguments in ours:
        command = program.removeprefix("nmt-")
        if "-m" in arguments:  # the later overrides win, which leaves one job for each model
            result = finish(start(command, *arguments, *SMALL, "seed=1"))
        else:
            result = call(command, *arguments, *SMALL * (command == "train"))
        assert result.code == 0, (arguments, result)
    for block in blocks("docs/api.md", "python"):
        exec(block, {})
    assert Path("attention.png").exists() and Path("map.png").exists() and list(Path().rglob("report.html"))


def test_ci_runs_the_readmes_test_command():
    (command,) = (block for block in blocks("README.md", "bash") if "pytest" in block)
    assert command in (ROOT / ".ci/run").read_text()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_the_wheel_holds_everything_and_trains_outside_the_checkout():
    for name in ("nmt", "conf"):
        shutil.copytree(ROOT / name, f"source/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    files = [str(path.relative_to("source")) for path in Path("source").glob("*/**/*") if path.is_file()]
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd="source", check=True, capture_output=True)
    with zipfile.ZipFile(*Path().glob("*.whl")) as wheel:
        assert {re.sub("^conf/", "nmt/conf/", name) for name in files} <= set(wheel.namelist())
        wheel.extractall("site")
    result = finish(start("train", *SMALL, env={"PYTHONPATH": os.path.abspath("site")}))
    assert result.code == 0 and os.path.abspath("site/nmt/data") in result.out and "Warning" not in result.out
