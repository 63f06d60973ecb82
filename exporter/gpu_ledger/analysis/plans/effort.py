"""Bounds on the work of one reading's plans. Work is counted and not timed, so that the plans are repeatable."""

MOST_STEPS, _FOR_EVERY_WORKLOAD = 200_000, 100


class Effort:
    """Steps that the workloads share, in the order in which they are served. The last ones still get a few."""

    def __init__(self, for_one: int) -> None:
        self._in_all, self._for_one, self._left = MOST_STEPS, for_one, 0

    def next_workload(self) -> None:
        self._left = min(max(self._in_all, _FOR_EVERY_WORKLOAD), self._for_one)

    def spend(self, steps: int = 1) -> bool:
        """False if this workload has none left."""
        if self._left <= 0:
            return False
        self._left -= steps
        self._in_all -= steps
        return True


class Bounds:
    def __init__(self, workloads: int) -> None:
        self.compared = min(max(2000 // workloads, 1), 32)  # nodes, for each pod
        self.shrinking = Effort(MOST_STEPS // 10)  # steps in the search for the fewest holders on a node
        self.passing = Effort(MOST_STEPS)  # holders on nodes where no room could be made
        self.quota = Effort(MOST_STEPS)  # holders of quota, and other work that could take it first

    def next_workload(self) -> None:
        self.shrinking.next_workload()
        self.passing.next_workload()
        self.quota.next_workload()
