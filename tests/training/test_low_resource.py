"""What a run does and says when scores are low, or the text is unlike English."""

import csv
from pathlib import Path

import pytest

from nmt.experiments.runs import RunFolder
from tests.support import call, lines_of, read_json, reversal_pairs, train, write_pairs


def history(tag, folder="run"):
    return [entry[tag] for entry in read_json(f"{folder}/status.json")["history"]]


def test_while_bleu_stays_at_zero_chrf_chooses_and_holds_off_early_stopping():
    write_pairs(
        Path("short.tsv"), [(a, " ".join(b.split()[:2])) for a, b in reversal_pairs(200)]
    )  # too short for a 4-gram
    train("run", "short.tsv", "trainer.max_epochs=3", "early_stopping.patience=1", "data.split_by=pair")
    chrf = history("val/chrf")
    assert history("val/bleu") == [0, 0, 0] and chrf[0] < chrf[1]
    assert read_json("run/metrics.json")["best_epoch"] == 1 + chrf.index(max(chrf))
    result = train("stuck", "short.tsv", "early_stopping.patience=1", "optimizer.lr=1e-30", "data.split_by=pair")
    assert "Stopping early: val/bleu has not improved" in result.out and len(history("val/bleu", "stuck")) == 2


@pytest.mark.parametrize("tag, best", [("val/chrfpp", max), ("val/loss", min)])
def test_select_by_chooses_the_checkpoint_and_ranks_the_runs(corpus, tag, best):
    for name, rate in (("run", 0.3), ("other", 0.02)):  # at the first rate, scores jump about
        train(f"runs/{name}", corpus, f"select_by={tag}", f"optimizer.lr={rate}", "trainer.max_epochs=3", "test=false")
    scores = [read_json(f"runs/{name}/metrics.json")[tag] for name in ("run", "other")]
    assert scores[0] == best(history(tag, "runs/run"))
    assert call("compare", "runs").code == 0
    assert float(next(csv.DictReader(lines_of("runs/leaderboard.csv")))[tag]) == best(scores)


def test_a_run_reports_on_its_corpus_and_offers_the_misaligned_pairs():
    pairs = reversal_pairs(400)
    pairs[50], pairs[90] = (pairs[50][0], pairs[90][1]), ("=ba ca da", "fo+ go ho lo")
    write_pairs(Path("train.tsv"), [("Spanish", "hch"), *pairs, pairs[0]])
    write_pairs(Path("val.tsv"), reversal_pairs(20, seed=1))
    result = train("run", "null", "data.train=train.tsv", "data.val=val.tsv", "trainer.max_epochs=5", "review_pairs=5")
    assert "1 training pairs (0.2%) repeat an earlier pair" in result.out and "tokenizer=subword" in result.out
    assert f"  line 402: {pairs[0][0]}  ->  {pairs[0][1]}" in lines_of("run/corpus_report.txt")
    assert read_json("run/metrics.json")["data/train_pairs"] == 401
    worst = list(csv.DictReader(lines_of("run/review.csv")))
    assert {row["\ufeffline"]: row["source"] for row in worst[:2]} == {"52": pairs[50][0], "92": "'=ba ca da"}
    assert RunFolder(Path("run")).config()["data"]["target_lang"] == "hch"
    assert call("train", "resume=run").code == 0

    write_pairs(Path("a.tsv"), [(a, "น้ำเย็นมาก" * 3 + b.replace(" ", "")) for a, b in pairs[:50]])
    result = train("thai", "a.tsv", "trainer.max_steps=1")
    assert "target has no spaces" in result.out and "tok:char" in read_json("thai/status.json")["signature"]
