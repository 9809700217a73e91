"""The files that a run's results rest on, and whether they have changed since."""

from collections.abc import Iterable
from pathlib import Path

from nmt.config.parsing import parse
from nmt.config.schema import Config
from nmt.errors import InputError
from nmt.runs.folder import RunFolder
from nmt.storage import checksum


def input_checksums(config: Config, plugin_files: Iterable[Path]) -> dict[str, str]:
    data, model = config.data, config.model
    locations = [data.path, data.train, data.val, data.test, model.source_vectors, model.target_vectors]
    for extra in data.extra.values():
        locations += [extra.path, extra.val, extra.monolingual]
    if config.init_from:
        parent = Path(config.init_from)
        locations.append(str(RunFolder(parent).best if parent.is_dir() else parent))
    files = list(plugin_files)
    for location in filter(None, locations):
        for name in [location] if isinstance(location, str) else location:
            # The name may lead on into an archive or a workbook. An address is downloaded once, and so stays as it is.
            files += [part for part in (Path(name), *Path(name).parents) if part.is_file()]
    return {str(path): checksum([path]) for path in dict.fromkeys(files)}


def changed_input(folder: RunFolder) -> str | None:
    """The name of one that has changed. One that is gone has not: what was trained on it still stands."""
    status = folder.status()
    if "inputs" in status:
        present = (name for name in status["inputs"] if Path(name).is_file())
        return next((name for name in present if checksum([Path(name)]) != status["inputs"][name]), None)
    if "split" not in status:
        return None
    from nmt.data.splits import load_splits  # only now, to keep the start quick

    try:  # releases before checkpoint format 3 noted only their splits
        load_splits(parse(Config, folder.config()).data, status["split"])
    except InputError as error:
        return "the corpus" if "has changed" in str(error) else None
    return None
