"""Replays what `python3 dev.py hardware` recorded. The folder stand-in/ is from the stand-in libraries, not a GPU."""

import msgspec
import pytest

from hardware.check import RECORDINGS
from hardware.verdicts import Recording, verdicts

FILES = sorted(RECORDINGS.glob("*/*.json"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_todays_analysis_agrees_with_each_recorded_load(file):
    rows = verdicts(msgspec.json.decode(file.read_bytes(), type=Recording))

    assert [row for row in rows if row.ok is False] == []
    assert any(row.ok for row in rows)
