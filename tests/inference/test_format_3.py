"""Files that release 0.3 wrote. They must always work, so they are never written anew."""

import shutil
from pathlib import Path

import pytest

from nmt import Translator
from nmt.experiments.runs import RunFolder
from tests.inference.test_format_1 import CORPUS
from tests.support import call, read_json

STORED = Path(__file__).with_name("format-3")


@pytest.mark.parametrize("name", ["word.ckpt", "export"])
def test_it_still_translates_as_it_did(name):
    expected = read_json(STORED / "expected.json")
    assert Translator.load(STORED / name, device="cpu").translate(expected) == list(expected.values())


def test_a_transformer_scores_as_it_did_and_trains_on_as_it_would_have():
    shutil.copytree(STORED / "transformer", "run")
    expected, translator = read_json(STORED / "transformer.json"), Translator.load("run")
    sources, outputs = zip(*expected["translations"].items(), strict=True)
    assert translator.translate(sources) == list(outputs)
    assert translator.score(sources, outputs) == pytest.approx(expected["log_probabilities"], abs=1e-4)
    assert call("train", "resume=run", "trainer.max_steps=50", CORPUS).code == 0
    loss = read_json("run/status.json")["history"][-1]["val/loss"]
    assert loss == pytest.approx(expected["loss_after_50_steps"], abs=1e-3) and Path("run/splits.zip").exists()


def test_a_finished_sweep_under_auto_is_not_trained_again():
    shutil.copytree(STORED / "sweep", "sweep")
    (job,) = Path("sweep").iterdir()
    result = call("train", "-m", *RunFolder(job).status()["overrides"], "hydra.sweep.dir=sweep")
    assert result.code == 0 and "already finished" in result.out and "model.init=plain" in result.out
    assert [path for path in Path("sweep").iterdir() if path.is_dir()] == [job]
