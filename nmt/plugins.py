"""What a researcher's own attention function, architecture or loss imports. See docs/extending.md."""

from nmt.config.schema import ModelConfig
from nmt.forward import Forward
from nmt.messages import InputError
from nmt.model.attention import Attention, Memory
from nmt.model.layers import Embedding
from nmt.model.protocol import Forced, Model, Step, previous_tokens
from nmt.model.registry import register_architecture, register_attention
from nmt.text import BOS, EOS, PAD, UNK

__all__ = [
    "BOS",
    "EOS",
    "PAD",
    "UNK",
    "Attention",
    "Embedding",
    "Forced",
    "Forward",
    "InputError",
    "Memory",
    "Model",
    "ModelConfig",
    "Step",
    "previous_tokens",
    "register_architecture",
    "register_attention",
]
