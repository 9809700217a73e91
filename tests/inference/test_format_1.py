"""Files that the first release wrote. They must always work, so they are never written anew."""

import shutil
from pathlib import Path

import pytest
import torch

from nmt import Translator
from nmt.experiments.runs import RunFolder
from tests.support import assert_same_weights, call, read_json

FORMAT_1 = Path(__file__).with_name("format-1")
CORPUS = f"data.path={FORMAT_1 / 'pairs.tsv'}"


@pytest.mark.parametrize("name", ["word", "subword"])
def test_a_checkpoint_still_translates_as_it_did(name):
    expected = read_json(FORMAT_1 / "expected.json")[name]
    assert Translator.load(FORMAT_1 / f"{name}.ckpt", device="cpu").translate(expected) == list(expected.values())


def test_a_finished_run_still_resumes_and_ranks():
    shutil.copytree(FORMAT_1 / "run", "run")
    assert call("train", "resume=run", "trainer.max_epochs=2", CORPUS).code == 0
    assert [entry["epoch"] for entry in read_json("run/status.json")["history"]] == [1, 2]
    assert "finished" in call("compare", "run").out


@pytest.mark.parametrize("name", ["stopped", "killed"])  # by SIGTERM within an epoch; during the final validation
def test_a_stopped_run_resumes_to_its_end(name):
    shutil.copytree(FORMAT_1 / name, "run")
    Path("run/checkpoints/best.ckpt").unlink()  # so that only a validation of the resumed run can replace it
    result = call("train", "resume=run", CORPUS)
    assert result.code == 0 and "never validated" not in result.out
    assert torch.load("run/checkpoints/best.ckpt")["global_step"] > 11
    before, after = (torch.load(folder / "checkpoints/last.ckpt") for folder in (FORMAT_1 / name, Path("run")))
    states = [checkpoint["optimizer_states"][0]["state"].values() for checkpoint in (before, after)]
    steps = [max(state["step"] for state in of_each_weight) for of_each_weight in states]
    assert steps[1] - steps[0] == after["global_step"] - before["global_step"]  # the optimiser went on where it was
    if name == "killed":
        assert_same_weights("run/checkpoints/best.ckpt", FORMAT_1 / "unbroken/last.ckpt")


def test_a_finished_sweep_is_not_trained_again():
    shutil.copytree(FORMAT_1 / "sweep", "sweep")
    (job,) = Path("sweep").iterdir()
    result = call("train", "-m", *RunFolder(job).status()["overrides"], "hydra.sweep.dir=sweep")
    assert result.code == 0 and "[seed=1] already finished" in result.out
    assert [path for path in Path("sweep").iterdir() if path.is_dir()] == [job]


def test_the_command_that_reproduces_a_stored_run_has_its_releases_defaults():
    shutil.copytree(FORMAT_1 / "sweep", "sweep")
    (line,) = (line for line in call("compare", "sweep").out.splitlines() if line.startswith("Reproduce it:"))
    assert line.endswith(" data.split_by=pair model.init=plain model.scale_scores=False search.max_length_ratio=null")
