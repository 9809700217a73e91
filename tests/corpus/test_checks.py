"""Finding the faults of a corpus, and none in a clean one."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from nmt.corpus.checks import find_odd_pairs
from nmt.corpus.out_of_step import stretches_out_of_step
from nmt.corpus.pairs import Corpus
from nmt.corpus.splits import load_splits
from tests.corpus.test_reader import DEMO_PAIRS
from tests.support import config_of, lines_of, read_json, train, write_pairs


def odd(pairs):
    sources, targets = map(list, zip(*pairs, strict=True))
    return {kind: rows.tolist() for kind, rows in find_odd_pairs(Corpus(sources, [targets])).items() if len(rows)}


@pytest.mark.parametrize(
    "kind, spoil",
    [
        ("swapped", lambda source, target: (target, source)),
        ("entities", lambda source, target: (source, f"&quot;{target}&#34;")),
        ("garbled", lambda source, target: (f"Perché {source}".encode().decode("cp1252"), target)),
        ("garbled", lambda source, target: (f"{source} Così è.".encode().decode("mac-roman"), target)),
        ("garbled", lambda source, target: (source, f"It’s so. {target}".encode().decode("cp1252"))),
        ("fillers", lambda source, target: (source, "No translation is available.")),
    ],
)
def test_each_spoilt_row_is_found_and_no_other(kind, spoil):
    rows = list(range(5, 300, 20))
    assert odd([spoil(*pair) if row in rows else pair for row, pair in enumerate(DEMO_PAIRS)])[kind] == rows


def test_real_spelling_and_a_sentence_with_many_translations_are_not_odd():
    real = ["“IRMÃ” e NÃO", "„Gruß“ aus Ägypten", "Âge: «Ça va» à l'été", "Tom & Mary; R&D; √2", "Åsa på ön"]
    variants = [
        f"{who} non {verb} dove abita Tom." for who in ("Io", "Lei", "Noi", "Voi") for verb in ("so", "sa", "sai")
    ]
    found = odd(
        DEMO_PAIRS + [(text, text + " too") for text in real] + [(text, "Where does Tom live?") for text in variants]
    )
    assert not found.keys() & {"garbled", "entities", "fillers", "swapped"}


@pytest.mark.parametrize("offset", [1, -1, 3])
def test_a_shifted_stretch_is_placed_within_a_few_lines(offset):
    sources, targets = map(list, zip(*DEMO_PAIRS, strict=True))
    assert not stretches_out_of_step(sources, targets)
    targets[100:160] = targets[100 - offset : 160 - offset]
    (found,) = stretches_out_of_step(sources, targets)
    assert found == (pytest.approx(100, abs=5), pytest.approx(160, abs=5), offset)


def test_sides_that_have_nothing_in_common_raise_no_alarm():
    sources, targets = map(list, zip(*DEMO_PAIRS, strict=True))
    for seed in range(5):
        random.Random(seed).shuffle(targets)
        assert not stretches_out_of_step(sources, targets)


def test_the_report_covers_every_split_and_gives_the_files_own_lines():
    swapped = range(0, 200, 7)
    pairs = [pair[::-1] if row in swapped else pair for row, pair in enumerate(DEMO_PAIRS)]
    pairs[230:280] = [(DEMO_PAIRS[row][0], DEMO_PAIRS[row + 1][1]) for row in range(230, 280)]
    write_pairs(Path("pairs.tsv"), [("it", "en"), *pairs])
    out = train("run", "pairs.tsv", "trainer.max_steps=1", "test=false").out
    report, metrics = lines_of("run/corpus_report.txt"), read_json("run/metrics.json")
    assert all(any(line.endswith(f"line {row + 2}: {'  ->  '.join(pairs[row])}") for line in report) for row in swapped)
    assert metrics["data/val_odd_swapped"] + metrics["data/test_odd_swapped"] > 0
    assert "data.path seem out of step: from about line 23" in out


def test_what_the_report_finds_in_the_whole_file_can_be_dropped_from_a_part():
    pairs = [
        (source, "TODO: translate this sentence." if row % 25 == 0 else target)
        for row, (source, target) in enumerate(DEMO_PAIRS)
    ]
    config = replace(config_of().data, path=str(write_pairs(Path("a.tsv"), pairs)), max_examples=100, drop=["fillers"])
    splits = load_splits(config)
    assert splits.dropped["fillers"] > 0 and not any("TODO" in target for target in splits.train.targets)
