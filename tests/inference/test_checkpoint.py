import os
import shutil
from pathlib import Path

import pytest
import torch

from nmt import InputError, Translator
from tests.support import call, read_json

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("name", ["word", "subword"])
def test_format_1_still_translates_as_it_did(name):
    expected = read_json(FORMAT_1 / "expected.json")[name]
    assert Translator.load(FORMAT_1 / f"{name}.ckpt", device="cpu").translate(expected) == list(expected.values())


def test_a_format_1_run_still_resumes_and_ranks():
    shutil.copytree(FORMAT_1 / "run", "run")
    assert call("train", "resume=run", "trainer.max_epochs=2", f"data.path={FORMAT_1 / 'pairs.tsv'}").code == 0
    assert [entry["epoch"] for entry in read_json("run/status.json")["history"]] == [1, 2]
    assert "finished" in call("compare", "run").out


def test_a_checkpoint_stands_alone_and_holds_plain_data(trained):
    shutil.copy(trained / "checkpoints/best.ckpt", "moved.ckpt")
    contents = torch.load("moved.ckpt", weights_only=True)
    assert "optimizer_states" not in contents and "'_target_'" not in repr(contents)
    assert Translator.load("moved.ckpt").translate(["ba ca da"]) == Translator.load(trained).translate(["ba ca da"])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_bad_checkpoints_get_clear_errors_and_never_run_code(trained):
    best = trained / "checkpoints/best.ckpt"
    good = torch.load(best, weights_only=True)
    Path("cut.ckpt").write_bytes(best.read_bytes()[:-500])
    Path("empty.ckpt").touch()
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(torch.zeros(2), "tensor.ckpt")
    torch.save(good | {"nmt": good["nmt"] | {"format": 99}}, "newer.ckpt")
    torch.save(good | {"state_dict": {}}, "hollow.ckpt")
    torch.save(good | {"extra": Trap()}, "trap.ckpt")
    causes = {"cut": "truncated", "empty": "truncated", "foreign": "not an nmt", "tensor": "not an nmt"}
    causes |= {"newer": "upgrade", "hollow": "damaged", "trap": "not an nmt", "absent": "no checkpoint"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            Translator.load(f"{name}.ckpt")
    assert not Path("ran").exists()
