"""Running a pretrained model under CTranslate2, which is several times as fast as torch. A teacher does so."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nmt.config.schema import SearchConfig
from nmt.inference.checkpoint import Checkpoint
from nmt.search.decoding import length_limits
from nmt.text import BOS, EOS, PAD, SYMBOLS, UNK

_TOKENS_AT_ONCE = 2048
_SENTENCES_IN_A_CALL = 64  # Ctrl-C takes effect only between two calls


class Converted:
    """A pretrained model in CTranslate2. Making one raises if that is missing, or cannot run it on this device."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: str | None = None) -> None:
        import ctranslate2

        self._tokenizers, origin = checkpoint.header.tokenizers, checkpoint.header.config.model.pretrained
        assert origin
        self._origin = origin
        network: Any = checkpoint.build_model().network
        if checkpoint.header.config.model.lora:
            network = network.merge_and_unload()
        self._names = _Names(self._tokenizers.sizes[1], EOS if origin.opens_with_code else origin.start)
        with tempfile.TemporaryDirectory() as folder:
            _convert(network, self._names, folder, origin.code_last)
            options = {"device_index": device.index or 0, "intra_threads": torch.get_num_threads()}
            kind = precision or _precision_for(network.config.model_type, device)
            self._translator = ctranslate2.Translator(
                str(Path(folder, "model")), device.type, compute_type=kind, **options
            )
        # It loads a GPU's libraries only at the first sentence, and may want others than torch has brought.
        search = checkpoint.header.config.search.changed({"max_length": 2})
        self.translate(["a"], self._tokenizers.directions[0].target, search)

    def translate(self, sentences: Sequence[str], to: str, search: SearchConfig) -> list[str]:
        """Translates the sentences. A translation that reaches its length limit comes back blank."""
        source, target = self._tokenizers.source, self._tokenizers.target
        ids = [source.encode(sentence)[: self._tokenizers.most_tokens] for sentence in sentences]
        search = self._tokenizers.limited(search)
        limits = length_limits(np.array(list(map(len, ids))), search).tolist()
        translations, by_length = [""] * len(ids), sorted(range(len(ids)), key=lambda row: len(ids[row]))
        for first in range(0, len(ids), _SENTENCES_IN_A_CALL):
            rows = by_length[first : first + _SENTENCES_IN_A_CALL]
            for row, written in zip(rows, self.written([ids[row] for row in rows], to, search), strict=True):
                if len(written) < limits[row]:
                    translations[row] = " ".join(target.join([target.vocabulary[index] for index in written]).split())
        return translations

    def written(self, ids: list[list[int]], to: str, search: SearchConfig) -> list[list[int]]:
        names, origin, tokenizers = self._names.tokens, self._origin, self._tokenizers
        code, *before = tokenizers.tag_ids(to)
        sources = [[*row, EOS, *before] if origin.code_last else [*before, *row, EOS] for row in ids]
        opening = [names[code]] if origin.opens_with_code else []
        results = self._translator.translate_batch(
            [[names[index] for index in row] for row in sources],
            [opening] * len(sources) if opening else None,
            max_batch_size=_TOKENS_AT_ONCE,
            batch_type="tokens",
            min_decoding_length=len(opening) + 1,
            length_penalty=search.length_penalty,
            max_decoding_length=int(length_limits(np.array([max(map(len, ids))]), search)[0]) + 2,
            suppress_sequences=[[names[index]] for index in tokenizers.unwritable],
            beam_size=search.beam_size,
        )
        return [[self._names.ids[x] for x in result.hypotheses[0] if x not in opening] for result in results]


def _precision_for(family: str, device: torch.device) -> str:
    """Returns the type to compute in. On a GPU `auto` is fp16, whose range T5's activations exceed."""
    if device.type == "cpu":
        return "int8"
    return "float32" if "t5" in family else "auto"


class _Names:
    """What the converter asks of a tokenizer. Each token is named by its id."""

    special_tokens_map: dict[str, Any] = {}

    def __init__(self, size: int, start: int) -> None:
        self.tokens, self.start = [f"t{index}" for index in range(size)], start
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        self.pad_token, self.bos_token, self.eos_token, self.unk_token = (self.tokens[x] for x in (PAD, BOS, EOS, UNK))
        self.unk_token_id, self.convert_ids_to_tokens = UNK, self.tokens.__getitem__

    def get_vocab(self) -> dict[str, int]:
        return self.ids


def _convert(network: Any, names: _Names, folder: str, code_last: bool) -> None:
    from ctranslate2.converters import TransformersConverter

    class FromMemory(TransformersConverter):  # type: ignore[misc]
        def load_model(self, *_: Any, **__: Any) -> Any:
            return network

        def load_tokenizer(self, *_: Any, **__: Any) -> Any:
            return names

        def _load(self) -> Any:
            spec = super()._load()
            if network.config.model_type == "marian":  # its converter assumes a first row of zeros, which tuning moves
                spec.decoder.start_from_zero_embedding = False
                spec.config.decoder_start_token = names.tokens[names.start]
            return spec

    if network.config.model_type == "marian":  # its converter drops the last row, where Marian has its padding
        network.resize_token_embeddings(len(names.tokens) + 1, mean_resizing=False)
        names.ids = names.ids | {SYMBOLS[PAD]: len(names.tokens)}
    if network.config.model_type == "mbart":  # which transformers no longer states, as it always holds
        network.config.normalize_before = True
    # By this name the converter knows whether mBART opens with the target's code.
    network.config.tokenizer_class = "MBartTokenizer" if code_last else "other"
    network.config.decoder_start_token_id = names.start
    network.config.to_json_file(Path(folder, "config.json"))
    FromMemory(folder).convert(str(Path(folder, "model")))
