from dataclasses import replace
from pathlib import Path

import pytest

from nmt import InputError
from nmt.corpus.checks import find_odd_pairs
from nmt.corpus.kept import reread_dataset
from nmt.corpus.pairs import Corpus, Seen
from nmt.corpus.report import spelling_differences
from nmt.corpus.splits import load_splits
from nmt.text.languages import same_language
from tests.corpus.test_reader import DEMO_PAIRS, PAIRS, plain, read
from tests.support import config_of, write_pairs

# Not Cherokee, but Italian spelt in its syllabary.
SYLLABARY = {letter: 0x13A0 + letter % 80 for letter in range(65, 256) if chr(letter).isalpha()}
UNKNOWN = [(source.translate(SYLLABARY), target) for source, target in DEMO_PAIRS]


def splits(**settings):
    return load_splits(replace(config_of().data, **settings))


def aligned(*names, pairs=DEMO_PAIRS):
    for name, side in zip(names, zip(*pairs, strict=True), strict=True):
        Path(name).write_text("\n".join(side), encoding="utf-8")
    return list(names)


@pytest.mark.parametrize("code", ["pt_BR", "pt-BR", "hch", "zho_Hans", "qaa", "jp", "sr-Latn-RS"])
def test_any_code_is_a_language(code):
    assert config_of(f"data.source_lang={code}").data.source_lang == code


@pytest.mark.parametrize(
    "header, named, given",
    [
        (("english", "yoruba"), ("en", "yo"), ("yor", "en")),
        (("English", "Yorùbá"), ("en", "yo"), ("yo", "eng_Latn")),
        (("eng_Latn", "yor_Latn"), ("en-Latn", "yo-Latn"), ("yor", "en")),
        (("es", "hch"), ("es", "hch"), ("hch", None)),
        (("en", "id"), ("en", "id"), ("ind", "en")),
        (("pt-PT", "pt-BR"), ("pt-PT", "pt-BR"), ("pt_BR", "pt_PT")),
        (("Spanish", "Western Apache"), ("es", "apw"), ("apw", "es")),
    ],
)
def test_a_header_names_the_languages_and_finds_their_columns(header, named, given):
    write_pairs(Path("a.tsv"), [header, *DEMO_PAIRS])
    found = splits(path="a.tsv")
    assert found.languages == named and sum(map(len, found.by_name().values())) == 300
    assert splits(path="a.tsv", source_lang=given[0], target_lang=given[1]).train.sources == found.train.targets
    assert splits(path="a.tsv", source_lang=named[0], target_lang=named[1]) == found


def test_a_header_may_have_a_name_that_no_table_lists():
    rows = [("Spanish", "Wixarika"), *PAIRS]
    assert read(plain(rows), source_lang="hch", target_lang="es")[0] == [pair[::-1] for pair in PAIRS]
    assert read(plain(rows), columns=["spanish", "Wixarika"])[0] == PAIRS


@pytest.mark.parametrize(
    "names, languages",
    [
        (("train.es", "train.tar"), ("es", "tar")),
        (("a.en-rar.en.txt", "a.en-rar.rar.txt"), ("en", "rar")),
        (("a.eng_Latn", "a.zho_Hans"), ("eng_Latn", "zho_Hans")),
        (("train_english.txt", "train_cherokee.txt"), ("en", "chr")),
        (("train.src", "train.tgt"), (None, None)),
        (("old.txt", "new.txt"), (None, None)),
    ],
)
def test_file_names_name_the_languages(names, languages):
    found = splits(train=aligned(*names), val=list(names))
    assert found.languages == languages and found.train.targets[0] == DEMO_PAIRS[0][1]


