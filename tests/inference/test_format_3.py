"""A checkpoint of format 3 and an export of format 2. They must always work, so they are never written anew."""

from pathlib import Path

import pytest

from nmt import Translator
from tests.support import read_json

STORED = Path(__file__).with_name("format-3")


@pytest.mark.parametrize("name", ["word.ckpt", "export"])
def test_it_still_translates_as_it_did(name):
    expected = read_json(STORED / "expected.json")
    assert Translator.load(STORED / name, device="cpu").translate(expected) == list(expected.values())
