import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu

from nmt import Translator
from tests.corpus.test_reader import DEMO_PAIRS
from tests.support import call, lines_of, read_json, reversal_pairs, train, write_pairs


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
    for tag in (tag for tag in run if tag.startswith("test/")):
        summed_in_fp32 = tag in ("test/loss", "test/perplexity")
        assert metrics[tag] == (pytest.approx(run[tag], rel=1e-5) if summed_in_fp32 else run[tag]), tag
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
    evaluate(f"checkpoint={trained}", "data.path=moved.tsv")
    assert lines_of("out/sources.txt") == lines_of(trained / "test/sources.txt")
    Path("moved.tsv").write_text(Path("moved.tsv").read_text().replace("ba", "za", 1))
    assert "corpus has changed" in call("evaluate", f"checkpoint={trained}", "data.path=moved.tsv").error


def test_other_data_with_reading_keys_and_several_references(trained):
    Path("other.csv").write_bytes("fo do co bò;ba ca da fa\n".encode("cp1252"))
    evaluate(f"checkpoint={trained}", "data.test=other.csv", "data.columns=[1,0]", "data.encoding=cp1252")
    assert (lines_of("out/sources.txt"), lines_of("out/references.txt")) == (["ba ca da fa"], ["fo do co bò"])
    Path("wrong").write_text("zo zo zo zo\n" * len(lines_of(trained / "test/sources.txt")))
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


def test_any_systems_output_is_scored_without_torch():
    references, outputs = ["The cat is black.", "It rains, Tom.", "See you."], ["the cat is Black.", "", "See you"]
    Path("a.it").write_text("a\nb\nc\n"), Path("a.en").write_text("\n".join(references))
    Path("system.txt").write_bytes(("\ufeff" + "\r\n".join(outputs) + "\r\n\r\n").encode())
    script = "import sys, nmt.cli.evaluate as command; command.main(); assert 'torch' not in sys.modules"
    settings = "hypotheses=system.txt", "baseline=a.en", "data.test=[a.it,a.en]", "hydra.run.dir=out"
    assert subprocess.run([sys.executable, "-c", script, *settings]).returncode == 0
    metrics, page = read_json("out/metrics.json"), Path("out/report.html").read_text("utf-8")
    for name, lowercase, order in (("chrfpp", True, 2), ("chrf_cased", False, 0), ("chrfpp_cased", False, 2)):
        metric = sacrebleu.CHRF(lowercase=lowercase, word_order=order)
        assert metrics[f"test/{name}"] == metric.corpus_score(outputs, [references]).score
        assert metrics[f"test/{name}_signature"] == str(metric.get_signature()) and str(metric.get_signature()) in page
    assert metrics["test/baseline_chrf"] == 100 and "it → en" in page
    Path("system.txt").write_text("a\nb\n")
    assert "system.txt has 2 lines, but the data has 3 sentences" in call("evaluate", *settings).error


def test_a_file_is_a_baseline_as_good_as_the_run_that_wrote_it(trained, barely_trained):
    by_run = evaluate(f"checkpoint={trained}", f"baseline={barely_trained}")
    by_file = evaluate(f"checkpoint={trained}", f"baseline={barely_trained / 'test/hypotheses.txt'}")
    assert by_file["test/bleu_p_value"] < 0.05 and all(by_file[tag] == by_run[tag] for tag in by_run.keys() & by_file)


def test_translations_that_were_cut_short_are_laid_to_the_model_that_wrote_them(trained):
    Path("pairs.tsv").write_text("ba ca\tbo co\nba ca da fa ga ha\tbo co do fo go ho\n")
    settings = [f"checkpoint={trained}", f"baseline={trained}", "data.test=pairs.tsv", "search.max_length=4"]
    output = call("evaluate", "hydra.run.dir=out", *settings).out
    assert [len(line.split()) == 4 for line in lines_of("out/hypotheses.txt")] == [False, True]
    of_model, of_baseline = (line for line in output.splitlines() if "length limit" in line)
    assert of_model.endswith("see line 2 of hypotheses.txt")
    assert of_baseline.startswith("1 of the baseline's") and "hypotheses.txt" not in of_baseline


def test_skipped_lines_get_an_aligned_output_that_scores_the_same(trained):
    Path("a.src").write_text("ba ca da\n\nfa ga ha\nla ma ba\n"), Path("a.ref").write_text("do co bo\nzo\n\nbo mo\n")
    metrics = evaluate(f"checkpoint={trained}", "data.test=[a.src,a.ref]")
    aligned = lines_of(shutil.copy("out/hypotheses.aligned.txt", "kept.txt"))
    assert [bool(line) for line in aligned] == [True, False, True, True]
    assert aligned[::3] == lines_of("out/hypotheses.txt") and metrics["data/test_pairs"] == 2
    assert evaluate("hypotheses=kept.txt", "data.test=[a.src,a.ref]")["test/chrf"] == metrics["test/chrf"]


