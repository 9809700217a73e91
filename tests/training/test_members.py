"""members=N"""

import signal
from pathlib import Path

import pytest
import torch

from nmt import InputError, Translator, load_config
from nmt.experiments.entries import result_folders
from nmt.experiments.runs import RunFolder
from nmt.inference.checkpoint import load_checkpoint
from nmt.training import TranslationModule, members
from tests.support import assert_same_weights, call, finish, lines_of, read_json, start, tiny, train, wait_for

SETTINGS = "members=2", "trainer.max_epochs=2", "model=luong"


@pytest.fixture(scope="module")
def ensemble(shared_run):
    return shared_run("ensemble", *SETTINGS)


def test_each_member_is_the_run_that_its_seed_gives_and_all_translate_as_one(ensemble):
    corpus = ensemble.with_name("pairs.tsv")
    for name, seed in (("first", 42), ("second", 1_000_045)):
        train(name, corpus, *SETTINGS, "members=1", f"seed={seed}")
    stored = [member.weights for member in load_checkpoint(ensemble).members]
    torch.testing.assert_close(stored, [load_checkpoint(name).weights for name in ("first", "second")], rtol=0, atol=0)

    together = Translator.load(["first", "second"])
    for split, folder in (("val", "validation"), ("test", "test")):
        sources, written = (lines_of(ensemble / folder / f"{name}.txt") for name in ("sources", "hypotheses"))
        assert written == together.translate(sources) == Translator.load(ensemble).translate(sources)
        assert written != Translator.load("first").translate(sources)
        assert call("evaluate", f"checkpoint={ensemble}", f"split={split}", f"hydra.run.dir={split}").code == 0
        tag = f"{split}/chrf"
        assert read_json(ensemble / "metrics.json")[tag] == pytest.approx(read_json(f"{split}/metrics.json")[tag])
    assert Translator.load(ensemble).translate_n_best(sources[:1])[0][0].confidence is not None
    assert list(result_folders(ensemble)) == [ensemble]
    torch.testing.assert_close(TranslationModule.load_from_checkpoint(ensemble).model.state_dict(), stored[0])


def test_an_export_holds_all_members(ensemble):
    assert call("export", ensemble, "export", "--precision", "fp32", "--no-page").code == 0
    sources = lines_of(ensemble / "test/sources.txt")
    ours, expected = (Translator.load(x).translate_n_best(sources, beam_size=3) for x in ("export", ensemble))
    assert [x.log_probability for (x,) in ours] == pytest.approx([x.log_probability for (x,) in expected], abs=1e-4)


@pytest.mark.heavy
def test_a_run_that_loses_a_member_says_so_and_resumes_to_the_same_ensemble(ensemble, tmp_path):
    corpus = ensemble.with_name("pairs.tsv")
    process = start("train", f"data.path={corpus}", "hydra.run.dir=run", *tiny(*SETTINGS))
    (child,) = wait_for(members.psutil.Process(process.pid).children)
    child.send_signal(signal.SIGKILL)
    result = finish(process)
    assert result.code == 1 and "Member 2 has failed: killed by SIGKILL" in result.out
    assert call("train", "resume=run").code == 0
    for folder in ("", "members/2"):
        assert_same_weights(*(Path(run, folder, "checkpoints/last.ckpt") for run in ("run", ensemble)))
    assert read_json("run/metrics.json")["test/chrf"] == read_json(ensemble / "metrics.json")["test/chrf"]

    assert call("train", "resume=run", "trainer.max_epochs=3").code == 0
    assert load_checkpoint(RunFolder(tmp_path / "run").member(2).last).epoch == 3
    assert len(load_checkpoint("run").members) == 2


@pytest.mark.heavy
def test_each_member_goes_on_from_its_own_parent(ensemble):
    train("run", ensemble.with_name("pairs.tsv"), *SETTINGS, f"init_from={ensemble}", "optimizer.lr=1e-12")
    torch.testing.assert_close(*([x.weights for x in load_checkpoint(run).members] for run in ("run", ensemble)))


@pytest.mark.parametrize(
    "loads, gibibytes, override, expected",
    [
        ([0] * 8, 64, "seed=1", 4),
        ([0, 0], 64, "seed=1", 2),
        ([100, 100, 0, 5, 0], 64, "seed=1", 3),
        ([0] * 8, 5, "seed=1", 2),
        ([100, 100], 1, "seed=1", 1),
        ([0] * 8, 64, "trainer.devices=2", 1),
    ],
)
def test_auto_counts_the_idle_cores_and_the_memory(monkeypatch, loads, gibibytes, override, expected):
    monkeypatch.setattr(members, "_LIBRARY_THREADS", len(loads))
    monkeypatch.setattr(members, "available_cores", lambda: list(map(str, range(len(loads)))))
    monkeypatch.setattr(members, "free_memory", lambda: gibibytes * 2**30)
    monkeypatch.setattr(members.psutil, "cpu_percent", lambda **_: loads)
    assert members.members_that_fit(load_config("experiment=auto", "trainer.accelerator=cpu", override)) == expected


@pytest.mark.heavy
def test_auto_prints_and_stores_its_choice_and_leaves_a_sweep_its_cores(corpus, monkeypatch, jobs_in_this_process):
    monkeypatch.setattr("nmt.training.starting.members_that_fit", lambda _: 2)
    settings = "experiment=auto", "trainer.max_steps=1", "test=false", "search.beam_size=1", "search.max_length=2"
    assert "members=2" in train("run", corpus, *settings).out
    assert RunFolder(Path("run")).config()["members"] == 2
    assert call("train", "-m", f"data.path={corpus}", *tiny(*settings)).code == 0
    assert jobs_in_this_process[0].folder.config()["members"] == 1


def test_members_cannot_have_several_ranks():
    with pytest.raises(InputError, match="trainer.devices=1"):
        load_config("members=2", "trainer.devices=2")


def test_a_new_run_does_not_take_up_the_members_of_one_that_never_saved():
    (stale := RunFolder(Path("run")).member(2).last).parent.mkdir(parents=True)
    stale.touch()
    with RunFolder(Path("run")).claim(resuming=True):
        assert stale.exists()
    with RunFolder(Path("run")).claim(resuming=False):
        assert not stale.exists()
