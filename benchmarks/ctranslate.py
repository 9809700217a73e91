"""Times an export beside CTranslate2, which runs the same Transformer's weights, both in int8 on one thread.

    OMP_NUM_THREADS=1 python benchmarks/ctranslate.py RUN EXPORT SENTENCES

Both sides go from text to text. The two take turns, and each figure is the best of the rounds.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2
import torch
from ctranslate2.specs import TransformerSpec

from nmt import Translator
from nmt.inference.checkpoint import Checkpoint, load_checkpoint
from nmt.model.transformer import embed
from nmt.text import BOS, EOS, PAD, UNK

PEER_BATCH_SIZES = (16, 32, 64, 128)  # it is given the fastest
POSITIONS = 1024


def copy_layer(spec: Any, *layers: Any) -> None:
    """Gives the peer one of our layers, or several linear ones stacked."""
    weight, bias = (torch.cat([getattr(layer, name) for layer in layers]).numpy() for name in ("weight", "bias"))
    if isinstance(layers[0], torch.nn.LayerNorm):
        spec.gamma, spec.beta = weight, bias
    else:
        spec.weight, spec.bias = weight, bias


def copy_stack(spec: Any, table: Any, embedding: Any, layers: Any, last_norm: Any) -> None:
    table.weight, spec.scale_embeddings = embedding.table.weight.numpy(), embedding.scale != 1
    padding = torch.full((1, POSITIONS), PAD)
    spec.position_encodings.encodings = (embed(embedding, padding, 0) - embedding(padding))[0].numpy()
    copy_layer(spec.layer_norm, last_norm)
    for theirs, ours in zip(spec.layer, layers, strict=True):
        copy_layer(theirs.self_attention.layer_norm, ours.self_norm)
        copy_layer(theirs.self_attention.linear[0], ours.self_attention.query, ours.self_attention.key_value)
        copy_layer(theirs.self_attention.linear[1], ours.self_attention.merge)
        parts = [(theirs.ffn.layer_norm, ours.feedforward[0])]
        parts += [(theirs.ffn.linear_0, ours.feedforward[1]), (theirs.ffn.linear_1, ours.feedforward[3])]
        if attention := getattr(ours, "source_attention", None):
            parts.append((theirs.attention.layer_norm, ours.source_norm))
            parts += zip(theirs.attention.linear, (attention.query, attention.key_value, attention.merge), strict=True)
        for part in parts:
            copy_layer(*part)


class Peer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        model: Any = checkpoint.build_model().requires_grad_(False)
        self.tokenizers, self.search = checkpoint.header.tokenizers, checkpoint.header.config.search
        spec = TransformerSpec.from_config(
            (len(model.encoder), len(model.decoder)), model.encoder[0].self_attention.heads
        )
        copy_stack(spec.encoder, spec.encoder.embeddings[0], model.source_embedding, model.encoder, model.encoder_norm)
        copy_stack(spec.decoder, spec.decoder.embeddings, model.target_embedding, model.decoder, model.decoder_norm[0])
        spec.decoder.projection.weight = model.output.weight.numpy()
        names = self.tokenizers.target.vocabulary
        spec.register_source_vocabulary(list(self.tokenizers.source.vocabulary))
        spec.register_target_vocabulary(list(names))
        spec.config.unk_token, spec.config.eos_token, spec.config.add_source_eos = names[UNK], names[EOS], True
        spec.config.bos_token = spec.config.decoder_start_token = names[BOS]
        spec.validate()
        spec.optimize(quantization="int8")
        with tempfile.TemporaryDirectory() as folder:
            spec.save(folder)
            self.translator = ctranslate2.Translator(folder, compute_type="int8", intra_threads=1)

    def translate(self, sentences: list[str], beam_size: int, batch_size: int = 1) -> list[str]:
        pieces = list(map(self.tokenizers.source.split, sentences))
        results = self.translator.translate_batch(
            pieces,
            max_batch_size=batch_size,
            beam_size=beam_size,
            length_penalty=self.search.length_penalty,
            max_decoding_length=2 * max(map(len, pieces)) + 10,
        )
        return [self.tokenizers.target.join(result.hypotheses[0]) for result in results]


def one_by_one(translate: Callable[..., list[str]], sentences: list[str], beam_size: int) -> list[str]:
    return [translate([sentence], beam_size=beam_size)[0] for sentence in sentences]


def seconds(calls: list[Callable[[], Any]], rounds: int) -> list[float]:
    """Returns the least processor time that each call takes."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            began = time.process_time()
            call()
            own.append(time.process_time() - began)
    return list(map(min, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run of model=transformer with subwords and one direction")
    parser.add_argument("export")
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ours, peer = Translator.load(arguments.export), Peer(load_checkpoint(arguments.run))
    sentences = arguments.sentences.read_text(encoding="utf-8").splitlines()[:1000]
    few = sentences[::10]
    for beam in (1, 5):
        outputs = ours.translate(sentences, beam_size=beam), peer.translate(sentences, beam, 32)
        same = sum(a == b for a, b in zip(*outputs, strict=True)) / len(sentences)
        length = len("".join(outputs[0])) / len("".join(outputs[1]))
        print(f"Beam {beam}: {same:.0%} of the translations are the same, and ours are {length:.2f} times as long")
        in_batches = [partial(peer.translate, sentences, beam, size) for size in PEER_BATCH_SIZES]
        own, *theirs = seconds([partial(ours.translate, sentences, beam_size=beam), *in_batches], arguments.rounds)
        rates = len(sentences) / own, len(sentences) / min(theirs)
        print(f"  sentences a second: {rates[0]:.0f} against {rates[1]:.0f}, ratio {rates[0] / rates[1]:.2f}")
        alone = [partial(one_by_one, system.translate, few, beam) for system in (ours, peer)]
        own, other = (1000 * total / len(few) for total in seconds(alone, arguments.rounds))
        print(f"  ms for one sentence: {own:.1f} against {other:.1f}, ratio {own / other:.2f}")


if __name__ == "__main__":
    main()
