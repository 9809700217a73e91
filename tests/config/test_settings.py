import json
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from nmt import InputError, Translator, load_config
from nmt.config.parsing import flatten
from nmt.config.resolve import CorpusSize, resolve
from nmt.config.schema import PretrainedOrigin
from nmt.model.registry import build_model
from tests.support import ROOT, call

CHOICES = [f"{p.parent.name}={p.stem}" for p in sorted(ROOT.glob("conf/*/*.yaml")) if not p.stem.startswith("_")]


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_into_a_model(choice):
    config = resolve(load_config(choice), (None, None), CorpusSize(9000, 50, 10**6, 10**5, 90, False, False)).model
    if config.architecture == "pretrained":  # as if it had been fetched
        network = {"model_type": "t5", "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        config = replace(
            config, pretrained=PretrainedOrigin(None, None, json.dumps(network), 10, True, 0, False, False)
        )
    assert build_model(config, 10, 10)(torch.tensor([[0, 5, 2]]), torch.tensor([[6, 2]])).shape == (1, 2, 10)


def test_the_tutorial_recipe_is_the_defaults_with_the_tutorials_split_and_length_limit():
    config, defaults = load_config("experiment=tutorial"), flatten(asdict(load_config()))
    changed = {key: value for key, value in flatten(asdict(config)).items() if value != defaults[key]}
    assert changed == {"data.split_by": "pair", "search.max_length": 40, "search.max_length_ratio": None}
    assert sum(p.numel() for p in build_model(config.model, 9266, 6341).parameters()) == 14_960_837
    assert (config.data.batch_size, config.optimizer.lr, config.teacher_forcing.ratio) == (64, 1e-3, 0.5)
    assert (config.model.embedding_dropout, config.tokenizer.min_freq, config.search.max_length) == (0.2, 2, 40)
    assert (config.trainer["max_epochs"], config.trainer["gradient_clip_val"], config.data.seed) == (12, 1, 42)
    assert config.data.source_lang is config.data.target_lang is None


