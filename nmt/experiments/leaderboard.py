"""The runs under some folders, ranked by their validation scores. Test scores never rank.

Settings are of three kinds. Those that change the test set tell *corpora* apart. `seed`, `data.seed` and `data.fold`
make *repeats*. All others make an *arm*: one system, with its repeats on every corpus.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nmt.config.schema import NO_EFFECT_ON_RESULTS, BleuConfig
from nmt.evaluation.scores import Ranking, sacrebleu_scorers, tokenizer_in
from nmt.evaluation.significance import SIGNIFICANCE_LEVEL, Resampled, paired_p_value
from nmt.evaluation.stored import StoredOutput
from nmt.experiments.entries import (
    Entry,
    has_setting,
    labels_of,
    name_of_evaluation,
    result_folders,
    texts_of,
    typed_differences,
)
from nmt.experiments.runs import RunFolder
from nmt.messages import InputError

SPLIT_KEYS = ("data.seed", "data.fold")
REPEAT_KEYS = ("seed", *SPLIT_KEYS)
# These can change the test set. One that is found beside the same test set with two values makes arms instead.
_MAY_NAME_A_CORPUS = (
    *(
        "data",
        "data.preset",
        "data.path",
        "data.train",
        "data.val",
        "data.test",
        "data.source_lang",
        "data.target_lang",
    ),
    *("data.columns", "data.encoding", "data.delimiter", "data.quoted", "data.ratios", "data.split_by", "data.folds"),
    "data.max_examples",
)
# These may differ between the repeats of one arm, unless they were typed.
_OUTCOMES = ("search.", "auto", "resume", "data.export", "model.pretrained", *NO_EFFECT_ON_RESULTS)


@dataclass(frozen=True, eq=False)
class Arm:
    """One system's runs, or one evaluation."""

    label: str
    entries: list[Entry]

    @property
    def is_trained(self) -> bool:
        return self.entries[0].state != "evaluated"


