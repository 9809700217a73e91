"""XLIFF as a document and as a corpus."""

from pathlib import Path

import pytest
from lxml import etree

from nmt import InputError, Translator
from nmt.config.schema import Reading
from nmt.corpus.reader import read_corpus
from tests.documents.stand_ins import scrambling, translated

VERSION_1 = """<?xml version="1.0" encoding="UTF-8"?>
<!-- a comment --><xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file original="a" datatype="html" source-language="it-IT"><body>
<trans-unit id="new"><source>Il <g id="1">gatto <x id="2"/>nero</g> &amp; <bpt id="3">&lt;b></bpt>il cane<ept id="3">&lt;/b></ept>. Vedi <mrk mtype="protected">Roma</mrk>.</source><note>Una nota</note></trans-unit>
<trans-unit id="empty"><source>La porta<ph id="1" ctype="lb">&lt;br></ph>La casa</source><target/></trans-unit>
<trans-unit id="copy"><source>Il libro.</source><target state="new">Il libro.</target></trans-unit>
<trans-unit id="mine"><source>Il <g id="1">cuoco</g> è qui.</source><target>The <g id="1">cook</g> is here.</target>
<alt-trans><source>Il cuoco.</source><target/></alt-trans></trans-unit>
<trans-unit id="theirs"><source>La sedia.</source><target state-qualifier="leveraged-mt">The chain.</target></trans-unit>
<group translate="no"><trans-unit id="no"><source>Non toccare.</source></trans-unit></group>
<trans-unit id="cut"><source>Uno. Due.</source><seg-source><mrk mtype="seg" mid="1">Uno.</mrk> <mrk mtype="seg" mid="2">Due.</mrk></seg-source></trans-unit>
<trans-unit id="half"><source>Tre. Sei.</source><seg-source><mrk mtype="seg" mid="1">Tre.</mrk> <mrk mtype="seg" mid="2">Sei.</mrk></seg-source><target><mrk mtype="seg" mid="1">Three of them.</mrk> <mrk mtype="seg" mid="2"/></target></trans-unit>
</body></file></xliff>"""  # noqa: E501
VERSION_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="it">
<file id="f"><unit id="new"><segment><source>Il <pc id="1">gatto <ph id="2"/>nero</pc> e <sc id="3"/>il cane<ec startRef="3"/>.</source></segment>
<ignorable><source> </source></ignorable><segment state="final"><source>Il cuoco è qui.</source><target>The cook is here.</target></segment></unit>
<unit id="no" translate="no"><segment><source>Non toccare.</source></segment></unit></file></xliff>"""  # noqa: E501


def parsed(text):
    return etree.fromstring(text if isinstance(text, bytes) else text.encode())


def inner(root, unit):
    target = root.find(f".//*[@id='{unit}']//{{*}}target")
    return etree.tostring(target, encoding=str, with_tail=False).partition(">")[2].rpartition("<")[0]


def test_version_1_gets_its_empty_targets_filled_and_marked():
    root, before = parsed(translated("a.xlf", VERSION_1)[0]), parsed(VERSION_1)
    assert inner(root, "new") == (
        'IL <g id="1">GATTO <x id="2"/>NERO</g> &amp; <bpt id="3">&lt;b&gt;</bpt>IL CANE<ept id="3">&lt;/b&gt;</ept>. '
        'VEDI <mrk mtype="protected">Roma</mrk>.'
    )
    assert inner(root, "empty") == 'LA PORTA<ph id="1" ctype="lb">&lt;br&gt;</ph>LA CASA'
    assert inner(root, "copy") == "IL LIBRO."
    assert inner(root, "cut") == '<mrk mtype="seg" mid="1">UNO.</mrk> <mrk mtype="seg" mid="2">DUE.</mrk>'
    assert inner(root, "half") == '<mrk mtype="seg" mid="1">Three of them.</mrk> <mrk mtype="seg" mid="2">SEI.</mrk>'
    marked = root.xpath("//*[@state-qualifier='mt-suggestion' and @state='needs-review-translation']/../@id")
    assert marked == ["new", "empty", "copy", "cut", "half"] and root[0].get("target-language") == "en"
    assert [etree.QName(x).localname for x in root.find(".//*[@id='new']")] == ["source", "target", "note"]
    for unit in ("mine", "theirs", "no"):
        assert etree.tostring(root.find(f".//*[@id='{unit}']")) == etree.tostring(before.find(f".//*[@id='{unit}']"))
    assert root.getprevious().text == " a comment "


def test_version_2_gets_its_empty_targets_filled_and_marked():
    root = parsed(translated("a.xliff", VERSION_2)[0])
    assert inner(root, "new") == 'IL <pc id="1">GATTO <ph id="2"/>NERO</pc> E <sc id="3"/>IL CANE<ec startRef="3"/>.'
    segments = [dict(segment.attrib) for segment in root.iter("{*}segment")]
    assert segments == [{"state": "initial", "subState": "nmt:machine-translated"}, {"state": "final"}, {}]
    assert root.get("trgLang") == "en" and len(root.findall(".//{*}target")) == 2


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=["1", "2"])
def test_a_very_bad_model_keeps_every_code(text):
    for seed in range(15):
        unit = parsed(translated("a.xlf", text, scrambling(seed))[0]).find(".//*[@id='new']")
        source, target = (
            sorted(
                (x.tag, x.items(), x.getparent().get("id", "")) for x in unit.find(f".//{{*}}{side}").iterdescendants()
            )
            for side in ("source", "target")
        )
        assert source == target


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=["1", "2"])
def test_a_corpus_has_a_persons_targets_and_no_drafts(text):
    Path("a.xlf").write_bytes(translated("a.xlf", text)[0])
    corpus = read_corpus("a.xlf", Reading())[0]
    assert (corpus.sources, corpus.targets, corpus.languages[1]) == (["Il cuoco è qui."], ["The cook is here."], "en")
    confirmed = (
        Path("a.xlf").read_text().replace('"initial"', '"reviewed"').replace("needs-review-translation", "final")
    )
    Path("a.xlf").write_text(confirmed)
    turned = read_corpus("a.xlf", Reading("en", "it"))[0]
    assert turned.sources[0].startswith("IL GATTO NERO") and turned.targets[0].startswith("Il gatto nero")


@pytest.mark.parametrize(
    "text, cause", [(VERSION_2, "is for it -> ?"), ("<html/>", "not XLIFF"), ("<xliff>", "not valid XML")]
)
def test_a_file_that_does_not_fit_is_refused(exported, text, cause):
    Path("a.xlf").write_text(text)
    with pytest.raises(InputError, match=cause):
        Translator.load(exported).translate_file("a.xlf", "b.xlf")
    assert not Path("b.xlf").exists()


def test_an_entity_is_never_expanded():
    Path("secret").write_text("hidden")
    doctype = f'<!DOCTYPE xliff [<!ENTITY e SYSTEM "{Path("secret").absolute().as_uri()}">]>'
    written = translated("a.xlf", doctype + VERSION_2.replace("nero", "&e;"))[0]
    assert b"hidden" not in written.lower() and written.count(b"&e;") == 2


def test_a_private_character_in_a_source_is_kept(exported):
    source = '<trans-unit id="a"><source>ba \U000f0001 ca</source></trans-unit>'
    Path("in.xlf").write_text(f'<xliff version="1.2"><file><body>{source}</body></file></xliff>', encoding="utf-8")
    Translator.load(exported).translate_file("in.xlf", "out.xlf")
    assert "\U000f0001" in inner(parsed(Path("out.xlf").read_bytes()), "a")
