import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import call, lines_of, read_json, train


def evaluate(*overrides):
    result = call("evaluate", "hydra.run.dir=out", *overrides)
    assert result.code == 0, result.error
    return read_json("out/metrics.json")


def sacrebleu_command(*references):
    options = ["-i", "out/hypotheses.txt", "-m", "bleu", "chrf", "-lc", "--chrf-lowercase", "-b", "-w", "4"]
    output = subprocess.check_output([sys.executable, "-m", "sacrebleu", *references, *options], text=True)
    return [float(score.strip(",")) for score in output.split() if score[0].isdigit()]


def test_training_evaluation_and_the_sacrebleu_command_give_one_score(barely_trained):
    run, metrics = read_json(barely_trained / "metrics.json"), evaluate(f"checkpoint={barely_trained}")
    assert 0 < metrics["test/bleu"] < 100
    assert all(metrics[tag] == value for tag, value in run.items() if tag.startswith("test/"))
    scores = [metrics["test/bleu"], metrics["test/chrf"]]
    assert sacrebleu_command("out/references.txt") == pytest.approx(scores, abs=1e-4)


def test_validation_scores_come_back_for_a_cased_averaged_model(corpus):
    settings = "tokenizer=subword", "optimizer.average=0.9", "search.beam_size=3", "loss.label_smoothing=0.3"
    train("run", corpus, *settings, "trainer.max_epochs=3")
    run, metrics = read_json("run/metrics.json"), evaluate("checkpoint=run", "split=val", "search.beam_size=1")
    assert metrics["val/bleu"] == run["val/bleu"] and "test/bleu_cased" in run
    assert metrics["val/perplexity"] == pytest.approx(run["val/perplexity"], rel=1e-5)
    assert lines_of("out/hypotheses.txt") == lines_of("run/validation/hypotheses.txt")


def test_a_moved_corpus_is_followed_and_a_changed_one_refused(trained):
    shutil.copy(trained.parent / "pairs.tsv", "moved.tsv")
    assert evaluate(f"checkpoint={trained}", "data.path=moved.tsv")["data/test_pairs"] == 60
    Path("moved.tsv").write_text(Path("moved.tsv").read_text().replace("ba", "za", 1))
    assert "corpus has changed" in call("evaluate", f"checkpoint={trained}", "data.path=moved.tsv").error


def test_other_data_with_reading_keys_and_several_references(trained):
    Path("other.csv").write_bytes("fo do co bò;ba ca da fa\n".encode("cp1252"))
    evaluate(f"checkpoint={trained}", "data.test=other.csv", "data.columns=[1,0]", "data.encoding=cp1252")
    assert (lines_of("out/sources.txt"), lines_of("out/references.txt")) == (["ba ca da fa"], ["fo do co bò"])
    Path("wrong").write_text("zo zo zo zo\n" * 60)
    files = [trained / "test/sources.txt", "wrong", trained / "test/hypotheses.txt"]
    metrics = evaluate(f"checkpoint={trained}", f"data.test=[{','.join(map(str, files))}]")
    assert metrics["test/bleu"] == pytest.approx(100) and "nrefs:2" in metrics["test/bleu_signature"]
    assert sacrebleu_command("out/references.txt", "out/references2.txt") == [100, 100]


def test_references_never_pass_through_the_vocabulary(corpus):
    train("run", corpus, "tokenizer.min_freq=9999", "trainer.max_epochs=1", "search.replace_unknown=false")
    assert set(" ".join(lines_of("run/test/hypotheses.txt")).split()) == {"<unk>"}
    assert read_json("run/metrics.json")["test/bleu"] < 1


def test_a_sweep_of_checkpoints_ensembles_and_beams(trained, barely_trained):
    checkpoints = f"checkpoint={trained},[{trained},{barely_trained}],missing"
    result = call("evaluate", checkpoints, "search.beam_size=1,2", "hydra.sweep.dir=out", "-m")
    assert "2 of 6 evaluations failed" in result.error and len(list(Path("out").glob("*/report.html"))) == 4


def test_a_runs_own_folder_is_not_overwritten(trained):
    assert "holds a training run" in call("evaluate", f"checkpoint={trained}", f"hydra.run.dir={trained}").error
