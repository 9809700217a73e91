import itertools
from collections import Counter

import numpy as np
import pytest
import sacrebleu
import torch

from nmt import load_config
from nmt.inference.torch_backend import TorchDecoding
from nmt.model.ensemble import as_one
from nmt.search.beam import beam_search
from nmt.search.decoding import Rules, force
from nmt.search.greedy import greedy_search
from nmt.search.sampling import FLOOR, most_typical, sample
from nmt.text import BOS, EOS, PAD
from tests.support import config_of, padded, random_sentences, tiny_model

SOURCES = random_sentences([1, 7, 3, 5, 2], vocabulary=6)
LIMITS = np.array([5, 9, 2, 7, 8])
RULES = Rules(LIMITS)


@pytest.fixture(
    params=[["bahdanau"], ["luong"], ["transformer"], ["bahdanau", "luong"], ["luong", "transformer"]], ids="+".join
)
def models(request):
    built = [tiny_model(name, vocabulary=6, seed=3).eval() for name in request.param]
    with torch.no_grad():
        for parameter in itertools.chain(*(model.parameters() for model in built)):
            parameter *= 4  # opinionated enough for outputs to differ in length
        yield built


def begin(models, sources=SOURCES):
    return TorchDecoding.start(as_one(models), padded(sources), (PAD, BOS))


def log_probability(models, source, ids, ended=True):
    """From the models' training-time forward pass."""
    target = padded([ids])[:, : len(ids) + ended]
    probabilities = torch.stack([model(padded([source]), target)[0].softmax(-1) for model in models]).mean(0)
    return probabilities.gather(1, target.T).log().sum().item()


def assert_same(found, expected):
    assert [one.ids for one in found] == [one.ids for one in expected]
    assert [one.log_probability for one in found] == pytest.approx(
        [one.log_probability for one in expected], 1e-6, 1e-4
    )


def best_of(lists):
    return [best for (best,) in lists]


def test_greedy_beam_one_and_the_fixed_shape_search_take_the_likeliest_token_at_each_step(models):
    greedy = greedy_search(begin(models), RULES)
    assert_same(best_of(beam_search(begin(models), RULES, 1, 1.0)), greedy)
    for source, limit, found in zip(SOURCES, LIMITS, greedy, strict=True):
        ids = []
        while len(ids) < limit and EOS not in ids:
            ids.append(
                max([EOS] * bool(ids) + [3, 4, 5], key=lambda x: log_probability(models, source, [*ids, x], False))
            )
        assert found.ids == [x for x in ids if x != EOS]


@pytest.mark.parametrize("penalty", [0, 0.6, 1])
def test_a_wide_beam_equals_exhaustive_search(models, penalty):
    every = [list(ids) for length in (1, 2, 3) for ids in itertools.product((3, 4, 5), repeat=length)]
    every.sort(key=lambda ids: -log_probability(models, SOURCES[1], ids) / (len(ids) + 1) ** penalty)
    for n_best in (1, 5, 100):
        (found,) = beam_search(begin(models, SOURCES[1:2]), Rules(np.array([3])), 100, penalty, n_best)
        assert [one.ids for one in found] == every[:n_best]


def test_a_hypothesis_scores_what_it_scores_when_forced(models):
    for source, found in zip(SOURCES, beam_search(begin(models), RULES, 4, 1.0, 4), strict=True):
        expected = pytest.approx([log_probability(models, source, one.ids) for one in found], abs=1e-4)
        assert [one.log_probability for one in found] == expected
        forced, _ = force(
            begin(models, [source] * len(found)), padded([one.ids for one in found]).numpy(), len(source) + 1
        )
        assert forced.tolist() == expected


def test_batched_equals_single_and_the_best_does_not_depend_on_n_best(models):
    for row, found in enumerate(beam_search(begin(models), RULES, 3, 1.0, 3)):
        alone = begin(models, [SOURCES[row]]), Rules(LIMITS[row : row + 1])
        assert_same(beam_search(*alone, 3, 1.0, 3)[0], found)
        assert_same(beam_search(*alone, 3, 1.0, 1)[0], found[:1])


def best_within_margin(models, source, limit, margin):
    """With no beam size: every prefix goes on, unless it is more than `margin` behind one live or finished."""
    live, finished = [[]], [(-torch.inf, None)]
    for length in range(1, limit + 2):
        finished += [(log_probability(models, source, ids) / length, ids) for ids in live if ids]
        totals = {(*ids, x): log_probability(models, source, [*ids, x], False) for ids in live for x in (3, 4, 5)}
        leader = max([*totals.values(), max(finished)[0] * length])
        live = [list(ids) for ids, total in totals.items() if total >= leader - margin]
    return max(finished)[1]


