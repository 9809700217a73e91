"""report.html: one file that needs no network."""

from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from nmt.config.schema import Config
from nmt.evaluation.result import SCORE_NAMES, Evaluation
from nmt.inference.engine import Engine
from nmt.metrics.significance import SIGNIFICANCE_LEVEL, resample_count
from nmt.reports import analysis
from nmt.storage import write_text
from nmt.text.normalize import sentence_hashes


@dataclass(frozen=True)
class System:
    name: str
    engine: Engine
    config: Config
    trained_sources: np.ndarray  # hashes
    evaluation: Evaluation


def write_report(path: Path, data_name: str, system: System, baseline: System | None) -> dict[str, float]:
    """Gives the figures that it worked out, for metrics.json."""
    own, other, tokenizers = system.evaluation, baseline.evaluation if baseline else None, system.engine.tokenizers
    corpus = own.corpus
    lengths = np.array([len(tokenizers.source.split(source)) for source in corpus.sources])
    seen = np.isin(sentence_hashes(corpus.sources), system.trained_sources)
    chrf = analysis.sentence_chrf(own)
    figures = analysis.statistics(own, other) | {
        "seen_source_rate": 100 * float(seen.mean()),
        "length_ratio": analysis.length_ratio(own),
        "source_unknown_rate": analysis.unknown_rate(tokenizers.source, corpus.sources),
        "reference_unknown_rate": analysis.unknown_rate(tokenizers.target, corpus.targets),
    }
    sentences = {
        "sources": corpus.sources,
        "references": corpus.references,
        "outputs": own.hypotheses,
        "chrf": chrf,
        "seen": seen.astype(int).tolist(),
        "baseline": other and {"outputs": other.hypotheses, "chrf": analysis.sentence_chrf(other)},
        "lowercase": system.config.bleu.lowercase,
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    page = environment.get_template("report.html").render(
        system=system,
        baseline=baseline,
        data_name=data_name,
        score_names={name: label for name, label in SCORE_NAMES.items() if name in own.scores},
        figures=figures,
        level=SIGNIFICANCE_LEVEL,
        resamples=resample_count(len(corpus)),
        by_length=analysis.bleu_by_group(analysis.length_masks(lengths), own, other),
        by_novelty=analysis.bleu_by_group({"unseen": ~seen, "seen": seen}, own, other),
        words=analysis.missing_and_extra(own),
        maps=analysis.attention_samples(system.engine, system.config.search, own, lengths, chrf),
        sentences=sentences,
    )
    write_text(path, page)
    return figures
