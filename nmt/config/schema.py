"""The type and range of every setting, and what it was in earlier releases. conf/ holds the defaults and meanings."""

import hashlib
import json
import re
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Annotated, Any, Literal, TypeVar

from nmt.config.parsing import (
    Accelerator,
    AddedPairs,
    BelowOne,
    Columns,
    Count,
    Delimiter,
    Devices,
    Duration,
    Encoding,
    Files,
    Flag,
    Index,
    Language,
    Layers,
    Location,
    Name,
    NonNegative,
    Positive,
    Precision,
    Ratios,
    Rule,
    Score,
    Seed,
    Share,
    Size,
    flatten,
    parse,
    whole,
)
from nmt.messages import InputError

# Bounds far above real use, which turn a slip of the keyboard into a quick, clear error.
MAX_SENTENCE_TOKENS = 512
MAX_BEAM_SIZE = 1000
MAX_DOCUMENT_SENTENCE_TOKENS = 128  # a longer sentence of a document is translated in parts

T = TypeVar("T")

READING_KEYS = ("columns", "encoding", "delimiter", "quoted", "max_examples")  # they describe a file, not the model

# Each key that the first release lacked, with the value that does what that release did.
ADDED: dict[str, Any] = {
    "model.options": {},
    "callbacks": {},
    "loggers": {},
    "select_by": "val/bleu",
    "review_pairs": 0,
    "data.drop": [],
    "data.extra": {},
    "data.both_ways": False,
    "data.temperature": 1.0,
    "data.joined": 0.0,
    "data.names": 0.0,
    "tokenizer.extend": "auto",  # it acts only as a run starts, so stored runs stay as they are
    "model.lexical": False,
    "search.no_repeat_ngram": 0,
    "search.mbr_samples": 0,
    "search.mbr_beta": 1.0,
    "search.sample": False,
    "search.seed": 0,
    "auto": [],
    "model.scale_scores": False,
    "data.tests": {},
    "data.train_share": 1.0,
    "prune": None,
    "data.placeholders": 0.0,
    "model.name": None,
    "model.lora": 0,
    "model.pretrained": None,
    "teacher": None,
    "teacher_beam": None,
    "loss.sampled": False,
}
# The same command once gave these other values, which the jobs of a stored sweep keep.
CHANGED_DEFAULTS = {
    *("data.split_by", "data.batch_tokens", "model.scale_scores", "search.max_length", "search.max_length_ratio"),
    *("trainer.max_epochs", "trainer.max_steps", "data.placeholders", "loss.sampled", "model.attention"),
}
DATA_FILE_KEY = re.compile(r"data\.(path|train|val|test|tests\.[^.]+|extra\.[^.]+\.(path|val|monolingual|sources))")
NO_EFFECT_ON_RESULTS = ("jobs.", "save_every_minutes", "loggers.", "review_pairs", "prune")


def as_list(locations: str | list[str] | None) -> list[str]:
    return [locations] if isinstance(locations, str) else locations or []


@dataclass(frozen=True)
class ExtraConfig:
    """One further corpus. Its defaults stand here, since its name is the user's."""

    path: Files | None = None
    monolingual: Location | None = None
    val: Files | None = None
    weight: NonNegative = 1.0
    tag: Name | None = None
    source_lang: Language | None = None
    target_lang: Language | None = None
    columns: Columns | None = None
    encoding: Encoding = "utf-8"
    delimiter: Delimiter | None = None
    quoted: Flag | None = None
    max_examples: Count | None = None
    synthetic: Flag = False  # one side is a model's output, so data.both_ways leaves it as it is
    sources: Location | None = None


