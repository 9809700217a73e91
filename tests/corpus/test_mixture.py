"""Several corpora and directions, as the batches that training sees."""

import random
from collections import Counter
from pathlib import Path

import pytest

from nmt import InputError, load_config
from nmt.corpus.kept import keep_dataset, kept_dataset
from nmt.corpus.made_up import joined_pairs
from nmt.corpus.pairs import Corpus
from nmt.text import EOS
from nmt.training import TranslationDataModule
from nmt.training.batches import TrainingBatches, TrainingLoader
from tests.support import reversal_pairs, write_pairs

PAIRS = reversal_pairs(140)


def data_of(*overrides):
    write_pairs(Path("train.tsv"), PAIRS[:100]), write_pairs(Path("val.tsv"), PAIRS[100:120])
    write_pairs(Path("words.tsv"), [(f"w{n}a" + " x" * (n % 5), f"w{n}o") for n in range(400)])
    settings = "data.train=train.tsv", "data.val=val.tsv", "data.source_lang=hch", "data.target_lang=tar"
    return TranslationDataModule(load_config(*settings, "tokenizer.min_freq=1", "data.columns=[0,1]", *overrides))


def epoch(data, number=0, rank=0, ranks=1):
    """Each pair as its source tokens and its target text."""
    batches = TrainingLoader(TrainingBatches(data.prepared.pairs, data.config.data, 1, rank, ranks))
    batches.sampler.set_epoch(number)
    names = [*data.tokenizers.source.vocabulary, *(f"[{tag}]" for tag in data.tokenizers.tags)]
    return [
        ([names[i] for i in source[: source.index(EOS)]], data.tokenizers.target.vocabulary[target[0]])
        for batch in batches
        for source, target in zip(batch.source.tolist(), batch.target.tolist(), strict=True)
    ]


WORDS = "+data.extra.words.path=words.tsv", "data.extra.words.columns=[0,1]"


@pytest.mark.parametrize(
    "settings, main, extra",
    [
        ([], 100, 400),
        (["+data.extra.words.weight=0.1"], 100, 40),
        (["data.temperature=2"], 100, 200),
        (["+data.extra.words.weight=2.25"], 50, 450),
        (["+data.extra.words.weight=1e12"], 1, 500),  # and an epoch is no larger for it
        (["+data.extra.words.weight=0"], 100, 0),
    ],
)
def test_weights_and_temperature_set_each_corpuss_share(settings, main, extra):
    counts = Counter(target.startswith("w") for _, target in epoch(data_of(*WORDS, *settings)))
    assert (counts[False], counts[True]) == (main, extra)


def test_epochs_draw_other_pairs_into_the_same_batches_and_ranks_share_them():
    data = data_of(*WORDS, "+data.extra.words.weight=0.25", "data.batch_tokens=60")
    assert len({target for number in range(12) for _, target in epoch(data, number) if target.startswith("w")}) > 330
    assert epoch(data, 3) == epoch(data, 3) != epoch(data, 4)
    assert {str(pair) for rank in (0, 1) for pair in epoch(data, 3, rank, 2)} == set(map(str, epoch(data, 3)))


def test_extra_pairs_that_stand_in_validation_are_left_out_and_the_splits_stay():
    leaks = [PAIRS[100], (PAIRS[101][0].upper(), "zo"), ("za", PAIRS[102][1]), PAIRS[103][::-1]]
    leaks += [(f"“{PAIRS[104][0]}”", "zo"), (f"\u200e{PAIRS[105][0]}.", "zo"), ("za", "\xad".join(PAIRS[106][1]))]
    write_pairs(Path("more.tsv"), [*leaks, *PAIRS[120:]])
    data = data_of("+data.extra.more.path=more.tsv", "+data.extra.more.columns=[0,1]")
    assert data.prepared.parts[1].left_out == 7 and data.prepared.parts[1].corpus.sources == [
        source for source, _ in PAIRS[120:]
    ]
    assert data.splits == data_of().splits


def test_tags_name_the_language_and_the_corpus_and_no_text_spells_one():
    data = data_of(*WORDS, "+data.extra.words.tag=dict", "+data.extra.words.target_lang=es", "data.both_ways=true")
    starts = Counter(tuple(token for token in source if token[0] == "[") for source, _ in epoch(data))
    assert starts == {("[to:tar]",): 100, ("[to:hch]",): 100, ("[to:es]", "[dict]"): 400, ("[to:hch]", "[dict]"): 400}
    tokenizers = data.tokenizers
    assert max(tokenizers.source.encode("to:es <to:es> dict")) < min(tokenizers.tag_ids("spa", "dict"))
    assert set(range(len(tokenizers.target.vocabulary), tokenizers.sizes[1])) < set(tokenizers.unwritable)


