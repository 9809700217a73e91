import csv
import json
import shutil
import statistics
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import sacrebleu

from nmt.cli.train import run_job
from nmt.experiments.entries import Entry
from nmt.experiments.leaderboard import Leaderboard
from nmt.experiments.pruning import judge
from nmt.experiments.runs import RunFolder
from nmt.experiments.supervisor import Supervisor
from nmt.experiments.table import Table
from tests.support import call, lines_of, read_json, reversal_pairs, tiny, write_pairs

AWKWARD = "50%_$x$ & <b>|[y]"


def copy_run(source, name, typed, score=None, **status):
    """As if it had been trained with these settings."""
    folder = RunFolder(Path(shutil.copytree(source, name, ignore=shutil.ignore_patterns("*.ckpt", "events*"))))
    config = folder.config()
    for key, value in typed.items():
        group, _, setting = key.rpartition(".")
        (config[group] if group else config)[setting] = value
    folder.write_config(config)
    if score is not None:
        folder.metrics_file.write_text(json.dumps(folder.metrics() | {"val/bleu": score}))
    folder.update_status(overrides=[f"{key}={value}" for key, value in typed.items()], **status)
    return folder


def table_rows(folder):
    with open(Path(folder, "table.csv"), encoding="utf-8") as file:
        return {row["arm"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def compared(tmp_path_factory, trained, barely_trained):
    root = tmp_path_factory.mktemp("compared")
    for seed in (1, 2, 3):
        good = copy_run(trained, root / f"good{seed}", {"data.path": "raw/pairs.tsv", "seed": seed}, 50.0 + seed)
        outputs = lines_of(good.path / "test/hypotheses.txt")
        (good.path / "test/hypotheses.txt").write_text("\n".join(["xo"] * seed + outputs[seed:]) + "\n")
        good.metrics_file.write_text(good.metrics_file.read_text().replace("case:lc", "case:mixed"))
        copy_run(barely_trained, root / f"poor{seed}", {"data.path": f"{AWKWARD}/pairs.tsv", "seed": seed}, 10.0)
    failed = {"state": "failed", "error": "<script>window.ran = 1</script>", "plugins": "my models.py"}
    copy_run(trained, root / "failed", {"data.path": "raw/pairs.tsv", "seed": 4}, **failed)
    copy_run(trained, root / "damaged", {}).config_file.write_text("data: [")
    files = [trained / f"test/{name}.txt" for name in ("sources", "references")]
    other = f"hypotheses={files[1]}", f"data.test=[{files[0]},{files[1]}]", f"hydra.run.dir={root / 'oracle'}"
    assert call("evaluate", *other).code == 0
    result = call("compare", root, "--baseline", "data.path=raw/pairs.tsv")
    assert result.code == 0, result.error
    return root, result.out


@pytest.fixture(scope="module")
def cross_validated(tmp_path_factory):
    """Two models on three corpora with two folds. The baseline's first job has failed, and it lacks the last corpus."""
    root = tmp_path_factory.mktemp("folds")
    paths = [str(write_pairs(root / f"{name}.tsv", reversal_pairs(90, seed))) for seed, name in enumerate("abc")]
    grid = f"data.path={','.join(paths)}", "model=bahdanau,luong", "data.folds=2", "data.fold=0,1"
    with mock.patch.object(Supervisor, "_carry_out", lambda _, jobs: list(map(run_job, jobs))):
        result = call("train", "-m", *tiny(*grid, "trainer.max_epochs=2", f"hydra.sweep.dir={root / 'sweep'}"))
    assert result.code == 0 and "different splits" not in result.out, result
    for pattern in ("*a.tsv,model=bahdanau,data.fold=0*", "*c.tsv,model=bahdanau*"):
        for path in (root / "sweep").glob(pattern):
            RunFolder(path).update_status(state="failed")
    (seen,) = (root / "sweep").glob("*b.tsv,model=luong,data.fold=1*/metrics.json")
    scores = read_json(seen)
    seen.write_text(json.dumps(scores | {"data/test_sources_in_train": scores["data/test_pairs"] * 0.87}))
    return root / "sweep", call("compare", root / "sweep").out


def test_corpora_are_columns_folds_are_averaged_and_each_cell_tells_its_doubts(cross_validated):
    root, out = cross_validated
    rows = table_rows(root)
    ours, baseline = rows["model=luong"], rows["model=bahdanau"]
    for name in "abc":
        scores = [read_json(path)["test/chrf"] for path in root.glob(f"*{name}.tsv,model=luong*/metrics.json")]
        assert len(scores) == 2 and float(ours[f"{name}.tsv chrF"]) == pytest.approx(statistics.mean(scores))
    assert float(ours["mean chrF"]) == pytest.approx(statistics.mean(float(ours[f"{x}.tsv chrF"]) for x in "abc"))
    assert (
        baseline["is_baseline"] == "True"
        and baseline["mean chrF"] == ""
        and ours["a.tsv chrF p"]
        and ours["b.tsv chrF p"]
    )
    notes = [row[f"{name}.tsv chrF notes"] for row, name in ((baseline, "a"), (ours, "a"), (ours, "b"), (ours, "c"))]
    assert notes == ["lacks runs", "", "partly trained on", "not tested"]
    assert float(ours["parameters"]) == read_json(next(root.glob("*luong*/metrics.json")))["model/parameters"]
    latex = (root / "table.tex").read_text()
    assert all(text in latex for text in (r"\dagger", r"\ddagger", r"87\% of b.tsv", "2 folds"))
    assert "c.tsv,model=bahdanau" not in out.partition("Best checkpoint")[2] and out.count("Best checkpoint on") == 3
    board = Leaderboard([root])
    assert Table(board, ["chrf"], None).tests[0].best == []  # one arm lacks a fold, so their means do not compare
    assert {
        entry.state for arm in board.started_arms for entry in arm.entries if board.corpus_of[entry] == "a.tsv"
    } == {"finished"}


def test_finished_runs_are_scored_by_ter_and_by_a_users_metric(cross_validated, mine):
    mine(
        "def words(sources, hypotheses, references, scale=1):\n    return [scale * len(x.split()) for x in hypotheses]"
    )
    root = cross_validated[0]
    assert call("compare", root, "--output", "out", "--scores", "ter,mine.words", "metrics.words.scale=2").code == 0
    ours, tests = table_rows("out")["model=luong"], list(root.glob("*b.tsv,model=luong*/test"))
    texts = [(lines_of(test / "hypotheses.txt"), [lines_of(test / "references.txt")]) for test in tests]
    assert float(ours["b.tsv TER"]) == pytest.approx(statistics.mean(sacrebleu.corpus_ter(*x).score for x in texts))
    lengths = [statistics.mean(len(line.split()) for line in outputs) for outputs, _ in texts]
    assert float(ours["b.tsv words"]) == pytest.approx(2 * statistics.mean(lengths)) and ours["b.tsv words p"]
    assert "does not know comet" in call("compare", root, "--output", "out", "--scores", "comet").error


@pytest.mark.parametrize("scores, improving", [([1, 5, 8, 9, 9.5], True), ([1, 5, 9, 8, 9.05], False), ([3], True)])
def test_a_run_whose_last_fifth_gained_was_still_improving(scores, improving):
    history = [{"val/bleu": score} for score in scores]
    assert Entry(None, "finished", {"select_by": "val/bleu"}, {"history": history}, {}).is_improving == improving


def test_on_a_phone_the_names_and_the_main_score_are_in_view(cross_validated, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((cross_validated[0] / "leaderboard.html").as_uri())

    def in_view(selector):
        box = page.locator(selector).first.bounding_box()
        return box["x"] >= 0 and box["x"] + box["width"] <= 390

    assert in_view("#table-of-arms td:nth-child(2)") and in_view("#jobs td:nth-child(3)")
    assert page.locator("text=best on validation").count() == 1
    page.locator("#table-of-arms .scrolls").evaluate("node => node.scrollLeft = 9999")
    assert in_view("#table-of-arms td bdi") and in_view("#table-of-arms td:last-child")
    page.click("#table-of-arms th:has-text('Time') button")
    assert page.inner_text("#order") == "The order is by Time."


def test_the_table_has_sacrebleus_means_tests_against_the_baseline_and_other_systems(compared):
    root, out = compared
    rows, references = table_rows(root), lines_of(root / "good1/test/references.txt")
    assert list(rows) == ["data.path=raw/pairs.tsv", f"data.path={AWKWARD}/pairs.tsv", "oracle"]
    good, poor, oracle = rows.values()
    outputs = [lines_of(root / f"good{seed}/test/hypotheses.txt") for seed in (1, 2, 3)]
    scores = [sacrebleu.corpus_bleu(lines, [references], lowercase=True).score for lines in outputs]
    assert float(good["test BLEU"]) == pytest.approx(statistics.mean(scores)) and good["seeds"] == "3"
    assert float(good["test BLEU sd"]) == pytest.approx(statistics.stdev(scores)) and good["test BLEU p"] == ""
    assert float(poor["test BLEU p"]) < 0.05 and float(oracle["test chrF"]) == 100
    markdown = (root / "table.md").read_text()
    assert f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}" in markdown and "↓ |" in markdown
    assert r"\<b\>\|" in markdown and (root / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert "passed over" in out and "damaged" in out
    assert "No finished arm has seed=9" in call("compare", root, "--baseline", "seed=9").error


@pytest.mark.heavy
@pytest.mark.parametrize("runs", ["compared", "cross_validated"])
def test_latex_compiles_the_table_within_an_articles_width(runs, request):
    start, end = r"\documentclass{article}\usepackage{booktabs}\begin{document}", r"\end{document}"
    Path("paper.tex").write_text(start + "\n" + (request.getfixturevalue(runs)[0] / "table.tex").read_text() + end)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)
    assert "Overfull" not in Path("paper.log").read_text(errors="replace")


def test_the_page_sorts_and_shows_curves_effects_causes_and_commands(compared, page):
    page.goto((compared[0] / "leaderboard.html").as_uri())
    arms = page.locator("#table-of-arms tbody td:first-child bdi")
    page.click("#table-of-arms th:has-text('test BLEU') button")
    assert arms.all_text_contents() == ["oracle", "data.path=raw/pairs.tsv", f"data.path={AWKWARD}/pairs.tsv"]
    page.keyboard.press("Enter")
    assert arms.last.text_content() == "oracle"
    assert page.inner_text("#states") == "1 failed, 6 finished" and AWKWARD in page.text_content("#curves svg")
    assert page.locator("#effects td").first.text_content() == "data.path"
    failed = page.locator("#jobs tr:has(.failed)").text_content()
    assert "<script>window.ran" in failed and "NMT_PLUGINS='my models.py' " in failed and "seed=4" in failed
    assert page.evaluate("window.ran") is None
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_more_data_is_judged_by_the_last_doubling(trained, barely_trained):
    for share, source in ((0.25, barely_trained), (0.5, barely_trained), (1.0, trained)):
        folder = copy_run(source, f"sweep/{share}", {"data.train_share": share})
        folder.write_config(RunFolder(trained).config() | {"data": folder.config()["data"]})
        folder.metrics_file.write_text(json.dumps(folder.metrics() | {"data/train_pairs": int(2000 * share)}))
    gain = read_json(trained / "metrics.json")["test/bleu"] - read_json(barely_trained / "metrics.json")["test/bleu"]
    assert f"doubling, from 1,000 to 2,000 pairs, gave {gain:+.2f} test BLEU" in call("compare", "sweep").out
    assert Path("sweep/data_size.pdf").exists()


@pytest.mark.parametrize("method, survivors", [("halving", {5, 6}), ("median", {4, 5, 6})])
def test_arms_are_pruned_by_their_seeds_mean_and_decisions_stand(trained, method, survivors):
    def pause(arm, seed, score):
        rungs = {"0.2": {"val/bleu": score}}
        copy_run(trained, f"sweep/{arm}-{seed}", {"optimizer.lr": arm, "seed": seed}, state="paused", rungs=rungs)

    def going_on():
        judge(Leaderboard([Path("sweep")]), method, 0.2)
        entries = Leaderboard([Path("sweep")]).entries
        return sorted(entry.settings["optimizer.lr"] for entry in entries if entry.state == "paused")

    for arm in (3, 6, 1, 5, 2, 4):  # the worst arm has the best single seed
        pause(arm, 1, 20 + arm + 10 / arm)
        pause(arm, 2, 20 + arm - 10 / arm)
    assert going_on() == sorted([*survivors] * 2)
    for arm in (7, 8):  # later and better arms undo nothing
        pause(arm, 1, 20 + arm)
    pause(1, 3, 25)
    assert going_on() == sorted([*survivors] * 2 + [7, 8])
