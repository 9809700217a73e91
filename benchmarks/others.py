"""Running the systems that the benchmarks compare with, each on its own code."""

import json
import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from nmt.inference.checkpoint import load_checkpoint
from nmt.inference.torch_backend import build_engine
from nmt.text.tokenizers import Sequences
from nmt.training import TranslationDataModule

BATCH = 64
GPU = torch.cuda.is_available()
OPENNMT_CHECKPOINTS = "opennmt_step_*.pt"
OPENNMT_MODELS = {
    "lstm": {
        **{"encoder_type": "brnn", "rnn_type": "LSTM", "layers": 1, "hidden_size": 512, "word_vec_size": 256},
        **{"global_attention": "mlp", "dropout": [0.2]},
    },
    "transformer": {  # as conf/model/transformer.yaml
        **{"encoder_type": "transformer", "decoder_type": "transformer", "position_encoding": True, "layers": 4},
        **{"hidden_size": 128, "word_vec_size": 128, "transformer_ff": 256, "heads": 4, "add_qkvbias": True},
        **{"share_decoder_embeddings": True, "dropout": [0.1], "attention_dropout": [0.0], "label_smoothing": 0.1},
        **{"param_init": 0, "param_init_glorot": True, "adam_beta2": 0.98, "normalization": "tokens"},
    },
}
# Our names for the weights, and the tutorial's.
TUTORIAL_NAMES = {
    "embedding.table": "embedding",
    "encoder.rnn": "encoder.lstm",
    "decoder.bridges.0": "encoder.hidden_bridge",
    "decoder.bridges.1": "encoder.cell_bridge",
    "attention.W": "attention.encoder_projection",
    "attention.U": "attention.decoder_projection",
    "attention.v": "attention.energy_projection",
    "cells.layers.0": "lstm_cell",
    "decoder.output": "decoder.output_projection",
}


def tutorial_training(script: Path, corpus: Path, steps: int) -> float:
    output = subprocess.check_output([sys.executable, script, corpus, "--steps", str(steps)], text=True)
    return json.loads(output.splitlines()[-1])["pairs_per_s"]


def tutorial_decoding(script: Path, checkpoint: Path, sentences: list[str]) -> float:
    """Its greedy loop with our weights, so that both write sentences of the same length."""
    engine, definitions = build_engine([load_checkpoint(checkpoint)], "auto", None), runpy.run_path(str(script))
    tutorial = definitions["load"]()
    model = (
        definitions["build_model"](tutorial, tutorial.Config(), *engine.tokenizers.sizes)
        .to(engine.backend.device)
        .eval()
    )
    ours = re.compile("|".join(map(re.escape, TUTORIAL_NAMES)))
    weights = engine.backend.models[0].state_dict().items()
    model.load_state_dict({ours.sub(lambda found: TUTORIAL_NAMES[found[0]], name): x for name, x in weights})
    ids = Sequences.of(map(engine.tokenizers.source.encode, sentences))
    began = time.perf_counter()
    for first in range(0, len(ids), BATCH):
        source, lengths = map(torch.from_numpy, ids.padded(np.arange(first, min(first + BATCH, len(ids)))))
        model.greedy_decode(source.to(engine.backend.device), lengths, 40)[0].tolist()
    return len(ids) / (time.perf_counter() - began)


def write_tokenized(data: TranslationDataModule, folder: Path, held_out_sentences: int) -> None:
    for name, corpus in data.splits.by_name().items():
        for suffix, side in (("src", corpus.sources), ("tgt", corpus.targets)):
            lines = side if name == "train" else side[:held_out_sentences]
            text = "".join(" ".join(data.tokenizers.source.split(line)) + "\n" for line in lines)
            (folder / f"{name}.{suffix}").write_text(text, encoding="utf-8")


