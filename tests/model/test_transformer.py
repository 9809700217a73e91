import math
from pathlib import Path

import pytest
import torch
from torch import nn

from nmt import Translator
from nmt.model.protocol import Model, previous_tokens
from nmt.text import PAD
from tests.support import batch_of, gradients, read_json, tiny_model, train


@pytest.fixture
def model():
    model = tiny_model("transformer", encoder_layers=2, tie_embeddings="all")
    with torch.no_grad():
        for parameter in model.parameters():  # or every norm would be alike
            parameter += 0.2 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(parameter.numel()))
    return model


def torchs_own(model):
    theirs = nn.Transformer(6, 2, 2, 2, 7, dropout=0, batch_first=True, norm_first=True, dtype=torch.float64)
    twins = [(theirs.encoder.norm, model.encoder_norm), (theirs.decoder.norm, model.decoder_norm[0])]
    for their, our in zip(
        [*theirs.encoder.layers, *theirs.decoder.layers], [*model.encoder, *model.decoder], strict=True
    ):
        attentions, norms = [(their.self_attn, our.self_attention)], [our.self_norm, our.feedforward[0]]
        if hasattr(our, "source_attention"):
            attentions.append((their.multihead_attn, our.source_attention))
            norms.insert(1, our.source_norm)
        twins += [(getattr(their, f"norm{n}"), norm) for n, norm in enumerate(norms, start=1)]
        twins += [(their.linear1, our.feedforward[1]), (their.linear2, our.feedforward[3])]
        for whole, parts in attentions:
            whole.in_proj_weight.data = torch.cat([parts.query.weight, parts.key_value.weight]).detach()
            whole.in_proj_bias.data = torch.cat([parts.query.bias, parts.key_value.bias]).detach()
            twins.append((whole.out_proj, parts.merge))
    for their, our in twins:
        their.load_state_dict(our.state_dict())
    return theirs


def embedded(table, tokens):
    waves = [
        [(math.sin, math.cos)[i % 2](p / 10000 ** ((i - i % 2) / 6)) for i in range(6)] for p in range(tokens.size(1))
    ]
    return table[tokens] * math.sqrt(6) + torch.tensor(waves, dtype=torch.float64)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_it_is_torchs_transformer_and_shows_its_last_layers_attention(model):
    batch, theirs, table = batch_of(), torchs_own(model), model.output.weight
    padding, asked = batch.source == PAD, []
    last = theirs.decoder.layers[-1].multihead_attn
    last.register_forward_pre_hook(lambda _, arguments: asked.append(arguments))
    features = theirs(
        embedded(table, batch.source),
        embedded(table, previous_tokens(batch.target)),
        tgt_mask=torch.ones(7, 7, dtype=torch.bool).triu(1),
        src_key_padding_mask=padding,
        memory_key_padding_mask=padding,
    )
    torch.testing.assert_close(model(batch.source, batch.target), features @ table.T)
    first = model.step(previous_tokens(batch.target)[:, 0], model.start(batch.source))
    torch.testing.assert_close(first.attention, last(*asked[0], key_padding_mask=padding)[1][:, 0])


def test_cached_steps_equal_all_positions_at_once(model):
    batch = batch_of()
    stepped, at_once = Model.features(model, batch.source, batch.target), model.features(batch.source, batch.target)
    torch.testing.assert_close(stepped, at_once)
    torch.testing.assert_close(*(gradients(model, features.sin().sum()) for features in (stepped, at_once)))


def test_bf16_gives_nearly_the_features_of_float64(model):
    batch = batch_of()
    exact = model.features(batch.source, batch.target)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model.float().features(batch.source, batch.target)
    torch.testing.assert_close(mixed.double(), exact, atol=0.1, rtol=0)


def test_it_learns_and_joins_a_recurrent_model_in_an_ensemble(trained):
    size = "model.embedding_size=32", "model.encoder_layers=1", "model.decoder_layers=2", "model.dropout=0"
    train("run", trained.parent / "pairs.tsv", "model=transformer", *size, "optimizer.lr=0.01", "trainer.max_epochs=16")
    assert read_json("run/metrics.json")["test/bleu"] > 70
    ((best,),) = Translator.load(["run", trained], beam_size=3).translate_n_best(["ba ca da fa"], attention=True)
    best.save_attention("map.png")
    assert best.text == "fo do co bo" and Path("map.png").stat().st_size
