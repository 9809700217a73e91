import signal
from pathlib import Path

import pytest
import torch

from nmt.experiments.runs import RunFolder
from tests.support import (
    TINY,
    call,
    finish,
    lines_of,
    read_json,
    reversal_pairs,
    start,
    tiny,
    train,
    wait_for,
    write_pairs,
)


@pytest.mark.heavy
def test_two_ranks_give_one_processs_gradients_and_bleu():
    # 33 pairs end in a batch of one, which leaves a rank without a pair; 600 make two unequal validation batches.
    write_pairs(Path("train.tsv"), reversal_pairs(33))
    write_pairs(Path("val.tsv"), reversal_pairs(600, seed=1))
    settings = "data.train=train.tsv", "data.val=val.tsv", "model.dropout=0", "trainer.precision=64-true"
    settings += "trainer.max_epochs=2", "trainer.gradient_clip_val=null"
    strategy = "trainer.strategy._target_=lightning.pytorch.strategies.DDPStrategy"
    settings += ("data.test=val.tsv",)
    two = start("train", *TINY, *settings, "trainer.devices=2", strategy, "trainer.logger=true", "hydra.run.dir=two")
    train("one", "null", *settings)
    result = finish(two)
    assert result.code == 0 and result.out.count("epoch 2/2") == 1 and "Warning" not in result.out, result.out
    last = [torch.load(f"{name}/checkpoints/last.ckpt", weights_only=True) for name in ("one", "two")]
    # Adam's first moment is a weighted sum of the gradients themselves, so it shows a wrong scale that weights hide.
    torch.testing.assert_close(*(checkpoint["optimizer_states"][0]["state"] for checkpoint in last))
    torch.testing.assert_close(*(checkpoint["state_dict"] for checkpoint in last))
    first, second = read_json("one/metrics.json"), read_json("two/metrics.json")
    assert first["val/bleu"] == second["val/bleu"] > 0
    assert first["test/chrf"] == second["test/chrf"] > 0
    assert lines_of("one/test/hypotheses.txt") == lines_of("two/test/hypotheses.txt")
    assert first["val/perplexity"] == pytest.approx(second["val/perplexity"], rel=1e-5)
    assert lines_of("one/validation/hypotheses.txt") == lines_of("two/validation/hypotheses.txt")
    assert len({path.name.split(".")[-2] for path in Path("two").glob("events.*[0-9]")}) == 1  # named by process id


@pytest.mark.heavy
def test_sigterm_to_the_first_rank_stops_both_and_one_has_nothing_to_validate(corpus):
    settings = f"data.path={corpus}", "trainer.devices=2", "trainer.max_epochs=1000", "hydra.run.dir=run"
    settings += "model=transformer", "model.encoder_layers=1", "model.decoder_layers=1"
    process = start("train", *tiny(*settings))
    wait_for(Path("run/checkpoints/last.ckpt").exists)
    process.send_signal(signal.SIGTERM)
    result = finish(process)  # returns once both ranks have closed the pipe
    assert result.code == 143 and "Traceback" not in result.out, result.out
    epochs = len(RunFolder(Path("run")).status()["history"]) + 1
    assert call("train", "resume=run", "trainer.devices=1", f"trainer.max_epochs={epochs}").code == 0
