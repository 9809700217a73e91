import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt import InputError
from nmt.corpus.pairs import Corpus, Seen, sentence_keys
from nmt.corpus.splits import load_splits, split_at_random
from tests.support import config_of, reversal_pairs, write_pairs


def split(pairs, inherited=None, **settings):
    corpus = Corpus([source for source, _ in pairs], [[target for _, target in pairs]])
    parts = split_at_random(corpus, replace(config_of().data, **settings), inherited or Seen()).values()
    return [list(zip(part.sources, part.targets, strict=True)) for part in parts]


@given(size=st.integers(20, 200), seed=st.integers(0, 99), most=st.sampled_from([None, 15]))
def test_splitting_by_pair_is_one_seeded_shuffle_cut_at_80_and_90_percent(size, seed, most):
    pairs = [(f"s{n}", f"t{n}") for n in range(size)]
    expected = list(pairs)
    if most:
        random.Random(seed).shuffle(expected)
        expected = expected[:most]
    random.Random(seed).shuffle(expected)
    train, val = int(len(expected) * 0.8), int(len(expected) * 0.1)
    assert split(pairs, split_by="pair", seed=seed, max_examples=most) == [
        expected[:train],
        expected[train : train + val],
        expected[train + val :],
    ]


@given(seed=st.integers(0, 999))
def test_splitting_by_sentence_shares_none_and_loses_none(seed):
    choose = random.Random(seed)
    pairs = [(f"{choose.choice('sS')}{choose.randrange(200)}", f"t{choose.randrange(200)}") for _ in range(100)]
    parts = split(pairs, split_by="sentence", seed=seed)
    assert sorted(sum(parts, [])) == sorted(pairs)
    train, val, test = ({sentence.lower() for pair in part for sentence in pair} for part in parts)
    assert not (train & val or train & test or val & test)
    assert [len(part) for part in parts] == [80, 10, 10]


@pytest.mark.parametrize("with_path", [True, False])
def test_exported_splits_read_back_as_fixed_splits(corpus, with_path):
    own_test = str(write_pairs(Path("test.tsv"), reversal_pairs(7, seed=5))) if with_path else None
    splits = load_splits(replace(config_of().data, path=str(corpus), test=own_test))
    assert len(splits.test) == 7 if with_path else len(splits.test) > 10
    splits.export(Path("out"))
    files = {name: [f"out/{name}.src", f"out/{name}.tgt"] for name in ("train", "val", "test")}
    assert load_splits(replace(config_of().data, **files)) == splits


def linked_pairs(count, seed):
    """A third of them share their target with another."""
    choose = random.Random(seed)
    return [(f"s{n}", f"t{choose.randrange(count // 6)}" if n % 3 == 0 else f"u{n}") for n in range(count)]


def sentences_of(pairs):
    return {sentence for pair in pairs for sentence in pair}


@pytest.mark.parametrize("seed", range(3))
def test_the_default_split_shares_no_sentence_and_outlasts_edits(seed):
    pairs = linked_pairs(6000, seed)
    train, val, test = parts = split(pairs, seed=seed)
    assert sorted(sum(parts, [])) == sorted(pairs) and [len(val), len(test)] == pytest.approx([600, 600], rel=0.15)
    assert not (sentences_of(train) & sentences_of(val + test) or sentences_of(val) & sentences_of(test))
    assert split(pairs[::-1], seed=seed) == parts and len({*split(pairs, seed=seed + 1)[2]} & {*test}) < 120
    fewer = split(random.Random(seed).sample(pairs, 5820), seed=seed)[2]
    assert len({*fewer} & {*test}) > 0.93 * len(test) and len({*fewer} - {*test}) < 0.03 * len(test)
    assert split(pairs, seed=seed, ratios=[0.7, 0.2, 0.1])[2] == test


