"""From a Hugging Face model, by its name or from a folder, to a checkpoint of nmt's."""

import base64
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch

from nmt.config.schema import Config, PretrainedOrigin
from nmt.inference.checkpoint import Checkpoint, Header, Provenance
from nmt.messages import InputError, one_line
from nmt.model.pretrained import Pretrained, import_transformers, is_plain_setting, most_tokens_of
from nmt.model.registry import seeded
from nmt.text import BOS, EOS, PAD, SYMBOLS
from nmt.text.alphabet import Alphabet
from nmt.text.languages import same_language
from nmt.text.pretrained import PretrainedTokenizer
from nmt.text.subwords import SPACE
from nmt.text.tokenizers import Direction, Tokenizers

log = logging.getLogger(__name__)

# The pieces that name a language: in NLLB, M2M-100, mBART and Marian.
_CODE = re.compile(r"([a-z]{3}_[A-Z][a-z]{3})|__([a-z]{2,3})__|([a-z]{2})_[A-Z]{2}|>>([a-z]{2,3}(?:_\w+)?)<<")
_OPUS_NAME = re.compile(r"opus-mt(?:-tc-\w+)?-(\w+)-(\w+)$")
_WITHOUT_REMOTE_CODE = {"trust_remote_code": False}


@dataclass(frozen=True)
class ModelSize:
    """The size of a model as it will be trained."""

    parameters: int
    in_tables: int  # those with a row for each piece
    settings: Any


def pretrained_checkpoint(
    config: Config,
    direction: Direction,
    text: Sequence[Sequence[str]] = (),
    check_size: Callable[[ModelSize], None] | None = None,
    as_it_is: bool = False,
) -> Checkpoint:
    """Fetches the model that `model.name` names, and converts it.

    With `text`, the vocabulary keeps only the scripts of those sides. `check_size` is called before the weights come.
    A model that is used `as_it_is`, with no tuning, gets the directions that it has between the two languages.
    """
    name, transformers = str(config.model.name), import_transformers()
    with _explained(name):
        revision = getattr(transformers.utils.hub.resolve_revision(name), "resolved", None)  # a folder has none
        settings = transformers.AutoConfig.from_pretrained(name, revision=revision, **_WITHOUT_REMOTE_CODE)
        if type(settings) not in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING or not settings.is_encoder_decoder:
            raise InputError(f"{name} is a {settings.model_type} model, and not a sequence-to-sequence translator")
        hf_tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, **_WITHOUT_REMOTE_CODE)
    rows, source, target = _tokenizers(hf_tokenizer, settings, text)
    if source.steering != "target" and not all(direction.codes):
        raise InputError(f"{name} must be told the languages: set data.source_lang and data.target_lang")
    directions = _directions_of(name, settings, hf_tokenizer, direction) if as_it_is else (direction,)
    if check_size:
        with torch.device("meta"):
            empty = transformers.AutoModelForSeq2SeqLM.from_config(settings)
        table = empty.get_input_embeddings().weight
        check_size(ModelSize(empty.num_parameters() - table[len(rows) :].numel(), len(rows) * table.size(1), settings))
    with _explained(name):
        options = {"revision": revision, "dtype": torch.float32, "attn_implementation": "eager"}
        network, loading = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            name, output_loading_info=True, **options, **_WITHOUT_REMOTE_CODE
        )
    _refuse_missing_weights(name, loading)

    code_last = type(hf_tokenizer).__name__ == "MBartTokenizer"
    start = network.generation_config.decoder_start_token_id
    start = settings.decoder_start_token_id if start is None else start
    tied = network.get_output_embeddings().weight is network.get_input_embeddings().weight
    _keep_rows(network, rows)
    values = json.loads(network.config.to_json_string(use_diff=False))
    stored = json.dumps({key: value for key, value in values.items() if is_plain_setting(key)})
    licence = _licence(name, revision)
    origin = PretrainedOrigin(
        revision,
        licence,
        config=stored,
        size=len(rows),
        tied=tied,
        start=rows.index(start) if start in rows else PAD,
        opens_with_code=source.steering == "both",
        code_last=code_last,
    )
    config = replace(
        config,
        model=replace(config.model, pretrained=origin, tie_embeddings="all"),
        tokenizer=replace(config.tokenizer, name="pretrained", lowercase=False, joint=True, dropout=0.0),
        data=replace(config.data, placeholders=0.0).with_languages(*directions[0].codes),
    )
    with seeded(config.seed):  # for the adapters
        model = Pretrained(config.model, len(rows), len(rows), network).eval()
    _check_output(name, network, model)
    log.info(f"{name}: licence {origin.licence or 'not stated'}, {len(rows):,} of its {settings.vocab_size:,} pieces")
    public_name = Path(name).name if Path(name).exists() else name  # a card must hold no local path
    lineage = [{"name": public_name, "revision": revision, "licence": licence}]
    tokenizers = Tokenizers(source, target, (), directions, model_limit=most_tokens_of(origin))
    header = Header(config, tokenizers, "32-true", Provenance(lineage=lineage))
    return Checkpoint(Path(name), header, model.state_dict(), 0, 0)