@dataclass(frozen=True)
class DataConfig:
    preset: Literal["demo", "tatoeba", "multi30k", "multi30k_tok"] | None
    path: Location | None
    train: Files | None
    val: Files | None
    test: Files | None
    source_lang: Language | None
    target_lang: Language | None
    columns: Columns | None
    encoding: Encoding
    delimiter: Delimiter | None
    quoted: Flag | None
    ratios: Ratios
    split_by: Literal["hash", "pair", "sentence"]
    seed: Seed
    max_examples: Count | None
    max_source_tokens: Count | None
    max_target_tokens: Count | None
    batch_size: Count
    batch_tokens: Count | None
    export: Location | None
    drop: list[Literal["duplicates", "copies", "lengths", "script", "swapped", "garbled", "entities", "fillers"]]
    extra: dict[str, ExtraConfig]
    both_ways: Flag
    temperature: Positive
    joined: AddedPairs
    names: AddedPairs
    placeholders: AddedPairs
    tests: dict[str, Files]
    train_share: Annotated[float, Rule("a number above 0, up to 1", lambda x: 0 < x <= 1)]

    def __post_init__(self) -> None:
        for name, extra in self.extra.items():
            parse(Name, name, "The NAME in data.extra.NAME")
            if sum(map(bool, (extra.path, extra.monolingual, extra.sources))) != 1:
                raise InputError(
                    f"data.extra.{name} needs one of path (for pairs), monolingual (for target text) and sources"
                )
            if not extra.path and (extra.source_lang or extra.target_lang or extra.val):
                raise InputError(f"data.extra.{name} is in one of the main languages, and takes no other")
        for name in self.tests:
            parse(Name, name, "The NAME in data.tests.NAME")
        if self.path and (self.train or self.val):
            raise InputError("data.path is split at random, so it cannot go with data.train or data.val")
        if bool(self.train) != bool(self.val):
            raise InputError("data.train and data.val go together; data.path splits one file at random")
        if not (self.path or self.train or self.preset):
            raise InputError("data.path or data.train must name a corpus")

    def locations(self) -> list[str]:
        """Of every file that it names."""
        given = [self.path, self.train, self.val, self.test, *self.tests.values()]
        for extra in self.extra.values():
            given += [extra.path, extra.val, extra.monolingual, extra.sources]
        return [location for files in given for location in as_list(files)]

    def with_languages(self, source: str | None, target: str | None) -> "DataConfig":
        """Fills in the languages that are not set."""
        return replace(self, source_lang=self.source_lang or source, target_lang=self.target_lang or target)


Reading = DataConfig | ExtraConfig  # either says how a file is read


@dataclass(frozen=True)
class TokenizerConfig:
    name: Literal["word", "whitespace", "subword", "pretrained"]
    lowercase: Flag
    joint: Flag
    min_freq: Count
    vocab_size: Annotated[int, whole(5, 1_000_000)] | None
    dropout: BelowOne
    extend: Literal["auto"] | Flag

    def __post_init__(self) -> None:
        if self.dropout and self.name != "subword":
            raise InputError("tokenizer.dropout needs tokenizer=subword")
        if self.name == "subword" and (self.vocab_size or 0) < 300:
            raise InputError("tokenizer.vocab_size must be at least 300 for subwords, as 256 entries are bytes")


@dataclass(frozen=True)
class PretrainedOrigin:
    """What is noted of a pretrained model as it is fetched, so that its checkpoints stand alone."""

    revision: str | None
    licence: str | None
    config: str  # its own settings, in JSON
    size: int  # of its vocabulary, before any piece was added
    tied: bool  # whether its output layer is its embedding table
    start: int  # the token that its decoder reads first, ...
    opens_with_code: bool  # ... unless that is EOS and the target's code, ...
    code_last: bool  # ... or the code alone, and the source ends with its own


@dataclass(frozen=True)
class ModelConfig:
    architecture: str  # these two are checked in model/registry.py, once the plug-ins are loaded
    attention: str
    cell: Literal["lstm", "gru"]
    embedding_size: Size
    encoder_size: Size
    decoder_size: Size
    attention_size: Size
    encoder_layers: Layers
    decoder_layers: Layers
    layer_norm: Flag
    tie_embeddings: Literal["none", "target", "all"]
    dropout: BelowOne
    embedding_dropout: BelowOne
    hidden_dropout: BelowOne
    output_dropout: BelowOne
    word_dropout: BelowOne
    source_vectors: Location | None
    target_vectors: Location | None
    options: dict[str, Any]
    lexical: Flag
    scale_scores: Flag
    name: Location | None
    lora: Annotated[int, whole(0, 1024)]
    pretrained: PretrainedOrigin | None

    def __post_init__(self) -> None:
        if self.lexical and (self.tie_embeddings == "none" or self.attention == "none"):
            raise InputError("model.lexical needs attention, and model.tie_embeddings=target or all")
        if self.attention == "dot" and self.decoder_size not in (self.encoder_size, 2 * self.encoder_size):
            raise InputError("model.attention=dot needs model.decoder_size to be once or twice model.encoder_size")

    def read_options(self, schema: type[T]) -> T:
        """`model.options` as an instance of a plug-in's dataclass. A wrong key or type gets a one-line error."""
        return parse(schema, self.options, "model.options")


