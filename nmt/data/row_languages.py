"""Tables in which each row names its own two languages, and so may run either way."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from nmt.config.schema import DataConfig
from nmt.data.columns import label_of
from nmt.data.formats.table import Row, Table, table_of_units
from nmt.data.headers import ROLES, language_in, meaning


def by_each_rows_languages(
    path: Path, rows: Iterable[Row], sample: list[list[str]], header: list[str], config: DataConfig
) -> Table | None:
    """The same pairs with a column for each language, if the header is like `src_lang, tgt_lang, source, target`."""
    languages: dict[str, str | None] = {}

    def language(cell: str) -> str | None:
        if cell not in languages:
            languages[cell] = language_in(meaning(cell.strip()))
        return languages[cell]

    names_languages: dict[str | None, int] = {}  # the columns, by their role
    holds_text: dict[str | None, int] = {}
    for index, name in enumerate(header[: len(sample[0])]):
        if (role := label_of(name.replace("locale", "lang"))) in ROLES:
            cells = [row[index] for row in sample if row[index]]
            is_language = sum(bool(language(cell)) for cell in cells) > 0.9 * len(cells)
            (names_languages if is_language else holds_text).setdefault(role, index)
    if len(names_languages) < 2 or len(holds_text) < 2:
        return None
    source_codes, target_codes = ([row[names_languages[role]] for row in sample] for role in ROLES)
    if source_codes == target_codes:  # one language on both sides
        return None

    def unit(row: Row) -> dict[str, str] | str:
        cells = row.cells + [""] * (len(header) - len(row.cells))
        source, target = (language(cells[names_languages[role]]) for role in ROLES)
        if row.fault or any(map(str.strip, cells[len(header) :])):
            return row.fault or "it has more cells than the header"
        if not source or not target or source == target:
            return "it does not name two languages"
        return {source: cells[holds_text["source"]], target: cells[holds_text["target"]]}

    units = [(row.line, unit(row)) for row in rows if row.cells != header]
    usual_source = Counter(next(iter(one)) for _, one in units if isinstance(one, dict)).most_common(1)
    if not usual_source:
        return None
    return table_of_units(path, units, usual_source[0][0], (config.source_lang, config.target_lang))
