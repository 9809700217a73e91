"""What can be checked of other devices and systems without having them."""

import builtins
import importlib
import re
import signal
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nmt import InputError, Translator
from nmt.config.schema import LossConfig
from nmt.experiments.runs import is_first_rank
from nmt.inference import torch_backend
from nmt.inference.checkpoint import load_checkpoint
from nmt.inference.devices import device_type_of, note_on_unused_gpu, refuse_unusable_gpu
from nmt.model import recurrent
from nmt.model.ensemble import as_one
from nmt.model.recurrent import run_unpacked
from nmt.search.beam import beam_search
from nmt.search.decoding import Rules, force
from nmt.search.greedy import greedy_search
from nmt.search.sampling import sample
from nmt.text import EOS
from nmt.training.callbacks import MovingAverage
from nmt.training.trainer import build_trainer
from tests.support import batch_of, call, captured_step, config_of, module_around, optimizer_of, tiny_model, train

META = torch.device("meta")
MODELS = [
    {"architecture": "bahdanau"},
    {"architecture": "luong", "lexical": True, "tie_embeddings": "target", "encoder_layers": 2},
    {"architecture": "transformer"},
]


class OneDevice(TorchDispatchMode):
    """Stricter than the meta device, which lets some operators mix it with the CPU."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        devices = {x.device for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.dim()}
        assert len(devices) < 2 or func is torch.ops.aten.copy_.default, f"{func} mixes devices"
        return func(*args, **kwargs or {})


@pytest.fixture(params=MODELS, ids=lambda changes: changes["architecture"])
def model(request, monkeypatch):
    """On the meta device, where tensors have shapes and no values. Whatever the host asks for is made up."""
    enabled = torch.is_autocast_enabled
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device="cpu": device != "meta" and enabled(device))
    random = np.random.default_rng(0)

    def made_up(tensor):
        if tensor.is_floating_point():
            return -random.random(tensor.shape, np.float32)
        ids = random.integers(4, 13, tensor.shape)
        ids[..., 0] = EOS  # the first of a row's candidates
        return ids

    monkeypatch.setattr(torch_backend, "on_host", made_up)
    return tiny_model(**request.param).float().to(META)


@pytest.mark.parametrize("optimizer, ratio", [("muon", 1), ("adamw", 0.5)])
def test_a_training_step_stays_on_its_device(model, optimizer, ratio):
    module, stepper = module_around(model, LossConfig(0.1, 1.0)), optimizer_of(model, optimizer)
    module.schedule.teacher_forcing_ratio = ratio
    batch = batch_of().to(META)
    with OneDevice():
        module.training_step(batch, 0).backward()
        module.configure_gradient_clipping(stepper, 1.0)
        assert {parameter.grad.device for parameter in model.parameters()} == {META}
        stepper.step()


@pytest.mark.parametrize("optimizer, forced", [("muon", [True] * 7), ("adamw", [True, False, True] * 2 + [False])])
def test_the_captured_step_reads_no_value_from_the_device(model, optimizer, forced, monkeypatch):
    """On the meta device, reading one raises. It lacks the fused optimiser's kernel, which reads none."""
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *_, **__: None)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None)
    step = captured_step(model, optimizer, LossConfig(0.1, 1.0))
    for group in step._optimizer.param_groups:
        group["fused"] = True  # as on a GPU
    with OneDevice():
        assert step(batch_of().to(META), np.array(forced)).device == META


@torch.no_grad()
def test_every_search_stays_on_its_device(model, monkeypatch):
    monkeypatch.setattr(recurrent, "run_packed", run_unpacked)  # packing needs the values of the lengths
    batch, rules = batch_of(), Rules(np.array([3, 2, 4]))
    selections, select = [], model.select
    monkeypatch.setattr(model, "select", lambda state, rows: selections.append(len(rows)) or select(state, rows))
    with OneDevice():
        decoding = torch_backend.TorchDecoding.start(as_one([model.eval()] * 2), batch.source.to(META), (0, 1))
        found = [greedy_search(decoding, rules), beam_search(decoding, rules, 3, 1.0)]
        assert max(selections) > 3  # the beam has grown, and so has copied and reordered its rows on the device
        found.append(sample(decoding, rules, 4, [[0]] * 3))
        found.append(force(decoding, batch.target.numpy(), batch.source.size(1))[0])
    assert [len(one) for one in found] == [3] * 4


def test_averaging_never_asks_the_device_for_a_value():
    module, average = LightningModule(), MovingAverage(0.9, META)
    module.inner = torch.nn.Linear(2, 2, device=META)
    average.setup(None, module, "fit")
    for step in (1, 2, 3):
        average.on_train_batch_end(SimpleNamespace(global_step=step), module, None, None, 0)  # on meta, asking raises
    assert average._average_model.n_averaged == 3


