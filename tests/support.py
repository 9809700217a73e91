"""Tiny models, toy corpora and ways to run the commands."""

import contextlib
import importlib
import io
import json
import logging
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import time
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from hydra._internal.hydra import Hydra

from nmt import load_config
from nmt.config.schema import LossConfig, OptimizerConfig
from nmt.corpus.downloads import DEMO
from nmt.model.registry import build_model
from nmt.text.tokenizers import Sequences, Tokenizers
from nmt.text.words import WhitespaceTokenizer
from nmt.training.batches import TrainingBatches, TrainingPairs
from nmt.training.captured import CapturedStep
from nmt.training.module import TranslationModule
from nmt.training.optimizers import build_optimizer

ROOT = Path(__file__).parents[1]
TINY = [
    "model.embedding_size=16",
    "model.encoder_size=16",
    "model.attention_size=16",
    "data.batch_size=16",
    "optimizer.lr=0.02",
    "search.max_length=8",
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
    "trainer.logger=false",  # these two take longer than a tiny run's training
    "review_pairs=0",
]
IN_FULL = ["trainer.logger=true", "review_pairs=200"]
SMALL = [*IN_FULL, "trainer.max_epochs=1", "data.max_examples=200"]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
VOCABULARY = 13
PLAIN_LOSS = LossConfig(label_smoothing=0, rdrop=0)
STARTED = []  # processes that the present test must end

config_of = cache(load_config)


def tiny_model(architecture="bahdanau", vocabulary=VOCABULARY, seed=0, **changes):
    """In float64 and without dropout. The sizes all differ, so that a mixed-up dimension cannot pass."""
    sizes = {"embedding_size": 5, "encoder_size": 4, "decoder_size": 8, "attention_size": 3}
    if architecture == "transformer":
        sizes = {
            "embedding_size": 6,
            "encoder_layers": 1,
            "decoder_layers": 2,
            "options": {"heads": 2, "feedforward_size": 7},
        }
    config = replace(config_of(f"model={architecture}", "model.dropout=0").model, **sizes | changes)
    return build_model(config, vocabulary, vocabulary, seed).double()


def random_sentences(lengths, seed=0, vocabulary=VOCABULARY):
    generator = random.Random(seed)
    return [[generator.randrange(3, vocabulary) for _ in range(length)] for length in lengths]


def padded(sentences):
    ids, _ = Sequences.of(sentences).padded(np.arange(len(sentences)))
    return torch.from_numpy(ids)


def batch_of(source_lengths=(5, 1, 3), target_lengths=(2, 6, 4), seed=0):
    sides = (Sequences.of(random_sentences(n, seed + i)) for i, n in enumerate((source_lengths, target_lengths)))
    return TrainingBatches(TrainingPairs(*sides, np.arange(len(source_lengths))), config_of().data, seed)[0, 0]


def module_around(model, config=PLAIN_LOSS):
    """The real Lightning module, with this model in it."""
    words = WhitespaceTokenizer([f"w{number}" for number in range(4, VOCABULARY)], lowercase=False)
    with torch.random.fork_rng(devices=[]):
        module = TranslationModule(replace(config_of(*TINY), loss=config), Tokenizers(words, words))
    module.model = model
    return module


def loss_of(model, batch, forced, config=PLAIN_LOSS):
    """The module's loss, summed over the target tokens."""
    module = module_around(model, config)
    return module.compute_loss(module.teacher_force(batch.source, batch.target, forced)) * (batch.target != 0).sum()


def optimizer_of(model, name):
    return build_optimizer(model, model.output, OptimizerConfig(name, 0.01, [0.9, 0.9], 0.1, 0))


def plain_step(model, optimizer, batch, forced, config):
    loss = loss_of(model, batch, forced.tolist(), config) / batch.tokens
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach(), norm


class SimulatedGraphs(CapturedStep):
    """For a device without graphs: recording runs nothing, and a replay runs the step on the recorded buffers."""

    replays = 0

    def _on_own_stream(self):
        return contextlib.nullcontext()

    def _record(self, slot):
        def replay():
            SimulatedGraphs.replays += 1
            self._step(slot)

        self.graphs += 1
        return SimpleNamespace(replay=replay)


def captured_step(model, optimizer, config=PLAIN_LOSS, max_graphs=8):
    module, kind = module_around(model, config), CapturedStep if next(model.parameters()).is_cuda else SimulatedGraphs
    clip = partial(torch.nn.utils.clip_grad_norm_, list(model.parameters()), 0.1)

    def loss(*batch):
        return module.compute_loss(module.teacher_force(*batch))

    return kind(loss, clip, optimizer_of(model, optimizer), max_graphs)


