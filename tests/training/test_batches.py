from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nmt.inference.batching import decoding_batches
from nmt.text import PAD
from nmt.text.tokenizers import Sequences
from nmt.training.batches import TrainingBatches, TrainingLoader, TrainingPairs
from tests.support import config_of

LENGTHS = st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=70)


def loader(lengths, rank=0, ranks=1, accumulate=1, **settings):
    """Every token of pair n is the id n + 4."""
    sides = (Sequences.of([n + 4] * pair[side] for n, pair in enumerate(lengths)) for side in (0, 1))
    config = replace(config_of().data, **{"batch_size": 8} | settings)
    pairs = TrainingPairs(*sides, np.arange(len(lengths)))
    return TrainingLoader(TrainingBatches(pairs, config, 0, rank, ranks, accumulate))


def pair_numbers(batches):
    return [(batch.source[:, 0] - 4).tolist() for batch in batches if batch.weight]


@given(LENGTHS, st.integers(1, 3), st.sampled_from([None, 64]), st.integers(0, 3))
def test_ranks_get_equal_batch_counts_and_every_pair_once(lengths, ranks, budget, epoch):
    seen = []
    for rank in range(ranks):
        batches = loader(lengths, rank, ranks, batch_tokens=budget)
        batches.sampler.set_epoch(epoch)
        assert len(list(batches)) == len(loader(lengths, batch_tokens=budget))
        assert all(batch.target.numel() <= (budget or np.inf) for batch in batches)
        seen += sum(pair_numbers(batches), [])
    assert sorted(seen) == list(range(len(lengths)))


@given(LENGTHS, st.integers(1, 3))
def test_an_optimiser_step_weighs_all_its_tokens_equally(lengths, accumulate):
    batches = list(loader(lengths, accumulate=accumulate))
    for first in range(0, len(batches), accumulate):
        window = batches[first : first + accumulate]
        tokens = sum(int((batch.target != PAD).sum()) for batch in window)
        assert np.allclose(
            [batch.weight / accumulate / int((batch.target != PAD).sum()) for batch in window], 1 / tokens
        )


def test_epochs_differ_and_batches_come_in_random_order_with_little_padding():
    lengths = [(n % 7 + 1, n % 11 + 1) for n in range(900)]
    batches = loader(lengths)
    first = list(batches)
    batches.sampler.set_epoch(1)
    assert {frozenset(rows) for rows in pair_numbers(first)} != {frozenset(rows) for rows in pair_numbers(batches)}
    widths = [batch.target.size(1) for batch in first]
    assert widths != sorted(widths)
    assert sum(batch.tokens for batch in first) > 0.98 * sum(batch.target.numel() for batch in first)


def test_very_long_pairs_get_small_batches():
    lengths = [(5, 5)] * 100 + [(500, 500)] * 20 + [(500, 5)] * 3
    assert max(len(b.source) * b.source.size(1) * b.target.size(1) for b in loader(lengths, batch_size=64)) <= 64**3
    source_lengths = np.array([5] * 1000 + [500] * 100)
    assert all(len(rows) * source_lengths[rows].max() <= 4000 for rows in decoding_batches(source_lengths, 5, "cpu"))