def test_a_smaller_run_takes_a_part_of_each_split():
    pairs = linked_pairs(1000, 0)
    whole, small = split(pairs), split(pairs, max_examples=200)
    assert list(map(len, small)) == [160, 20, 20] and all({*a} < {*b} for a, b in zip(small, whole, strict=True))


@given(size=st.integers(10, 40), seed=st.integers(0, 999))
def test_a_tiny_corpus_gets_all_three_splits(size, seed):
    assert all(split([(f"s{n}", f"t{n}") for n in range(size)], seed=seed))


@given(seed=st.integers(0, 99))
def test_a_text_that_links_much_of_the_corpus_stays_in_training(seed):
    pairs = [(f"s{n}", "TODO" if n < 30 else f"t{n}") for n in range(200)]
    assert set(pairs[:30]) < set(split(pairs, seed=seed)[0])


def test_what_a_parent_has_seen_stays_in_training_unless_that_is_everything(caplog):
    pairs = linked_pairs(1000, 0)
    seen = Seen(targets=sentence_keys(f"“{source.upper()}”" for source, _ in pairs[:700]))
    train, val, test = split(pairs, seen)
    assert set(pairs[:700]) < set(train) and val and test and not caplog.text
    assert min(len(val), len(test)) >= 50
    assert split(pairs, Seen(sentence_keys(source for source, _ in pairs))) == split(pairs)
    assert "scores will be too high" in caplog.text


def test_splitting_by_sentence_gives_what_stored_runs_had():
    pairs = [(f"s{n}", f"t{n % 15}" + "." * (n % 2)) for n in range(40)]
    _, val, test = split(pairs, split_by="sentence")
    assert [source for source, _ in val + test] == ["s35", "s5", "s38", "s8", "s27", "s16", "s31", "s1"]


def test_smaller_shares_lie_inside_larger_ones_with_one_test_set(corpus):
    whole, half, quarter = (
        load_splits(config_of(f"data.path={corpus}", f"data.train_share={share}").data) for share in (1, 0.5, 0.25)
    )
    assert set(quarter.train.sources) < set(half.train.sources) < set(whole.train.sources)
    assert abs(len(quarter.train) - len(whole.train) / 4) < 1 and (quarter.val, quarter.test) == (whole.val, whole.test)


def folds_of(pairs, *settings):
    corpus = Corpus([source for source, _ in pairs], [[target for _, target in pairs]])
    configs = (config_of("data.folds=4", f"data.fold={fold}", *settings).data for fold in range(4))
    splits = (split_at_random(corpus, config, Seen()) for config in configs)
    return [{name: list(zip(x.sources, x.targets, strict=True)) for name, x in split.items()} for split in splits]


def test_folds_test_each_pair_once_share_no_sentence_and_outlast_an_edit():
    pairs = [(f"frase {x}", f"sentence {x // 2}") for x in range(600)] + [(f"sì {x}", "Yes") for x in range(90)]
    folds = folds_of(pairs)
    assert sorted(pair for fold in folds for pair in fold["test"]) == sorted(pairs)
    edited = folds_of([*pairs[:9:-1], ("nuova", "new")])
    for fold, after in zip(folds, edited, strict=True):
        sentences = [{text for pair in split for text in pair} for split in fold.values()]
        assert sum(map(len, sentences)) == len(set.union(*sentences)) and 35 <= len(fold["val"]) <= 105
        assert all(set(fold[name]) - set(pairs[:10]) <= set(after[name]) for name in fold)
    small = folds_of(pairs, "data.max_examples=200")
    assert len({pair for fold in small for pair in fold["test"]}) == 200 == sum(map(len, small[0].values()))
    assert all(set(some["test"]) <= set(fold["test"]) for some, fold in zip(small, folds, strict=True))


@pytest.mark.parametrize(
    "settings, cause", [("data.fold=1", "set data.folds too"), ("data.folds=3 data.fold=3", "counts from 0 to 2")]
)
def test_a_fold_that_does_not_exist_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        config_of(*settings.split())
