"""One model for several directions."""

import shutil

import pytest

from nmt import Translator
from tests.support import (
    call,
    lines_of,
    read_json,
)


def test_one_model_translates_both_ways_and_scores_each(both_ways):
    translator, metrics = Translator.load(both_ways), read_json(both_ways / "metrics.json")
    assert translator.directions == [("hch", "tar"), ("tar", "hch")]
    assert translator.translate(["ba ca da fa"]) == ["fo do co bo"]
    assert call("translate", both_ways, "--to", "hch", "fo do co bo").out == "ba ca da fa\n"
    ((shown,),) = translator.translate_n_best(["ba ca da fa"], attention=True)
    assert shown.attention.shape == (5, 5) and shown.attention.sum(axis=1) == pytest.approx(1)
    assert metrics["val/tar-hch/bleu"] > 50 and metrics["test/tar-hch/chrf"] != metrics["test/chrf"]
    assert call("evaluate", f"checkpoint={both_ways}", "to=hch", "hydra.run.dir=back").code == 0
    assert read_json("back/metrics.json")["test/chrf"] == metrics["test/tar-hch/chrf"]
    for name, code in (("references", "tar"), ("sources", "hch")):
        shutil.copy(both_ways / f"test/{name}.txt", f"a.{code}")
    assert call("evaluate", f"checkpoint={both_ways}", "data.test=[a.tar,a.hch]", "hydra.run.dir=named").code == 0
    assert lines_of("named/hypotheses.txt") == lines_of("back/hypotheses.txt")
    assert "it translates into tar, hch" in call("translate", both_ways, "--to", "fr", "ba").error
