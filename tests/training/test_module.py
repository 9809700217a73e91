import warnings
from pathlib import Path

import pytest
import sacrebleu
import torch
from lightning import Callback, Trainer
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

from nmt import InputError, Translator, load_config
from nmt.config.schema import ScheduleConfig, TeacherForcingConfig
from nmt.corpus.downloads import DEMO
from nmt.model.transformer import Transformer
from nmt.training import TranslationDataModule, TranslationModule
from nmt.training.schedule import forcing_ratio_at, learning_rate_factor
from tests.support import QUIET, TINY, config_of, lines_of, read_json, reversal_pairs, write_pairs

pytestmark = pytest.mark.filterwarnings("ignore")


def fit(corpus, *overrides, **trainer_arguments):
    config = load_config(*TINY, f"data.path={corpus}", *overrides)
    data = TranslationDataModule(config)
    module = TranslationModule(config, data.tokenizers)
    trainer = Trainer(**QUIET | trainer_arguments)
    trainer.fit(module, data)
    return trainer, module, data


@pytest.mark.parametrize("model", ["bahdanau", "luong"])
def test_each_architecture_learns_to_reverse_under_a_plain_trainer(trained, model):
    settings = f"model={model}", "model.dropout=0", "model.encoder_size=24", "schedule.name=linear"
    trainer, module, data = fit(trained.parent / "pairs.tsv", *settings, max_epochs=10, gradient_clip_val=1)
    assert trainer.test(module, data, verbose=False)[0]["test/bleu"] > 90
    path = trainer.checkpoint_callback.best_model_path
    assert Translator.load(path).translate(["ba ca da fa"]) == ["fo do co bo"]
    torch.testing.assert_close(TranslationModule.load_from_checkpoint(path).state_dict(), module.state_dict())


def test_a_last_batch_of_one_trains_and_length_limits_spare_the_other_splits(corpus):
    write_pairs(Path("train.tsv"), [*reversal_pairs(65), ("ba " * 9, "bo"), ("ba", "bo " * 600)])
    files = "data.path=null", "data.train=train.tsv", "data.val=train.tsv"
    trainer, module, _ = fit(corpus, *files, "data.batch_size=64", "data.max_source_tokens=6", max_epochs=1)
    assert (trainer.global_step, module.schedule.progress.pairs, len(module.validation.corpus)) == (2, 65, 67)


def test_the_same_seed_gives_the_same_weights(corpus):
    first, again, other = (fit(corpus, f"seed={seed}", max_steps=3)[1].state_dict() for seed in (0, 0, 1))
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(first["model.decoder.output.bias"], other["model.decoder.output.bias"])


@pytest.mark.parametrize("monitor", ["val/bleu", "val/loss"])
def test_early_stopping(corpus, monitor):
    settings = "optimizer.lr=1e-30", "early_stopping.patience=2", f"early_stopping.monitor={monitor}"
    assert fit(corpus, *settings, max_epochs=9)[0].current_epoch == 3


class Watch(Callback):
    def __init__(self):
        self.rates, self.norms, self.biases = [], [], []

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, module, *_):
        self.norms.append(torch.nn.utils.get_total_norm([p.grad for p in module.parameters()]).item())
        self.biases.append(module.model.decoder.output.bias.detach().clone())


def test_the_schedule_clipping_and_averaging_reach_the_weights(corpus):
    settings = "schedule.name=linear", "schedule.warmup=0.4", "schedule.decay=0.4", "optimizer.average=0.25"
    watch = Watch()
    _, module, _ = fit(corpus, *settings, max_steps=5, gradient_clip_val=0.01, callbacks=[watch])
    assert watch.rates == pytest.approx([0.01, 0.02, 0.02, 0.02, 0.01])
    assert watch.norms == pytest.approx([0.01] * 5, rel=1e-3)
    average = watch.biases[0]
    for decay, bias in zip([2 / 11, 0.25, 0.25, 0.25], watch.biases[1:], strict=True):
        average = decay * average + (1 - decay) * bias
    torch.testing.assert_close(module.model.decoder.output.bias, average)


def test_plateaus_cut_the_rate_and_teacher_forcing_decays():
    plateau, bleus = ScheduleConfig("plateau", 0, 0, 0.5, patience=2), [(bleu,) for bleu in (1, 3, 2, 3, 4, 1, 1)]
    assert [learning_rate_factor(plateau, 0, 9, bleus[:n]) for n in (3, 4, 6, 7)] == [1, 0.5, 0.5, 0.25]
    assert [forcing_ratio_at(TeacherForcingConfig(1, 0.5), step, 3) for step in range(3)] == [1, 0.75, 0.5]


