"""Whether a source can be believed, with one log line for each change."""

import logging
import time

from gpu_ledger.model import Health

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, source: str, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self.health = Health(source, up=False, last_success=None)
        self.problem = ""

    def succeeded(self, at: float | None = None) -> None:
        if self.problem and not self._quiet:
            log.info("source %s is up again", self.health.source)
        self.problem = ""
        self.health = Health(self.health.source, up=True, last_success=at or time.time())

    def failed(self, problem: str) -> None:
        if problem != self.problem and not self._quiet:
            log.warning("source %s is down: %s", self.health.source, problem)
        self.problem = problem
        self.health = Health(self.health.source, up=False, last_success=self.health.last_success)
