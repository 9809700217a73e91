"""How fast this machine trains and translates, beside whichever other systems are named. See docs/speed.md."""

import argparse
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import others
import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from nmt import Translator, load_config
from nmt.inference import limit_kernel_cache
from nmt.inference.checkpoint import load_checkpoint
from nmt.inference.devices import describe_device, device_type_of, resolve_precision
from nmt.training import TranslationDataModule, TranslationModule
from nmt.training.trainer import silence_lightning

DEVICE = device_type_of("auto")
PEER_SIZE = ["model=luong", "model.decoder_size=512", "model.attention=additive", "model.attention_size=512"]
PEER_SETTINGS = {"lstm": [*PEER_SIZE, "teacher_forcing.ratio=1"], "transformer": ["model=transformer"]}
BEAM_SENTENCES = 1500


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(action: Callable[[], Any], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = now()
        action()
        times.append(now() - began)
    return statistics.median(times)


def say(name: str, text: str) -> None:
    print(f"{name:<52}{text}", flush=True)


class Stopwatch(Callback):
    """Times Lightning's own loop after a warm-up. Batches come in random order, so they are a fair sample."""

    def __init__(self, warm_up: int) -> None:
        self.warm_up, self.pairs, self.tokens = warm_up, 0, 0

    def on_train_start(self, *_: Any) -> None:
        self.started = now()

    def on_train_batch_end(self, trainer: Trainer, _: Any, outputs: Any, batch: Any, index: int) -> None:
        if trainer.global_step == self.warm_up:
            self.warm = now()
        elif trainer.global_step > self.warm_up:
            self.pairs, self.tokens = self.pairs + batch.pairs, self.tokens + batch.tokens
        if trainer.global_step == trainer.max_steps:
            self.seconds = now() - self.warm


def trainer_for(precision: str, **arguments: Any) -> Trainer:
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator=DEVICE, devices=1, precision=precision, **quiet, **arguments)


def time_training(name: str, overrides: list[str], steps: int, save: Path) -> float:
    config = load_config(*overrides)
    data = TranslationDataModule(config)
    module = TranslationModule(data.config, data.tokenizers)
    precision = resolve_precision(config.trainer["precision"], DEVICE)
    watch = Stopwatch(warm_up=steps if DEVICE == "cuda" else 10)  # on a GPU, long enough to record most graphs
    settings = {"max_steps": steps + watch.warm_up, "limit_val_batches": 0, "gradient_clip_val": 1.0}
    trainer = trainer_for(precision, callbacks=[watch], logger=TensorBoardLogger(save.parent), **settings)
    trainer.fit(module, data)
    trainer.save_checkpoint(save, weights_only=True)
    rate = watch.pairs / watch.seconds
    say(
        f"train: {name}",
        f"{rate:,.0f} pairs/s, {watch.tokens / watch.seconds:,.0f} tokens/s, {precision}, "
        f"{sum(p.numel() for p in module.parameters()) / 1e6:.1f} M parameters, "
        f"warm-up {watch.warm - watch.started:.0f} s",
    )
    return rate


def time_decoding(checkpoint: Path, data: TranslationDataModule, training_rate: float, tutorial: Path | None) -> None:
    translator, sentences = Translator.load(checkpoint), data.splits.test.sources
    translator.translate(sentences[:64])
    greedy = len(sentences) / seconds(lambda: translator.translate(sentences, beam_size=1))
    say("greedy, test split", f"{greedy:,.0f} sentences/s")
    if tutorial:
        rate = others.tutorial_decoding(tutorial, checkpoint, sentences)
        say("greedy: tutorial, same weights", f"{rate:,.0f} sentences/s, fp32; we are {greedy / rate:.2f} times that")
    some = sentences[:BEAM_SENTENCES]
    say("beam 5", f"{len(some) / seconds(lambda: translator.translate(some, beam_size=5)):,.0f} sentences/s")
    single = iter(sentences)
    say(
        "one sentence, greedy",
        f"{1000 * seconds(lambda: translator.translate([next(single)], beam_size=1), 21):.0f} ms",
    )

    module = TranslationModule.load_from_checkpoint(checkpoint)
    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_for(load_checkpoint(checkpoint).header.precision_on(DEVICE), logger=TensorBoardLogger(folder))
        validation = seconds(lambda: trainer.validate(module, data, verbose=False))
    epoch = len(data.splits.train) / training_rate + validation
    say("validation", f"{validation:.1f} s, {validation / epoch:.1%} of an epoch")

    bare = first_output([sys.executable, "-c", "import torch; print(flush=True)"])
    ours = first_output([str(Path(sys.executable).with_name("nmt-translate")), str(checkpoint), sentences[0]])
    say("nmt-translate, to first output", f"{ours:.2f} s; import torch alone {bare:.2f} s")