def test_cosine_and_inverse_root_schedules_equal_the_libraries():
    for name in ("cosine", "inverse_sqrt"):
        config = load_config(f"schedule.name={name}", "schedule.warmup=4").schedule
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
        (factor,) = pytest.importorskip("transformers").get_scheduler(name, optimizer, 4, 20).lr_lambdas
        ours = [learning_rate_factor(config, step, 20, []) for step in range(20)]
        ahead = name == "inverse_sqrt"  # its paper counts steps from one; no first step has a rate of zero
        assert ours == pytest.approx([factor(step + (ahead or step < 4)) for step in range(20)])


def test_a_new_tied_transformer_does_not_just_repeat_the_token_that_it_has_read():
    def share_repeated(init):
        config = config_of("model=transformer", f"model.init={init}").model
        model, tokens = Transformer(config, 200, 200).eval(), torch.arange(10, 60).unsqueeze(0)
        return (model.output(model.features(tokens, tokens))[0, 1:].argmax(dim=1) == tokens[0, :-1]).float().mean()

    torch.manual_seed(0)
    assert share_repeated("scaled") < 0.1 and share_repeated("plain") > 0.9


def test_the_scaled_start_lets_luong_learn_sooner():
    def loss(*settings):
        sizes = "model.embedding_size=32", "model.encoder_size=32", "optimizer.lr=3e-3", "teacher_forcing.ratio=1"
        return fit(DEMO, *sizes, "model=luong", "data.max_examples=800", *settings, max_epochs=3)[1].scores["val/loss"]

    assert loss() < loss("model.init=plain") - 0.3


@pytest.mark.parametrize("header", ["", "2 16\n"], ids=["glove", "word2vec"])
def test_embeddings_start_from_word_vectors(corpus, header):
    Path("vectors.txt").write_text(header + "".join(f"{word} {f'{n} ' * 16}\n" for n, word in enumerate(["x", "Ba"])))
    _, module, _ = fit(corpus, "model.source_vectors=vectors.txt", "optimizer.lr=1e-30", max_steps=1)
    assert module.model.encoder.embedding.table.weight[module.tokenizers.source.encode("ba")].tolist() == [[1] * 16]
    with pytest.raises(InputError, match="16 numbers, but model.embedding_size is 8"):
        fit(corpus, "model.source_vectors=vectors.txt", "model.embedding_size=8", max_steps=1)


@pytest.mark.parametrize("limit", [None, 5])
def test_the_logged_loss_is_the_mean_over_each_steps_tokens_under_accumulation(corpus, limit):
    class Truth(Callback):
        batches = []

        def on_train_batch_start(self, trainer, module, batch, _):
            logits = module(batch.source, batch.target)
            loss = torch.nn.functional.cross_entropy(logits.mT, batch.target, ignore_index=0, reduction="sum")
            self.batches.append([loss.item(), batch.tokens])

    settings = {"accumulate_grad_batches": 4, "limit_train_batches": limit, "callbacks": [Truth()]}
    _, module, _ = fit(corpus, "model.dropout=0", "teacher_forcing.ratio=1", max_epochs=1, **settings)
    steps = torch.stack([step.sum(dim=0) for step in torch.tensor(Truth.batches).split(4)])  # the last is short
    assert module.schedule.progress.history[0]["train/loss"] == pytest.approx(
        (steps[:, 0] / steps[:, 1]).mean().item(), rel=1e-5
    )


@pytest.mark.parametrize("place", ["cpu", torch.device("cpu"), {"cuda:0": "cpu"}, lambda storage, _: storage, "meta"])
def test_loading_takes_a_map_location_and_leaves_the_callers_state_alone(trained, place):
    random_state, filters = torch.get_rng_state(), list(warnings.filters)
    module = TranslationModule.load_from_checkpoint(trained / "checkpoints/best.ckpt", map_location=place)
    Translator.load(trained).translate(["ba"])
    assert next(module.parameters()).device.type == ("meta" if place == "meta" else "cpu")
    assert torch.equal(torch.get_rng_state(), random_state) and warnings.filters == filters