@pytest.mark.parametrize("dtype, expected", [(torch.bfloat16, torch.float32), (torch.float16, torch.float16)])
def test_cudnn_gets_fp16_only_where_there_is_a_gradient_scaler(dtype, expected):
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True), torch.set_autocast_dtype("cuda", dtype)
    try:
        with recurrent.rnn_precision(SimpleNamespace(device=torch.device("cuda"))) as given:
            assert given == expected and torch.is_autocast_enabled("cuda") == (expected == dtype)
    finally:
        torch.set_autocast_enabled("cuda", False), torch.set_autocast_dtype("cuda", before)


def test_a_model_trained_in_fp16_translates_on_a_cpu_in_fp32(trained):
    header = load_checkpoint(trained).header
    header = type(header)(**vars(header) | {"precision": "16-mixed"})
    assert [header.precision_on(device) for device in ("cpu", "cuda")] == ["32-true", "16-mixed"]


def test_auto_says_why_it_leaves_apples_gpu_alone(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "trainer.accelerator=mps" in note_on_unused_gpu("auto") and not note_on_unused_gpu("cpu")


@pytest.mark.parametrize(
    "answer, cuda, is_available, advice",
    [
        ("NVIDIA GeForce RTX 4060, 581.15, 8.9", None, False, "CPU build.*whl/cu130$"),
        ("NVIDIA A100, 535.104.05, 8.0", "13.0", False, "CUDA 13.0.*driver 535.104.05.*whl/cu126$"),
        ("Tesla V100, 580.65, 7.0", "13.0", True, "Tesla V100.*whl/cu126$"),
        ("Tesla K80, 470.1, 3.7", "13.0", False, "too old"),
        ("NVIDIA-SMI has failed", "13.0", False, "newest NVIDIA driver"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_named_with_what_to_install(monkeypatch, answer, cuda, is_available, advice):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    assert device_type_of("auto") == "cpu" and re.search(advice, note_on_unused_gpu("auto"))
    with pytest.raises(InputError, match=advice):
        refuse_unusable_gpu("gpu")


def test_a_batch_is_halved_until_it_fits_in_memory(trained, monkeypatch):
    translator, sentences = Translator.load(trained), ["ba ca da", "fa ga", "ha", "la ma ba ca", "da da"]
    expected, start = translator.translate(sentences), translator._engine.backend.model.start

    def start_within(most, source):
        if len(source) > most:
            raise torch.OutOfMemoryError
        return start(source)

    monkeypatch.setattr(translator._engine.backend.model, "start", partial(start_within, 2))
    assert translator.translate(sentences) == expected and len(translator.score(sentences, expected)) == 5
    monkeypatch.setattr(translator._engine.backend.model, "start", partial(start_within, 0))
    with pytest.raises(InputError, match="too little memory"):
        translator.translate(sentences)


def test_srun_may_start_one_torchrun_on_each_node(monkeypatch):
    slurm = {
        "SLURM_NTASKS": 2,
        "SLURM_STEP_NUM_TASKS": 2,
        "SLURM_NTASKS_PER_NODE": 1,
        "SLURM_JOB_NAME": "a",
        "SLURM_PROCID": 1,
    }
    torchrun = {
        "TORCHELASTIC_RUN_ID": "a",
        "RANK": 0,
        "GROUP_RANK": 0,
        "LOCAL_RANK": 0,
        "LOCAL_WORLD_SIZE": 2,
        "WORLD_SIZE": 4,
    }
    for name, value in (slurm | torchrun).items():
        monkeypatch.setenv(name, str(value))
    trainer = build_trainer(config_of("trainer.devices=2", "trainer.num_nodes=2", "trainer.accelerator=cpu"), [], None)
    assert isinstance(trainer.strategy.cluster_environment, TorchElasticEnvironment) and is_first_rank()


def test_a_single_run_needs_nothing_that_windows_lacks(corpus, monkeypatch):
    real = builtins.__import__

    def without_posix(name, scope=None, *rest, **more):
        if name in ("fcntl", "resource", "pwd", "termios") and (scope or {}).get("__name__", "").startswith("nmt."):
            raise ImportError(name)
        return real(name, scope, *rest, **more)

    for command in ("train", "evaluate", "translate", "compare"):  # or later tests would keep the copies made below
        importlib.import_module(f"nmt.cli.{command}")
    importlib.import_module("hydra_plugins.nmt_launcher")
    monkeypatch.setattr(builtins, "__import__", without_posix)
    for name in [name for name in sys.modules if name.startswith(("nmt.experiments.", "nmt.cli."))]:
        package, _, module = name.rpartition(".")
        monkeypatch.delattr(sys.modules[package], module)  # so that both are put back afterwards
        monkeypatch.delitem(sys.modules, name)
    for module, name in ((signal, "SIGPIPE"), (sys.modules["os"], "killpg")):
        monkeypatch.delattr(module, name)
    train("run", corpus, "trainer.max_steps=1")
    assert call("evaluate", "checkpoint=run").code == call("translate", "run", "ba").code == 0


def test_a_sweep_on_windows_is_sent_to_wsl(monkeypatch):
    monkeypatch.setattr("nmt.experiments.launcher.os", SimpleNamespace(name="nt", environ={}))
    assert "run it in WSL" in call("train", "-m", "seed=1,2").error