def test_an_extra_corpus_takes_its_languages_from_its_files_names_or_from_the_main_one():
    for name, side in zip(
        ("more.es", "more.tar", "more.hch"), [*zip(*PAIRS[120:], strict=True), "a" * 20], strict=True
    ):
        Path(name).write_text("\n".join(side))
    assert data_of("+data.extra.a.path=[more.es,more.tar]").prepared.parts[1].direction == ("es", "tar")
    assert data_of(*WORDS).prepared.parts[1].direction == ("hch", "tar")
    with pytest.raises(InputError, match="data.extra.a: .*put the source file first"):
        _ = data_of("+data.extra.a.path=[more.tar,more.hch]").prepared.parts


def test_joined_pairs_outgrow_long_validation_sentences_and_mostly_read_as_one():
    joined = joined_pairs(Corpus(["Sì."], [["Yes."]]), 200, random.Random(0), times_longer=4)
    assert {len(target.split()) for target in joined.targets} == {2, 3, 4, 5, 6}
    assert {"Yes Yes.", "Yes. Yes."} <= {*joined.targets}
    assert [source.count(".") for source in joined.sources] == [target.count(".") for target in joined.targets]


def test_joined_pairs_are_whole_pairs_in_the_same_order_on_both_sides():
    joined = data_of("data.joined=0.5").prepared.parts[1]
    assert joined.size == 50
    for source, target in zip(joined.corpus.sources, joined.corpus.targets, strict=True):
        for _ in range(3):
            pieces = [(a, b) for a, b in PAIRS[:100] if source.startswith(a) and target.startswith(b)]
            a, b = max(pieces, key=lambda pair: len(pair[0]), default=("", ""))
            source, target = source[len(a) + 1 :], target[len(b) + 1 :]
        assert source == target == ""


@pytest.mark.parametrize(
    "override, message",
    [
        ("+data.extra.a.weight=1", "data.extra.a needs one of path"),
        ("+data.extra.a.pth=x", "data.extra.a.pth is not a setting; did you mean data.extra.a.path"),
        ("+data.extra.a=x.tsv", "data.extra.a is a group of settings"),
        ("+data.extra.a.weight=-1", "data.extra.a.weight must be a number, 0 or more"),
        ("+data.extra.a.path=absent.tsv", "data.extra.a: .*absent.tsv"),
        ("+data.extra.a.monolingual=val.tsv", "needs the nmt-train command"),
    ],
)
def test_mistakes_get_one_line(override, message):
    with pytest.raises(InputError, match=message):
        _ = data_of(override).prepared.parts


def test_pairs_from_memory_split_as_their_file_does():
    config = load_config(f"data.path={write_pairs(Path('pairs.tsv'), PAIRS)}")
    spaced = [(f" {source}", target) for source, target in PAIRS]
    assert TranslationDataModule(load_config(), pairs=iter(spaced)).splits == TranslationDataModule(config).splits
    with pytest.raises(InputError, match="pair at index 1 is"):
        TranslationDataModule(config, pairs=[("a", "b"), ("a", float("nan"))])


def test_a_run_gets_back_all_that_it_kept():
    write_pairs(Path("news.tsv"), [*PAIRS[120:125], ("no translation", "")])
    extra = *WORDS, "+data.extra.words.val=news.tsv", "+data.extra.words.tag=dict", "+data.tests.news=news.tsv"
    dataset = data_of(*extra).prepared.dataset
    keep_dataset(dataset, Path("kept.zip"))
    kept = kept_dataset(Path("kept.zip"), dataset.fingerprint, dataset.inherited)
    assert (kept.splits, kept.parts, kept.direction) == (dataset.splits, dataset.parts, dataset.direction)
    assert kept.splits.tests["news"].gaps == {5: "no translation"}
    assert kept.splits.train.lines.tolist() == dataset.splits.train.lines.tolist()
    assert kept_dataset(Path("kept.zip"), dataset.fingerprint | {"train": "another"}, dataset.inherited) is None


def test_an_error_in_an_extra_corpus_names_that_corpuss_key():
    Path("old.tsv").write_bytes("caffè\tcoffee".encode("cp1252"))
    with pytest.raises(InputError) as raised:
        _ = data_of("+data.extra.old.path=old.tsv").prepared
    assert raised.value.key == "data.extra.old.encoding" and raised.value.key in raised.value.remedy
