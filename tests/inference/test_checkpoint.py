import os
import shutil
from pathlib import Path

import pytest
import torch

from nmt import InputError, Translator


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
