"""What the scores are called where people read them."""

import math
from collections.abc import Container, Mapping

SCORE_NAMES = {
    "bleu": "BLEU",
    "bleu_cased": "cased BLEU",
    "chrf": "chrF",
    "chrf_cased": "cased chrF",
    "chrfpp": "chrF++",
    "chrfpp_cased": "cased chrF++",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "perplexity": "perplexity",
    "length_ratio": "length in words",
    "length_ratio_chars": "length in chars",
}


def shown_names(present: Container[str], lowercase: bool) -> dict[str, str]:
    """Without `lowercase` the plain scores are cased already, and the cased ones would only repeat them."""
    return {key: name for key, name in SCORE_NAMES.items() if key in present and (lowercase or "cased" not in key)}


def name_of_tag(tag: str) -> str:
    return SCORE_NAMES.get(tag.partition("/")[2], "loss")


def score_text(scores: Mapping[str, float], tag: str) -> str:
    return f"{name_of_tag(tag)} {scores.get(tag, math.nan):.2f}"