def first_output(command: list[str]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def compare_with_peers(arguments: argparse.Namespace, data: TranslationDataModule, folder: Path) -> None:
    others.write_tokenized(data, folder, BEAM_SENTENCES)
    for family, size in PEER_SETTINGS.items():
        settings, steps = [*arguments.data, *size], arguments.peer_steps
        ours = time_training(f"{family} at the peers' size", settings, steps, folder / "peer-size.ckpt")
        if arguments.opennmt:
            rate = others.opennmt_training(arguments.opennmt, folder, steps, family)
            say(f"train: OpenNMT-py's {family}", f"{rate:,.0f} pairs/s, fp32; we are {ours / rate:.2f} times that")
        if arguments.joeynmt and family == "lstm":
            rate = others.joeynmt_training(arguments.joeynmt, folder, arguments.steps)
            say("train: JoeyNMT", f"{rate:,.0f} pairs/s, fp32; we are {ours / rate:.2f} times that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("overrides", nargs="*", help="as for train.py")
    parser.add_argument("--steps", type=int, default=300 if DEVICE == "cuda" else 40)
    parser.add_argument("--checkpoint", type=Path, help="a run on this corpus, to decode with (default: a raw model)")
    parser.add_argument("--also", action="append", default=[], metavar="OVERRIDES", help="time training with these too")
    parser.add_argument("--no-decoding", action="store_true")
    parser.add_argument("--tutorial", type=Path, metavar="SCRIPT", help="runs the additive tutorial's own code")
    parser.add_argument("--opennmt", metavar="PYTHON", help="an interpreter that has OpenNMT-py")
    parser.add_argument("--joeynmt", metavar="PYTHON", help="an interpreter that has JoeyNMT")
    parser.add_argument("--peer-steps", type=int, default=800, help="about an epoch, or one long batch skews the rate")
    arguments = parser.parse_intermixed_args()
    arguments.data = [f"data.path={arguments.corpus}", *arguments.overrides]
    silence_lightning()
    limit_kernel_cache()  # as the commands do
    say("machine", f"{describe_device(torch.device(DEVICE))}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saved, spare = folder / "model.ckpt", folder / "other.ckpt"
        rate = time_training("as given", arguments.data, arguments.steps, saved)
        memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB"
        if DEVICE == "cuda":
            memory += f", GPU {torch.cuda.max_memory_reserved() / 2**30:.1f} GiB"
        say("peak memory", memory)
        theirs = None
        if arguments.tutorial:
            theirs = others.tutorial_training(arguments.tutorial, arguments.corpus, arguments.steps // 2)
            say("train: tutorial", f"{theirs:,.0f} pairs/s, fp32; we are {rate / theirs:.2f} times that")
        for more in arguments.also:
            other_rate = time_training(more, [*arguments.data, *shlex.split(more)], arguments.steps, spare)
            if theirs:
                say("", f"{other_rate / theirs:.2f} times the tutorial's")
        data = TranslationDataModule(load_config(*arguments.data))
        if not arguments.no_decoding:
            time_decoding(arguments.checkpoint or saved, data, rate, arguments.tutorial)
        if arguments.opennmt or arguments.joeynmt:
            compare_with_peers(arguments, data, folder)


if __name__ == "__main__":
    main()