class Leaderboard:
    """The runs and evaluations under some folders."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.entries: list[Entry] = []  # the runs, best first
        self.evaluations: list[Entry] = []
        self._damaged: list[str] = []
        for path in {path.resolve(): path for folder in folders for path in result_folders(folder)}.values():
            try:
                entry = Entry.read(RunFolder(path))
                (self.evaluations if entry.state == "evaluated" else self.entries).append(entry)
            except InputError as error:
                self._damaged.append(f"passed over {path}, which is damaged: {error}")
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                self._damaged.append(f"passed over {path}, which is damaged: {error!r}")
        self._scored = [entry for entry in self.entries if "val/bleu" in entry.metrics]
        self._select_bys = {str(entry.settings["select_by"]) for entry in self._scored}
        agree = len(self._select_bys) == 1 and not self._losses_differ_in_kind()
        self.ranked_by = min(self._select_bys) if agree else "val/bleu"
        own_lower_is_better = {name for entry in self._scored for name in entry.status.get("lower_is_better", ())}
        self.ranking = Ranking.of(self.ranked_by, own_lower_is_better)
        self.entries.sort(key=self._rank, reverse=True)

    @cached_property
    def keys(self) -> list[str]:
        """The settings that were typed and differ, then any other difference that those do not account for."""
        keys = typed_differences(self.entries)
        begun = [entry for entry in self.entries if entry.history]  # the others still have their drafts

        def variety(keys: list[str]) -> int:
            return len({entry.values(key for key in keys if key not in REPEAT_KEYS) for entry in begun})

        all_keys = dict.fromkeys(key for entry in begun for key in entry.settings)
        for key in sorted(all_keys, key=lambda key: key not in _MAY_NAME_A_CORPUS):
            if key in keys or key.startswith(_OUTCOMES) or len({entry.values([key]) for entry in begun}) == 1:
                continue
            if key in REPEAT_KEYS or variety([*keys, key]) > variety(keys):
                keys.append(key)
        return keys

    @cached_property
    def corpus_keys(self) -> list[str]:
        """Those of the keys that change the test set."""
        by_test_set = defaultdict(list)
        for entry in self.entries:
            if (split := entry.status.get("split")) and not entry.outputs and entry.state == "finished":
                by_test_set[split.get("val")].append(entry)
            elif split:
                has_test = entry.settings.get("data.test") or not entry.settings.get("data.train")
                by_test_set[split.get("test" if has_test else "val")].append(entry)
        keys = [key for key in self.keys if key in _MAY_NAME_A_CORPUS]
        if "experiment" in self.keys and len({entry.values(_MAY_NAME_A_CORPUS) for entry in self.entries}) > 1:
            keys.append("experiment")  # a file of settings may name a corpus
        return [
            key for key in keys if all(len({x.values([key]) for x in alike}) == 1 for alike in by_test_set.values())
        ]

    @cached_property
    def arm_keys(self) -> list[str]:
        return [key for key in self.keys if key not in (*self.corpus_keys, *REPEAT_KEYS)]

    @cached_property
    def corpus_of(self) -> dict[Entry, str]:
        """The name of each run's corpus, which is empty if there is only one."""
        parts = [texts_of(self.entries, key) for key in self.corpus_keys]
        for place, key in enumerate(self.corpus_keys):
            if key in ("data.max_examples", "data.folds", "data.ratios", "data.split_by", "data.columns"):
                parts[place] = [f"{key.removeprefix('data.')}={text}" for text in parts[place]]
        return {
            x: ", ".join(part[place] for part in parts if part[place] != "null") for place, x in enumerate(self.entries)
        }

    @cached_property
    def corpora(self) -> dict[str, list[Entry]]:
        """Each corpus's runs, best first. The corpora are in the order in which they were listed."""
        corpora: dict[str, list[Entry]] = {self.corpus_of[x]: [] for x in sorted(self.entries, key=_order)}
        for entry in self.entries:
            corpora[self.corpus_of[entry]].append(entry)
        return corpora

    def grouped(self, entries: list[Entry]) -> list[list[Entry]]:
        """Groups runs by arm. Those with all the same settings count once, and an edited corpus makes another arm."""
        groups: dict[tuple[str, int], dict[str, Entry]] = {}
        for entry in entries:
            arm = groups.setdefault((entry.values(self.arm_keys), self._editions[entry]), {})
            arm.setdefault(entry.values([*self.corpus_keys, *REPEAT_KEYS]), entry)
        return [list(arm.values()) for arm in groups.values()]

    @cached_property
    def arms(self) -> list[Arm]:
        """The arms that have finished runs, best mean first, and then the evaluations."""
        finished = [entry for entry in self.entries if entry.state == "finished" and self.ranked_by in entry.metrics]
        return self._arms_of(finished) + [Arm(name_of_evaluation(entry), [entry]) for entry in self.evaluations]

    @cached_property
    def started_arms(self) -> list[Arm]:
        """The arms with the runs to draw: on each corpus those that have finished, as in the table, or else all."""
        started = [x for x in self.entries if any(self.ranked_by in point for point in x.history)]

        def cell(entry: Entry) -> tuple[str, str]:
            return entry.values(self.arm_keys), self.corpus_of[entry]

        in_the_table = {cell(entry) for entry in started if entry.state == "finished"}
        return self._arms_of([x for x in started if x.state == "finished" or cell(x) not in in_the_table])

    def baseline(self, wanted: Sequence[str]) -> Arm | None:
        """Returns the best arm that has each KEY=VALUE, or that name.

        Without any, it is the arm that a grid listed first, among those that have a finished run.
        """
        if not wanted:
            arms = {arm.entries[0].values(self.arm_keys): arm for arm in reversed(self.arms) if arm.is_trained}
            listed = (
                entry.values(self.arm_keys) for entry in sorted(self.entries, key=_order) if "order" in entry.status
            )
            return next((arms[values] for values in listed if values in arms), None)
        for arm in self.arms:
            if all(text == arm.label or any(has_setting(entry, text) for entry in arm.entries) for text in wanted):
                return arm
        labels = "; ".join(arm.label for arm in self.arms[:10])
        raise InputError(f"No finished arm has {' and '.join(wanted)}. The arms include: {labels}")

    def centred(self, scores: dict[Entry, float]) -> dict[Entry, float]:
        """Moves each corpus's scores to the mean of all, so that runs on an easy corpus and a hard one compare."""
        by_corpus = defaultdict(list)
        for entry, score in scores.items():
            by_corpus[self.corpus_of[entry]].append(score)
        means = {corpus: statistics.fmean(values) for corpus, values in by_corpus.items()}
        overall = statistics.fmean(means.values() or [0])
        return {entry: score + (overall - means[self.corpus_of[entry]]) for entry, score in scores.items()}

    def tied_with_best(self, entries: list[Entry]) -> list[bool]:
        """Returns, for each run, whether a paired bootstrap on validation fails to tell it from the first."""
        best, output = entries[0], StoredOutput(entries[0].folder.validation)
        tied = [False] * len(entries)
        if self.ranked_by not in best.metrics or not output.exists() or not tied[1:]:
            return tied
        config = BleuConfig(best.settings["bleu.lowercase"], tokenizer_in(best.status.get("signature", "")))
        scorer = sacrebleu_scorers(config, None, output.corpus.targets).get(self.ranked_by.removeprefix("val/"))
        if not scorer:
            return tied
        with suppress(InputError):
            leader = Resampled.of(scorer, output.counts(scorer))
            for place, entry in enumerate(entries[1:], start=1):
                other = StoredOutput(entry.folder.validation)
                is_alike = entry.status.get("signature") == best.status.get("signature")
                if is_alike and other.exists() and other.test_set == output.test_set:
                    p_value = paired_p_value(Resampled.of(scorer, other.counts(scorer)), leader)
                    tied[place] = p_value >= SIGNIFICANCE_LEVEL
        return tied

    def warnings(self) -> list[str]:
        messages = list(self._damaged)
        if len(self._select_bys) > 1:
            messages.append("these runs differ in select_by, so they are ranked by BLEU")
        if self._losses_differ_in_kind():
            messages.append("losses do not compare across tokenizers, so these runs are ranked by BLEU")
        splits, signatures = defaultdict(set), defaultdict(set)
        for entry in (entry for entry in self.entries if "split" in entry.status):
            splits[self.corpus_of[entry], entry.values(SPLIT_KEYS)].add(entry.status["split"].get("val"))
            signatures[self.corpus_of[entry]].add(entry.status.get("signature"))
        for found, what in ((splits, "splits"), (signatures, "BLEU signatures")):
            if any(len(values - {None}) > 1 for values in found.values()):  # type: ignore[attr-defined]
                messages.append(f"these runs used different {what}, so their validation scores do not compare")
        return messages

    @cached_property
    def _editions(self) -> dict[Entry, int]:
        """Numbers the training sets of runs whose settings are the same. There are several if a corpus was edited."""
        editions, known = {}, defaultdict[str, dict[Any, int]](dict)
        for entry in sorted(self.entries, key=_order):
            numbers = known[entry.values(key for key in self.keys if key != "seed")]
            train = entry.status.get("split", {}).get("train")
            editions[entry] = numbers.setdefault(train, len(numbers)) if train else 0
        return editions

    def _rank(self, entry: Entry) -> tuple[float, ...]:
        return self.ranking.key(entry.metrics) if self.ranked_by in entry.metrics else ()

    def _arms_of(self, entries: list[Entry]) -> list[Arm]:
        scores = self.centred({entry: self._rank(entry)[0] for entry in entries})
        groups = sorted(self.grouped(entries), key=lambda group: -statistics.fmean(map(scores.__getitem__, group)))
        all_labels = dict(zip(self.entries, labels_of(self.entries, self.arm_keys), strict=True))
        labels = [all_labels[group[0]] or str(group[0].settings["model.architecture"]) for group in groups]
        return [
            Arm(label if labels.count(label) == 1 else f"{label} ({group[0].folder.path})", group)
            for label, group in zip(labels, groups, strict=True)
        ]

    def _losses_differ_in_kind(self) -> bool:
        """Whether runs are ranked by a loss per token although their vocabularies differ, which favours a small one."""
        keys = [f"tokenizer.{name}" for name in ("name", "lowercase", "joint", "min_freq", "vocab_size")]
        sizes = {entry.metrics["data/target_vocab"] for entry in self._scored if "data/target_vocab" in entry.metrics}
        tokenizers = {entry.values(keys) for entry in self._scored}
        return self._select_bys == {"val/loss"} and (len(tokenizers) > 1 or len(sizes) > 1)


def _order(entry: Entry) -> tuple[float, str]:
    """Sorts runs as their sweep listed them."""
    return entry.status.get("order", float("inf")), str(entry.folder.path)
