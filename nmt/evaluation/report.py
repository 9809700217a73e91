"""report.html, one file that needs no network: the verdict on a baseline, and where a system fails."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from pathlib import Path

import numpy as np

from nmt.config.schema import Config, SearchConfig
from nmt.corpus.pairs import Seen
from nmt.evaluation.outputs import Evaluation
from nmt.evaluation.scores import sacrebleu_command, words
from nmt.evaluation.significance import Resampled, resample_count
from nmt.evaluation.verdict import Verdict
from nmt.inference.engine import Engine, Translation
from nmt.pages import attention_table, render
from nmt.storage import write_text
from nmt.text import UNK
from nmt.text.languages import writing_direction
from nmt.text.loops import loops
from nmt.text.tokenizers import Tokenizer

_LENGTH_GROUPS = 6
_COMMONEST = 12
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")  # 1,000 and 1.000 are one number
_MAPS = 6
_LONGEST_MAPPED = 40  # tokens


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    search: SearchConfig
    seen: Seen  # empty for an export, which does not record it
    to: str | None = None


@dataclass(frozen=True)
class System:
    name: str
    evaluation: Evaluation
    model: LoadedModel | None = None

    @property
    def seen(self) -> Seen:
        return self.model.seen if self.model else Seen()

    @property
    def description(self) -> str:
        return f"{self.name}, {self.model.search.description}" if self.model else self.name


def write_report(
    path: Path,
    data_name: str,
    config: Config,
    system: System,
    baseline: System | None,
    verdict: Verdict | None,
    warnings: list[str],
) -> dict[str, float]:
    """Writes the report, and returns the figures that it worked out, for metrics.json."""
    evaluation, baseline_evaluation, model = system.evaluation, baseline.evaluation if baseline else None, system.model
    compared = [
        side.lowercased() if verdict and verdict.lowercased else side
        for side in (evaluation, baseline_evaluation or evaluation)
    ]
    corpus, chrf = evaluation.corpus, sentence_chrf(compared[0])
    split = model.engine.tokenizers.source.split if model else words
    lengths = np.array([len(split(source)) for source in corpus.sources])
    trained = system.seen | baseline.seen if baseline else system.seen
    seen = trained.pairs(corpus.sources, corpus.targets)
    figures = statistics(evaluation, baseline_evaluation) | {"repetition_rate": repetition_rate(evaluation)}
    figures["lost_numbers"], figures["numbers"] = lost_numbers(evaluation)
    figures |= verdict.figures() if verdict else {}
    for prefix, scored in (("", system), ("baseline_", baseline)):
        if scored and scored.seen:
            figures[f"{prefix}seen_source_rate"] = 100 * float(scored.seen.sentences(corpus.sources).mean())
            figures[f"{prefix}seen_rate"] = 100 * float(scored.seen.pairs(corpus.sources, corpus.targets).mean())
    if model:
        figures |= {
            "source_unknown_rate": unknown_rate(model.engine.tokenizers.source, corpus.sources),
            "reference_unknown_rate": unknown_rate(model.engine.tokenizers.target, corpus.targets),
        }
    missing, extra = missing_and_extra(evaluation)
    languages = config.data.source_lang, config.data.target_lang
    sentences = {
        "lines": list(range(1, len(corpus) + 1)) if corpus.lines is None else corpus.lines.tolist(),
        "directions": list(map(writing_direction, (corpus.sources, corpus.targets), languages)),
        "missing": [[word, rows] for word, rows in missing.items()],
        "extra": [[word, rows] for word, rows in extra.items()],
        "sources": corpus.sources,
        "references": corpus.references,
        "outputs": evaluation.hypotheses,
        "chrf": chrf,
        "seen": seen.astype(int).tolist(),
        "baseline": baseline_evaluation
        and {"outputs": baseline_evaluation.hypotheses, "chrf": sentence_chrf(compared[1])},
        "lowercase": compared[0].scoring.bleu.lowercase,
    }
    page = render(
        "evaluation/report.html",
        system=system,
        baseline=baseline,
        data_name=data_name,
        direction=" → ".join(map(str, languages)) if all(languages) else "",
        verdict=verdict,
        score_names=evaluation.labels,
        figures=figures,
        resamples=resample_count(len(corpus)),
        by_length=bleu_by_group(length_masks(lengths), compared[0], compared[1] if baseline else None),
        by_novelty=bleu_by_group(
            {"unseen": ~seen, "seen": seen} if trained else {}, compared[0], compared[1] if baseline else None
        ),
        warnings=warnings,
        command=sacrebleu_command(evaluation.scoring.bleu, evaluation.scorers["bleu"], len(corpus.references)),
        maps=attention_samples(model, evaluation, lengths, chrf) if model else [],
        attention_table=attention_table,
        sentences=sentences,
    )
    write_text(path, page)
    return figures


@dataclass(frozen=True)
class Group:
    name: str
    sentences: int
    bleu: float
    baseline_bleu: float | None


def statistics(system: Evaluation, baseline: Evaluation | None) -> dict[str, float]:
    """Returns the half-widths of the 95% intervals and, with a baseline, its scores."""
    figures = {f"baseline_{name}": score for name, score in baseline.scores.items()} if baseline else {}
    for name, metric in system.scorers.items():
        figures[f"{name}_ci95"] = Resampled.of(metric, system.counts[name]).half_interval
        if baseline and name in baseline.counts:
            figures[f"baseline_{name}_ci95"] = Resampled.of(metric, baseline.counts[name]).half_interval
    return figures


def length_masks(lengths: np.ndarray) -> dict[str, np.ndarray]:
    """Groups the sentences by length, into groups of about equal size."""
    tops = np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:], method="lower"))
    lows = [lengths.min(), *(tops[:-1] + 1)]
    return {
        f"{low}–{top}" if low < top else f"{top}": (low <= lengths) & (lengths <= top)
        for low, top in zip(lows, tops, strict=True)
    }


def bleu_by_group(masks: dict[str, np.ndarray], system: Evaluation, baseline: Evaluation | None) -> list[Group]:
    def bleu(evaluation: Evaluation, mask: np.ndarray) -> float:
        return evaluation.scorers["bleu"].score(evaluation.counts["bleu"][mask])

    return [
        Group(name, int(mask.sum()), bleu(system, mask), bleu(baseline, mask) if baseline else None)
        for name, mask in masks.items()
        if mask.any()
    ]


def unknown_rate(tokenizer: Tokenizer, sentences: list[str]) -> float:
    counts = Counter(index for sentence in sentences for index in tokenizer.encode(sentence))
    return 100 * counts[UNK] / max(counts.total(), 1)


def repetition_rate(evaluation: Evaluation) -> float:
    """Returns the percentage of outputs that loop, as judged against their references."""
    rows = zip(evaluation.hypotheses, *evaluation.corpus.references, strict=True)
    return 100 * float(np.mean([loops(*(words(line.lower()) for line in row)) for row in rows]))


def lost_numbers(evaluation: Evaluation) -> tuple[int, int]:
    """Counts the numbers that both the source and the reference have: those that the output lacks, and all."""
    lost = total = 0
    for lines in zip(evaluation.corpus.sources, evaluation.corpus.targets, evaluation.hypotheses, strict=True):
        source, reference, output = (Counter(re.sub(r"\D", "", n) for n in _NUMBER.findall(line)) for line in lines)
        lost, total = lost + ((source & reference) - output).total(), total + (source & reference).total()
    return lost, total


def missing_and_extra(evaluation: Evaluation) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Returns the commonest words that the output lacks, and that only it has, each with its rows."""
    words = evaluation.scorers["bleu"].words
    missing, extra = defaultdict(list), defaultdict(list)
    for row, (hypothesis, *given) in enumerate(zip(evaluation.hypotheses, *evaluation.corpus.references, strict=True)):
        lines = hypothesis, *filter(None, given)
        output, *references = (Counter(word for word in words(line) if any(map(str.isalnum, word))) for line in lines)
        for word in reduce(and_, references) - output:
            missing[word].append(row)
        for word in output - reduce(or_, references):
            extra[word].append(row)

    def commonest(rows_by_word: dict[str, list[int]]) -> dict[str, list[int]]:
        return dict(sorted(rows_by_word.items(), key=lambda item: -len(item[1]))[:_COMMONEST])

    return commonest(missing), commonest(extra)


def sentence_chrf(evaluation: Evaluation) -> list[float]:
    return [round(evaluation.scorers["chrf"].score(counts), 1) for counts in evaluation.counts["chrf"]]


def attention_samples(
    model: LoadedModel, system: Evaluation, lengths: np.ndarray, chrf: list[float]
) -> list[tuple[int, Translation]]:
    """Follows a few of the scored translations with attention, from the best to the worst, among the longer ones that
    fit a screen.
    """
    rows = np.flatnonzero(lengths <= _LONGEST_MAPPED)
    if not len(rows):
        rows = np.array([lengths.argmin()])
    ranked = sorted(rows[lengths[rows] >= np.median(lengths[rows])], key=lambda row: -chrf[row])
    samples = []
    for place in np.unique(np.linspace(0, 0.95 * len(ranked), _MAPS).astype(int)):
        row = int(ranked[place])
        samples.append((row, model.engine.follow([system.corpus.sources[row]], [system.hypotheses[row]], model.to)[0]))
    return [(row, translation) for row, translation in samples if translation.alignment]
