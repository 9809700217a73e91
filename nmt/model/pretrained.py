"""A Hugging Face translator behind the model protocol.

Its rows are in the order of nmt's ids. The source's first column names the language to write, or is PAD.
"""

import json
import os
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmt.config.schema import ModelConfig, PretrainedOrigin
from nmt.messages import InputError, extra
from nmt.model.protocol import Model, Step
from nmt.text import EOS, PAD


def import_transformers() -> Any:
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # or .bin weights would be fetched twice
    with extra("finetune", "A pretrained model"):
        import transformers
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    return transformers


def network_config(stored: str, **changes: Any) -> Any:
    """Returns a network's settings from their JSON, without any that would name code."""
    values = {name: value for name, value in json.loads(stored).items() if is_plain_setting(name)}
    config = import_transformers().AutoConfig.for_model(**values)
    config.update({name: value for name, value in changes.items() if hasattr(config, name)})
    return config


def most_tokens_of(origin: PretrainedOrigin) -> int | None:
    """Returns the most tokens in a sentence, for a model with a table of positions. Codes, tags and EOS take four."""
    positions = json.loads(origin.config).get("max_position_embeddings")
    return positions and positions - 4


def is_plain_setting(name: str) -> bool:
    names_code = name in ("auto_map", "architectures", "quantization_config") or name.endswith("implementation")
    return not (names_code or name.startswith("_") or name.endswith("dtype"))


class State(NamedTuple):
    memory: Tensor  # [B, S, D]
    visible: Tensor  # [B, S]
    opening: Tensor  # [B, 1 or 2]: what the decoder reads in place of BOS
    cache: list[tuple[Tensor, Tensor, Tensor, Tensor]]  # each layer's keys and values: the target's, then the source's


class Output(nn.Module):
    """The network's own last layer, which stays the network's."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self._network = [network]
        self._scale = network.config.d_model**-0.5 if getattr(network.config, "scale_decoder_outputs", False) else 1.0

    def forward(self, features: Tensor) -> Tensor:
        (network,) = self._network
        logits = network.get_output_embeddings()(features * self._scale)
        return logits + network.final_logits_bias[0] if hasattr(network, "final_logits_bias") else logits


class Pretrained(Model):
    def __init__(self, config: ModelConfig, source_size: int, target_size: int, network: Any = None) -> None:
        super().__init__()
        if not (origin := config.pretrained):
            raise InputError("A pretrained model is fetched by the nmt-train command; Python can then load its run")
        self.origin, transformers = origin, import_transformers()
        if network is None:
            sizes = dict.fromkeys(("vocab_size", "decoder_vocab_size"), target_size)
            settings = network_config(origin.config, dropout=config.dropout, dropout_rate=config.dropout, **sizes)
            settings.update({"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0})  # DDP needs every layer at each step
            network = transformers.AutoModelForSeq2SeqLM.from_config(
                settings, attn_implementation="eager", trust_remote_code=False
            )
        if not origin.tied:  # some classes tie these whatever their settings say
            last_layer = network.get_output_embeddings()
            last_layer.weight = nn.Parameter(last_layer.weight.detach().clone())
        self.network, self.output = network, Output(network)
        if config.lora:
            with extra("finetune", "model.lora"):
                import peft
            adapters = peft.LoraConfig(r=config.lora, lora_alpha=2 * config.lora, target_modules="all-linear")
            self.network = peft.get_peft_model(network, adapters)
            for table in (network.get_input_embeddings(), network.get_output_embeddings()):
                table.weight.requires_grad_(target_size > origin.size)  # new pieces and codes must be learnt

    def start(self, source: Tensor) -> State:
        code, tokens = source[:, :1], source[:, 1:]
        if self.origin.code_last:  # the first mBART reads the source's code after EOS, and opens with the target's
            lengths = (tokens != PAD).sum(dim=1, keepdim=True)
            tokens = tokens.roll(-1, dims=1).masked_fill(tokens == PAD, PAD).scatter(1, lengths - 1, tokens[:, :1])
            opening = code
        elif self.origin.opens_with_code:
            opening = torch.cat([torch.full_like(code, EOS), code], dim=1)
        else:
            opening = torch.full_like(code, self.origin.start)
        memory = self.network.get_encoder()(input_ids=tokens, attention_mask=(tokens != PAD).long()).last_hidden_state
        return State(memory, (tokens != PAD).long(), opening, [])

    def features(self, source: Tensor, target: Tensor) -> Tensor:
        state = self.start(source)
        read = torch.cat([state.opening, target[:, :-1]], dim=1)
        return self._decoded(read, state, use_cache=False).last_hidden_state[:, -target.size(1) :]

    def step(self, tokens: Tensor, state: State) -> Step:
        transformers = import_transformers()
        if state.cache:
            read, cache = tokens.unsqueeze(1), transformers.EncoderDecoderCache(state.cache)
        else:
            empty = transformers.DynamicCache(), transformers.DynamicCache()
            read, cache = state.opening, transformers.EncoderDecoderCache(*empty)
        decoded = self._decoded(read, state, cache=cache, use_cache=True, output_attentions=True)
        layers = zip(cache.self_attention_cache.layers, cache.cross_attention_cache.layers, strict=True)
        kept = [(own.keys, own.values, source.keys, source.values) for own, source in layers]
        attention = torch.stack(decoded.cross_attentions)[:, :, :, -1].mean(dim=(0, 2))
        attention = attention.roll(1, dims=1) if self.origin.code_last else attention
        return Step(decoded.last_hidden_state[:, -1], nn.functional.pad(attention, (1, 0)), state._replace(cache=kept))

    def bytes_per_hypothesis(self, source_length: int) -> int:
        """Estimates a search's memory, for a translation twice as long as its source. A step copies what it keeps."""
        settings = self.network.config
        layers = getattr(settings, "decoder_layers", None) or getattr(settings, "num_decoder_layers", None)
        keys_and_values = 2 * (layers or settings.num_hidden_layers) * settings.hidden_size * 3 * source_length
        return 4 * 2 * (keys_and_values + settings.hidden_size * source_length + 2 * settings.vocab_size)

    def _decoded(self, read: Tensor, state: State, **options: Any) -> Any:
        decoder = self.network.get_decoder()
        return decoder(
            input_ids=read, encoder_hidden_states=state.memory, encoder_attention_mask=state.visible, **options
        )