def test_a_run_needs_no_corpus_file_and_one_without_its_pairs_names_the_key(corpus):
    write_pairs(Path("news.tsv"), reversal_pairs(5, seed=7))
    train("run", shutil.copy(corpus, "pairs.tsv"), "trainer.max_steps=1", "+data.tests.news=news.tsv")
    Path("pairs.tsv").unlink(), Path("news.tsv").unlink()
    metrics, in_run = evaluate("checkpoint=run"), read_json("run/metrics.json")
    assert all(metrics[tag] == in_run[tag] for tag in ("test/chrf", "test/news/chrf", "test/ter"))
    Path("run/splits.zip").write_bytes(Path("run/splits.zip").read_bytes()[:-50])
    assert "splits.zip is damaged" in call("evaluate", "checkpoint=run").error
    Path("run/splits.zip").unlink()
    assert (
        "data.path=" in call("evaluate", "checkpoint=run").error and "data.path=" in call("train", "resume=run").error
    )


@pytest.mark.parametrize("key", ["checkpoint", "baseline"])
def test_a_mistyped_folder_is_named_as_one(trained, key):
    shutil.copytree(trained, "mine/demo")
    for typed, meant in (("rnus/demo", "runs/demo"), ("mien/demo", "mine/demo")):
        error = call("evaluate", "checkpoint=mine/demo", f"{key}={typed}").error
        assert "no checkpoint or run's folder" in error and f"did you mean {meant}?" in error


def write(**files):
    for name, lines in files.items():
        Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


SOURCES, REFERENCES = map(list, zip(*DEMO_PAIRS[:120], strict=True))
OUTPUTS = [line.replace(" the ", " a ") for line in REFERENCES]


def test_blanks_in_one_reference_leave_every_sentence_scored_as_sacrebleu_does():
    first, second = ([line if row % 9 != gap else "" for row, line in enumerate(REFERENCES)] for gap in (0, 2))
    write(src=SOURCES, first=first, second=second, system=OUTPUTS)
    metrics = evaluate("hypotheses=system", "data.test=[src,first,second]")
    expected = sacrebleu.corpus_bleu(OUTPUTS, [first, second], lowercase=True).score
    assert (metrics["data/test_pairs"], metrics["test/bleu"]) == (120, pytest.approx(expected))


@pytest.mark.parametrize("name", ["ref", "system"])
def test_columns_in_a_file_of_sentences_are_refused(name):
    write(**{"src": SOURCES, "ref": REFERENCES, "system": OUTPUTS, name: [f"{line}\t{line}" for line in REFERENCES]})
    assert f"{name} have tabs" in call("evaluate", "hypotheses=system", "data.test=[src,ref]").error


@pytest.mark.parametrize(
    "outputs, warning",
    [
        (OUTPUTS, None),
        (["The cat."] * 120, None),
        ([line.replace("er", "@@ er") for line in OUTPUTS], "subword pieces, marked with @@"),
        (["▁" + line.replace(" ", " ▁") for line in OUTPUTS], "subword pieces, marked with ▁"),
        (sorted(OUTPUTS, key=len), "in another order"),
        ([*OUTPUTS[:40], *OUTPUTS[41:80], "Hello.", *OUTPUTS[80:]], "from about line 41 to line 79"),
    ],
)
def test_output_that_cannot_get_its_true_score_is_pointed_out(outputs, warning):
    write(src=SOURCES, ref=REFERENCES, system=outputs)
    out = call("evaluate", "hypotheses=system", "data.test=[src,ref]").out
    warnings = [line for line in out.splitlines() if "Warning" in line]
    assert len(warnings) == bool(warning) and all(warning in line for line in warnings), out


def test_a_second_evaluation_leaves_nothing_of_the_first_and_never_overwrites_its_input():
    write(src=SOURCES, ref=["", *REFERENCES[1:]], system=OUTPUTS, whole=REFERENCES)
    evaluate("hypotheses=system", "data.test=[src,ref,ref]")
    assert {"hypotheses.aligned.txt", "references2.txt"} < {path.name for path in Path("out").iterdir()}
    evaluate("hypotheses=system", "data.test=[src,whole]")
    assert sorted(path.stem for path in Path("out").glob("*.txt")) == ["hypotheses", "references", "sources"]
    again = "hypotheses=system", "data.test=[src,out/references.txt]", "hydra.run.dir=out"
    assert "would be overwritten" in call("evaluate", *again).error


