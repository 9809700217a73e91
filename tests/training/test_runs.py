import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nmt import Translator
from nmt.experiments.runs import RunFolder
from nmt.training import TranslationModule
from tests import support
from tests.support import TINY, assert_same_weights, call, finish, read_json, start, train, wait_for, weights_of

BEST, LAST = "checkpoints/best.ckpt", "checkpoints/last.ckpt"
# Everything that has state to restore.
STATEFUL = [
    *("tokenizer=subword", "tokenizer.dropout=0.1", "optimizer.average=0.9", "trainer.accumulate_grad_batches=2"),
    *("schedule.name=plateau", "schedule.patience=1", "trainer.log_every_n_steps=1", "data.batch_size=15"),
    *("optimizer.name=muon", "trainer.logger=true"),
]


def events(folder):
    return EventAccumulator(str(folder), {"scalars": 0, "images": 0, "tensors": 0}).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in events(folder).Scalars(tag)]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("uninterrupted")
    train(folder, corpus, *STATEFUL, "trainer.max_epochs=3")
    return folder


def resume(*overrides):
    time.sleep(1)  # TensorBoard orders event files by their names, which hold whole seconds
    assert call("train", *overrides).code == 0


def assert_ends_like(folder, expected):
    assert_same_weights(Path(folder, LAST), expected / LAST)
    assert curve(folder, "train/loss") == curve(expected, "train/loss")
    # A run that ends at max_steps validates there as well, and those weights may stay its best.
    bleus = curve(folder, "val/bleu")
    assert [point for point in bleus if point[0] != 8] == curve(expected, "val/bleu")
    best_step, _ = max(bleus, key=lambda point: point[1])
    assert torch.load(Path(folder, BEST))["global_step"] == best_step
    if best_step != 8:
        assert_same_weights(Path(folder, BEST), expected / BEST)


def test_a_run_leaves_its_folder_and_its_curves(trained):
    for name in (BEST, LAST, "train.log", "config.yaml", "versions.json", "validation/hypotheses.txt"):
        assert (trained / name).stat().st_size
    metrics, logged = read_json(trained / "metrics.json"), events(trained).Tags()
    assert sum(metrics[f"data/{name}_pairs"] for name in ("train", "val", "test")) == 600
    assert metrics["data/test_pairs"] == len(support.lines_of(trained / "test/hypotheses.txt"))
    assert {tag for tag, value in metrics.items() if not isinstance(value, str)} <= set(logged["scalars"])
    assert {"train/lr", "train/teacher_forcing_ratio", "train/grad_norm"} <= set(logged["scalars"])
    assert len(events(trained).Images("val/attention")) == 4 and "val/samples/text_summary" in logged["tensors"]
    bleus = [value for _, value in curve(trained, "val/bleu")]
    assert metrics["val/bleu"] == pytest.approx(max(bleus)) and metrics["best_epoch"] == bleus.index(max(bleus)) + 1


@pytest.mark.parametrize("stop, more", [("max_epochs=1", "max_epochs=3"), ("max_steps=8", "max_steps=-1")])
def test_a_moved_run_resumes_bit_for_bit(corpus, uninterrupted, stop, more):
    train("run", corpus, *STATEFUL, "trainer.max_epochs=3", f"trainer.{stop}")
    shutil.move("run", "moved")
    resume("resume=moved", f"trainer.{more}")
    assert_ends_like("moved", uninterrupted)
    assert not Path("runs").exists() or not list(Path("runs").iterdir())


