"""A run that dies at any of Lightning's hooks, and is resumed, ends as the unbroken run does."""

import inspect
import shutil
from pathlib import Path

import pytest
from lightning import Callback

from nmt.training import run
from tests.support import assert_same_weights, call, read_json, reversal_pairs, train, write_pairs

HOOKS = [name for name, _ in inspect.getmembers(Callback, inspect.isfunction) if name.startswith("on_")]
TIMINGS = ("seconds", "per_second")
ENDINGS = {
    "steps": "trainer.max_steps=6 optimizer.average=0.9 optimizer.name=muon schedule.name=linear",
    "interval": "trainer.max_steps=5 trainer.val_check_interval=2 trainer.accumulate_grad_batches=2 model=transformer "
    "model.encoder_layers=1 model.decoder_layers=1",
    "early": "trainer.max_epochs=9 trainer.val_check_interval=3 early_stopping.patience=1 optimizer.lr=1e-30",
}


def on_disk(folder):
    """What a resumed run starts from. status.json and the logs do not steer it."""
    files = [*Path(folder).glob("checkpoints/*"), *Path(folder).glob("validation/*"), *Path(folder).glob("metrics.*")]
    return sorted((path.name, path.stat().st_mtime_ns) for path in files)


def without_timings(figures):
    return {name: value for name, value in figures.items() if not name.endswith(TIMINGS)}


@pytest.mark.parametrize("ending", ENDINGS)
def test_dying_at_every_hook_in_turn(ending, monkeypatch):
    # `kill -9` leaves just what is on the disk, so a copy of the folder is a run that was killed at that moment.
    # Hooks between which nothing was written leave the same run, and one copy stands for them all.
    seen = []

    def copy_folder(*_, **__):
        if (state := on_disk("run")) not in seen:
            seen.append(state)
            shutil.copytree("run", f"killed-{len(seen)}")

    def watched(config, callbacks, logger):
        watcher = type("Watcher", (Callback,), dict.fromkeys(HOOKS, copy_folder))
        return build_trainer(config, [watcher(), *callbacks] if logger else callbacks, logger)

    build_trainer = run.build_trainer
    settings = "test=false", "save_every_minutes=1e-9", "data.batch_size=10", "data.ratios=[0.6,0.2,0.2]"
    with monkeypatch.context() as patch:
        patch.setattr(run, "build_trainer", watched)
        train("run", write_pairs(Path("pairs.tsv"), reversal_pairs(80)), *settings, *ENDINGS[ending].split())
    copy_folder()
    assert len(seen) > 6
    history = [without_timings(entry) for entry in read_json("run/status.json")["history"]]
    for folder in sorted(Path().glob("killed-*")):
        result = call("train", f"resume={folder}")
        assert result.code == 0 and "never validated" not in result.out, folder
        for name in ("last", "best"):
            assert_same_weights(folder / f"checkpoints/{name}.ckpt", f"run/checkpoints/{name}.ckpt")
        for path in Path("run/validation").iterdir():
            assert (folder / "validation" / path.name).read_bytes() == path.read_bytes(), folder
        assert without_timings(read_json(folder / "metrics.json")) == without_timings(read_json("run/metrics.json"))
        assert [without_timings(entry) for entry in read_json(folder / "status.json")["history"]] == history, folder
