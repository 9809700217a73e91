"""The type and range of every setting. conf/ holds the defaults and the meanings."""

import re
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator

from nmt.config.parsing import (
    AUTO,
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
    MayBeAuto,
    Name,
    NonNegative,
    Positive,
    Precision,
    Ratios,
    Rule,
    Seed,
    Share,
    Size,
    Warmup,
    parse,
    whole,
)
from nmt.config.targets import KEPT_BESIDE_TARGET, TARGET_GROUPS, check_targets, names_code
from nmt.messages import InputError

# Bounds far above real use, which turn a slip of the keyboard into a quick, clear error.
MAX_SENTENCE_TOKENS = 512
MAX_BEAM_SIZE = 1000
MAX_MEMBERS = 32
MAX_DOCUMENT_SENTENCE_TOKENS = 128  # a longer sentence of a document is translated in parts

T = TypeVar("T")

READING_KEYS = ("columns", "encoding", "delimiter", "quoted", "max_examples")  # they describe a file, not the model

DATA_FILE_KEY = re.compile(r"data\.(path|train|val|test|tests\.[^.]+|extra\.[^.]+\.(path|val|monolingual|sources))")
NO_EFFECT_ON_RESULTS = ("jobs.", "save_every_minutes", "loggers.", "review_pairs", "prune")
SELECTABLE_SCORES = ("val/bleu", "val/chrf", "val/chrfpp", "val/ter", "val/loss")  # besides the user's own


def as_list(locations: str | list[str] | None) -> list[str]:
    return [locations] if isinstance(locations, str) else locations or []


@dataclass(frozen=True)
class Reading:
    """How to read a file of pairs."""

    source_lang: str | None = None
    target_lang: str | None = None
    columns: list[int | str] | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quoted: bool | None = None
    group: str = "data"  # under which the user types these settings, for messages; none for a command's flags
    known_headers: tuple[str, ...] = ()  # of the source and the target in the model's own corpus
    is_glossary: bool = False

    @classmethod
    def of(cls, config: "DataConfig | ExtraConfig", group: str = "data") -> "Reading":
        return cls(
            config.source_lang,
            config.target_lang,
            config.columns,
            config.encoding,
            config.delimiter,
            config.quoted,
            group,
        )

    def key(self, name: str) -> str:
        """Returns a setting's whole key, such as data.extra.bible.columns or --columns."""
        return f"{self.group}.{name}" if self.group else f"--{name}"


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
    batch_tokens: Annotated[Count | None, MayBeAuto]
    export: Location | None
    drop: list[Literal["duplicates", "copies", "lengths", "script", "swapped", "garbled", "entities", "fillers"]]
    extra: dict[str, ExtraConfig]
    both_ways: Flag
    temperature: Positive
    joined: Annotated[AddedPairs, MayBeAuto]
    names: Annotated[AddedPairs, MayBeAuto]
    placeholders: Annotated[AddedPairs, MayBeAuto]
    tests: dict[str, Files]
    train_share: Annotated[float, Rule("a number above 0, up to 1", lambda x: 0 < x <= 1)]
    folds: Annotated[int, whole(2, 1000)] | None
    fold: Index
    aligned: Annotated[AddedPairs, MayBeAuto]

    def __post_init__(self) -> None:
        if self.fold >= (self.folds or 1):
            remedy = f"it counts from 0 to {self.folds - 1}" if self.folds else "set data.folds too"
            raise InputError(f"There is no data.fold={self.fold}", key="data.fold", remedy=remedy)
        if self.folds and (self.train or self.split_by != "hash"):
            remedy = "give the pairs as data.path, with the default data.split_by=hash"
            raise InputError("data.folds cuts one corpus by the hash of its sentences", key="data.folds", remedy=remedy)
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

    def locations(self) -> list[str]:
        """Returns the location of every file that the settings name."""
        given = [self.path, self.train, self.val, self.test, *self.tests.values()]
        for extra in self.extra.values():
            given += [extra.path, extra.val, extra.monolingual, extra.sources]
        return [location for files in given for location in as_list(files)]

    def with_languages(self, source: str | None, target: str | None) -> "DataConfig":
        """Fills in the languages that are not set."""
        return replace(self, source_lang=self.source_lang or source, target_lang=self.target_lang or target)


