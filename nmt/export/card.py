"""The model card (Mitchell et al., 2019): what an export is, how good it is, and where it fails."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from nmt.config.limits import MAX_SENTENCE_TOKENS
from nmt.export.checking import Check
from nmt.export.quality import quality_note
from nmt.inference.checkpoint import Header
from nmt.metrics.names import SCORE_NAMES, shown_names
from nmt.storage import write_text
from nmt.text.languages import name_of

_SCORES = [name for name in SCORE_NAMES if not name.startswith(("rouge", "perplexity"))]


def write_card(path: Path, header: Header, description: dict[str, Any], parameters: int, check: Check) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    scores, main = description["scores"], header.tokenizers.directions[0]
    card = environment.get_template("card.md").render(
        config=header.config,
        tokenizers=header.tokenizers,
        distinct_sources=len(header.seen.sources),
        synthetic=[name for name, extra in header.config.data.extra.items() if extra.synthetic],
        precision=description["precision"],
        parameters=parameters,
        scores=scores,
        tests=[tag.removesuffix("/bleu") for tag in scores if tag.startswith("test/") and tag.endswith("/bleu")],
        score_names=shown_names(_SCORES, header.config.bleu.lowercase),
        check=check,
        note=quality_note(scores, main, main),
        name_of=name_of,
        most_tokens=MAX_SENTENCE_TOKENS,
        version=version("nmt"),
    )
    write_text(path, card + "\n")
