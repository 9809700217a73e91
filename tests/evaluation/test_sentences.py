"""Scores by sentence, and text that is not fit to be scored as it is."""

import csv
import html
import json
import re
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from nmt import Translator
from tests.corpus.test_reader import DEMO_PAIRS
from tests.support import call, lines_of, read_json, reversal_pairs, train, write_pairs

SOURCES, REFERENCES = zip(*DEMO_PAIRS[:120], strict=True)


def evaluated(outputs, *settings):
    Path("system.txt").write_text("\n".join(outputs), encoding="utf-8")
    test = settings or [f"data.test={write_pairs(Path('test.tsv'), DEMO_PAIRS[:120])}"]
    result = call("evaluate", "hypotheses=system.txt", *test, "hydra.run.dir=out")
    assert result.code == 0, result.error
    return result.out


def test_sentences_csv_has_sacrebleus_score_of_each_sentence(barely_trained):
    assert call("evaluate", f"checkpoint={barely_trained}", "hydra.run.dir=out").code == 0
    assert Path("out/sentences.csv").read_bytes() == (barely_trained / "test/sentences.csv").read_bytes()
    with open("out/sentences.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["output"] for row in rows] == lines_of("out/hypotheses.txt")
    for name in ("bleu", "chrf", "ter"):
        scores = [getattr(sacrebleu, f"sentence_{name}")(row["output"], [row["reference"]]).score for row in rows]
        assert [float(row[name]) for row in rows] == pytest.approx(scores)
    pair = lines_of(barely_trained.parent / "pairs.tsv")[int(rows[0]["line"]) - 1]
    assert pair == f"{rows[0]['source']}\t{rows[0]['reference']}"


@pytest.mark.parametrize("run", ["trained", "both_ways"])
def test_a_given_translation_has_the_attention_with_which_the_model_writes_it(run, request):
    translator, sources = Translator.load(request.getfixturevalue(run), beam_size=1), ["ba ca da fa", "ga ha", ""]
    written = [best for (best,) in translator.translate_n_best(sources, attention=True)]
    given = translator.score(sources, [one.text for one in written], attention=True)
    assert [one.log_probability for one in given] == pytest.approx(translator.score(sources, [x.text for x in written]))
    assert given[0].tokens == written[0].tokens and given[2].attention is None
    np.testing.assert_allclose(given[0].attention, written[0].attention, atol=1e-5)


def test_pieces_are_joined_before_scoring():
    pairs = [(source, target.replace("o", "@@ o")) for source, target in reversal_pairs(150)]
    train("run", write_pairs(Path("pieces.tsv"), pairs), "tokenizer=whitespace", "trainer.max_epochs=3")
    outputs, references = lines_of("run/test/hypotheses.txt"), lines_of("run/test/references.txt")
    assert "@@" not in "".join(outputs + references) and set(references) <= {x for _, x in reversal_pairs(150)}
    assert read_json("run/metrics.json")["test/bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(outputs, [references]).score
    )


@pytest.mark.parametrize(
    "change, warning",
    [
        (lambda x: re.sub(r"([.?]|n't)", r" \1", x), "seem tokenised"),
        ("eng_Latn {}</s>".format, "special tokens"),
        (str, None),
    ],
)
def test_output_that_was_not_finished_gets_a_warning_that_names_the_cause(change, warning):
    out = evaluated(map(change, REFERENCES))
    assert warning in out if warning else "Warning" not in out


def test_a_shared_tasks_sgml_gives_its_segments():
    for name, kind, lines in (("news.it.sgm", "srcset", SOURCES), ("news.en.sgm", "refset", REFERENCES)):
        segments = "".join(f'<seg id="{x}">{html.escape(line)}</seg>\n' for x, line in enumerate(lines))
        Path(name).write_text(f'<{kind} setid="a">\n<doc>\n<p>\n{segments}</p>\n</doc>\n</{kind}>\n', encoding="utf-8")
    evaluated(REFERENCES, "data.test=[news.it.sgm,news.en.sgm]")
    assert lines_of("out/sources.txt") == list(SOURCES) and read_json("out/metrics.json")["test/chrf"] == 100


def test_gains_against_a_baseline_without_capitals_ignore_case():
    Path("lower.txt").write_text("\n".join(REFERENCES).lower(), encoding="utf-8")
    test = write_pairs(Path("test.tsv"), DEMO_PAIRS[:120])
    evaluated(REFERENCES, f"data.test={test}", "baseline=lower.txt", "bleu.lowercase=false")
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', Path("out/report.html").read_text("utf-8"), re.S)[1])
    assert data["chrf"] == data["baseline"]["chrf"]
