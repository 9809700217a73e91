import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.data.corpus import Corpus
from nmt.data.splits import load_splits, split_at_random
from tests.support import config_of, reversal_pairs, write_pairs


def split(pairs, **settings):
    corpus = Corpus([source for source, _ in pairs], [[target for _, target in pairs]])
    parts = split_at_random(corpus, replace(config_of().data, **settings)).values()
    return [list(zip(part.sources, part.targets, strict=True)) for part in parts]


@given(size=st.integers(20, 200), seed=st.integers(0, 99), most=st.sampled_from([None, 15]))
def test_the_split_is_one_seeded_shuffle_cut_at_80_and_90_percent(size, seed, most):
    pairs = [(f"s{n}", f"t{n}") for n in range(size)]
    expected = list(pairs)
    if most:
        random.Random(seed).shuffle(expected)
        expected = expected[:most]
    random.Random(seed).shuffle(expected)
    train, val = int(len(expected) * 0.8), int(len(expected) * 0.1)
    assert split(pairs, seed=seed, max_examples=most) == [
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
    assert len(splits.test) == (7 if with_path else 20)
    splits.export(Path("out"))
    files = {name: [f"out/{name}.src", f"out/{name}.tgt"] for name in ("train", "val", "test")}
    assert load_splits(replace(config_of().data, **files)) == splits
