"""report.html: one file that needs no network."""

from pathlib import Path

import jinja2
import numpy as np

from nmt.config.schema import Config
from nmt.metrics.names import shown_names
from nmt.metrics.rouge import words
from nmt.metrics.significance import resample_count
from nmt.plots.attention_table import attention_table
from nmt.reports import analysis
from nmt.reports.system import System
from nmt.reports.verdict import Verdict
from nmt.storage import write_text


def judging_score(config: Config) -> str:
    """The score by which a system is called better than its baseline."""
    return "bleu" if config.select_by == "val/loss" else config.select_by.removeprefix("val/")


def write_report(
    path: Path, data_name: str, config: Config, system: System, baseline: System | None, verdict: Verdict | None
) -> dict[str, float]:
    """Gives the figures that it worked out, for metrics.json."""
    own, other, model = system.evaluation, baseline.evaluation if baseline else None, system.model
    corpus, chrf = own.corpus, analysis.sentence_chrf(own)
    split = model.engine.tokenizers.source.split if model else words
    lengths = np.array([len(split(source)) for source in corpus.sources])
    trained = system.seen | baseline.seen if baseline else system.seen
    seen = trained.pairs(corpus.sources, corpus.targets)
    figures = analysis.statistics(own, other) | {"repetition_rate": analysis.repetition_rate(own)}
    figures["lost_numbers"], figures["numbers"] = analysis.lost_numbers(own)
    figures |= verdict.figures() if verdict else {}
    for prefix, one in (("", system), ("baseline_", baseline)):
        if one and one.seen:
            figures[f"{prefix}seen_source_rate"] = 100 * float(one.seen.sentences(corpus.sources).mean())
            figures[f"{prefix}seen_rate"] = 100 * float(one.seen.pairs(corpus.sources, corpus.targets).mean())
    if model:
        figures |= {
            "source_unknown_rate": analysis.unknown_rate(model.engine.tokenizers.source, corpus.sources),
            "reference_unknown_rate": analysis.unknown_rate(model.engine.tokenizers.target, corpus.targets),
        }
    sentences = {
        "sources": corpus.sources,
        "references": corpus.references,
        "outputs": own.hypotheses,
        "chrf": chrf,
        "seen": seen.astype(int).tolist(),
        "baseline": other and {"outputs": other.hypotheses, "chrf": analysis.sentence_chrf(other)},
        "lowercase": own.config.lowercase,
    }
    languages = config.data.source_lang, config.data.target_lang
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    page = environment.get_template("report.html").render(
        system=system,
        baseline=baseline,
        data_name=data_name,
        direction=" → ".join(map(str, languages)) if all(languages) else "",
        verdict=verdict,
        score_names=shown_names(own.scores, own.config.lowercase),
        figures=figures,
        resamples=resample_count(len(corpus)),
        by_length=analysis.bleu_by_group(analysis.length_masks(lengths), own, other),
        by_novelty=analysis.bleu_by_group({"unseen": ~seen, "seen": seen} if trained else {}, own, other),
        words=analysis.missing_and_extra(own),
        maps=analysis.attention_samples(model, own, lengths, chrf) if model else [],
        attention_table=attention_table,
        sentences=sentences,
    )
    write_text(path, page)
    return figures
