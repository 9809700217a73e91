"""TMX, the format of translation memories."""

import io
from collections import Counter
from dataclasses import replace

from lxml import etree

from nmt.data.files import File
from nmt.data.formats.table import Table, table_of_records
from nmt.errors import InputError
from nmt.text.languages import base_language, standard

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")  # these hold the original document's markup


def read_tmx(file: File) -> Table:
    """A column for each language, with the memory's own source language first."""
    units: list[tuple[int, dict[str, str] | str]] = []
    source = ""
    safely = {"resolve_entities": False, "load_dtd": False, "no_network": True}
    try:
        for _, element in etree.iterparse(io.BytesIO(file.data.lstrip()), tag=("{*}header", "{*}tu"), **safely):
            source = source or element.get("srclang", "").replace("*all*", "")
            if etree.QName(element).localname == "tu":
                units.append((element.sourceline, _segments(element)))
            element.clear()
    except etree.XMLSyntaxError as error:
        raise InputError(f"Cannot read {file.path} as TMX: {error.msg}") from error
    names = _column_names([unit for _, unit in units if isinstance(unit, dict)])
    first = sorted(
        names.values(), key=lambda name: (name != standard(source), base_language(name) != base_language(source))
    )
    blank = dict.fromkeys(first, "")
    records = (
        (line, blank | {names[tag]: text for tag, text in unit.items()} if isinstance(unit, dict) else unit)
        for line, unit in units
    )
    return replace(table_of_records(file.path, records), sparse=len(blank) > 2)


def _segments(unit: "etree._Element") -> dict[str, str] | str:
    etree.strip_elements(unit, *_CODES, with_tail=False)
    if next(unit.iter(etree.Entity), None) is not None:
        return "it uses an XML entity, and those are never expanded"
    segments: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        if (segment := variant.find("{*}seg")) is not None:
            tag = standard(variant.get(_LANGUAGE) or variant.get("lang", ""))
            segments.setdefault(tag, "".join(segment.itertext()))
    return segments


def _column_names(units: list[dict[str, str]]) -> dict[str, str]:
    """en-GB here and en-US there are one column, unless some unit has both."""
    mixes = dict.fromkeys(tuple(unit) for unit in units)
    apart = {base for tags in mixes for base, count in Counter(map(base_language, tags)).items() if count > 1}
    tags = dict.fromkeys(tag for tags in mixes for tag in tags)
    variants = Counter(map(base_language, tags))
    return {tag: base if variants[base := base_language(tag)] > 1 and base not in apart else tag for tag in tags}
