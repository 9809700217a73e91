import bz2
import csv
import gzip
import io
import lzma
import tarfile
import tempfile
import unicodedata
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt import InputError
from nmt.config.schema import Reading
from nmt.corpus import files as limits
from nmt.corpus.downloads import DEMO
from nmt.corpus.reader import read_corpus
from nmt.text.normalize import clean
from tests.support import lines_of

PAIRS = [
    ("Dov'è finito il mio cappello?", "Where did my hat end up?"),
    ('"Torna presto, disse lei.', '"Come back soon, she said.'),
    ("Niente.", "None"),
    ("Pesa 2,5 chili; è già troppo.", "It weighs 2.5 kilos; that's already too much."),
    ("Perché piove così tanto?", "Why is it raining so much?"),
    ("Il valore è nullo", "null"),
]
DEMO_PAIRS = [tuple(line.split("\t")) for line in lines_of(DEMO)[2:302]]


def plain(rows=PAIRS, delimiter="\t", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def written(rows=PAIRS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read(contents, name="pairs.txt", folder=".", **settings):
    path = Path(folder, name)
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    corpus, skipped = read_corpus(str(path), Reading(**settings))
    return list(zip(corpus.sources, corpus.targets, strict=True)), [skip.line for skip in skipped]


def zipped(files):
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return contents.getvalue()


def tarred(text):
    contents = io.BytesIO()
    with tarfile.open(fileobj=contents, mode="w:gz") as archive:
        member = tarfile.TarInfo("./corpus/pairs.tsv")
        member.size = len(text.encode())
        archive.addfile(member, io.BytesIO(text.encode()))
    return contents.getvalue()


NUMBERED = [(str(n), *pair) for n, pair in enumerate(PAIRS)]
FORMS = {
    "clean.tsv": plain(),
    "licence.txt": plain((*pair, "CC-BY 2.0 (France) Attribution: someone") for pair in PAIRS),
    "joined.tsv": "\ufeff" + plain(PAIRS[:3], end="\r\n") + "\r\n\t\r\n\ufeff" + plain(PAIRS[3:], end="\r\n"),
    "old-mac.tsv": plain(end="\r"),
    "ids.tsv": plain((f"1{n}", source, f"9{n}", target) for n, source, target in NUMBERED),
    "codes.tsv": plain((f"s{n}", "ita", source, "eng", target, "2024-01-02") for n, source, target in NUMBERED),
    "bars.txt": plain(delimiter=" ||| "),
    "decomposed.tsv": unicodedata.normalize("NFD", plain()).rstrip(),
    "padded.tsv": plain((f" {source}\xa0", f"{target}  ", "") for source, target in PAIRS),
    "header.csv": written([("Italian", "English"), *PAIRS]),
    "no-header.csv": written(),
    "csv-as.txt": written(),
    "titled.csv": written([("Le mie frasi", ""), ("", ""), ("it", "en"), *PAIRS], delimiter=";"),
    "excel-hint.csv": "sep=;\n" + written([("source_text", "targetText"), *PAIRS], delimiter=";"),
    "pandas.csv": written([("", "0", "1"), *NUMBERED]),
    "pandas.tsv": written([("", "src", "tgt"), *NUMBERED], delimiter="\t"),
    "all-quoted.tsv": written(delimiter="\t", quoting=csv.QUOTE_ALL),
    "pipes.txt": written(delimiter="|"),
    "two-headers.tsv": plain([("it", "en"), *PAIRS[:2], ("it", "en"), *PAIRS[2:]]),
    "roles.tsv": plain([("id", "target", "source", "my notes"), *((n, b, a, "checked") for n, a, b in NUMBERED)]),
    "domain.tsv": plain([("source", "input", "output"), *(("news", *pair) for pair in PAIRS)]),
    "locales.tsv": plain(("it_IT", "en_US", *pair) for pair in PAIRS),
    "ragged.tsv": plain([(*PAIRS[0], "a note"), *PAIRS[1:5], (*PAIRS[5], "CC-BY 2.0")]),
    "comma-title.csv": "My corpus, version 2\n\n" + written([("it", "en"), *PAIRS]),
    "line-break.csv": written([(source.replace(" ", "\n", 1), target) for source, target in PAIRS]),
    "pairs.tsv.gz": gzip.compress(plain().encode()),
    "pairs.csv.bz2": bz2.compress(written().encode()),
    "pairs.xz": lzma.compress(plain().encode()),
    "pairs.tar.gz": tarred(plain()),
    "pairs.ZIP": zipped({"a/_about.txt": "x", "a/ita.txt": plain(), "__MACOSX/a/._ita.txt": "x", "a/.DS_Store": "x"}),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("languages", [{}, {"source_lang": "it", "target_lang": "en"}], ids=["plain", "languages"])
def test_every_form_gives_the_same_pairs(name, languages):
    assert read(FORMS[name], name, **languages) == (PAIRS, [])


CELL = st.text(st.sampled_from("abcè猫 ,;\"'|\u2028\x85"), max_size=12).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=8), st.sampled_from(",;\t"), st.sampled_from([0, 1]))
def test_whatever_a_csv_writer_writes_is_read_back(rows, delimiter, quoting):
    with tempfile.TemporaryDirectory() as folder:
        contents = written([("source", "target"), *rows, *PAIRS], delimiter=delimiter, quoting=quoting)
        assert read(contents, "pairs.csv", folder) == ([tuple(map(clean, row)) for row in rows] + PAIRS, [])


def test_quotes_in_a_tab_separated_file_are_text():
    rows = [('"Ciao."', '"Hello."'), ("Sì, certo.", "Yes, sure."), ("Va bene.", "Fine.")]
    assert read(plain(rows))[0] == rows
    assert read(plain(rows), quoted=True)[0][0] == ("Ciao.", "Hello.")


@pytest.mark.parametrize(
    "first",
    [
        ("No.", "No."),
        ("Italiano", "Italian"),
        ("Vai", "Go"),
        ("Inglese?", "French?"),
        ("dog", "cane"),
        ("Englishman", "Inglese"),
        ("one", "uno"),
    ],
)
def test_a_first_pair_is_not_taken_for_a_header(first):
    assert read(plain([first, *PAIRS]))[0] == [first, *PAIRS]


@pytest.mark.parametrize("bad", ["Sola.\t\tCC-BY", "\tAlone.\tCC-BY", "Sola.\tCC-BY 2.0", "a\tb.\tC.\tCC-BY", "none"])
def test_a_bad_line_is_skipped_and_reported(bad, caplog):
    lines = [f"{source}\t{target}\tCC-BY" for source, target in PAIRS]
    assert read("\n".join([*lines[:2], bad, *lines[2:]])) == (PAIRS, [3])
    assert "pairs.txt:3: " in caplog.text


@pytest.mark.parametrize("bad", ['"Aperta,Open', "Sì, certo,Yes"])
def test_a_bad_csv_row_swallows_and_shifts_nothing(bad):
    assert read(written(PAIRS[:1]) + bad + "\n" + written(PAIRS[1:]), "pairs.csv") == (PAIRS, [2])


def test_two_stray_quotes_do_not_make_one_cell_of_the_rows_between():
    contents = '"Aperta,Open\n' + plain(DEMO_PAIRS[:9], ",") + 'Chiusa",Closed\n'
    assert read(contents, "pairs.csv") == ([*DEMO_PAIRS[:9], ('Chiusa"', "Closed")], [1])


def test_any_number_of_cells_may_span_lines():
    rows = [
        ("Uno,\ndue, tre,\nquattro, cinque.", "One,\ntwo, three,\nfour, five."),
        ("Sì,\nno, forse,\nmai, ecco.", "Yes, no, maybe, never."),
    ]
    assert read(written(rows * 3), "pairs.csv") == ([tuple(map(clean, row)) for row in rows * 3], [])


def test_reading_stops_past_a_tenth_and_twenty_lines():
    assert len(read(plain(DEMO_PAIRS[:50]) + "broken\n" * 20)[1]) == 20
    assert len(read(plain(DEMO_PAIRS) + "broken\n" * 30)[1]) == 30
    with pytest.raises(InputError, match="21 of 71 lines .*pairs.txt:51: it has no delimiter"):
        read(plain(DEMO_PAIRS[:50]) + "broken\n" * 21)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_encodings_are_named_and_never_guessed(encoding):
    with pytest.raises(InputError, match="pairs.txt.*data.encoding"):
        read(plain().encode(encoding))
    assert read(plain().encode(encoding), encoding=encoding)[0] == read(plain().encode("utf-16"))[0] == PAIRS


def test_languages_find_the_columns():
    turned = [pair[::-1] for pair in DEMO_PAIRS]
    assert read(plain(turned), source_lang="it", target_lang="en")[0] == DEMO_PAIRS
    assert read(plain(turned), target_lang="en")[0] == DEMO_PAIRS
    assert read(plain(turned), columns=[1, 0])[0] == DEMO_PAIRS
    assert read(plain(turned))[0] == turned


def test_invisible_characters_do_not_hide_a_columns_language():
    marked = [("\u200e" + target, "\xad".join(source)) for source, target in PAIRS]
    assert read(plain(marked), source_lang="it", target_lang="en")[0] == [pair[::-1] for pair in marked]


def test_unclear_columns_stop_and_name_the_key():
    mixed = [pair[:: (-1) ** n] for n, pair in enumerate(DEMO_PAIRS)]
    for rows, source in ((mixed, "it"), (DEMO_PAIRS, "de")):
        with pytest.raises(InputError, match="data.columns"):
            read(plain(rows), source_lang=source, target_lang="en")


def test_aligned_files_shift_nothing():
    Path("a").write_bytes("un\n\ntrois\nqua\u2028tre\nci\x85nq\tet\nsix\rsept\n".encode())
    Path("b").write_text("one\ntwo\n\nfour\nfive\nsix\n\n\n")
    corpus, skipped = read_corpus(["a", "b"], Reading())
    assert corpus.sources == ["un", "qua tre", "ci nq et", "six sept"]
    assert corpus.targets == ["one", "four", "five", "six"]
    assert [(skip.path.name, skip.line) for skip in skipped] == [("a", 2), ("b", 3)]
    Path("b").write_text("one\ntwo\n")
    with pytest.raises(InputError, match="a has 6 lines but b has 2"):
        read_corpus(["a", "b"], Reading())


def test_a_file_in_an_archive_of_several_is_named():
    with pytest.raises(InputError, match="train.tsv, test.tsv.*both.zip/NAME"):
        read(zipped({"train.tsv": plain(), "test.tsv": plain(PAIRS[:2])}), "both.zip")
    assert len(read_corpus("both.zip/test.tsv", Reading())[0]) == 2


@pytest.mark.parametrize(
    "name, contents, cause",
    [
        ("empty.tsv", "\n\n", "empty"),
        ("one-language.txt", "Yes, it is.\nNo.\nMaybe so.\n", "no tab"),
        ("book.docx", zipped({"a": "b"}), "save the pairs as CSV"),
        ("cut.gz", gzip.compress(plain().encode())[:40], "Cannot read"),
        ("page.zip", "<html>", "Cannot read"),
        ("long.tsv", plain() + "a" * 100_001 + "\tb", "long.tsv:7 .*100,000"),
        ("bomb.gz", gzip.compress(b"a\tb\n" * 100_000), "unpacked"),
        ("bomb.zip", zipped({"a.tsv": "a\tb\n" * 100_000}), "unpacked"),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(name, contents, cause, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 200_000)
    with pytest.raises(InputError, match=cause):
        read(contents, name)