def opennmt_training(python: str, folder: Path, steps: int, family: str) -> float:
    settings = {
        "data": {"corpus_1": {"path_src": "train.src", "path_tgt": "train.tgt"}},
        **{"save_data": "vocab", "src_vocab": "vocab.src", "tgt_vocab": "vocab.tgt", "save_model": "opennmt"},
        **{"src_words_min_frequency": 2, "tgt_words_min_frequency": 2, "bucket_size": 32768, "num_workers": 0},
        **{"optim": "adam", "learning_rate": 0.001, "max_grad_norm": 1, **OPENNMT_MODELS[family]},
        **{"batch_size": BATCH, "train_steps": steps + 10, "report_every": 10, "seed": 1},
        **({"gpu_ranks": [0]} if GPU else {}),
    }
    (folder / "opennmt.yaml").write_text(json.dumps(settings))
    _output([python, "-m", "onmt.bin.build_vocab", "-config", "opennmt.yaml", "-n_sample", "-1", "-overwrite"], folder)
    return _pairs_per_second([python, "-m", "onmt.bin.train", "-config", "opennmt.yaml"], folder, r"Step +(\d+)/")


def opennmt_decoding(python: str, folder: Path) -> tuple[float, list[str]]:
    """Sentences per second by its own clock, which leaves out loading, and its translations."""
    options = f"-src val.src -output out.txt -beam_size 5 -max_length 40 -batch_size {BATCH} -report_time"
    command = [python, "-m", "onmt.bin.translate", "-model", next(folder.glob(OPENNMT_CHECKPOINTS)).name]
    if GPU:
        options += " -gpu 0"
    log = _output([*command, *options.split()], folder)
    lines = (folder / "out.txt").read_text(encoding="utf-8").splitlines()
    seconds = float(re.search(r"Total translation time \(s\): ([\d.]+)", log)[1])
    return len(lines) / seconds, lines


def joeynmt_training(python: str, folder: Path, steps: int) -> float:
    side = {"level": "word", "lowercase": False, "voc_min_freq": 2, "max_length": 512}
    layers = {"type": "recurrent", "rnn_type": "lstm", "embeddings": {"embedding_dim": 256}, "num_layers": 1}
    settings = {
        **{"name": "benchmark", "joeynmt_version": "2.3.0", "model_dir": "joeynmt", "use_cuda": GPU},
        "data": {
            **{"train": "train", "dev": "val", "dataset_type": "plain"},
            **{"src": side | {"lang": "src"}, "trg": side | {"lang": "tgt"}},
        },
        "testing": {"beam_size": 1, "eval_metrics": ["bleu"]},
        "training": {
            **{"optimizer": "adam", "learning_rate": 0.001, "scheduling": "exponential", "clip_grad_norm": 1.0},
            **{"batch_size": BATCH, "batch_type": "sentence", "epochs": 99, "logging_freq": 5, "overwrite": True},
            **{"validation_freq": 10**6, "early_stopping_metric": "bleu", "shuffle": True},
        },
        "model": {
            "encoder": layers | {"hidden_size": 256, "bidirectional": True},
            "decoder": layers | {"hidden_size": 512, "attention": "bahdanau", "init_hidden": "bridge"},
        },
    }
    (folder / "joeynmt.yaml").write_text(json.dumps(settings))
    return _pairs_per_second([python, "-m", "joeynmt", "train", "joeynmt.yaml"], folder, r"Step: +(\d+),", steps // 2)


def _output(command: list[str], folder: Path) -> str:
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}  # for the checkpoint it has just written
    return subprocess.check_output(command, cwd=folder, env=environment, stderr=subprocess.STDOUT, text=True)


def _pairs_per_second(command: list[str], folder: Path, step_pattern: str, enough: float = np.inf) -> float:
    """From its first progress line to its last, which leaves out loading."""
    marks, log = [], []
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            log.append(line)
            if found := re.search(step_pattern, line):
                marks.append((int(found[1]), time.perf_counter()))
                if marks[-1][0] - marks[0][0] >= enough:
                    process.terminate()
    if len(marks) < 2:
        raise RuntimeError("".join(log[-20:]))
    return BATCH * (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
