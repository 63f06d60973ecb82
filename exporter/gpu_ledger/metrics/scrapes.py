"""PromQL that counts each exporter once, however many jobs scrape it and however many agents run on its node."""

from collections.abc import Callable

from gpu_ledger.model.states import Durations

TARGET = "job, instance, endpoint, service"
"""The labels that tell two scrapes apart. The Prometheus Operator adds the last two."""

AGENT = f"cluster, node, {TARGET}"

LONGEST_PAUSE = Durations().counter_retention
"""For this long, a workload's counter of wasted seconds can return with the value that it had."""

MOST_UNSEEN = 600
"""The GPU-seconds that such a counter can gain before its first scrape. With more, it was there but not scraped."""


def agent_rank(gain: Callable[[str], str]) -> str:
    """Of a node's agents, the one with the highest rank counts: it knew the most, and saw the most work.

    `gain` gives the rate or increase of gpuledger_gpu_seconds_total with a matcher.
    """
    weights = {'state="active"': 4, 'state!~"active|unknown"': 3, 'state="unknown"': 1}
    return f"sum by ({AGENT}) ({' or '.join(f'{weight} * {gain(matcher)}' for matcher, weight in weights.items())})"