def _refuse_missing_weights(name: str, loading: dict[str, Any]) -> None:
    """Refuses a model whose file lacks weights, which transformers would draw at random."""
    if missing := sorted(loading["missing_keys"]):
        others = sorted(loading["unexpected_keys"])
        instead = f"; it has others, such as {others[0]}" if others else ""
        raise InputError(f"{name} lacks {len(missing):,} of its weights, such as {missing[0]}{instead}")


def _directions_of(name: str, settings: Any, hf_tokenizer: Any, wanted: Direction) -> tuple[Direction, ...]:
    """Returns the directions between two languages that a model translates in. Marian's have one, which they name."""
    if settings.model_type != "marian":
        return tuple(dict.fromkeys([wanted, wanted.reversed()]))
    in_name = _OPUS_NAME.search(Path(name).name)
    source, target = in_name.groups() if in_name else (hf_tokenizer.source_lang or "", hf_tokenizer.target_lang or "")
    if len(source) == len(target) == 2 and not all(map(same_language, (source, target), wanted)):
        return (Direction(source, target),)
    # A side may be a family of languages, so the direction that it matches better is the one.
    matches = {
        x: same_language(source, x.source) + same_language(target, x.target) for x in (wanted, wanted.reversed())
    }
    return (max(matches, key=matches.__getitem__),)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # transformers and its client raise many kinds, with pages of advice
        cause = one_line(error)  # it wraps them all in OSError, so only the text tells them apart
        if "trust_remote_code" in cause:
            cause = "it needs code of its own, which nmt never runs"
        elif not Path(name).exists() and re.search("onnect|offline|Errno|timed out|client has been closed", cause):
            cause = "there is no such folder, it is not in the cache, and huggingface.co cannot be reached"
        elif not Path(name).exists() and re.search("not a valid model|40[134]|Repo id|gated", cause):
            cause = "there is no such folder, and huggingface.co offers no model of that name"
        raise InputError(f"Cannot load {name}: {cause[:200]}") from error


def _tokenizers(
    hf_tokenizer: Any, settings: Any, text: Sequence[Sequence[str]]
) -> tuple[list[int], PretrainedTokenizer, PretrainedTokenizer]:
    """Returns the model's row for each of our ids, and the tokenizers of the source and the target."""
    if getattr(hf_tokenizer, "separate_vocabs", False):
        raise InputError(f"{hf_tokenizer.name_or_path} has a vocabulary for each side, and nmt needs one for both")
    ids = hf_tokenizer.get_vocab() | getattr(hf_tokenizer, "lang_token_to_id", {})
    pieces = {row: piece for piece, row in sorted(ids.items(), key=itemgetter(1)) if row < settings.vocab_size}
    splitter, models = _splitter(hf_tokenizer)
    if splitter == "bytes":
        pieces |= {row: f"<0x{ord(piece):02X}>" for row, piece in pieces.items() if len(piece) == 1}
    codes = {match[match.lastindex or 0]: match[0] for match in map(_CODE.fullmatch, pieces.values()) if match}
    reserved = {*hf_tokenizer.all_special_tokens, *codes.values()}

    rows = [hf_tokenizer.pad_token_id, hf_tokenizer.bos_token_id, hf_tokenizer.eos_token_id, hf_tokenizer.unk_token_id]
    rows[BOS] = rows[PAD] if rows[BOS] is None else rows[BOS]  # a spare row, which is never read or written
    vocabulary, special = list(SYMBOLS), set(rows)
    is_wanted = _in_scripts_of(text) if text and splitter != "bytes" and SPACE in ids else bool
    for row, piece in pieces.items():
        if row not in special and piece not in SYMBOLS and (piece in reserved or is_wanted(piece)):
            rows.append(row)
            vocabulary.append(piece)

    if "t5" in settings.model_type:
        steering = "prompt"
    else:
        steering = "both" if codes and settings.model_type != "marian" else "target"
    barred = [piece for piece in vocabulary[len(SYMBOLS) :] if piece in reserved]
    source, target = (PretrainedTokenizer(splitter, model, vocabulary, barred, steering, codes) for model in models)
    return rows, source, replace(target, is_exact=True)


