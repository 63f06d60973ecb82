from scripts import ROOT
from scripts.generate import generated


def test_generated_files_match_their_sources():
    stale = [name for name, content in generated().items() if (ROOT / name).read_text() != content]

    assert not stale, "run: python3 dev.py generate"
