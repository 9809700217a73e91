"""A checkpoint of format 2 and an export of format 1. They must always work, so they are never written anew."""

from pathlib import Path

import pytest

from nmt import Translator
from tests.support import read_json

STORED = Path(__file__).with_name("format-2")


@pytest.mark.parametrize("name", ["tagged.ckpt", "export"])
def test_it_still_translates_as_it_did_in_both_directions(name):
    translator = Translator.load(STORED / name, device="cpu")
    for language, expected in read_json(STORED / "expected.json").items():
        assert translator.translate(expected, to=language) == list(expected.values())