@pytest.mark.parametrize(
    "override, named",
    [
        ("optimizer.lrr=1", "did you mean optimizer.lr?"),
        ("+optimizer.speed=1", "optimizer.speed"),
        ("optimizer.lr=fast", "optimizer.lr"),
        ("optimizer.lr=nan", "optimizer.lr"),
        ("optimizer.lr=1e-3,1e-4", "-m"),
        ("optimizer=adam", "optimizer"),
        ("model.dropout=1.5", "model.dropout"),
        ("model.encoder_size=wide", "model.encoder_size"),
        ("model=convolution", "bahdanau, luong, transformer"),
        ("model=transformer model.options.heads=3", "multiple of model.options.heads"),
        ("model=transformer model.options.heads=0", "model.options.heads must be"),
        ("model=transformer model.cell=gru", "model.cell has no effect with the Transformer"),
        ("-m model=transformer model.encoder_size=8,16", "model.encoder_size has no effect"),
        ("-m init_from=parent model=bahdanau,luong", "model has no effect with init_from"),
        ("-m schedule.decay=0.1,0.2", "schedule.decay has no effect"),
        ("data.batch_size=8 data.batch_tokens=100", "give one of the two"),
        ("model.attention=cosine", "model.attention"),
        ("model.tie_embeddings=all", "tokenizer.joint"),
        ("data.ratios=[0.5,0.1,0.1]", "data.ratios"),
        ("data.batch_size=0", "data.batch_size"),
        ("data.batch_size=true", "data.batch_size"),
        ("data.columns=[1,1]", "data.columns"),
        ("data.encoding=klingon", "data.encoding"),
        ("data.source_lang=Italian", "data.source_lang"),
        ("data.train=a.tsv", "data.val"),
        ("data.path=missing.tsv", "missing.tsv"),
        ("data.max_examples=3", "too few"),
        ("search.beam_size=100000", "search.beam_size"),
        ("trainer.max_epoch=3", "did you mean trainer.max_epochs?"),
        ("trainer.max_epochs=many", "trainer.max_epochs"),
        ("trainer.precision=8", "trainer.precision"),
        ("+trainer.fast_dev_run=maybe", "trainer.fast_dev_run"),
        ("+trainer.limit_train_batches=-0.5", "limit_train_batches"),
        ("-m jobs.per_gpu=0", "jobs.per_gpu"),
        ("resume=nowhere", "nowhere"),
        ("data.ratios=[1,0,0]", "above 0 for both training and validation"),
        ("data.ratios=[0,0.5,0.5]", "above 0 for both training and validation"),
        ("trainer.profiler={a:1}", "trainer.profiler must be"),
        ("trainer.gradient_clip_algorithm=[1]", "trainer.gradient_clip_algorithm must be"),
        ("trainer.logger={a:1}", "loggers.NAME._target_"),
        ("trainer.callbacks=[a]", "callbacks.NAME._target_"),
        ("callbacks.mine.size=1", "callbacks.mine._target_"),
        ("callbacks.mine._target_=no.Such", "callbacks.mine: "),
        ("loggers.mine._target_=builtins.dict", "must name a Lightning Logger"),
        ("model.architecture=mine", "NMT_PLUGINS"),
        ("model=luong model.options.haeds=8", "model.options.haeds has no effect"),
        ("-m model.options.heads=2,4", "model.options.heads has no effect"),
        ("-m teacher_beam=1,2", "teacher_beam has no effect"),
        ("-m speed.cuda_graphs=true,false trainer.accelerator=cpu", "speed.cuda_graphs has no effect without a GPU"),
        ("-m hydra/launcher=basic seed=1,2", "hydra/launcher=basic"),
        ("-m hydra/launcher=submitit_slurm seed=1,2", "cluster=slurm"),
        ("select_by=val/comet", "select_by must be one of"),
        ("losses.mine.weight=1", "losses.mine._target_"),
        ("losses.mine._target_=builtins.dict", "must name a torch.nn.Module"),
        ("losses.lr._target_=torch.nn.Identity", "losses.lr is taken"),
        ("metrics.bleu._target_=builtins.len", "one of nmt's own scores"),
        ("-m losses.mine._target_=no.Such seed=1,2", "No module named 'no'"),
        ("module._target_=torch.nn.Linear", "must name a subclass of nmt.training.TranslationModule"),
        ("datamodule.size=1", "datamodule._target_"),
        ("optimizer._target_=torch.optim.SGD optimizer.momentun=0.9", "momentun"),
        ("schedule.name=inverse_sqrt", "schedule.warmup=4000"),
        ("schedule.warmup=2.5", "schedule.warmup must be"),
        ("tokenizer.model=missing.model", "missing.model"),
        ("tokenizer=word tokenizer.model=a.model", "tokenizer.model needs tokenizer=subword"),
        ("model.options=3", "model.options is a group"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(override, named, capsys):
    code, _, error = call("train", *override.split())
    assert code == 1 and named in error and "\n" not in error and not capsys.readouterr().err
    assert not list(Path().rglob("*.ckpt"))


@pytest.mark.parametrize("name", ["università/x.tsv", "epoch=3-step=10.tsv", "my pairs (2).tsv", "a,b", "7", "${x}"])
def test_paths_need_no_inner_quotes(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).touch()
    assert load_config(f"data.path={name}").data.path == str(Path(name).absolute())


def test_lists_of_paths_the_home_folder_and_norwegian():
    data = load_config("data.train=[~/è.it,~/è.en]", "data.val=~/v.tsv", "data.source_lang=no").data
    assert data.train == [str(Path.home() / "è.it"), str(Path.home() / "è.en")]
    assert (data.val, data.source_lang) == (str(Path.home() / "v.tsv"), "no")


def test_trainer_keys_go_with_or_without_a_plus():
    assert asdict(load_config("trainer.max_steps=3", "+trainer.max_epochs=1")) == asdict(
        load_config("+trainer.max_steps=3", "trainer.max_epochs=1")
    )


def test_the_python_api_raises_the_same_message():
    with pytest.raises(InputError, match=re.escape("teacher_forcing.ratio must be a number from 0 to 1, not 2")):
        load_config("teacher_forcing.ratio=2")


def test_numpy_scalars_are_settings(trained):
    translator = Translator.load(trained, beam_size=np.int64(2), replace_unknown=np.True_)
    found = translator.translate_n_best(["ba ca"], np.int32(2), length_penalty=np.float32(0.5))
    assert found == Translator.load(trained, beam_size=2).translate_n_best(["ba ca"], 2, length_penalty=0.5)


@pytest.mark.parametrize(
    "overrides, expected",
    [
        ("experiment=fast data.batch_size=8", {"data.batch_tokens": None}),
        ("experiment=auto data.batch_size=8", {"data.batch_tokens": None}),
        ("trainer.max_steps=100", {"trainer.max_epochs": -1}),
        ("experiment=fast trainer.max_epochs=99", {"trainer.max_steps": -1}),
        ("experiment=fast trainer.max_steps=-1", {"trainer.max_epochs": 40}),
        ("trainer.max_steps=100 trainer.max_epochs=2", {"trainer.max_steps": 100, "trainer.max_epochs": 2}),
        ("data.source_lang=nan +data.extra.a.path=a +data.extra.a.target_lang=nan", {"data.source_lang": "nan"}),
    ],
)
def test_a_typed_setting_is_not_overruled_by_a_default(overrides, expected):
    settings = flatten(asdict(load_config(*overrides.split())))
    assert {key: settings[key] for key in expected} == expected


def test_load_config_refuses_an_experiment_file_that_the_command_refuses():
    Path("mine.yaml").write_text("model: transformer\nmodel.cell: gru\n")
    with pytest.raises(InputError, match="model.cell has no effect"):
        load_config("experiment=mine.yaml")


def test_an_error_has_its_key_as_a_field():
    with pytest.raises(InputError) as raised:
        load_config("optimizer.lr=-1")
    assert raised.value.key == "optimizer.lr"


def test_no_is_norwegian_in_an_experiment_file_and_false_where_a_flag_is_meant():
    Path("mine.yaml").write_text("data.source_lang: no\ndata: {columns: [no, en]}\ntest: no\noptimizer.lr: 3e-4\n")
    config = load_config("experiment=mine.yaml")
    assert (config.data.source_lang, config.data.columns) == ("no", ["no", "en"])
    assert config.test is False and config.optimizer.lr == 3e-4


def test_a_teachers_beam_without_a_teacher_gets_a_warning(caplog):
    load_config("teacher_beam=1")
    assert "teacher_beam has no effect" in caplog.text
