"""Telling the user what a run is about to learn from."""

import logging

from nmt.corpus.mixture import epoch_sizes
from nmt.corpus.pairs import Seen
from nmt.search.decoding import length_limits
from nmt.training.preparation import Prepared

log = logging.getLogger(__name__)


def describe_data(data: Prepared, earlier: Seen) -> dict[str, int]:
    """Logs what the model is about to learn from, and returns the figures by their tags.

    What the weights have seen `earlier` counts as in train.
    """
    splits, config, pairs = data.dataset.splits, data.config, data.pairs
    source_size, target_size = data.tokenizers.sizes
    figures = {"train_pairs": len(pairs.kept), "val_pairs": len(splits.val), "test_pairs": len(splits.test)}
    log.info(f"Direction: {splits.languages[0] or 'source'} -> {splits.languages[1] or 'target'}")
    log.info("Pairs: {:,} train, {:,} validation, {:,} test".format(*figures.values()))
    log.info(f"Vocabularies: {source_size:,} source, {target_size:,} target")
    for part, size in zip(data.parts[1:], epoch_sizes(data.parts)[1:], strict=True):
        if not part.derived:
            figures |= {f"extra/{part.name}/pairs": len(part.corpus), f"extra/{part.name}/left_out": part.left_out}
        tag = f", tagged {part.tag}" if part.tag else ""
        left_out = f"; left out {part.left_out:,} that occur in validation or test" if part.left_out else ""
        log.info(
            f"Also {part.name}: {len(part.corpus):,} pairs, {' -> '.join(part.direction)}{tag}, "
            f"{size / sum(epoch_sizes(data.parts)):.0%} of each epoch{left_out}"
        )
    seen = data.seen | earlier
    for name, corpus in splits.by_name().items():
        if name == "train":
            continue
        sources, targets = (int(seen.sentences(side).sum()) for side in (corpus.sources, corpus.targets))
        figures |= {f"{name}_sources_in_train": sources, f"{name}_targets_in_train": targets}
        if size := len(corpus):
            log.info(
                f"Also in train: {sources:,} {name} sources ({sources / size:.1%}) "
                f"and {targets:,} {name} targets ({targets / size:.1%})"
            )
    for row in pairs.kept[:3]:
        log.info(f"  {splits.train.sources[row]}  ->  {splits.train.targets[row]}")
    if (cut := (pairs.targets.lengths - 1 > length_limits(pairs.sources.lengths - 1, config.search)).mean()) > 0.01:
        log.warning(f"{cut:.0%} of the targets are longer than search.max_length and search.max_length_ratio allow")
    figures |= {"skipped_lines": splits.skipped_lines, "long_pairs": len(splits.train) - len(pairs.kept)}
    figures |= {"source_vocab": source_size, "target_vocab": target_size}
    return {f"data/{name}": value for name, value in figures.items()}
