"""Tiny models, toy corpora and ways to run the commands."""

import contextlib
import importlib
import io
import json
import logging
import os
import random
import re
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
from nmt.model.registry import build_model
from nmt.text.tokenizers import Sequences
from nmt.training.batches import TrainingBatches, TrainingPairs
from nmt.training.captured import CapturedStep
from nmt.training.objective import doubled_for_rdrop, summed_loss, teacher_forcing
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


def loss_of(model, batch, forced, config=PLAIN_LOSS):
    """As `training_step` computes it."""
    source, target = doubled_for_rdrop(batch.source, config), doubled_for_rdrop(batch.target, config)
    features = teacher_forcing(model, source, target, forced)
    return summed_loss(model.output, features, batch.target, config)


def optimizer_of(model, name):
    return build_optimizer(model, OptimizerConfig(name, 0.01, [0.9, 0.9], 0.1, 0), fused=True)


def plain_step(model, optimizer, batch, forced, config):
    loss = loss_of(model, batch, forced.tolist(), config) * batch.loss_scale
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach(), norm


def captured_step(model, optimizer, config=PLAIN_LOSS, max_graphs=8):
    def loss(source, target, forced):
        return loss_of(model, SimpleNamespace(source=source, target=target), forced, config)

    clip = partial(torch.nn.utils.clip_grad_norm_, list(model.parameters()), 0.1)
    return CapturedStep(loss, clip, optimizer_of(model, optimizer), max_graphs)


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
    return step


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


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