@pytest.mark.parametrize("sent, code", [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signalled_run_resumes_bit_for_bit(corpus, uninterrupted, sent, code):
    settings = *STATEFUL, "trainer.max_epochs=3", "save_every_minutes=1e-9"
    process = start("train", *TINY, f"data.path={corpus}", "hydra.run.dir=run", *settings)
    wait_for(Path("run", LAST).exists)
    process.send_signal(sent)
    result = finish(process)
    assert result.code == code and "Traceback" not in result.out and "Warning" not in result.out
    assert "resume=run" in result.out
    assert RunFolder(Path("run")).state() == "interrupted"
    resume("resume=run")
    assert_ends_like("run", uninterrupted)


def test_a_run_keeps_its_pairs_and_refuses_another_corpus_or_setting(corpus, uninterrupted):
    shutil.copy(corpus, "pairs.tsv")
    train("run", "pairs.tsv", *STATEFUL, "trainer.max_epochs=1")
    Path("pairs.tsv").write_text(corpus.read_text().replace("ba", "za"))
    assert "pairs.tsv has changed" in call("train", "resume=run", "trainer.max_epochs=2").out
    Path("pairs.tsv").rename("edited.tsv")
    assert call("train", "resume=run", "trainer.max_epochs=3").code == 0
    assert_same_weights(Path("run", LAST), uninterrupted / LAST)
    assert read_json("run/metrics.json").keys() == read_json(uninterrupted / "metrics.json").keys()
    error = call("train", "resume=run", "data.path=edited.tsv").error
    assert "corpus has changed" in error and "init_from=run/checkpoints/last.ckpt" in error
    assert "optimizer.lr cannot change" in call("train", "resume=run", "optimizer.lr=1").error
    assert RunFolder(Path("run")).state() == "finished"
    assert call("train", "resume=run", f"data.path={corpus}").code == 0
    Path("run", LAST).unlink()
    assert "init_from=" in call("train", "resume=run").error


def test_a_worse_model_never_replaces_the_best(trained, monkeypatch):
    shutil.copytree(trained, "run")
    step = TranslationModule.training_step
    monkeypatch.setattr(TranslationModule, "training_step", lambda self, batch, index: -step(self, batch, index))
    assert call("train", "resume=run", "trainer.max_epochs=5").code == 0
    assert Path("run", BEST).read_bytes() == (trained / BEST).read_bytes()
    assert read_json("run/metrics.json")["val/bleu"] == read_json(trained / "metrics.json")["val/bleu"]


def test_a_non_finite_loss_stops_the_run_and_keeps_its_checkpoints(trained, monkeypatch):
    shutil.copytree(trained, "run")
    step = TranslationModule.training_step
    monkeypatch.setattr(TranslationModule, "training_step", lambda self, batch, index: step(self, batch, index) / 0)
    assert "non-finite" in call("train", "resume=run", "trainer.max_epochs=5", "save_every_minutes=1e-9").error
    assert_same_weights(Path("run", LAST), trained / LAST)
    assert RunFolder(Path("run")).state() == "failed"


def test_a_new_run_never_overwrites_an_old_one_or_joins_a_live_one(trained):
    shutil.copytree(trained, "run")
    assert "already holds a run" in call("train", "hydra.run.dir=run").error
    assert all(Path("run", name).read_bytes() == (trained / name).read_bytes() for name in ("config.yaml", "train.log"))
    with RunFolder(Path("run")).claim(resuming=True):
        assert "Another run" in call("train", "resume=run").error


def test_a_full_disk_is_reported_and_damages_nothing(trained):
    shutil.copytree(trained, "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((trained / LAST).stat().st_size - 1000, limits[1]))
    try:
        result = call("train", "resume=run", "trainer.max_epochs=5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write" in result.error and "last.ckpt" in result.error
    assert_same_weights(Path("run", LAST), trained / LAST)
    assert sorted(os.listdir("run/checkpoints")) == ["best.ckpt", "last.ckpt"]


def test_a_folder_that_cannot_be_written_is_reported(corpus):
    Path("run").mkdir()
    Path("run/checkpoints").touch()  # permissions would not stop root
    assert "Cannot write" in call("train", *TINY, f"data.path={corpus}", "hydra.run.dir=run").error


def test_a_kill_in_the_middle_of_a_save_leaves_the_old_file():
    Path("file").write_bytes(b"old")
    script = """import os, pathlib, nmt.storage
with nmt.storage.replacing(pathlib.Path("file")) as file:
    file.write(b"half"), file.flush(), os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert Path("file").read_bytes() == b"old"


@pytest.mark.parametrize(
    "stop",
    ["trainer.max_steps=2 trainer.limit_val_batches=0", "+trainer.fast_dev_run=true"],
)
def test_the_shortest_runs_leave_a_usable_best_checkpoint(corpus, stop):
    train("run", corpus, *stop.split())
    assert Translator.load("run").translate(["ba ca"])[0]


def test_epochs_count_towards_the_limit_that_comes_first(corpus):
    train("run", corpus, "trainer.max_epochs=40", "trainer.max_steps=6", "data.batch_size=40")
    log = Path("run/train.log").read_text()
    assert "epoch 1/1.5 " in log and "epoch 1.5/1.5 " in log


@pytest.mark.parametrize(
    "settings",
    ["model=bahdanau", "model=luong model.cell=gru", "experiment=best", "experiment=transformer data.batch_tokens=200"],
)
def test_bf16_trains_and_evaluates_to_the_same_score(corpus, settings):
    train("run", corpus, *settings.split(), "trainer.precision=bf16-mixed", "trainer.max_epochs=2")
    assert call("evaluate", "checkpoint=run", "split=val", "search.beam_size=1", "hydra.run.dir=out").code == 0
    run, again = read_json("run/metrics.json"), read_json("out/metrics.json")
    assert run["val/chrf"] == again["val/chrf"] > 0
    assert run["val/perplexity"] == pytest.approx(again["val/perplexity"], rel=1e-5)


def test_fine_tuning_starts_from_the_weights_and_tokenizers(trained):
    support.write_pairs(Path("new.tsv"), [(f"{a} zork", b) for a, b in support.reversal_pairs(50, seed=9)])
    settings = "model=luong", "optimizer.lr=1e-30", "trainer.max_epochs=1", "tokenizer.extend=false"
    train("run", "new.tsv", f"init_from={trained}", *settings)
    torch.testing.assert_close(weights_of(Path("run", BEST)), weights_of(trained / BEST))
    assert read_json("run/metrics.json")["data/source_vocab"] == 12
    assert call("train", "resume=run", "trainer.max_epochs=2").code == 0


def test_double_precision_averages_and_resumes_bit_for_bit(corpus):
    settings = "trainer.precision=64", "optimizer.average=0.9", "test=false"
    train("whole", corpus, *settings, "trainer.max_steps=4")
    train("run", corpus, *settings, "trainer.max_steps=2")
    assert call("train", "resume=run", "trainer.max_steps=4").code == 0
    assert_same_weights(Path("run", LAST), Path("whole", LAST))


def test_users_callbacks_and_loggers_work_and_nothing_stored_is_imported_or_written_to(corpus):
    own = (
        *("callbacks.top._target_=lightning.pytorch.callbacks.ModelCheckpoint", "+callbacks.top.monitor=val/chrf"),
        *("callbacks.top.dirpath=top", "loggers.csv._target_=lightning.pytorch.loggers.CSVLogger"),
        *("loggers.csv.save_dir=logs", "data.export=splits"),
    )
    train("run", corpus, *own, "trainer.max_epochs=1")
    header = next(Path("logs").rglob("metrics.csv")).read_text().splitlines()[0]
    assert {"train/loss", "val/bleu", "test/bleu"} <= set(header.split(","))
    assert Translator.load(*Path("top").iterdir()).translate(["ba"])[0]
    assert "'_target_'" not in repr(torch.load(Path("run", LAST))["nmt"])
    for name in ("top", "logs", "splits"):
        shutil.rmtree(name)
    error = call("train", "resume=run", "trainer.max_epochs=2", "data.export=splits").error
    assert "This run uses callbacks.top" in error and not any(map(os.path.exists, ("top", "logs", "splits")))
    assert "top" in RunFolder(Path("run")).config()["callbacks"]
    assert call("train", *shlex.split(error.partition("nmt-train ")[2])).code == 0
    assert len(read_json("run/status.json")["history"]) == 2
    assert all(map(os.path.exists, ("top", "logs", "splits")))
    shutil.rmtree("splits")
    assert call("train", "resume=run", "callbacks.top=null", "loggers.csv=null").code == 0
    assert not RunFolder(Path("run")).config()["callbacks"] and not Path("splits").exists()


def test_a_failed_write_of_the_event_file_gets_one_line(corpus):
    def limit_files():  # the first attention map does not fit
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    settings = *TINY, f"data.path={corpus}", "hydra.run.dir=run", *support.IN_FULL
    no_cache = {"PYTHONDONTWRITEBYTECODE": "1"}  # or Python would keep a module's bytecode cut off at that size
    result = finish(start("train", *settings, env=no_cache, preexec_fn=limit_files))
    assert result.code == 1 and "Traceback" not in result.out and "Error: Cannot write to " in result.out, result.out


def test_a_resumed_recipe_trains_on_to_its_new_limit_and_says_which_ended_it(corpus):
    result = train("run", corpus, "experiment=fast", "tokenizer.vocab_size=300", "trainer.max_steps=2", "test=false")
    assert "Reached trainer.max_steps=2" in result.out
    assert "Reached trainer.max_epochs=2" in call("train", "resume=run", "trainer.max_epochs=2").out
    assert read_json("run/status.json")["history"][-1]["epoch"] == 2
    assert "trainer.max_steps=2" not in read_json("run/status.json")["overrides"]


def test_a_trainer_argument_may_be_an_object_which_is_never_built_from_what_is_stored(corpus):
    profiler = "trainer.profiler._target_=lightning.pytorch.profilers.SimpleProfiler", "trainer.profiler.dirpath=times"
    train("run", corpus, *profiler, "trainer.profiler.filename=a", "trainer.max_steps=1", "test=false")
    assert list(Path("times").iterdir()) and "'_target_'" not in repr(torch.load(Path("run", LAST)))
    shutil.rmtree("times")
    result = call("train", "resume=run", "trainer.max_steps=2")
    assert "trainer.profiler.dirpath=times" in result.error and not Path("times").exists()


@pytest.mark.parametrize(
    ("usable_cores", "variable", "threads"),
    [(1, None, 1), (2, None, 1), (3, None, 2), (8, None, 3), (2, "OMP_NUM_THREADS", 3), (2, "SLURM_JOB_ID", 3)],
)
def test_training_leaves_a_core_to_other_programs(corpus, monkeypatch, usable_cores, variable, threads):
    monkeypatch.delenv("OMP_NUM_THREADS")
    if variable:
        monkeypatch.setenv(variable, "3")
    monkeypatch.setattr("nmt.training.members.available_cores", lambda: ["core"] * usable_cores)
    monkeypatch.setattr("nmt.training.members._LIBRARY_THREADS", 3)  # as torch would choose on three physical cores
    try:
        result = train("run", corpus, "trainer.max_steps=1", "trainer.limit_val_batches=1", "test=false")
    finally:
        torch.set_num_threads(1)
    assert f"on cpu ({threads} thread" in result.out


@pytest.mark.parametrize("settings", ["model=luong", "experiment=auto", "model=transformer model.encoder_layers=1"])
def test_a_runs_config_repeats_it_as_an_experiment(corpus, settings):
    train("run", corpus, *settings.split(), "trainer.max_steps=3", "search.beam_size=1", "test=false")
    result = call("train", "experiment=run/config.yaml", "hydra.run.dir=again")
    assert result.code == 0 and "has no effect" not in result.out, result.error
    assert_same_weights(Path("run", LAST), Path("again", LAST))
    assert RunFolder(Path("again")).config() == RunFolder(Path("run")).config()
