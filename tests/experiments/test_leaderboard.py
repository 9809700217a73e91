import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
from sacrebleu import corpus_bleu

from nmt.experiments.runs import RunFolder
from tests.support import assert_same_weights, call, lines_of, read_json


def copy_run(source, name, seed=42, metrics=None, **status):
    folder = RunFolder(Path(shutil.copytree(source, f"runs/{name}")))
    folder.write_config(folder.config() | {"seed": seed})
    folder.metrics_file.write_text(json.dumps(folder.metrics() | (metrics or {})))
    folder.update_status(**status)
    return folder


def leaderboard():
    result = call("compare", "runs")
    assert result.code == 0, result.error
    with open("runs/leaderboard.csv", encoding="utf-8") as file:
        return result.out, list(csv.DictReader(file))


def test_runs_rank_by_validation_with_seed_means_and_ties(trained, barely_trained):
    copy_run(barely_trained, "worse", metrics={"val/bleu": 10.0, "test/bleu": 100.0})
    second = copy_run(trained, "second", seed=1, metrics={"val/bleu": 50.0})
    outputs, references = (lines_of(second.validation / f"{name}.txt") for name in ("hypotheses", "references"))
    # Worse on three sentences and better on two, so that only the bootstrap can call it a tie.
    right = [row for row, output in enumerate(outputs) if output == references[row]]
    wrong = [row for row in range(len(outputs)) if row not in right]
    for row in right[:3] + wrong[:2]:
        outputs[row] = references[row] if row in wrong else outputs[row].replace("o ", "u ", 1)
    assert corpus_bleu(outputs, [references]).score != pytest.approx(read_json(trained / "metrics.json")["val/bleu"])
    (second.validation / "hypotheses.txt").write_text("\n".join(outputs) + "\n")
    copy_run(trained, "first", seed=2, metrics={"val/bleu": 54.0})
    out, rows = leaderboard()
    assert [(Path(row["folder"]).name, row["tied_with_best"]) for row in rows] == [
        ("first", "False"),
        ("second", "True"),
        ("worse", "False"),
    ]
    assert list(rows[0])[:5] == ["rank", "trainer.max_epochs", "model.architecture", "seed", "state"]
    assert "52.00 ± 2.83" in out and "runs/first/checkpoints/best.ckpt" in out and "Warning" not in out
    assert Path("runs/leaderboard.png").stat().st_size


def test_every_state_is_shown_and_unlike_runs_are_flagged(trained):
    copy_run(trained, "a", state="running")
    copy_run(trained, "b", state="failed", split={"val": "other"}, signature="other", device="=1+1")
    with copy_run(trained, "c", state="running").claim(resuming=True):
        out, rows = leaderboard()
    assert [row["state"] for row in rows] == ["interrupted", "failed", "running"]
    assert "different splits" in out and "different BLEU signatures" in out
    assert rows[1]["device"] == "'=1+1"


def test_the_printed_command_reproduces_the_run(barely_trained):
    copy_run(barely_trained, "only")
    (line,) = (line for line in leaderboard()[0].splitlines() if line.startswith("Reproduce it:"))
    assert call("train", *shlex.split(line)[3:], "hydra.run.dir=again").code == 0
    assert_same_weights("again/checkpoints/best.ckpt", barely_trained / "checkpoints/best.ckpt")


def test_losses_do_not_rank_runs_with_different_vocabularies(trained):
    for name, min_freq, loss, bleu in (("few-words", 50, 1.0, 1.0), ("many-words", 2, 2.0, 9.0)):
        folder = copy_run(trained, name, metrics={"val/loss": loss, "val/bleu": bleu})
        config = folder.config()
        folder.write_config(
            config | {"select_by": "val/loss", "tokenizer": config["tokenizer"] | {"min_freq": min_freq}}
        )
    out, rows = leaderboard()
    assert Path(rows[0]["folder"]).name == "many-words" and "losses do not compare" in out
