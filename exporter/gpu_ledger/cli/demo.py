"""gpu-ledger demo"""

import time

from gpu_ledger.cli.export import export
from gpu_ledger.cli.settings import Settings
from gpu_ledger.demo.narrator import Narrator
from gpu_ledger.demo.play import Play


def run(settings: Settings) -> int:
    play = Play(time)
    return export(settings, lambda *_: play, announce=Narrator(play).announce)
