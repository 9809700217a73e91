"""Runs with monolingual text."""

import re
import shutil
from pathlib import Path

import pytest

from nmt import Translator, load_config
from nmt.experiments.runs import RunFolder
from nmt.inference.loading import load_models
from nmt.messages import Stopped
from nmt.text.loops import loops
from nmt.training import run, teaching
from tests.support import (
    TINY,
    assert_same_weights,
    call,
    finish,
    lines_of,
    reversal_pairs,
    start,
    train,
)

BACK = "+data.extra.news.monolingual=news.txt", "trainer.max_epochs=2", "data.batch_size=64", "test=false"


def test_back_translation_resumes_from_every_stage(corpus, monkeypatch):
    news = [target for _, target in reversal_pairs(30, seed=9)]
    Path("news.txt").write_text("\n\n".join(news))
    monkeypatch.setattr(teaching, "_CHUNK", 20)

    def copying(function):
        def copied(*arguments, **keywords):
            shutil.copytree("run", f"killed-{len(list(Path().glob('killed-*')))}")
            return function(*arguments, **keywords)

        return copied

    with monkeypatch.context() as patch:
        patch.setattr(teaching, "write_lines", copying(teaching.write_lines))
        patch.setattr(teaching, "write_text", copying(teaching.write_text))
        patch.setattr(run.EpochReport, "on_validation_end", copying(run.EpochReport.on_validation_end))
        result = train("run", corpus, *BACK)
    assert "tagged back-translated" in result.out
    kept, written = (lines_of(f"run/back-translation/news.{side}") for side in ("target", "source"))
    sampler = Translator.load("run/back-translation/model", sample=True, seed=42)
    sampled = dict(zip(news, sampler.translate(news, to="source"), strict=True))
    assert written == [sampled[target] for target in kept] and len(set(written)) > 10
    assert f"Left out {len(news) - len(kept)} looping or cut-off translation" in result.out
    assert sum(bool(re.match("[bcdfghlm]a", line)) for line in written) > len(written) / 2
    assert len(killed := sorted(Path().glob("killed-*"))) == 10
    Path("edited.tsv").write_text("\n".join(lines_of(corpus)[1:]))
    assert "corpus has changed" in call("train", f"resume={killed[3]}", "data.path=edited.tsv").error
    Path("news.txt").write_text("\n".join(news[::-1]))
    assert "news.txt has changed since this run began" in call("train", f"resume={killed[-1]}").error
    Path("news.txt").write_text("\n\n".join(news))
    for folder in killed[1:3] + killed[4::4]:
        assert call("train", f"resume={folder}").code == 0, folder
        assert_same_weights(folder / "checkpoints/last.ckpt", "run/checkpoints/last.ckpt")
    assert "already holds a run" in call("train", *TINY, f"data.path={corpus}", "hydra.run.dir=killed-1").error


@pytest.mark.parametrize("again", ["anew", "resumed"])
def test_a_stopped_distillation_never_trains_on_another_files_translations(corpus, trained, monkeypatch, again):
    first, second = ([source for source, _ in reversal_pairs(30, seed)] for seed in (8, 9))
    settings = f"teacher={trained}", "+data.extra.more.sources=more.txt", "trainer.max_steps=1", "test=false"
    Path("more.txt").write_text("\n".join(first))
    translate = teaching.Teacher.translate

    def first_chunk_only(teacher, sentences, *arguments):
        if sentences[0] != first[0]:
            raise Stopped(2)
        return translate(teacher, sentences, *arguments)

    monkeypatch.setattr(teaching, "_CHUNK", 20)
    with monkeypatch.context() as patch:
        patch.setattr(teaching.Teacher, "translate", first_chunk_only)
        assert call("train", *TINY, f"data.path={corpus}", "hydra.run.dir=run", *settings).code == 130
    Path("more.txt").write_text("\n".join(second))
    assert (train("run", corpus, *settings) if again == "anew" else call("train", "resume=run")).code == 0
    sources, targets = (lines_of(f"run/distillation/more.{side}") for side in ("source", "target"))
    assert len(sources) > 20 and {*sources} <= {*second} and targets == Translator.load(trained).translate(sources)


def test_monolingual_text_in_the_source_language_is_refused(corpus):
    Path("news.txt").write_text("\n".join(source for source, _ in reversal_pairs(30)))
    assert "must be in the target" in call("train", *TINY, f"data.path={corpus}", *BACK).error


@pytest.mark.parametrize("plain_lines", [0, 20])
def test_a_file_of_pairs_is_not_monolingual_text(corpus, plain_lines):
    Path("news.txt").write_text("\n".join(["bo co do"] * plain_lines + lines_of(corpus)[:60]))
    assert "one sentence a line" in call("train", *TINY, f"data.path={corpus}", *BACK).error


def test_every_stage_has_the_parents_languages(corpus, both_ways):
    Path("news.txt").write_text("\n".join(target for _, target in reversal_pairs(30, seed=9)))
    result = train("run", corpus, *BACK, f"init_from={both_ways}", "data.columns=[0,1]", "trainer.max_epochs=1")
    assert result.out.count("Direction: hch -> tar") == 2


@pytest.mark.heavy
def test_back_translation_on_two_ranks(corpus):
    Path("news.txt").write_text("\n".join(target for _, target in reversal_pairs(30, seed=9)))
    result = finish(start("train", *TINY, f"data.path={corpus}", *BACK, "trainer.devices=2", "hydra.run.dir=run"))
    assert result.code == 0 and result.out.count("epoch 2/2") == 2, result.out


def test_a_rank_stops_waiting_for_back_translations_once_the_first_has_ended():
    folder = RunFolder(Path("run"))
    folder.update_status(state="running")  # as a kill leaves it
    with pytest.raises(Stopped):
        teaching.wait_for(teaching.synthetic_corpora(load_config(BACK[0]), folder), folder)


def test_a_translation_loops_only_if_its_sentence_does_not():
    assert loops(
        ["ein", "Hund", "läuft", "und", "ein", "Hund", "läuft", "und", "ein", "Hund", "läuft"], ["a", "dog", "runs"]
    )
    spelt_out = "I do not know who he is and I do not know where he lives"
    assert not loops(spelt_out.split(), ["Non", "so", "chi", "sia", "né", "dove", "viva"])
    assert not loops(
        ["ein", "Mann", "in", "Rot", "und", "ein", "Mann", "in", "Blau"],
        ["a", "man", "in", "red", "and", "a", "man", "in", "blue"],
    )


def test_a_teacher_that_would_be_idle_or_would_teach_lower_case_is_refused(corpus, trained):
    Path("more.txt").write_text("ba ca da\n")
    command = "train", f"data.path={corpus}", f"teacher={trained}"
    assert "needs text to translate" in call(*command, f"+data.extra.more.path={corpus}").error
    assert "writes no capitals" in call(*command, "experiment=fast", "+data.extra.more.sources=more.txt").error


def test_an_export_teaches_on_the_cpu_wherever_its_student_trains(exported, caplog):
    teacher = teaching.Teacher(load_models([exported]), load_config("trainer.accelerator=gpu"))
    to, search = teacher.models.tokenizers.directions[0].target, teacher.models.search
    assert teacher.translate(["ba ca da"], to, search) == Translator.load(exported).translate(["ba ca da"])
    assert "does not record what it trained on" in caplog.text