def test_a_cased_verdict_on_a_system_without_capitals_is_lower_cased():
    outputs = OUTPUTS[:20] + REFERENCES[20:]
    write(src=SOURCES, ref=REFERENCES, system=outputs, lower=[line.lower() for line in REFERENCES])
    settings = "hypotheses=system", "baseline=lower", "data.test=[src,ref]", "bleu.lowercase=false"
    metrics = evaluate(*settings)
    expected = sacrebleu.corpus_bleu(outputs, [REFERENCES], lowercase=True).score - 100
    assert metrics["test/bleu"] > metrics["test/baseline_bleu"] and metrics["test/bleu_gain"] == pytest.approx(expected)
    assert "worse than the baseline" in (page := Path("out/report.html").read_text("utf-8")) and "lower-cased" in page


def test_a_few_sentences_get_no_verdict():
    write(src=SOURCES[:9], ref=REFERENCES[:9], other=OUTPUTS[:9])
    result = call("evaluate", "hypotheses=ref", "baseline=other", "data.test=[src,ref]", "hydra.run.dir=out")
    assert "no verdict" in result.out and "trained on" not in result.out
    assert "test/bleu_p_value" not in read_json("out/metrics.json")


def test_the_verdict_rests_on_sentences_that_neither_model_has_seen(trained):
    train("other", trained.parent / "pairs.tsv", "data.seed=1", "trainer.max_steps=1", "data.export=splits")
    for pair in ((trained, "other"), ("other", trained)):
        metrics = evaluate(
            f"checkpoint={pair[0]}", f"baseline={pair[1]}", "data.test=[splits/train.src,splits/train.tgt]"
        )
        assert "test/bleu_p_value" not in metrics and "no verdict" in Path("out/report.html").read_text("utf-8")

    unseen = [(" ".join([a] * 3), " ".join([b] * 3)) for a, b in reversal_pairs(20)]
    trained_on = list(zip(lines_of("splits/train.src"), lines_of("splits/train.tgt"), strict=True))[:50]
    write_pairs(Path("mixed.tsv"), unseen + trained_on)
    metrics = evaluate(f"checkpoint={trained}", "baseline=other", "data.test=mixed.tsv")
    outputs, references = lines_of("out/hypotheses.txt")[:20], lines_of("out/references.txt")[:20]
    own, other = (
        sacrebleu.corpus_chrf(lines, [references]).score
        for lines in (outputs, Translator.load("other").translate([a for a, _ in unseen]))
    )
    assert (metrics["test/compared_sentences"], metrics["test/chrf_gain"]) == (20, pytest.approx(own - other))
    assert "the 20 sentences that neither has seen" in Path("out/report.html").read_text("utf-8")


def test_a_sweeps_folders_may_be_listed_with_their_commas(trained):
    names = [shutil.copytree(trained, f"sweep/model=luong,seed={seed}-0a1b") for seed in (1, 2)]
    assert call("evaluate", "-m", f"checkpoint={','.join(names)}", "hydra.sweep.dir=each").code == 0
    assert len(list(Path("each").glob("*/report.html"))) == 2
    assert evaluate(f"checkpoint=[{','.join(names)}]")["test/bleu"] == read_json(trained / "metrics.json")["test/bleu"]


def test_further_test_sets_stay_out_of_training_and_get_their_own_scores(corpus):
    pairs = [line.split("\t") for line in lines_of(corpus)]
    write_pairs(Path("news.tsv"), [(source.upper() + "!", "xo " + target) for source, target in pairs[:30]])
    write_pairs(Path("more.tsv"), pairs[30:40])
    train("run", corpus, "+data.tests.news=news.tsv", f"+data.extra.again.path={corpus}", "trainer.max_epochs=2")
    in_run = read_json("run/metrics.json")
    assert call("evaluate", "checkpoint=run", "+data.tests.more=more.tsv", "hydra.run.dir=out").code == 0
    again = read_json("out/metrics.json")
    assert again["test/news/seen_rate"] == 0 < again["test/more/seen_rate"] and Path("out/more/report.html").exists()
    outputs, references = (lines_of(f"run/test/news/{name}.txt") for name in ("hypotheses", "references"))
    expected = sacrebleu.corpus_chrf(outputs, [references]).score
    assert in_run["test/news/chrf"] == again["test/news/chrf"] == pytest.approx(expected)
    assert in_run["test/chrf"] == again["test/chrf"] != expected
    assert "a file for each test set" in call("evaluate", "checkpoint=run", "baseline=news.tsv").error


def test_a_missing_reference_does_not_spare_a_short_output_the_brevity_penalty():
    outputs = ["the cat sat on the mat", "a dog ran home"]
    first = [outputs[0], "a dog ran home with the bone that it found"]
    write(src=["uno", "due"], first=first, second=["the cat sat on a mat", ""], system=outputs)
    expected = sacrebleu.corpus_bleu(outputs, [first, ["the cat sat on a mat", None]]).score
    assert evaluate("hypotheses=system", "data.test=[src,first,second]")["test/bleu"] == pytest.approx(expected)
    assert sacrebleu_command("out/references.txt", "out/references2.txt")[0] == pytest.approx(expected, abs=1e-4)
