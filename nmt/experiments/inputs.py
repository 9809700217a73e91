"""The files that a run was made from, data and code: recording them, and noticing when one has changed."""

import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.config.parsing import parse
from nmt.config.schema import Config, as_list
from nmt.config.targets import code_settings, is_users_file
from nmt.corpus.files import file_holding
from nmt.corpus.pairs import Seen
from nmt.experiments.runs import RunFolder
from nmt.messages import InputError
from nmt.storage import checksum, replacing


def data_checksums(config: Config) -> dict[str, str]:
    """Returns the checksum of each corpus, file of vectors, tokenizer, parent and teacher, by its path."""
    model = config.model
    others = [*as_list(model.source_vectors), *as_list(model.target_vectors), *as_list(config.tokenizer.model)]
    parents = checkpoint_files([*as_list(config.init_from), *as_list(config.teacher)])
    return checksums_of([*config.data.locations(), *others, *parents])


def checkpoint_files(locations: Iterable[str]) -> list[str]:
    """Returns the locations, with its best checkpoint in place of a run's folder."""
    return [str(RunFolder(path).best if path.is_dir() else path) for path in map(Path, locations)]


def checksums_of(locations: Iterable[str]) -> dict[str, str]:
    """Returns the checksum of each location's file. An address has none, as it is downloaded only once."""
    return {str(path): checksum([path]) for path in dict.fromkeys(map(file_holding, locations)) if path}


def users_files(config: Config, plugin_files: list[Path]) -> list[Path]:
    """Returns every file of the user's that this process has imported, if the run uses any code of theirs."""
    if not (plugin_files or code_settings(config.values())):
        return []
    modules = (module for name, module in list(sys.modules.items()) if name not in ("__main__", "sitecustomize"))
    names = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    imported = [Path(name).absolute() for name in names if isinstance(name, str) and is_users_file(name)]
    return [path for path in dict.fromkeys([*plugin_files, *imported]) if path.is_file()]


def record_code(folder: RunFolder, files: Iterable[Path]) -> None:
    """Copies into code/ each file that the run has not yet recorded as it is now, and lists it in status.json."""
    status = folder.status()
    records, inputs = status.get("code", []), status.get("inputs", {})
    for path in files:
        digest = checksum([path])
        if not any((record["file"], record["sha256"]) == (str(path), digest) for record in records):
            is_taken = any(Path(record["copy"]).name == path.name for record in records)
            copy = folder.code / digest[:8] / path.name if is_taken else folder.code / path.name
            with replacing(copy) as file:
                file.write(path.read_bytes())
            record = {"file": str(path), "sha256": digest, "copy": copy.relative_to(folder.path).as_posix()}
            records.append(record | _git_state(path))
            inputs.setdefault(str(path), digest)
    if records:
        folder.update_status(code=records, inputs=inputs)


def changed_inputs(folder: RunFolder) -> list[str]:
    """Returns the files that have changed since the run began. One that is gone has not: its results still stand."""
    status = folder.status()
    if "inputs" in status:
        present = (name for name in status["inputs"] if Path(name).is_file())
        return [name for name in present if checksum([Path(name)]) != status["inputs"][name]]
    if "split" not in status:
        return []
    from nmt.corpus.kept import CorpusChanged, reread_dataset  # only now, to keep the start quick

    try:  # releases before checkpoint format 3 noted only their splits
        main_corpus = replace(parse(Config, folder.config()).data, extra={})
        reread_dataset(main_corpus, status["split"], Seen(), remedy="")
    except InputError as error:
        return ["the corpus"] if isinstance(error, CorpusChanged) else []
    return []


def _git_state(path: Path) -> dict[str, Any]:
    """Returns the commit of the repository that holds the file, and whether the file differs from that commit."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=path.parent, capture_output=True, text=True, check=True).stdout

    try:
        commit = git("rev-parse", "HEAD").strip()
        return {"commit": commit, "modified": bool(git("status", "--porcelain", "--ignored", "--", path.name))}
    except (OSError, subprocess.CalledProcessError):  # there is no git, or no repository
        return {}