def _splitter(hf_tokenizer: Any) -> tuple[str, list[str]]:
    """Returns the library that cuts text into pieces, and its model for each side."""
    if hasattr(hf_tokenizer, "backend_tokenizer"):
        return "tokenizers", [hf_tokenizer.backend_tokenizer.to_str()] * 2
    if type(hf_tokenizer).__name__ == "ByT5Tokenizer":
        return "bytes", ["", ""]
    if hasattr(hf_tokenizer, "spm_source"):
        processors = [hf_tokenizer.spm_source, hf_tokenizer.spm_target]
    elif hasattr(hf_tokenizer, "sp_model"):
        processors = [hf_tokenizer.sp_model] * 2
    else:
        raise InputError(f"nmt cannot read a {type(hf_tokenizer).__name__}, which {hf_tokenizer.name_or_path} has")
    return "sentencepiece", [base64.b64encode(each.serialized_model_proto()).decode() for each in processors]


def _in_scripts_of(text: Sequence[Sequence[str]]) -> Callable[[str], bool]:
    """Returns a test of whether a piece is in the text's scripts. Latin always counts, for names and addresses."""
    scripts = {script for side in text for script in Alphabet.of(side).scripts}
    foreign, characters = Alphabet(tuple(sorted({*scripts, "Latn"})), "").foreign, set().union(*map("".join, text))
    return lambda piece: piece in characters or not foreign.search(piece)


@torch.no_grad()
def _keep_rows(network: Any, rows: list[int]) -> None:
    tables = {module.weight for module in network.modules() if isinstance(module, torch.nn.Embedding)}
    size = network.get_input_embeddings().weight.size(0)
    for table in {x for x in tables if x.size(0) == size} | {network.get_output_embeddings().weight}:
        table.data = table.data[rows]
    if hasattr(network, "final_logits_bias"):
        network.final_logits_bias = network.final_logits_bias[:, rows]
    for module in network.modules():
        if isinstance(module, torch.nn.Embedding) and (module.padding_idx or 0) >= len(module.weight):
            module.padding_idx = PAD
    # Some models count positions from their padding's id. Where that is BOS's, it stays: no input holds a BOS.
    padding = BOS if network.config.pad_token_id == BOS else PAD
    ids = {"pad_token_id": padding, "bos_token_id": BOS, "eos_token_id": EOS, "decoder_start_token_id": PAD}
    network.config.update(ids | {"vocab_size": len(rows), "forced_eos_token_id": None})


@torch.no_grad()
def _check_output(name: str, network: Any, model: Pretrained) -> None:
    """Refuses a model whose logits are not simply its last layer's."""
    source, read = torch.tensor([[5, 6, EOS]]), torch.tensor([[EOS, 5]])
    try:
        memory = network.get_encoder()(input_ids=source).last_hidden_state
        ours = model.output(
            network.get_decoder()(input_ids=read, encoder_hidden_states=memory, use_cache=False).last_hidden_state
        )
        torch.testing.assert_close(
            ours, network(input_ids=source, decoder_input_ids=read, use_cache=False).logits, atol=1e-2, rtol=1e-3
        )
    except (AssertionError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is of a kind that nmt cannot run ({network.config.model_type})") from error


def _licence(name: str, revision: str | None) -> str | None:
    """Returns the licence that its model card states."""
    from huggingface_hub import ModelCard, hf_hub_download

    with suppress(Exception):  # it may have no card, or a damaged one
        path = Path(name, "README.md") if Path(name).is_dir() else hf_hub_download(name, "README.md", revision=revision)
        licence = ModelCard(Path(path).read_text(encoding="utf-8"), ignore_metadata_errors=True).data.get("license")
        return ", ".join(licence) if isinstance(licence, list) else licence
    return None
