import pytest
import sacrebleu
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest
from torchmetrics.functional.text.rouge import rouge_score

from nmt.config.schema import BleuConfig
from nmt.corpus.pairs import Corpus
from nmt.evaluation.metrics import Scoreboard
from nmt.evaluation.outputs import Evaluation, HeldOut, Output, Scoring
from nmt.evaluation.report import lost_numbers, repetition_rate
from nmt.evaluation.scores import rouge, sacrebleu_scorers
from nmt.evaluation.significance import Resampled, paired_p_value
from nmt.text.tokenizers import Direction
from tests.support import reversal_pairs

REFERENCES = [target.title() for _, target in reversal_pairs(60)]
OUTPUTS = [line.lower().replace("bo", "co") for line in REFERENCES[:-1]] + [""]
METRICS = sacrebleu_scorers(BleuConfig(lowercase=True, tokenize=None), "en")


def test_batches_add_up_to_sacrebleus_scores():
    references = [REFERENCES, [line.replace("Bo", "Co", 1) for line in REFERENCES]]
    outputs = [Output(row, OUTPUTS[row], 3.0, 2) for row in range(60)]
    held_out = HeldOut("", Corpus([""] * 60, references), Direction("it", "en"))
    scoreboard = Scoreboard("val", Scoring(BleuConfig(True, None), ter=True))
    scoreboard.start(held_out, 0)
    for batch in (slice(7, 60), slice(0, 0), slice(0, 7)):
        scoreboard.update(outputs[batch])
    scores = {tag.removeprefix("val/"): score for tag, score in scoreboard.compute().items()}
    assert scoreboard.evaluations["val"].hypotheses == OUTPUTS
    assert scores == pytest.approx(
        {
            "bleu": sacrebleu.corpus_bleu(OUTPUTS, references, lowercase=True).score,
            "chrf": sacrebleu.CHRF(lowercase=True).corpus_score(OUTPUTS, references).score,
            "chrfpp": sacrebleu.CHRF(lowercase=True, word_order=2).corpus_score(OUTPUTS, references).score,
            "ter": sacrebleu.corpus_ter(OUTPUTS, references).score,
            "length_ratio": sacrebleu.corpus_bleu(OUTPUTS, references, lowercase=True).ratio,
            "length_ratio_chars": len("".join(OUTPUTS).replace(" ", "")) / len("".join(REFERENCES).replace(" ", "")),
            "loss": 1.5,
            "perplexity": 4.481689,
        }
    )


def test_unequal_lists_are_refused():
    with pytest.raises(ValueError, match="as many"):
        METRICS["bleu"].counts(OUTPUTS[:3], [REFERENCES])


def test_the_target_language_chooses_the_tokeniser():
    bleu = sacrebleu_scorers(BleuConfig(True, None), "zh")["bleu"]
    assert bleu.score(bleu.counts(["今天天气很好"], [["今天天气很好"]])) == pytest.approx(100)
    assert "tok:zh" in bleu.signature(1)


def test_rouge_reads_any_script():
    # Three of four words, one of three pairs of words, and a common subsequence of three.
    scores = {name: x[0] for name, x in rouge(["Кот спит на окне."], [["кот спит у окне"]], lowercase=True).items()}
    assert scores == pytest.approx({"rouge1": 75, "rouge2": 100 / 3, "rougeL": 75}, abs=1e-3)
    assert rouge(["猫在睡"], [["狗在睡"]], lowercase=True)["rouge2"] == pytest.approx(50)


def test_rouge_is_torchmetrics_own():
    references = [REFERENCES, [line[3:] + " Co" for line in REFERENCES]]
    theirs = rouge_score(OUTPUTS, list(zip(*references, strict=True)), rouge_keys=("rouge1", "rouge2", "rougeL"))
    ours = {name: x.mean() for name, x in rouge(OUTPUTS, references, lowercase=True).items()}
    assert ours == pytest.approx({name: 100 * theirs[f"{name}_fmeasure"].item() for name in ours}, rel=1e-5)


def test_intervals_and_p_values_are_sacrebleus():
    other = [line.lower().replace("do", "co") for line in REFERENCES]
    systems = [("baseline", other), ("system", OUTPUTS)]
    _, results = PairedTest(systems, {"BLEU": BLEU(lowercase=True)}, [REFERENCES], test_type="bs", n_samples=1000)()
    baseline, system = results["BLEU"]
    ours, theirs = (Resampled.of(METRICS["bleu"], METRICS["bleu"].counts(x, [REFERENCES])) for x in (OUTPUTS, other))
    assert ours.half_interval == pytest.approx(system.ci, rel=1e-4)
    assert paired_p_value(ours, theirs) == pytest.approx(system.p_value)
    assert paired_p_value(ours, ours) == 1


@pytest.mark.parametrize(
    "language, text, tokeniser",
    [
        *((code, "", "zh") for code in ("yue", "zho_Hans", "cmn", "zh-TW")),
        *((code, "", "char") for code in ("bo", "tha", "ja", "kor_Hang", "km")),
        *((code, "Omi náà tutù.", "13a") for code in (None, "yor", "qaa", "zh_Latn", "xx")),
        (None, "今天天气很好, Tom。", "zh"),
        (None, "今日はいい天気ですね。", "char"),
        ("qaa", "วันนี้อากาศดี", "char"),
    ],
)
def test_the_script_chooses_the_tokeniser(language, text, tokeniser):
    assert f"tok:{tokeniser}|" in sacrebleu_scorers(BleuConfig(True, None), language, [text])["bleu"].signature(1)


def test_repetitions_and_lost_numbers_are_counted_against_the_reference():
    rows = [
        ("Ho 1.000 libri e 7 penne", "I have 1,000 books and 7 pens", "I have 1000 books and pens"),
        ("nel 1999", "in that year", "in the end in the end in the end"),
        ("12 e 12", "on and on and on , 12 and 12", "on and on and on , 12"),
        ("a", "b", "b"),
    ]
    sources, references, outputs = map(list, zip(*rows, strict=True))
    evaluation = Evaluation(Corpus(sources, [references]), outputs, Scoring(BleuConfig(True, None)), "en")
    assert repetition_rate(evaluation) == 25 and lost_numbers(evaluation) == (2, 4)