def test_contradictions_are_named_before_any_training(caplog):
    files = aligned("train.chr", "train.en")
    with pytest.raises(InputError, match="train.chr and train.en say chr -> en, but .* en -> chr"):
        splits(train=files, val=files, source_lang="en", target_lang="chr")
    with pytest.raises(InputError, match="train.en and train.chr say"):
        splits(train=files, val=files[::-1])
    with pytest.raises(InputError, match="header of pairs.txt says it -> en"):
        read(plain([("it", "en"), *PAIRS]), columns=[0, 1], source_lang="en", target_lang="it")
    files = aligned("train.src", "train.tgt")
    splits(train=files, val=files)
    assert "other way" not in caplog.text
    splits(train=files, val=files[::-1])
    assert "data.val seems to run the other way" in caplog.text


@pytest.mark.parametrize("suffix, delimiter", [("tsv", "\t"), ("csv", ";")])
def test_a_list_of_pairs_files_is_refused(suffix, delimiter):
    for name, rows in (("a", DEMO_PAIRS), ("b", DEMO_PAIRS[:50])):
        Path(f"{name}.{suffix}").write_text(plain(rows, delimiter), encoding="utf-8")
    with pytest.raises(InputError, match="data.extra"):
        splits(train=[f"a.{suffix}", f"b.{suffix}"], val=f"a.{suffix}")


def test_a_language_that_the_identifier_lacks_goes_by_its_script_and_looks_like_no_other():
    turned = plain(pair[::-1] for pair in UNKNOWN)
    assert read(turned, source_lang="chr", target_lang="en")[0] == read(turned, source_lang="chr")[0] == UNKNOWN
    with pytest.raises(InputError, match="does not know hch or tar") as caught:
        read(turned, source_lang="hch", target_lang="tar")
    assert "looks like" not in str(caught.value)


def test_a_run_whose_header_was_read_as_a_pair_is_told_how_to_go_on():
    pairs = [("english", "yoruba"), *DEMO_PAIRS]
    then = Corpus([a for a, _ in pairs], [[b for _, b in pairs]])
    path = str(write_pairs(Path("a.tsv"), pairs))
    config = replace(config_of().data, train=path, val=path)
    with pytest.raises(InputError, match=r"is now read otherwise \(train differs\).*init_from=old"):
        reread_dataset(config, {"train": then.fingerprint()}, Seen(), "go on with init_from=old")


def test_odd_pairs_are_found_and_dropped_only_on_request():
    odd = [DEMO_PAIRS[0], ("Ciao.", "Ciao."), ("Sì.", "Yes, " * 30), UNKNOWN[0]]
    path = str(write_pairs(Path("a.tsv"), DEMO_PAIRS + odd))
    found = find_odd_pairs(splits(train=path, val=path).train)
    assert [rows.tolist() for rows in found.values()] == [[300], [301], [302], [303], [], [], [], []]
    dropped = splits(train=path, val=path, drop=["copies", "script"])
    assert dropped.train.lines[299:].tolist() == [300, 301, 303] and len(dropped.val) == 304


def test_other_spelling_and_tokenisation_are_noticed_and_a_like_text_is_not():
    train, val = ([target for _, target in part] for part in (DEMO_PAIRS[:150], DEMO_PAIRS[150:]))
    assert not list(spelling_differences(train, val))
    for change, sign in ((("'", "’"), "U+2019"), ((".", " ."), "a space stands before ."), (("e", "ë"), "U+00EB")):
        assert any(sign in line for line in spelling_differences([one.replace(*change) for one in train], val))
    assert "capitals" in next(spelling_differences([one.lower() for one in train], val))


def test_text_that_runs_against_its_files_names_is_refused():
    files = aligned("a.it", "a.en", pairs=[pair[::-1] for pair in DEMO_PAIRS])
    with pytest.raises(InputError, match="a.it and a.en should be it -> en, but their text runs the other way"):
        splits(train=files, val=files)


def test_languages_of_one_group_are_different_and_the_group_names_each():
    assert not any(same_language(*pair.split()) for pair in ("kmr ckb", "id ms", "yue zh", "quz quy", "arz ar"))
    assert all(same_language(*pair.split()) for pair in ("ku ckb", "zsm ms", "cmn_Hans zh", "que quy", "nb no"))
