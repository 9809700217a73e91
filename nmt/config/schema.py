"""The type and range of every setting. conf/ holds their defaults and meanings."""

import io
import math
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, TypeVar

from nmt.config.limits import MAX_BEAM_SIZE, MAX_SENTENCE_TOKENS
from nmt.config.parsing import Rule, parse
from nmt.errors import InputError

T = TypeVar("T")


def _whole(low: int, high: int) -> Rule:
    return Rule(f"a whole number from {low:,} to {high:,}", lambda n: low <= n <= high)


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        return False
    return True


def _is_language(code: str) -> bool:
    """Any two or three letters will do, for a language that has no code yet."""
    if re.fullmatch("[a-z]{2,3}", code):
        return True
    from langcodes import tag_is_valid  # only now, to keep the start quick

    return tag_is_valid(code)


Flag = Annotated[bool, Rule("true or false")]
Index = Annotated[int, Rule("a whole number, 0 or more", lambda n: n >= 0)]
Count = Annotated[int, Rule("a whole number above 0", lambda n: n > 0)]
Size = Annotated[int, _whole(1, 16_384)]
Layers = Annotated[int, _whole(1, 32)]
Seed = Annotated[int, _whole(0, 2**32 - 1)]
Positive = Annotated[float, Rule("a number above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Rule("a number, 0 or more", lambda x: x >= 0)]
Share = Annotated[float, Rule("a number from 0 to 1", lambda x: 0 <= x <= 1)]
BelowOne = Annotated[float, Rule("a number from 0 to below 1", lambda x: 0 <= x < 1)]
Location = Annotated[str, Rule("a path", bool)]
Files = Location | Annotated[list[Location], Rule("[source_file,target_file]", bool)]
Language = Annotated[str, Rule("a language code such as it, hch, pt_BR or zho_Hans", _is_language)]
Columns = Annotated[
    list[Index | str], Rule("two columns such as [1,0] or [yor,en]", lambda c: len(c) == len({*c}) == 2)
]
Score = Literal["val/bleu", "val/chrf", "val/chrfpp", "val/loss"]
Ratios = Annotated[list[Share], Rule("three shares that sum to 1", lambda r: len(r) == 3 and math.isclose(sum(r), 1))]
Precision = Literal["auto", "32-true", "bf16-mixed", "16-mixed", "64-true", "32", "bf16", "16", "64", 32, 16, 64]
Devices = Count | Literal["auto", -1] | Annotated[list[Index], Rule("a list of GPU numbers", bool)]
Accelerator = Literal["auto", "cpu", "gpu", "cuda", "mps"]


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
    encoding: Annotated[str, Rule("a text encoding such as utf-8, utf-16 or cp1252", _is_encoding)]
    delimiter: Annotated[str, Rule("tab, ||| or one character", lambda d: d in ("tab", "|||") or len(d) == 1)] | None
    quoted: Flag | None
    ratios: Ratios
    split_by: Literal["pair", "sentence"]
    seed: Seed
    max_examples: Count | None
    max_source_tokens: Count | None
    max_target_tokens: Count | None
    batch_size: Count
    batch_tokens: Count | None
    export: Location | None
    drop: list[Literal["duplicates", "copies", "lengths", "script"]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.path and (self.train or self.val):
            raise InputError("data.path is split at random, so it cannot go with data.train or data.val")
        if bool(self.train) != bool(self.val):
            raise InputError("data.train and data.val go together; data.path splits one file at random")
        if not (self.path or self.train or self.preset):
            raise InputError("data.path or data.train must name a corpus")


@dataclass(frozen=True)
class TokenizerConfig:
    name: Literal["word", "whitespace", "subword"]
    lowercase: Flag
    joint: Flag
    min_freq: Count
    vocab_size: Annotated[int, _whole(5, 1_000_000)] | None
    dropout: BelowOne

    def __post_init__(self) -> None:
        if self.dropout and self.name != "subword":
            raise InputError("tokenizer.dropout needs tokenizer=subword")
        if self.name == "subword" and (self.vocab_size or 0) < 300:
            raise InputError("tokenizer.vocab_size must be at least 300 for subwords, as 256 entries are bytes")


@dataclass(frozen=True)
class ModelConfig:
    architecture: str  # these two are checked in model/building.py, once the plug-ins are loaded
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
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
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
    beam_size: Annotated[int, _whole(1, MAX_BEAM_SIZE)]
    beam_margin: Positive
    length_penalty: Annotated[float, Rule("a number from 0 to 5", lambda x: 0 <= x <= 5)]
    max_length: Annotated[int, _whole(1, 2 * MAX_SENTENCE_TOKENS)]
    max_length_ratio: Positive | None
    replace_unknown: Flag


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


OPEN_GROUPS = ("trainer.", "model.options.", "callbacks.", "loggers.")  # these take keys that conf/ does not list
_OrNoLimit = Count | Literal[-1]
# Lightning's own signature vouches for the other arguments.
TRAINER_RULES: dict[str, Any] = {
    "max_epochs": _OrNoLimit | None,
    "max_steps": _OrNoLimit,
    "accelerator": Accelerator,
    "devices": Devices,
    "num_nodes": Count,
    "precision": Precision,
    "gradient_clip_val": NonNegative | None,
    "accumulate_grad_batches": Count,
    "log_every_n_steps": Count,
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
    select_by: Score = "val/bleu"
    review_pairs: Index = 0
    callbacks: dict[str, Any] = field(default_factory=dict)
    loggers: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.trainer.keys() & TRAINER_RULES.keys():
            parse(TRAINER_RULES[name], self.trainer[name], f"trainer.{name}")
        if self.model.tie_embeddings == "all" and not self.tokenizer.joint:
            raise InputError("model.tie_embeddings=all needs tokenizer.joint=true")
        if self.speed.cuda_graphs and self.model.cell != "lstm":
            raise InputError("speed.cuda_graphs needs model.cell=lstm")

    def with_languages(self, source: str | None, target: str | None) -> "Config":
        """Fills in the languages that are not set."""
        data = self.data
        return replace(
            self, data=replace(data, source_lang=data.source_lang or source, target_lang=data.target_lang or target)
        )


@dataclass(frozen=True)
class EvaluateTrainerConfig:
    accelerator: Accelerator
    devices: Devices
    precision: Precision | None


@dataclass(frozen=True)
class EvaluateConfig:
    checkpoint: Location | list[Location] | None
    hypotheses: Location | None
    baseline: Location | list[Location] | None
    split: Literal["val", "test"]
    trainer: EvaluateTrainerConfig
    # Changes to the checkpoint's own settings, which are checked together with those.
    data: dict[str, Any]
    search: dict[str, Any]
    bleu: dict[str, Any]