@pytest.mark.parametrize("margin", [0.1, 1.5])
def test_a_margin_drops_the_prefixes_that_fall_behind_and_spares_n_best_lists(models, margin):
    limits = Rules(np.full(5, 4))
    for source, (found,) in zip(SOURCES, beam_search(begin(models), limits, 200, 1.0, 1, margin), strict=True):
        assert found.ids == best_within_margin(models, source, 4, margin)
    assert beam_search(begin(models), RULES, 3, 1.0, 3, margin) == beam_search(begin(models), RULES, 3, 1.0, 3)


@torch.no_grad()
def test_a_model_that_wants_to_write_nothing_visible_must_write_something():
    model = tiny_model(vocabulary=6).eval()
    model.decoder.output.bias[[PAD, BOS, EOS, 4]] = torch.tensor([90.0, 90, 60, 30]).double()
    assert {tuple(one.ids) for (one,) in beam_search(begin([model]), RULES, 1, 1.0)} == {(4,)}
    blank_is_4 = Rules(LIMITS + 9, invisible=(4,))
    assert all(best.ids[-1] != 4 for (best,) in beam_search(begin([model]), blank_is_4, 9, 0))
    assert_same(greedy_search(begin([model]), blank_is_4), best_of(beam_search(begin([model]), blank_is_4, 1, 1)))


def test_the_length_limit_and_the_repeats_follow_the_source():
    sources = [[3], [3, 4, 5, 3, 4, 5, 3, 4, 6, 7], list(range(98))]
    rules = Rules.of(
        sources,
        load_config("search.max_length=50", "search.max_length_ratio=1.5", "search.no_repeat_ngram=3").search,
        (),
    )
    assert rules.limits.tolist() == [11, 25, 50] and rules.repeats.tolist() == [1, 3, 1]


@pytest.mark.parametrize("repeats", [1, 2])
def test_without_loops_a_wide_beam_finds_the_best_of_the_translations_that_have_none(models, repeats):
    every = [list(ids) for length in range(1, 5) for ids in itertools.product((3, 4, 5), repeat=length)]
    allowed = [ids for ids in every if max(Counter(itertools.pairwise(ids)).values(), default=0) <= repeats]
    (found,) = beam_search(begin(models, SOURCES[1:2]), Rules(np.array([4]), (), 2, np.array([repeats])), 200, 1, 200)
    assert len(allowed) < len(every) and sorted(one.ids for one in found) == sorted(allowed)


def test_samples_follow_the_models_distribution_without_its_tail(models):
    (drawn,) = sample(begin(models, SOURCES[1:2]), Rules(np.array([2])), 4000, [[0]])
    counts = Counter(tuple(one.ids) for one in drawn)

    def chances(ids, tokens):
        before = log_probability(models, SOURCES[1], ids, False) if ids else 0
        found = {x: np.exp(log_probability(models, SOURCES[1], [*ids, x], False) - before) for x in tokens}
        kept = {x: p for x, p in found.items() if p >= min(FLOOR, max(found.values()))}
        return {x: p / sum(kept.values()) for x, p in kept.items()}

    expected = {
        (a, *[b] * (b != EOS)): p * q
        for a, p in chances([], (3, 4, 5)).items()
        for b, q in chances([a], (EOS, 3, 4, 5)).items()
    }
    assert counts.keys() <= expected.keys()
    assert {ids: counts[ids] / 4000 for ids in expected} == pytest.approx(expected, abs=0.03)
    assert drawn[0].log_probability == pytest.approx(log_probability(models, SOURCES[1], drawn[0].ids), abs=1e-4)


def test_a_sentences_samples_depend_on_its_seed_and_not_on_its_neighbours(models):
    together = sample(begin(models), RULES, 20, [[7, row] for row in range(5)])
    for row, found in enumerate(together):
        assert_same(sample(begin(models, [SOURCES[row]]), Rules(LIMITS[row : row + 1]), 20, [[7, row]])[0], found)


@pytest.mark.parametrize("beta", [0.5, 1, 2])
def test_mbr_ranks_by_the_mean_of_sacrebleus_chrf_against_each_sample(beta):
    texts = ["the cat sat down", "a dog barked", "the cat sat", "the cat sat on the mat today", "the cat sat down"]
    chrf = sacrebleu.CHRF(beta=beta)
    utilities = [np.mean([chrf.sentence_score(text, [other]).score for other in texts]) for text in texts[:4]]
    expected = sorted(enumerate(utilities), key=lambda one: -one[1])
    assert most_typical(texts, beta) == [(place, pytest.approx(value, abs=1e-3)) for place, value in expected]


def test_mbr_takes_a_short_majority_over_a_long_outlier():
    samples = ["Yes, of course I do.", "Yes, I know.", "Yes, indeed.", "Yes, of course."] * 2 + ["Yes."] * 24
    assert samples[most_typical(samples, 1.0)[0][0]] == "Yes."


def test_the_default_limit_follows_the_source():
    assert Rules.of([[4] * 2, [4] * 60, [4] * 512], config_of().search, ()).limits.tolist() == [16, 190, 1024]
