"""TMX, the format of translation memories."""

import io
import re
from collections import Counter
from collections.abc import Iterable

from lxml import etree

from nmt.data.editions import Edition
from nmt.data.files import File
from nmt.data.formats.table import Table, table_of_units
from nmt.errors import InputError
from nmt.text.languages import base_language, standard

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")  # these hold the original document's markup
# A code for one of these parts two words.
_BREAK_TYPES = ("lb", "pb", "cb", "x-lb", "x-br", "x-tab", "x-break", "x-linebreak")
_BREAK_MARKUP = re.compile(r"</?(\w+:)?(br|tab|p|li)\b|\\(line|par|tab)\b|^(\\[nt]|\s+|&nbsp;)$", re.IGNORECASE)


def read_tmx(file: File, wanted: Iterable[str | None], edition: Edition) -> Table:
    """A column for each language, with the memory's own source language first."""
    units: list[tuple[int, dict[str, str] | str]] = []
    source = ""
    safely = {"resolve_entities": False, "load_dtd": False, "no_network": True}
    parser = etree.iterparse(io.BytesIO(file.data.lstrip()), tag=("{*}header", "{*}tu"), **safely)
    try:
        for _, element in parser:
            source = source or element.get("srclang", "").replace("*all*", "")
            if etree.QName(element).localname == "tu":
                units.append((element.sourceline, _segments(element, edition)))
            element.clear()
    except etree.XMLSyntaxError as error:
        faults = parser.error_log.filter_from_errors()  # the exception may only say that no element was found
        cause = f"line {faults[0].line}: {faults[0].message}" if faults else error.msg
        raise InputError(f"Cannot read {file.path} as TMX: {cause}") from error
    if edition < Edition.CURRENT:
        units = _with_scripts_merged(units)
    return table_of_units(file.path, units, source, wanted if edition == Edition.CURRENT else ())


def _with_scripts_merged(units: list[tuple[int, dict[str, str] | str]]) -> list[tuple[int, dict[str, str] | str]]:
    """Earlier releases made one column of zh-CN and zh-TW too."""
    filled = [unit for _, unit in units if isinstance(unit, dict)]
    variants = Counter(map(base_language, {tag for unit in filled for tag in unit}))
    apart = {base for unit in filled for base, count in Counter(map(base_language, unit)).items() if count > 1}
    merged = {base for base, count in variants.items() if count > 1} - apart
    for unit in filled:
        for tag in [tag for tag in unit if base_language(tag) in merged]:
            unit[base_language(tag)] = unit.pop(tag)
    return units


def _segments(unit: "etree._Element", edition: Edition) -> dict[str, str] | str:
    if edition == Edition.CURRENT:
        for code in unit.iter(*_CODES):
            if code.get("type", "").lower() in _BREAK_TYPES or _BREAK_MARKUP.search(code.text or ""):
                code.tail = " " + (code.tail or "")
    etree.strip_elements(unit, *_CODES, with_tail=False)
    if next(unit.iter(etree.Entity), None) is not None:
        return "it uses an XML entity, and those are never expanded"
    segments: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        if (segment := variant.find("{*}seg")) is not None:
            tag = standard(variant.get(_LANGUAGE) or variant.get("lang", ""))
            segments.setdefault(tag, "".join(segment.itertext()))
    return segments