@dataclass(frozen=True)
class TokenizerConfig:
    name: Literal["word", "whitespace", "char", "subword", "pretrained"]
    lowercase: Flag
    joint: Flag
    min_freq: Count
    vocab_size: Annotated[Annotated[int, whole(5, 1_000_000)] | None, MayBeAuto]
    dropout: Annotated[BelowOne, MayBeAuto]
    extend: Literal["auto"] | Flag
    model: Files | None = None

    def __post_init__(self) -> None:
        for name in ("dropout", "model"):
            if getattr(self, name) and self.name != "subword":
                raise InputError(f"tokenizer.{name} needs tokenizer=subword")
        if len(as_list(self.model)) > (1 if self.joint else 2):
            raise InputError("tokenizer.model is one file or, with tokenizer.joint=false, [source_model,target_model]")
        size = self.vocab_size or (0 if self.name == "subword" else None)
        if self.has_pieces and not self.model and size not in (None, AUTO) and size < 300:
            raise InputError("tokenizer.vocab_size must be at least 300, as 256 entries are bytes")

    @property
    def has_pieces(self) -> bool:
        """Whether SentencePiece cuts the text, so that any word can be written."""
        return self.name in ("char", "subword")


@dataclass(frozen=True)
class PretrainedOrigin:
    """The facts about a pretrained model that are noted as it is fetched, so that its checkpoints stand alone."""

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
    embedding_size: Annotated[Size, MayBeAuto]
    encoder_size: Annotated[Size, MayBeAuto]
    decoder_size: Size
    attention_size: Annotated[Size, MayBeAuto]
    encoder_layers: Layers
    decoder_layers: Layers
    layer_norm: Flag
    tie_embeddings: Literal["none", "target", "all"]
    dropout: Annotated[BelowOne, MayBeAuto]
    embedding_dropout: Annotated[BelowOne, MayBeAuto]
    hidden_dropout: Annotated[BelowOne, MayBeAuto]
    output_dropout: Annotated[BelowOne, MayBeAuto]
    word_dropout: BelowOne
    source_vectors: Location | None
    target_vectors: Location | None
    options: dict[str, Any]
    lexical: Flag
    scale_scores: Flag
    init: Literal["scaled", "plain"]
    name: Location | None
    lora: Annotated[int, whole(0, 1024)]
    pretrained: PretrainedOrigin | None

    def __post_init__(self) -> None:
        if self.lexical and (self.tie_embeddings == "none" or self.attention == "none"):
            raise InputError("model.lexical needs attention, and model.tie_embeddings=target or all")
        fits_dot = self.encoder_size == AUTO or self.decoder_size in (self.encoder_size, 2 * self.encoder_size)
        if self.attention == "dot" and not fits_dot:
            raise InputError("model.attention=dot needs model.decoder_size to be once or twice model.encoder_size")

    def read_options(self, schema: type[T]) -> T:
        """Returns `model.options` as an instance of a dataclass. A wrong key or type gets a one-line error."""
        return parse(schema, self.options, "model.options")


@dataclass(frozen=True)
class TeacherForcingConfig:
    ratio: Share
    final_ratio: Share | None


@dataclass(frozen=True)
class LossConfig:
    label_smoothing: BelowOne
    rdrop: Annotated[NonNegative, MayBeAuto]
    sampled: Flag = False
    guide: Annotated[NonNegative, MayBeAuto] = 0.0


@dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["adam", "adamw", "muon"] = "adam"
    lr: Annotated[Positive, MayBeAuto] = 1e-3
    betas: Annotated[list[BelowOne], Rule("two numbers from 0 to below 1", lambda betas: len(betas) == 2)] = field(
        default_factory=lambda: [0.9, 0.999]
    )
    weight_decay: NonNegative = 0.0
    average: BelowOne = 0.0
    target: dict[str, Any] = field(default_factory=dict)  # a `_target_` and its arguments, in place of `name`


@dataclass(frozen=True)
class ScheduleConfig:
    name: Literal["constant", "linear", "cosine", "inverse_sqrt", "plateau"] = "constant"
    warmup: Warmup = 0.0
    decay: Share = 0.0
    factor: Annotated[float, Rule("a number between 0 and 1", lambda x: 0 < x < 1)] = 0.5
    patience: Count = 2
    target: dict[str, Any] = field(default_factory=dict)  # a `_target_` and its arguments, in place of all the above

    def __post_init__(self) -> None:
        if self.name == "inverse_sqrt" and not self.warmup:
            raise InputError("schedule.name=inverse_sqrt needs a warm-up", remedy="set schedule.warmup=4000, say")

    @property
    def warmup_counts_steps(self) -> bool:
        """Whether `warmup` is a number of steps, and not a share of the run."""
        return isinstance(self.warmup, int) or self.warmup > 1


def _gathering_target(group: str) -> BeforeValidator:
    """Moves a `_target_` and its arguments from among a group's settings into the field `target`."""

    def gather(values: Any) -> Any:
        if not names_code(values):
            return values
        ours = {name: value for name, value in values.items() if name in KEPT_BESIDE_TARGET[group]}
        return ours | {"target": {name: value for name, value in values.items() if name not in ours}}

    return BeforeValidator(gather)


