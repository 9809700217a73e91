"""Back-translation (Sennrich et al., 2016a), in three stages that each resume.

A first model trains in both directions. It translates the monolingual text into the source language. The run itself
then starts from its weights, with those pairs under a tag (Caswell et al., 2019).
"""

import logging
import signal
import time
from dataclasses import replace
from pathlib import Path

from nmt.config.automatic import SEARCH_STAND_INS
from nmt.config.ranges import first_device
from nmt.config.schema import Config, ExtraConfig
from nmt.data.files import read_lines
from nmt.data.mixture import BACK_TRANSLATED, read_monolingual
from nmt.errors import Stopped
from nmt.inference.translator import Translator
from nmt.runs.folder import RunFolder
from nmt.storage import write_lines

log = logging.getLogger(__name__)

_CHUNK = 2000  # sentences that a kill may cost


def monolingual_names(config: Config) -> list[str]:
    return [name for name, extra in config.data.extra.items() if extra.monolingual and extra.weight]


def first_stage(config: Config) -> Config:
    """It needs no test, and no search but sampling."""
    paired = {name: extra for name, extra in config.data.extra.items() if extra.path}
    data = replace(config.data, extra=paired, both_ways=True, export=None)
    auto = [key for key in config.auto if key not in SEARCH_STAND_INS]
    return replace(config, data=data, auto=auto, test=False, review_pairs=0)


def back_translate(config: Config, folder: RunFolder) -> None:
    """Sampled sources vary more than a beam's, and so teach more (Edunov et al., 2018)."""
    device = first_device(config.trainer.get("accelerator", "auto"), config.trainer.get("devices"))
    for name in monolingual_names(config):
        sources, targets = _files(folder, name)
        if sources.exists():
            continue
        if not targets.exists():  # the run's own copy, so that a resumed one goes on with the same lines
            write_lines(targets, read_monolingual(name, config.data))
        sentences, parts = read_lines(targets, "utf-8"), sources.with_suffix(".parts")
        translator = Translator.load(folder.first_stage.best, device=device, sample=True, seed=config.seed)
        chunks = {first: parts / f"{first}.txt" for first in range(0, len(sentences), _CHUNK)}
        for first, path in chunks.items():
            if not path.exists():
                found = translator.translate_n_best(
                    sentences[first : first + _CHUNK], to=translator.directions[0][0], first_line=first + 1
                )
                write_lines(path, [best.text for (best,) in found])
            log.info(f"Back-translated {min(first + _CHUNK, len(sentences)):,} of {len(sentences):,} lines of {name}")
        write_lines(sources, (line for path in chunks.values() for line in read_lines(path, "utf-8")))
        for path in parts.iterdir():
            path.unlink()
        parts.rmdir()


def wait_for_back_translations(config: Config, folder: RunFolder) -> None:
    """For the other ranks, while the first one writes them. If it ends, so do they."""
    while not all(_files(folder, name)[0].exists() for name in monolingual_names(config)):
        if folder.state() != "running":
            raise Stopped(signal.SIGTERM)
        time.sleep(0.5)


def last_stage(config: Config, folder: RunFolder) -> Config:
    extras = dict(config.data.extra)
    for name in monolingual_names(config):
        own, files = extras[name], list(map(str, _files(folder, name)))
        extras[name] = ExtraConfig(path=files, weight=own.weight, tag=own.tag or BACK_TRANSLATED, synthetic=True)
    return replace(config, data=replace(config.data, extra=extras), init_from=str(folder.first_stage.best))


def _files(folder: RunFolder, name: str) -> tuple[Path, Path]:
    return folder.back_translation / f"{name}.source", folder.back_translation / f"{name}.target"
