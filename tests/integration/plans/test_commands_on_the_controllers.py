"""The printed commands, run as printed against the real controllers and scheduler. `--commands N` sets on how many."""

import os
import random
import re
import subprocess
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from scripts.fetch_tools import find
from tests.rig import awkward_clusters
from tests.rig.awkward_clusters import WASTEFUL, AwkwardCluster, Kubelets, create_priority_classes
from tests.rig.exporter import ask
from tests.rig.exporters import Scrapes
from tests.rig.monitoring import Prometheus
from tests.rig.programs import Programs, eventually
from tests.rig.random_clusters import each

CONTROLLERS = awkward_clusters.CONTROLLERS
BATCH = 25
MAY_GET_IT = r"(\S+) also needs GPUs, and the scheduler may give its pods that room first"
SETTLING = 4  # seconds, in which an HPA has several turns, and a pod that is stuck terminating becomes overdue


def pytest_generate_tests(metafunc):
    metafunc.parametrize("first_seed", range(0, metafunc.config.getoption("commands"), BATCH))


@pytest.fixture(scope="module")
def prometheus(plane, monitoring_programs, tmp_path_factory):
    create_priority_classes(plane)
    with Programs(tmp_path_factory.mktemp("usage")) as programs, closing(Kubelets(plane)):
        yield Prometheus(programs, [])


@pytest.fixture
def clusters(plane, prometheus, first_seed):
    made = [AwkwardCluster(plane, seed) for seed in range(first_seed, first_seed + BATCH)]
    each(AwkwardCluster.build, made)
    time.sleep(SETTLING)
    usage, now = Scrapes(), int(time.time())
    for cluster in made:
        usage.add([now], cluster.usage())
    usage.write(prometheus)
    yield made
    each(AwkwardCluster.remove, made)


def paste(command):
    environment = os.environ | {"PATH": f"{Path(find('kubectl')).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["sh", "-c", command], env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, f"{command}: {result.stderr}"


class Trial:
    """Follows the advice for one of a cluster's workloads that has a plan."""

    def __init__(self, cluster, document, explain):
        self.cluster, self._explain = cluster, explain
        answers = self._answers(document)
        self._waiting = set(answers)
        planned = sorted(name for name, entry in answers.items() if entry["reclaim"])
        self.waiter = random.Random(cluster.name).choice(planned or [None])
        self.protections = {row["reason"] for entry in answers.values() for row in entry["protected"]}
        self._document, self._before, self._claims = document, self._running(), cluster.claims()
        self.steps, self._named, self._followed = [], set(), set()
        self.rivals = set()  # the workloads that explain has said may get the room

    def follow(self, waiter=None, document=None):
        waiter, document = waiter or self.waiter, document or self._document
        self._followed.add(waiter)
        answer = self._answers(document).get(waiter)
        if answer is None:  # an earlier plan has freed enough for it too
            return
        waits = (entry for entry in document["waiting"] if f"{entry['namespace']}/{entry['workload']}" == waiter)
        for entry in waits:
            self.rivals.update(re.findall(MAY_GET_IT, " ".join(entry["details"])))
        for step in answer["next_steps"]:
            asked = re.search(r"gpu-ledger explain (\S+)", step["commands"][0])
            if asked and asked[1] == waiter:
                time.sleep(SETTLING)
                self.follow(waiter, self._explain())
            elif asked and asked[1] not in self._followed:
                self.follow(asked[1], self._explain())
                eventually(lambda earlier=asked[1]: self._has_started(earlier))
            elif step["undo"] or " delete pod/" in step["commands"][-1]:
                self.steps.append(step)
                self._named |= {pod["pod"] for pod in answer["reclaim"]}
                for command in step["commands"]:
                    paste(command)

    def wait(self):
        eventually(lambda: self._has_started(self.waiter))

    def check(self):
        cluster, running = self.cluster, self._running()
        said = " ".join(step["text"] for step in self.steps)
        # A rollout that has got its GPU goes on to replace its own pods.
        rolled = {f"{cluster.name}/{name}" for name in cluster.rolling} & self._started()
        stopped = {name for uid, (name, owner) in self._before.items() if uid not in running and owner not in rolled}
        assert self._has_started(self.waiter)
        assert [name for name in stopped if cluster.states.get(name) not in WASTEFUL] == []
        assert [name for name in stopped - self._named if name not in said] == []
        assert cluster.claims() >= self._claims

    def undo(self):
        for command in (command for step in reversed(self.steps) for command in step["undo"]):
            paste(command)

    def check_claims(self):
        assert self.cluster.claims() >= self._claims

    def _answers(self, document):
        own = (
            entry for entry in document["workloads"] if entry["namespace"] in (self.cluster.name, self.cluster.waiting)
        )
        return {f"{entry['namespace']}/{entry['workload']}": entry for entry in own}

    def _has_started(self, waiter):
        started = self._started()
        return waiter in started or bool(self.rivals and started & (self._waiting | self.rivals))

    def _started(self):
        return {workload for uid, (_, workload) in self._running().items() if uid not in self._before}

    def _running(self):
        """The name and the workload of each pod, by UID."""
        pods = (*self.cluster.running(self.cluster.name), *self.cluster.running(self.cluster.waiting))
        metadata = (pod["metadata"] for pod in pods)
        return {
            m["uid"]: (m["name"], f"{m['namespace']}/{m.get('labels', {}).get('app', m['name'])}") for m in metadata
        }


def for_each(method, trials):
    def attempt(trial):
        try:
            method(trial)
        except AssertionError as error:
            return f"{trial.waiter}: {error}\n{trial.cluster.states}\n{trial.steps}"

    if failures := list(filter(None, each(attempt, trials))):
        pytest.fail("\n\n".join(failures), pytrace=False)


def test_the_commands_succeed_start_the_waiter_and_harm_nothing_else(plane, prometheus, clusters):
    flags = f"--kubeconfig={plane.admin}", f"--prometheus-url={prometheus.url}", "--terminating-grace=1s"
    explain = partial(ask, "explain", "--all", *flags)
    document = explain()
    everywhere = [Trial(cluster, document, explain) for cluster in clusters]
    trials = [trial for trial in everywhere if trial.waiter]

    for_each(Trial.follow, trials)
    for_each(Trial.wait, trials)
    time.sleep(SETTLING)

    for_each(Trial.check, trials)
    for_each(Trial.undo, trials)
    time.sleep(1)
    for_each(Trial.check_claims, trials)
    assert len(trials) >= BATCH // 4
    counts = Counter(feature for trial in trials for feature in trial.cluster.features)
    counts.update(f"protected: {reason}" for trial in everywhere for reason in trial.protections)
    commands = sum(len(step["commands"]) for trial in trials for step in trial.steps)
    print(
        f"{len(trials)} plans, {sum(bool(trial.rivals) for trial in trials)} toss-ups, {commands} commands",
        dict(counts),
    )
