import itertools

import pytest
import torch

from nmt.config.schema import SearchConfig
from nmt.search.beam import beam_search
from nmt.search.decoding import Decoding
from nmt.search.forced import force
from nmt.search.graph_greedy import CapturedGreedy
from nmt.search.greedy import greedy_search
from nmt.search.rules import Rules, length_limits
from nmt.text.symbols import BOS, EOS, PAD
from tests.support import padded, random_sentences, tiny_model

RULES = Rules((PAD, BOS), (), torch.device("cpu"))
SOURCES = random_sentences([1, 7, 3, 5, 2], vocabulary=6)
LIMITS = torch.tensor([5, 9, 2, 7, 8])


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
    return Decoding.start(models, padded(sources)[0])


def log_probability(models, source, ids, ended=True):
    """From the models' training-time forward pass."""
    target = padded([ids])[0][:, : len(ids) + ended]
    probabilities = torch.stack([model(*padded([source]), target)[0].softmax(-1) for model in models]).mean(0)
    return probabilities.gather(1, target.T).log().sum().item()


def assert_same(found, expected):
    assert [one.ids for one in found] == [one.ids for one in expected]
    assert [one.log_probability for one in found] == pytest.approx([one.log_probability for one in expected], abs=1e-4)


def test_beam_one_and_the_fixed_shape_search_equal_greedy(models):
    greedy = greedy_search(begin(models), RULES, LIMITS)
    assert_same([best for (best,) in beam_search(begin(models), RULES, LIMITS, 1, 1.0)], greedy)
    captured = CapturedGreedy(max_graphs=1)
    assert_same(captured(begin(models), RULES, LIMITS), greedy)
    assert_same(captured(begin(models, SOURCES[::-1]), RULES, LIMITS.flip(0)), greedy[::-1])
    assert_same(captured(begin(models, SOURCES[:1]), RULES, LIMITS[:1]), greedy[:1])


@pytest.mark.parametrize("penalty", [0, 0.6, 1])
def test_a_wide_beam_equals_exhaustive_search(models, penalty):
    every = [list(ids) for length in (1, 2, 3) for ids in itertools.product((3, 4, 5), repeat=length)]
    every.sort(key=lambda ids: -log_probability(models, SOURCES[1], ids) / (len(ids) + 1) ** penalty)
    for n_best in (1, 5, 100):
        (found,) = beam_search(begin(models, SOURCES[1:2]), RULES, torch.tensor([3]), 100, penalty, n_best)
        assert [one.ids for one in found] == every[:n_best]


def test_a_hypothesis_scores_what_it_scores_when_forced(models):
    for source, found in zip(SOURCES, beam_search(begin(models), RULES, LIMITS, 4, 1.0, 4), strict=True):
        expected = pytest.approx([log_probability(models, source, one.ids) for one in found], abs=1e-4)
        assert [one.log_probability for one in found] == expected
        forced, _ = force(begin(models, [source] * len(found)), padded([one.ids for one in found])[0])
        assert forced.tolist() == expected


def test_batched_equals_single_and_the_best_does_not_depend_on_n_best(models):
    for row, found in enumerate(beam_search(begin(models), RULES, LIMITS, 3, 1.0, 3)):
        alone = begin(models, [SOURCES[row]]), RULES, LIMITS[row : row + 1]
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
    limits = torch.full_like(LIMITS, 4)
    for source, (found,) in zip(SOURCES, beam_search(begin(models), RULES, limits, 200, 1.0, 1, margin), strict=True):
        assert found.ids == best_within_margin(models, source, 4, margin)
    assert beam_search(begin(models), RULES, LIMITS, 3, 1.0, 3, margin) == beam_search(
        begin(models), RULES, LIMITS, 3, 1.0, 3
    )


@torch.no_grad()
def test_a_model_that_wants_to_write_nothing_visible_must_write_something():
    model = tiny_model(vocabulary=6).eval()
    model.decoder.output.bias[[PAD, BOS, EOS, 4]] = torch.tensor([90.0, 90, 60, 30]).double()
    assert {tuple(one.ids) for one in greedy_search(begin([model]), RULES, LIMITS)} == {(4,)}
    blank_is_4 = Rules((PAD, BOS), (4,), torch.device("cpu"))
    assert all(best.ids[-1] != 4 for (best,) in beam_search(begin([model]), blank_is_4, LIMITS + 9, 9, 0))


def test_the_length_limit_follows_the_source():
    assert length_limits(torch.tensor([2, 11, 99]), SearchConfig(1, 3, 1, 50, 1.5, True)).tolist() == [11, 25, 50]