@dataclass(frozen=True)
class EarlyStoppingConfig:
    patience: Count | None
    monitor: str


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
        """Returns these settings with `changes`. Asking for one kind of search turns the stored kind off."""
        if "beam_size" in changes or changes.get("sample") or changes.get("mbr_samples"):
            changes = {"mbr_samples": 0, "sample": False} | changes
        return parse(SearchConfig, asdict(self) | changes, "search") if changes else self

    @property
    def width(self) -> int:
        """The number of hypotheses that each sentence has at once."""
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
OPEN_GROUPS = ("trainer.", "model.options.", "data.extra.", "data.tests.", *(f"{group}." for group in TARGET_GROUPS))
_OrNoLimit = Count | Literal[-1]
# Lightning's own signature vouches for the other arguments.
TRAINER_RULES: dict[str, Any] = {
    "max_epochs": _OrNoLimit | None,
    "max_steps": Annotated[_OrNoLimit, MayBeAuto],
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
    """A run's settings. In a draft, those that the corpus will decide hold the word `auto`."""

    seed: Seed
    members: Annotated[Annotated[int, whole(1, MAX_MEMBERS)], MayBeAuto]
    test: Flag
    resume: Location | None
    init_from: Location | None
    save_every_minutes: Positive
    data: DataConfig
    tokenizer: TokenizerConfig
    model: ModelConfig
    teacher_forcing: TeacherForcingConfig
    loss: LossConfig
    optimizer: Annotated[OptimizerConfig, _gathering_target("optimizer")]
    schedule: Annotated[ScheduleConfig, _gathering_target("schedule")]
    early_stopping: EarlyStoppingConfig
    search: SearchConfig
    bleu: BleuConfig
    speed: SpeedConfig
    jobs: JobsConfig
    trainer: dict[str, Any]
    select_by: str
    review_pairs: Index
    callbacks: dict[str, Any]
    loggers: dict[str, Any]
    losses: dict[str, Any]
    metrics: dict[str, Any]
    module: dict[str, Any]
    datamodule: dict[str, Any]
    teacher: Location | list[Location] | None
    teacher_beam: Annotated[int, whole(1, MAX_BEAM_SIZE)] | None
    prune: Literal["halving", "median"] | None
    auto: list[str] = field(default_factory=list)  # the keys that are still to be chosen

    def __post_init__(self) -> None:
        for name in self.trainer.keys() & TRAINER_RULES.keys():
            parse(TRAINER_RULES[name], self.trainer[name], f"trainer.{name}")
        check_targets(vars(self))
        scores = [*SELECTABLE_SCORES, *(f"val/{name}" for name in self.metrics)]
        for key, tag in (("select_by", self.select_by), ("early_stopping.monitor", self.early_stopping.monitor)):
            if tag not in (*scores, AUTO):
                raise InputError(f"{key} must be one of {', '.join(scores)}, not {tag!r}", key=key)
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
        if self.members not in (1, AUTO) and not self.may_have_members:
            raise InputError("members needs trainer.devices=1, and a model that is not pretrained", key="members")
        if self.speed.cuda_graphs and self.model.cell != "lstm":
            raise InputError("speed.cuda_graphs needs model.cell=lstm")

    @property
    def may_have_members(self) -> bool:
        """Whether several such models can train side by side, each in one process."""
        has_ranks = self.trainer.get("devices", 1) != 1 or self.trainer.get("num_nodes", 1) > 1
        return not (has_ranks or "strategy" in self.trainer or self.model.architecture == "pretrained")

    @property
    def max_seconds(self) -> float | None:
        """`trainer.max_time`, in seconds."""
        limit = self.trainer.get("max_time")
        if isinstance(limit, str):
            limit = dict(zip(("days", "hours", "minutes", "seconds"), map(int, limit.split(":")), strict=True))
        return timedelta(**limit).total_seconds() if limit else None

    def values(self) -> dict[str, Any]:
        """Returns the settings as plain data, nested as in config.yaml."""
        values = asdict(self)
        for group, kept in KEPT_BESIDE_TARGET.items():
            if target := values[group].pop("target"):
                values[group] = {name: values[group][name] for name in kept} | target
        return values

    def without_code(self) -> dict[str, Any]:
        """Returns the settings as plain data that names no class to import, for a checkpoint."""
        return replace(
            self,
            trainer={name: value for name, value in self.trainer.items() if not names_code(value)},
            optimizer=replace(self.optimizer, target={}),
            schedule=replace(self.schedule, target={}),
            callbacks={},
            loggers={},
            losses={},
            metrics=dict.fromkeys(self.metrics),  # select_by may name one
            module={},
            datamodule={},
        ).values()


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
    metrics: dict[str, Any]
    # Changes to the checkpoint's own settings, which are checked together with those.
    data: dict[str, Any]
    search: dict[str, Any]
    bleu: dict[str, Any]

    def __post_init__(self) -> None:
        check_targets({"metrics": self.metrics})
