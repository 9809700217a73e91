"""The user's own losses, metrics, subclasses, optimisers and schedules, starting with the manual's examples."""

import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import sacrebleu
import torch
from lightning import Callback, Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nmt import Translator, load_config
from nmt.forward import teacher_forcing
from nmt.text import EOS, PAD
from nmt.training import TranslationDataModule, TranslationModule
from tests.support import (
    QUIET,
    TINY,
    assert_same_weights,
    batch_of,
    call,
    example,
    lines_of,
    module_around,
    read_json,
    reversal_pairs,
    run_commands,
    tiny_model,
    train,
    weights_of,
    write_pairs,
)

pytestmark = pytest.mark.filterwarnings("ignore")
LAST = "checkpoints/last.ckpt"

# Answers as COMET 2.2's command does, with the share of the reference's words that the translation has.
COMET_STAND_IN = f"""#!{sys.executable} -S
import json, sys
given = dict(zip(sys.argv, sys.argv[1:]))
rows = zip(*(open(given[flag], encoding="utf-8").read().splitlines() for flag in ("-s", "-t", "-r")), strict=True)
scores = [dict(COMET=sum(word in mt.split() for word in ref.split()) / len(ref.split())) for _, mt, ref in rows]
json.dump({{given["-t"]: scores}}, open(given["--to_json"], "w"))
"""
PULLED = """
    import torch

    class Pulled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.LazyLinear(3)

        def forward(self, forward):
            return (self.head(forward.features) - 1).square().mean()
"""


def logged(folder, tag):
    return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def forward_of(model, batch):
    reads_reference = [True] * batch.target.size(1)
    return teacher_forcing(model, batch.source, batch.target, reads_reference, module_around(model).tokenizers)


def defined(name):
    exec(example(name), scope := {})
    return scope[name]


def test_the_manuals_commands_run_with_its_examples(mine, jobs_in_this_process):
    mine(*map(example, ("Coverage", "MinimumRisk", "Comet", "WithLength")))
    program = Path("comet/bin/comet-score")
    program.parent.mkdir(parents=True)
    program.write_text(COMET_STAND_IN)
    program.chmod(0o755)
    assert run_commands("docs/extending.md", "seed=1", until="## Callbacks") == {"train", "evaluate"}

    (unweighted,), (weighted,) = (Path().glob(f"sweeps/*/losses.coverage.weight={x}-*") for x in (0, 1))
    assert logged(unweighted, "train/coverage")[-1] == 0 < logged(weighted, "train/coverage")[-1]
    tags = {tag for run in Path("runs").iterdir() for tag in EventAccumulator(str(run)).Reload().Tags()["scalars"]}
    assert {"train/risk", "val/comet", "test/comet"} <= tags
    (evaluation,) = Path("evaluations").iterdir()
    rows = zip(*(lines_of(evaluation / f"{name}.txt") for name in ("hypotheses", "references")), strict=True)
    shares = [sum(word in mt.split() for word in ref.split()) / len(ref.split()) for mt, ref in rows]
    assert read_json(evaluation / "metrics.json")["test/comet"] == pytest.approx(100 * sum(shares) / len(shares))


@pytest.mark.parametrize("architecture", ["bahdanau", "luong", "transformer"])
def test_a_forward_has_the_attention_of_the_models_steps_and_coverage_ignores_padding(architecture):
    model, batch = tiny_model(architecture), batch_of()
    at_once = forward_of(model, batch)
    stepped = teacher_forcing(model, batch.source, batch.target, torch.ones(7, dtype=torch.bool), at_once.tokenizers)
    real = batch.target != PAD
    torch.testing.assert_close(at_once.attention[real], stepped.attention[real])
    torch.testing.assert_close(at_once.logits[real], model(batch.source, batch.target)[real])
    gaps = []
    for source, target in zip(batch.source, batch.target, strict=True):
        alone = replace(batch, source=source[source != PAD][None], target=target[target != PAD][None])
        gaps += [(1 - column.sum()) ** 2 for column in forward_of(model, alone).attention[0].T]
    penalty = defined("Coverage")(weight=2)(at_once)
    torch.testing.assert_close(penalty, 2 * sum(gaps) / len(gaps))
    assert penalty.requires_grad