@pytest.mark.parametrize("limit", [1, 0.5])
def test_a_limit_on_validation_scores_an_even_sample(corpus, limit):
    pairs = [(" ".join(["ba"] * (1 + n % 8)), "bo") for n in range(1600)]
    files = "data.path=null", f"data.train={corpus}", f"data.val={write_pairs(Path('val.tsv'), pairs)}"
    _, module, _ = fit(
        corpus, *files, "data.columns=[0,1]", max_epochs=1, limit_train_batches=1, limit_val_batches=limit
    )
    lengths = [len(source.split()) for source in module.validation.corpus.sources]
    assert 300 < len(lengths) < 1100 and sum(lengths) / len(lengths) == pytest.approx(4.5, abs=0.05)


def test_training_on_under_a_plain_trainer_keeps_what_was_seen_out_of_the_test(trained):
    module = TranslationModule.load_from_checkpoint(trained)
    data = TranslationDataModule(load_config(*TINY, "data.seed=1"), module.tokenizers, pairs=reversal_pairs(600))
    Trainer(**QUIET, max_steps=1).fit(module, data)
    held_out = lines_of(trained / "test/sources.txt") + lines_of(trained / "validation/sources.txt")
    assert {*data.splits.test.sources, *data.splits.val.sources} < set(held_out)


@pytest.fixture
def loaded(trained):
    module = TranslationModule.load_from_checkpoint(trained)
    return module, TranslationDataModule(module.config, module.tokenizers)


def test_validate_returns_its_scores_and_predict_translates(trained, loaded):
    trainer, metrics = Trainer(**QUIET), read_json(trained / "metrics.json")
    (scores,) = trainer.validate(*loaded, verbose=False)
    assert scores == pytest.approx({tag: value for tag, value in metrics.items() if tag.startswith("val/")})
    assert sum(trainer.predict(*loaded), []) == lines_of(trained / "test/hypotheses.txt")
    sentences = ["ba ca da", "", "fa ga"]
    assert sum(trainer.predict(loaded[0], DataLoader(sentences, 2)), []) == Translator.load(trained).translate(
        sentences
    )


def test_an_interrupted_validation_leaves_nothing_in_the_next_scores(trained, loaded):
    class Interrupt(Callback):
        def on_validation_batch_end(self, *_):
            raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        Trainer(**QUIET, callbacks=[Interrupt()]).validate(*loaded)
    (scores,) = Trainer(**QUIET).test(*loaded, verbose=False)
    assert scores["test/chrf"] == read_json(trained / "metrics.json")["test/chrf"]


def test_each_of_several_test_loaders_gets_its_own_scores(trained, loaded):
    module, data = loaded
    other = TranslationDataModule(module.config, module.tokenizers, pairs=[(a, a) for a, _ in reversal_pairs(99)])
    first, second = Trainer(**QUIET).test(module, [data.test_dataloader(), other.test_dataloader()], verbose=False)
    outputs = Translator.load(trained).translate(other.splits.test.sources)
    assert first["test/chrf"] == read_json(trained / "metrics.json")["test/chrf"]
    assert second["test/dataloader_idx_1/chrf"] == sacrebleu.corpus_chrf(outputs, other.splits.test.references).score


def test_the_rate_finder_sweeps_the_rate_and_training_takes_its_choice(corpus):
    data = TranslationDataModule(load_config(*TINY, f"data.path={corpus}", "optimizer.average=0.9"))
    module, watch = TranslationModule(data.config, data.tokenizers), Watch()
    trainer = Trainer(**QUIET, max_steps=2, callbacks=[watch])
    finder = Tuner(trainer).lr_find(module, datamodule=data, num_training=25, min_lr=1e-4, early_stop_threshold=None)
    rates, losses = finder.results["lr"], finder.results["loss"]
    assert rates[-1] > 1000 * rates[0] and losses[-1] > min(losses)
    trainer.fit(module, data)
    assert watch.rates == [finder.suggestion()] * 2 and module.hparams["optimizer"]["lr"] == finder.suggestion()
    assert (
        torch.load(trainer.checkpoint_callback.best_model_path)["hyper_parameters"]["optimizer"]["lr"] == watch.rates[0]
    )


def test_a_plateau_cuts_the_rate_from_the_very_next_step(corpus):
    watch = Watch()
    settings = "schedule.name=plateau", "schedule.patience=1", "optimizer.lr=1e-30"
    fit(corpus, *settings, max_epochs=3, limit_train_batches=2, callbacks=[watch])
    assert watch.rates == [1e-30] * 4 + [5e-31] * 2