def assert_captured_equals_plain(model, optimizer, max_graphs=8, **tolerance):
    """As the batches, the coins and the rate change. Later batches find what earlier ones left in their buffers."""
    twin, config, device = deepcopy(model), LossConfig(0.1, 0), next(model.parameters()).device
    step, plain = captured_step(model, optimizer, config, max_graphs), optimizer_of(twin, optimizer)
    for seed, ratio in enumerate([1, 1, 1, 0.3, 0.3, 0.3, 1]):
        batch = batch_of(*[[(5, 1, 3, 2), (2, 7, 4, 1)], [(4, 6, 2), (6, 1, 3)]][seed % 2], seed).to(device)
        forced = np.random.default_rng(seed).random(batch.target.size(1)) < ratio
        for group in (*step._optimizer.param_groups, *plain.param_groups):
            group["lr"] = 0.01 / (1 + seed)
        expected = plain_step(twin, plain, batch, forced, config)
        torch.testing.assert_close((step(batch, forced), step.gradient_norm), expected, **tolerance)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), **tolerance)
    assert step.graphs == min(max_graphs, 2)
    return step


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def blocks(page, language, until=None):
    """A page's blocks of code, up to the heading `until`."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text.split(until)[0] if until else text, re.DOTALL)


def example(name):
    """The code in docs/extending.md that defines this class."""
    (code,) = (block for block in blocks("docs/extending.md", "python") if f"class {name}" in block)
    return code


def reversal_pairs(count, seed=0):
    """The target is the source backwards, word for word, so it takes attention to learn."""
    generator, pairs = random.Random(seed), {}
    while len(pairs) < count:
        letters = generator.choices("bcdfghlm", k=generator.randint(3, 6))
        pairs[" ".join(f"{x}a" for x in letters)] = " ".join(f"{x}o" for x in reversed(letters))
    return list(pairs.items())


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")
    return path


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def lines_of(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def weights_of(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)


class Result(NamedTuple):
    code: int
    out: str
    error: str


def call(command, *arguments):
    """Runs a command's `main` in this process, which spares its imports."""
    main = importlib.import_module(f"nmt.cli.{command}").main
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    out, code, error = io.TextIOWrapper(io.BytesIO(), "utf-8"), 0, ""
    argv = mock.patch.object(sys, "argv", [command, *map(str, arguments)])
    # Hydra composes everything a first time just to read hydra.mode, which only these choices set.
    may_set_mode = any(str(argument).startswith(("sweep=", "cluster=", "hydra.mode")) for argument in arguments)
    mode = contextlib.nullcontext() if may_set_mode else mock.patch.object(Hydra, "get_mode", lambda *_, **__: None)
    with argv, mode, mock.patch.dict(os.environ), contextlib.redirect_stdout(out):
        try:
            main()
        except SystemExit as ending:
            code, error = (1, ending.code) if isinstance(ending.code, str) else (ending.code, "")
        finally:
            logging.getLogger("nmt").handlers, logging.getLogger("nmt").propagate = [], True
            for number, handler in handlers.items():
                signal.signal(number, handler)
    out.seek(0)
    return Result(code, out.read(), error)


def tiny(*overrides):
    """`TINY` and then these, without the sizes that they would leave without effect."""
    given, idle = " ".join(map(str, overrides)), []
    if "=transformer" in given:
        idle += ["model.encoder_size", "model.attention_size"]
    if "data.batch_tokens" in given:
        idle.append("data.batch_size")
    return [*(one for one in TINY if one.partition("=")[0] not in idle), *overrides]


def train(folder, corpus, *overrides):
    result = call("train", f"data.path={corpus}", f"hydra.run.dir={folder}", *tiny(*overrides))
    assert result.code == 0, result.error
    return result


def run_commands(page, *toy_size, until=None):
    """Runs a page's commands on a small model, and returns their names.

    The later overrides win, which leaves a sweep few jobs.
    """
    Path("pairs.tsv").write_text("\n".join(lines_of(DEMO)[2:]), encoding="utf-8")
    ran, variable = set(), ""
    for line in re.split("&&|\n", "".join(blocks(page, "bash", until)).replace("\\\n", "")):
        variable = line[7:-1] if line.startswith("SMALL=") else variable
        line = re.sub(r"\$\(echo (\S+)\)", lambda found: str(*Path().glob(found[1])), line.replace("$SMALL", variable))
        program, *arguments = shlex.split(line, comments=True) or [""]
        name, _, command = Path(program).name.partition("-")
        if name == "nmt" and command != "serve":
            if command == "train":
                arguments += tiny(*(one for one in arguments if "batch_tokens" in one), *SMALL, "search.beam_size=2")
            arguments += ["--no-page"] if command == "export" else []
            is_sweep = any(argument == "-m" or argument.startswith("sweep=") for argument in arguments)
            result = call(command, *arguments, *toy_size if is_sweep else ())
            assert result.code == 0, (arguments, result)
            ran.add(command)
    return ran


def start(command, *arguments, env=None, **options):
    """Starts a command as a real process, in a process group of its own."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    program = [sys.executable, "-c", f"from nmt.cli.{command} import main; main()", *map(str, arguments)]
    STARTED.append(subprocess.Popen(program, env=os.environ | (env or {}), process_group=0, **options))
    return STARTED[-1]


def finish(process, stdin=None):
    out, error = process.communicate(stdin)
    return Result(process.returncode, out, error)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return value


def typed_into(page, text):
    """What translate.html makes of it."""
    for action in (lambda: None, lambda: page.fill("#input", text)):
        action()
        page.wait_for_selector("[data-state=ready], [data-state=failed]", state="attached", timeout=60_000)
    assert page.get_attribute("body", "data-state") == "ready", page.text_content("#status")
    return page.text_content("#output")
