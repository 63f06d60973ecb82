"""What the demo prints. The tables are the analysis's own results."""

from collections.abc import Sequence

from gpu_ledger.demo.play import Play
from gpu_ledger.demo.scenes import ACT_SECONDS, ACTS, round_and_act

_GUIDE = """\
GPU Ledger is serving a simulated cluster. Ctrl-C stops it. In another terminal, look at:

  who holds what     curl -s {url}/metrics | grep pod_gpu_state
  who waits, and why curl -s {url}/metrics | grep pod_waiting
  what makes a page  curl -s {url}/metrics | grep -E 'pod_stuck|node_shortfall'

Beside the story below: a parked notebook and a finished init container hold GPUs on `lab`; `home` has one AMD GPU,
already taken, whose use we cannot see; and `titan` has lost its driver, so it offers nothing."""


class Narrator:
    def __init__(self, play: Play) -> None:
        self._play = play
        self._told: object = None

    def announce(self, url: str) -> None:
        """Print the cluster at first, and again whenever the act or a state changes."""
        play = self._play
        _, act = round_and_act(play.monotonic())
        story = act, [holding.verdict for agent in play.agents for holding in agent.report.holdings]
        if story == self._told:
            return
        if self._told is None:
            print(_GUIDE.format(url=url))
        self._told = story
        print(f"\nAct {act + 1} of {len(ACTS)}, {ACT_SECONDS // 60} minutes each\n{ACTS[act]}\n")
        print(_table(["HOLDER", "NODE", "PHASE", "USE", "STATE", "IDLE FOR"], self._holders()), end="\n\n")
        print(_table(["WAITING", "FOR", "CAUSE", "WOULD FIT WITH"], self._waiting()), flush=True)

    def _holders(self) -> list[list[str]]:
        return [
            [
                f"{holding.holder.namespace}/{holding.holder.name}",
                agent.name,
                holding.phase,
                "?" if holding.utilization is None else f"{holding.utilization:.0%}",
                holding.verdict.state + (f" ({holding.verdict.reason})" if holding.verdict.reason else ""),
                _minutes(idle) if (idle := agent.report.idle_seconds(holding)) else "",
            ]
            for agent in self._play.agents
            for holding in agent.report.holdings
        ]

    def _waiting(self) -> list[list[str]]:
        report = self._play.cluster.report
        assert report
        return [
            [
                f"{waiting.pod.namespace}/{waiting.pod.name}",
                _minutes(waiting.seconds),
                waiting.cause,
                ", ".join(
                    f"{s.units} {s.resource} freed on {s.node}" for s in report.shortfalls if s.waiting is waiting
                ),
            ]
            for waiting in report.waiting
        ]


def _minutes(seconds: float) -> str:
    return f"{seconds / 60:.0f} min"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