@dataclass(frozen=True)
class TeacherForcingConfig:
    ratio: Share
    final_ratio: Share | None


@dataclass(frozen=True)
class LossConfig:
    label_smoothing: BelowOne
    rdrop: NonNegative
    sampled: Flag = False


@dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["adam", "adamw", "muon"]
    lr: Positive
    betas: Annotated[list[BelowOne], Rule("two numbers from 0 to below 1", lambda betas: len(betas) == 2)]
    weight_decay: NonNegative
    average: BelowOne


@dataclass(frozen=True)
class ScheduleConfig:
    name: Literal["constant", "linear", "plateau"]
    warmup: Share
    decay: Share
    factor: Annotated[float, Rule("a number between 0 and 1", lambda x: 0 < x < 1)]
    patience: Count


@dataclass(frozen=True)
class EarlyStoppingConfig:
    patience: Count | None
    monitor: Score


@dataclass(frozen=True)
class SearchConfig:
    beam_size: Annotated[int, whole(1, MAX_BEAM_SIZE)]
    beam_margin: Positive
    length_penalty: Annotated[float, Rule("a number from 0 to 5", lambda x: 0 <= x <= 5)]
    max_length: Annotated[int, whole(1, 2 * MAX_SENTENCE_TOKENS)]
    max_length_ratio: Positive | None
    replace_unknown: Flag
    no_repeat_ngram: Annotated[int, whole(0, 100)]
    mbr_samples: Annotated[int, whole(0, MAX_BEAM_SIZE)]
    mbr_beta: Positive
    sample: Flag
    seed: Seed

    def __post_init__(self) -> None:
        if self.sample and self.mbr_samples:
            raise InputError("search.sample and search.mbr_samples are two searches: choose one")

    def changed(self, changes: dict[str, Any]) -> "SearchConfig":
        """Asking for one kind of search turns off the stored one, which would otherwise go first."""
        if "beam_size" in changes or changes.get("sample") or changes.get("mbr_samples"):
            changes = {"mbr_samples": 0, "sample": False} | changes
        return parse(SearchConfig, asdict(self) | changes, "search") if changes else self

    @property
    def width(self) -> int:
        """The hypotheses that each sentence has at once."""
        return 1 if self.sample else self.mbr_samples or self.beam_size

    @property
    def description(self) -> str:
        if self.mbr_samples:
            return f"MBR over {self.mbr_samples} samples with beta {self.mbr_beta:g}"
        penalty = f" with length penalty {self.length_penalty:g}" if self.length_penalty != 1 else ""
        return "sampling" if self.sample else f"beam {self.beam_size}{penalty}"


@dataclass(frozen=True)
class BleuConfig:
    lowercase: Flag
    tokenize: Literal["13a", "none", "intl", "char", "zh", "ja-mecab", "ko-mecab", "flores101", "flores200"] | None


@dataclass(frozen=True)
class SpeedConfig:
    fast_path: Flag
    cuda_graphs: Flag
    max_graphs: Count


@dataclass(frozen=True)
class JobsConfig:
    per_gpu: Count
    cores: Count | None


# These take keys that conf/ does not list.
OPEN_GROUPS = ("trainer.", "model.options.", "data.extra.", "data.tests.", "callbacks.", "loggers.")
_OrNoLimit = Count | Literal[-1]
# Lightning's own signature vouches for the other arguments.
TRAINER_RULES: dict[str, Any] = {
    "max_epochs": _OrNoLimit | None,
    "max_steps": _OrNoLimit,
    "max_time": Duration | dict[Literal["days", "hours", "minutes", "seconds"], NonNegative] | None,
    "accelerator": Accelerator,
    "devices": Devices,
    "num_nodes": Count,
    "precision": Precision,
    "gradient_clip_val": NonNegative | None,
    "accumulate_grad_batches": Count,
    "log_every_n_steps": Count,
    "num_sanity_val_steps": Index | Literal[-1],
    "check_val_every_n_epoch": Count | None,
}


