import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from nmt import Translator
from tests.support import call, finish, start

SENTENCES = ["ba ca da", "", "fa ga ha la"]


@pytest.fixture
def expected(trained):
    return Translator.load(trained).translate(SENTENCES)


@pytest.mark.parametrize(
    "contents, options",
    [
        ("\ufeffba ca da\r\n\r\nfa ga\u2028ha la".encode(), []),
        (b"ba ca da\r\rfa ga ha la\r", []),
        ("ba ca da\n\nfa ga ha la\n".encode("utf-16"), ["--encoding", "utf-16"]),
        (b"", []),
    ],
)
def test_one_line_out_for_each_line_in(trained, expected, contents, options, monkeypatch):
    Path("in").write_bytes(contents)
    with open("in") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        result = call("translate", trained, *options)
    assert (result.code, result.out.splitlines()) == (0, expected if contents else [])


def test_a_pipe_is_answered_line_by_line(trained, expected):
    process = start("translate", trained, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    for sentence, translation in zip(SENTENCES, expected, strict=True):
        print(sentence, file=process.stdin, flush=True)
        assert process.stdout.readline() == translation + "\n"
    code, out, error = finish(process, "ba " * 2000)
    assert code == 0 and out.count("\n") == 1 and len(out.split()) > 512 and not error


def test_a_terminal_gets_a_prompt(trained, expected):
    keyboard, terminal = pty.openpty()
    process = start("translate", trained, stdin=terminal, stderr=subprocess.PIPE)
    os.write(keyboard, b"ba ca da\n\x04")
    code, out, error = finish(process)
    os.close(keyboard), os.close(terminal)
    assert (code, out) == (0, expected[0] + "\n") and "> " in error


def test_json_lines_and_attention_maps(trained):
    result = call("translate", trained, "--beam", 3, *SENTENCES, "--n-best", 2, "--attention", "map.png")
    records = [json.loads(line) for line in result.out.splitlines()]
    assert [(record["source"], len(record["translations"])) for record in records] == list(
        zip(SENTENCES, [2, 1, 2], strict=True)
    )
    best = records[0]["translations"][0]
    assert len(best["alignment"]) == len(best["tokens"]) and best["score"] < 0
    assert sorted(path.name for path in Path().glob("*.png")) == ["map-3.png", "map.png"]


def test_n_best_above_the_beam_is_refused_before_any_input_is_read(trained):
    assert "n-best" in call("translate", trained, "--beam", 2, "--n-best", 3).error


def test_starting_imports_no_more_than_it_needs():
    script = """import sys, nmt.cli.train, nmt.cli.evaluate, nmt.cli.translate, nmt.cli.compare
assert "torch" not in sys.modules
from nmt import Translator
assert not {"lightning", "torchmetrics", "torch._dynamo"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
