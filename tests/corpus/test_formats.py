import gzip
import io
import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from nmt import InputError
from nmt.config.schema import Reading
from nmt.corpus import files as limits
from nmt.corpus.reader import read_corpus
from tests.corpus.test_reader import DEMO_PAIRS, PAIRS, read, written, zipped

IT_EN = {"source_lang": "it", "target_lang": "en"}
SHEET = [
    ["Le mie frasi"],
    [],
    ["N.", "Italiano", "English", "Notes"],
    *([n, *pair, "Ask her"] for n, pair in enumerate(PAIRS)),
]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(records):
    contents = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), contents)
    return contents.getvalue()


def xlsx(**sheets):
    book, contents = openpyxl.Workbook(), io.BytesIO()  # which starts with an empty sheet
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(contents)
    return contents.getvalue()


def ods(rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    body = "".join(f"<table:table-row>{''.join(cell(escape(str(x))) for x in row)}</table:table-row>" for row in rows)
    spaces = " ".join(f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table", "text"))
    sheet = f'<office:body><office:spreadsheet><table:table table:name="A">{body}</table:table></office:spreadsheet>'
    content = f"<office:document-content {spaces}>{sheet}</office:body></office:document-content>"
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def tmx(units, doctype=""):
    variants = ("".join(f'<tuv xml:lang="{k}"><seg>{v}</seg></tuv>' for k, v in unit.items()) for unit in units)
    body = "".join(f"\n<tu>{one}</tu>" for one in variants)
    return f'<?xml version="1.0"?>{doctype}<tmx><header srclang="it-IT"/><body>{body}</body></tmx>'


NESTED = [{"id": f"s{n}", "translation": {"ita": a, "en": b}} for n, (a, b) in enumerate(PAIRS)]
FLAT = [{"id": n, "target": b, "source": a, "checked": True, "tags": ["x"]} for n, (a, b) in enumerate(PAIRS)]
COLUMNS = dict(zip(("it", "en"), zip(*PAIRS, strict=True), strict=True))
MARKED = [(a.replace("cappello", "<bpt>&lt;b&gt;</bpt>cap<hi>pello</hi><ept>x</ept>"), b) for a, b in PAIRS]
FORMS = {
    "hub.jsonl": json_lines(NESTED),
    "lines.json": "\ufeff" + json_lines(NESTED).replace("\n", "\r\n\r\n"),
    "records.json": json.dumps(FLAT, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": FLAT}),
    "by-id.json": json.dumps({f"s{record['id']}": record for record in FLAT}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "lists.json": json.dumps(PAIRS),
    "lists.jsonl": json_lines(PAIRS),
    "hub.parquet": parquet(NESTED),
    "flat.parquet": parquet(FLAT),
    "book.xlsx": xlsx(Frasi=SHEET),
    "book.ods": ods(SHEET),
    "memory.tmx": tmx({("en-GB", "en-US")[n % 2]: b, "it-IT": a} for n, (a, b) in enumerate(MARKED)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_pairs_also_in_an_archive(name):
    contents = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    assert read(contents, name) == read(contents, name, **IT_EN) == (PAIRS, [])
    assert read(zipped({name: contents}), "a.zip") == read(gzip.compress(contents), f"{name}.gz") == (PAIRS, [])


@pytest.mark.parametrize(
    "name, columns",
    [("hub.jsonl", ["en", "it"]), ("hub.parquet", ["translation.en", "ita"]), ("book.xlsx", ["english", 1])],
)
def test_columns_go_by_name(name, columns):
    assert read(FORMS[name], name, columns=columns)[0] == [pair[::-1] for pair in PAIRS]
    with pytest.raises(InputError, match="data.columns names 'fr'"):
        read(FORMS[name], name, columns=["fr", "en"])


def test_bad_records_are_skipped_and_shift_nothing():
    bad = '{"translation": {"en": "Alone."}}\n{"cut\n3\n{"translation": {"ita": "\\ud800", "en": "Half."}}\n'
    assert read(json_lines(NESTED[:2]) + bad + json_lines(NESTED[2:]), "a.json") == (PAIRS, [3, 4, 5, 6])
    with pytest.raises(InputError, match="not valid JSON.*line"):
        read(FORMS["records.json"][:-9], "a.json")


def test_a_number_in_a_cell_is_the_text_that_was_typed():
    assert read(xlsx(A=[*PAIRS, ("Dodici", 12)]), "a.xlsx")[0] == [*PAIRS, ("Dodici", "12")]


def test_several_sheets_or_languages_are_listed_and_can_be_chosen():
    with pytest.raises(InputError, match="sheets Train, Dev: name one, as book.xlsx/SHEET"):
        read(xlsx(Train=SHEET, Dev=PAIRS[:2]), "book.xlsx")
    assert len(read_corpus("book.xlsx/Dev", Reading())[0]) == 2
    three = tmx(
        [*({"it-IT": a, "en": b, "de": "Ja, so ist es."} for a, b in PAIRS), *[{"it-IT": "Sì.", "de": "Ja."}] * 30]
    )
    with pytest.raises(InputError, match="languages it-IT, en, de: choose two"):
        read(three, "a.tmx")
    assert read(three, "a.tmx", **IT_EN) == (PAIRS, [])


def test_xml_entities_are_never_expanded_or_fetched():
    Path("secret").write_text("Segreto")
    doctype = f'<!DOCTYPE tmx [<!ENTITY inner "Dentro"><!ENTITY outer SYSTEM "{Path("secret").absolute().as_uri()}">]>'
    units = [{"it": a, "en": b} for a, b in [("&inner;", "In"), ("Un &outer;", "Out"), *PAIRS]]
    assert read(tmx(units, doctype), "a.tmx") == (PAIRS, [2, 3])


def far_apart():
    return xlsx(A=[*PAIRS, *[[]] * 3000, {"ZZ": "stray"}])


@pytest.mark.parametrize(
    "name, make, cause",
    [
        ("a.xlsx", lambda: xlsx(A=[("x" * 9000, "y")] * 40), "unpacked"),
        ("a.xlsx", far_apart, "unpacked"),
        ("a.ods", lambda: ods([("x" * 9000, "y")] * 40), "unpacked"),
        ("a.parquet", lambda: parquet([{"it": "x" * 9000, "en": "y"}] * 40), "unpacked"),
        ("a.json", lambda: json_lines([*NESTED, {"it": "x" * 100_001}]), "a.json:7 .*100,000"),
        ("a.xlsx", lambda: "text", "as a workbook"),
        ("a.ods", lambda: zipped({"a": "b"}), "as a workbook"),
        ("a.parquet", lambda: FORMS["hub.parquet"][:-9], "as Parquet"),
        ("a.tmx", lambda: FORMS["memory.tmx"][:-9], "as TMX"),
        ("a.json", lambda: "[]", "no sentence pairs"),
    ],
)
def test_what_is_too_large_or_damaged_is_refused(name, make, cause, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 200_000)
    with pytest.raises(InputError, match=cause):
        read(make(), name)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"pip install -e '.\[workbooks\]'.*'nmt\[workbooks\] @ URL'"):
        read(FORMS["book.xlsx"], "book.xlsx")


def memory(units):
    variants = ("".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in one.items()) for one in units)
    return '<tmx><header srclang="en"/><body>\n' + "".join(f"<tu>{one}</tu>\n" for one in variants) + "</body></tmx>"


def own_languages(number, source, target):
    sides = [("it", source), ("en", target)][:: 1 if number % 3 else -1]
    return {"src_lang": sides[0][0], "tgt_lang": sides[1][0], "source": sides[0][1], "target": sides[1][1]}


SOME = DEMO_PAIRS[:30]
TURNED = [pair[::-1] for pair in SOME]
AWKWARD = {
    "flipped.xlsx": lambda: xlsx(
        a=[("Italian", "English"), *SOME[:9], ("en", "it"), *TURNED[9:20], ("Italian", "English"), *SOME[20:]]
    ),
    "own-languages.jsonl": lambda: json_lines(own_languages(n, *pair) for n, pair in enumerate(SOME)),
    "map.json": lambda: json.dumps(dict(SOME)),
    "listed.jsonl": lambda: json_lines(
        {"translation": {"language": ["it", "en"], "translation": list(pair)}} for pair in SOME
    ),
    "bytes.parquet": lambda: parquet([{"it": a.encode(), "en": b.encode(), "audio": b"\xff"} for a, b in SOME]),
    "times.parquet": lambda: parquet(
        [
            {"it": a, "en": b, "when": pyarrow.scalar(1_700_000_000_123_456_789, pyarrow.timestamp("ns"))}
            for a, b in SOME
        ]
    ),
    "judged.csv": lambda: written([("src", "mt", "ref"), *((a, b[4:], b) for a, b in SOME)]),
    "scored.csv": lambda: written([("source", "translation", "reference"), *((a, b[4:], b) for a, b in SOME)]),
    "notes.csv": lambda: written(
        [("context", "source", "target"), *((DEMO_PAIRS[99 + n][0], *pair) for n, pair in enumerate(SOME))]
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("languages", [{}, IT_EN])
def test_an_awkward_file_gives_the_plain_files_pairs(name, languages):
    assert read(AWKWARD[name](), name, **languages) == (SOME, [])


@pytest.mark.parametrize("header", [[("Italian", "English", "", "Italian", "English")], []])
def test_two_blocks_side_by_side_are_refused_unless_one_is_chosen(header):
    sheet = xlsx(a=[*header, *((*SOME[n], "", *SOME[15 + n]) for n in range(15))])
    with pytest.raises(InputError, match=r"Which columns .* column A.* column E"):
        read(sheet, "a.xlsx", **IT_EN)
    assert read(sheet, "a.xlsx", columns=[3, 4])[0] == SOME[15:]


def test_a_failed_formula_is_an_empty_cell():
    rows = [*SOME, ("Ciao.", "#N/A"), ("#NAME?", "Hello."), ("#DIV/0!", "Err:502"), ("#Roma", "#Rome")]
    assert read(written(rows), "a.csv") == ([*SOME, rows[-1]], [31, 32, 33])


def test_a_records_id_does_not_hide_the_indonesian_sentence():
    pairs = [("Saya suka kopi.", "I like coffee."), ("Dia tidur.", "He is asleep."), ("Hari ini hujan.", "It rains.")]
    records = ({"translation": {"id": a, "en": b}, "id": n} for n, (a, b) in enumerate(pairs))
    assert read(json_lines(records), "a.jsonl", source_lang="id", target_lang="en")[0] == pairs


@pytest.mark.parametrize("tags", [("zh-CN", "zh-TW"), ("sr-Latn", "sr-Cyrl"), ("pt-BR", "pt-PT")])
def test_a_memory_gives_the_variant_that_was_asked_for(tags):
    units = [{"en": b, tags[n % 2]: a} for n, (a, b) in enumerate(SOME)]
    for first, tag in enumerate(tags):
        assert read(memory(units), "a.tmx", source_lang="en", target_lang=tag)[0] == TURNED[first::2]


def test_a_memorys_line_break_is_a_space_and_its_fault_has_a_line():
    unit = {"en": 'Good<ph type="lb"/>day, <bpt>&lt;b></bpt>T<ept>&lt;/b></ept>om.', "it": "Buon<ph>&lt;br/></ph>dì."}
    assert read(memory([unit]), "a.tmx")[0] == [("Good day, Tom.", "Buon dì.")]
    with pytest.raises(InputError, match="line 3: Entity 'nbsp'"):
        read(memory([unit, {"en": "&nbsp;Hi.", "it": "Ciao."}]), "a.tmx")