def test_samples_follow_the_models_probabilities():
    model, batch = tiny_model(), batch_of((3, 2), (2, 2))
    torch.manual_seed(0)
    forward = forward_of(model, batch)
    drawn = forward.sample(4000, max_length=2).view(2, 4000, -1)
    assert model.training and ((drawn == EOS).sum(dim=2) == 1).all()
    first = forward.logits[:, 0].index_fill(1, torch.tensor(forward.tokenizers.unwritable), -torch.inf).softmax(dim=1)
    for samples, probabilities in zip(drawn, first.tolist(), strict=True):
        counts = Counter(samples[:, 0].tolist())
        assert [counts[token] / 4000 for token in range(len(probabilities))] == pytest.approx(probabilities, abs=0.03)


def test_minimum_risk_alone_raises_the_score_of_the_samples(barely_trained):
    module = TranslationModule.load_from_checkpoint(barely_trained)
    data = TranslationDataModule(module.config, module.tokenizers)
    batch, risk = next(iter(data.train_dataloader())), defined("MinimumRisk")(samples=8)
    optimizer = torch.optim.Adam(module.parameters(), 0.01)

    def forward():
        return module.teacher_force(batch.source, batch.target, [True] * batch.target.size(1))

    def chrf():
        now = forward()
        references = now.text(now.target.repeat_interleave(20, dim=0))
        return sacrebleu.corpus_chrf(now.text(now.sample(20)), [references]).score

    torch.manual_seed(0)
    before = chrf()
    for _ in range(25):
        optimizer.zero_grad()
        risk(forward()).backward()
        optimizer.step()
    assert chrf() > before + 3


@pytest.mark.parametrize(
    "settings",
    [
        "losses.pull._target_=mine.Pulled optimizer.name=muon optimizer.average=0.9",
        "module._target_=mine.WithLength module.weight=0.5",
        "optimizer._target_=torch.optim.SGD optimizer.momentum=0.9 "
        "schedule._target_=torch.optim.lr_scheduler.StepLR schedule.step_size=3",
        "schedule._target_=torch.optim.lr_scheduler.ReduceLROnPlateau schedule.patience=0 schedule.threshold=1e9",
    ],
    ids=["loss", "module", "optimizer", "plateau"],
)
def test_own_code_trains_every_weight_and_resumes_exactly(mine, corpus, settings):
    mine(PULLED, example("WithLength"))
    settings = *settings.split(), "data.batch_size=80", "test=false"
    train("whole", corpus, *settings, "trainer.max_epochs=4")
    train("run", corpus, *settings, "trainer.max_epochs=2")
    halfway = weights_of(Path("run", LAST))
    error = call("train", "resume=run", "trainer.max_epochs=4").error
    assert call("train", *shlex.split(error.partition("nmt-train ")[2])).code == 0
    assert_same_weights(Path("run", LAST), Path("whole", LAST))
    assert not any(map(torch.equal, halfway.values(), weights_of(Path("run", LAST)).values()))
    rate = torch.load(Path("run", LAST))["optimizer_states"][0]["param_groups"][0]["lr"]
    assert (rate < 0.02) == any("schedule" in setting for setting in settings)
    assert ({"head.weight", "losses.pull.head.weight"} & halfway.keys() != set()) == ("mine" in settings[0])
    Path("mine.py").unlink()
    sys.modules.pop("mine", None)
    assert call("translate", "run", "ba ca").code == 0


def test_a_subclass_in_a_notebook_reloads_its_layer_and_arguments(corpus):
    kind, data = defined("WithLength"), TranslationDataModule(load_config(*TINY, f"data.path={corpus}"))
    module = kind(data.config, data.tokenizers, weight=0.7)
    first = module.head.weight.clone()
    trainer = Trainer(**QUIET, max_steps=3, enable_checkpointing=False)
    trainer.fit(module, data)
    trainer.save_checkpoint("mine.ckpt")
    loaded = kind.load_from_checkpoint("mine.ckpt")
    assert loaded.weight == 0.7 and loaded.head.weight.equal(module.head.weight) and not first.equal(loaded.head.weight)
    assert kind.load_from_checkpoint("mine.ckpt", weight=0.2).weight == 0.2
    assert len(Translator.load("mine.ckpt").translate(["ba"])) == 1


def test_a_metric_where_lower_is_better_chooses_the_checkpoint(mine, corpus):
    mine("""
        calls = []

        def errors(sources, hypotheses, references, offset):
            assert all(source.split()[0][0] == x.split()[-1][0] for source, (x,) in zip(sources, references))
            calls.append(1)
            return [offset + [5, 2, 4, 9][len(calls) - 1]] * len(hypotheses)

        errors.higher_is_better = False
    """)
    settings = "metrics.errors._target_=mine.errors", "metrics.errors.offset=10", "select_by=val/errors"
    train("run", corpus, *settings, "trainer.max_epochs=3")
    scores = read_json("run/metrics.json")
    assert (scores["best_epoch"], scores["val/errors"], scores["test/errors"]) == (2, 12, 19)
    texts = lines_of("run/test/hypotheses.txt"), [lines_of("run/test/references.txt")]
    assert scores["test/ter"] == pytest.approx(sacrebleu.corpus_ter(*texts).score)