@dataclass(frozen=True)
class Config:
    seed: Seed
    test: Flag
    resume: Location | None
    init_from: Location | None
    save_every_minutes: Positive
    data: DataConfig
    tokenizer: TokenizerConfig
    model: ModelConfig
    teacher_forcing: TeacherForcingConfig
    loss: LossConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    early_stopping: EarlyStoppingConfig
    search: SearchConfig
    bleu: BleuConfig
    speed: SpeedConfig
    jobs: JobsConfig
    trainer: dict[str, Any]
    select_by: Score
    review_pairs: Index
    callbacks: dict[str, Any]
    loggers: dict[str, Any]
    teacher: Location | list[Location] | None
    teacher_beam: Annotated[int, whole(1, MAX_BEAM_SIZE)] | None
    prune: Literal["halving", "median"] | None
    auto: list[str] = field(default_factory=list)  # the keys that are still to be chosen, and hold stand-ins till then

    def __post_init__(self) -> None:
        for name in self.trainer.keys() & TRAINER_RULES.keys():
            parse(TRAINER_RULES[name], self.trainer[name], f"trainer.{name}")
        to_distil = [name for name, extra in self.data.extra.items() if extra.sources]
        if to_distil and not self.teacher:
            raise InputError(f"data.extra.{to_distil[0]}.sources needs teacher=RUN, the model that translates it")
        is_taught = any(extra.sources or extra.monolingual or extra.synthetic for extra in self.data.extra.values())
        if self.teacher and not is_taught:
            raise InputError("teacher needs text to translate: +data.extra.NAME.sources=FILE")
        if self.model.architecture == "pretrained" and not self.model.name:
            raise InputError("model.name must name the pretrained model")
        if self.model.tie_embeddings == "all" and not self.tokenizer.joint:
            raise InputError("model.tie_embeddings=all needs tokenizer.joint=true")
        if self.speed.cuda_graphs and self.model.cell != "lstm":
            raise InputError("speed.cuda_graphs needs model.cell=lstm")

    @property
    def max_seconds(self) -> float | None:
        """trainer.max_time"""
        limit = self.trainer.get("max_time")
        if isinstance(limit, str):
            limit = dict(zip(("days", "hours", "minutes", "seconds"), map(int, limit.split(":")), strict=True))
        return timedelta(**limit).total_seconds() if limit else None

    def without_code(self) -> dict[str, Any]:
        """As plain data that names no class to import, for a checkpoint."""
        trainer = {name: value for name, value in self.trainer.items() if not names_code(value)}
        return asdict(self) | {"trainer": trainer, "callbacks": {}, "loggers": {}}


def names_code(value: Any) -> bool:
    """Whether a setting stands for objects, which Hydra builds from a `_target_`."""
    if isinstance(value, list):
        return any(map(names_code, value))
    return isinstance(value, dict) and "_target_" in value


@dataclass(frozen=True)
class EvaluateTrainerConfig:
    accelerator: Accelerator
    devices: Devices
    precision: Precision | None


@dataclass(frozen=True)
class EvaluateConfig:
    checkpoint: Location | list[Location] | None
    hypotheses: Location | list[Location] | None
    baseline: Location | list[Location] | None
    split: Literal["val", "test"]
    to: Language | Literal["source", "target"] | None
    trainer: EvaluateTrainerConfig
    # Changes to the checkpoint's own settings, which are checked together with those.
    data: dict[str, Any]
    search: dict[str, Any]
    bleu: dict[str, Any]


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Settings that any release wrote, with today's keys."""
    values = deepcopy(stored)
    for key, value in ADDED.items():
        group, _, name = key.rpartition(".")
        section = values.get(group) if group else values
        if isinstance(section, dict):  # a sweep also stores the settings that it refused
            section.setdefault(name, deepcopy(value))
    return values


def identity(values: dict[str, Any]) -> str:
    """A short hash of what decides a run's results. Upgrading leaves it as it was."""
    settings = {
        key: value
        for key, value in flatten(values).items()
        if not key.startswith(NO_EFFECT_ON_RESULTS) and (key, value) not in ADDED.items()
    }
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