@pytest.mark.parametrize(
    "settings, cause",
    [
        ("losses.x._target_=mine.Rows", "losses.x must return a tensor with one number, not the shape [16]"),
        ("losses.x._target_=mine.one", "losses.x: TypeError"),
        ("losses.x._target_=mine.Rows losses.x.wieght=1", "wieght"),
        ("metrics.x._target_=mine.one", "metrics.x must return a number for each"),
        ("module._target_=mine.Rows", "must name a subclass of nmt.training.TranslationModule"),
        ("losses.x.weight=1", "losses.x needs losses.x._target_"),
    ],
)
def test_a_mistake_in_own_code_gets_one_line(mine, corpus, settings, cause):
    mine("""
        import torch

        class Rows(torch.nn.Module):
            def forward(self, forward):
                return forward.features.sum(dim=(1, 2))

        def one(sources, hypotheses, references):
            return 1.0
    """)
    error = call("train", *TINY, f"data.path={corpus}", "trainer.max_epochs=1", *settings.split()).error
    assert cause in error and "\n" not in error


def test_a_data_module_of_the_users_makes_the_batches(mine, corpus):
    mine("""
        from itertools import islice
        from torch.utils.data import DataLoader
        from nmt.training import TranslationDataModule

        class Few(TranslationDataModule):
            def __init__(self, config, batches):
                super().__init__(config)
                self.batches = batches

            def train_dataloader(self):
                return DataLoader(list(islice(super().train_dataloader(), self.batches)), batch_size=None)
    """)
    train("run", corpus, "datamodule._target_=mine.Few", "datamodule.batches=3", "trainer.max_epochs=2", "test=false")
    assert torch.load(Path("run", LAST))["global_step"] == 6


def test_a_sweep_records_the_users_files_and_runs_again_when_one_changes(mine, corpus, jobs_in_this_process):
    Path("helper.py").write_text("NAME = 'first'\n")
    mine("import helper\nfrom lightning import Callback\nclass Idle(Callback): pass")
    for arguments in ("init -q", "add mine.py", "-c user.name=a -c user.email=a@example.org commit -qm first"):
        subprocess.run(["git", *arguments.split()], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    settings = f"data.path={corpus}", "callbacks.idle._target_=mine.Idle", "trainer.max_steps=1", "test=false"
    command = "train", "-m", *TINY, *settings, "hydra.sweep.dir=sweep"
    assert call(*command).code == 0 and "already finished" in call(*command).out
    (job,) = Path("sweep").glob("job-*")
    records = {record["copy"]: record for record in read_json(job / "status.json")["code"]}
    assert [records["code/mine.py"][key] for key in ("commit", "modified")] == [commit, False]
    assert records["code/helper.py"]["modified"] and (job / "code/helper.py").read_text() == "NAME = 'first'\n"
    Path("helper.py").write_text("NAME = 'second'\n")
    assert "helper.py has changed" in call(*command).out and len(jobs_in_this_process) == 2


def test_pairs_in_memory_go_with_a_validation_file_and_callbacks_see_this_epochs_output():
    pairs, seen = reversal_pairs(120), []
    config = load_config(*TINY, f"data.val={write_pairs(Path('val.tsv'), pairs[100:])}")
    data = TranslationDataModule(config, pairs=pairs[:100])
    assert len(data.splits.train) == 100 and data.splits.val.sources == [source for source, _ in pairs[100:]]

    class Reader(Callback):
        def on_validation_epoch_end(self, trainer, module):
            trainer.save_checkpoint("now.ckpt")
            seen.append(module.validation.hypotheses)
            assert seen[-1] == Translator.load("now.ckpt").translate(data.splits.val.sources)

    trainer = Trainer(**QUIET, max_epochs=3, callbacks=[Reader()], num_sanity_val_steps=0)
    trainer.fit(TranslationModule(data.config, data.tokenizers), data)
    assert len(seen) == 3 and seen[0] != seen[2]
    assert "does not know a file of its corpus" in call("evaluate", "checkpoint=now.ckpt").error
    assert call("evaluate", "checkpoint=now.ckpt", "split=val").code == 0
