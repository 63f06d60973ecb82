"""Every setting, declared once for the flags, the environment, the file and docs/configuration.md."""

from collections.abc import Callable
from dataclasses import dataclass

from gpu_ledger.cli import values

COMMANDS = {
    "node": "Export who holds this node's GPUs, and whether they use them.",
    "cluster": "Export who asks for GPUs, who is stuck on them and who waits.",
    "all": "Run both roles in one process, for a one-node cluster.",
    "demo": "Run the real exporter over a simulated cluster. Needs no GPU, cluster or network.",
}
_EVERY = tuple(COMMANDS)
_API = ("node", "cluster", "all")
_NODE = ("node", "all")


@dataclass(frozen=True)
class Option:
    name: str
    metavar: str  # empty for a switch
    commands: tuple[str, ...]
    parse: Callable[[str], object]
    default: str | None
    help: str
    repeatable: bool = False

    @property
    def variable(self) -> str:
        return f"GPU_LEDGER_{self.name.upper().replace('-', '_')}"


OPTIONS = (
    Option("config", "FILE", _EVERY, values.path, None, "A YAML file of settings."),
    Option("once", "", _EVERY, values.boolean, "false", "Print one exposition and exit."),
    Option(
        "listen",
        "HOST:PORT",
        _EVERY,
        values.address,
        "127.0.0.1:9842",
        "Where to serve /metrics, /healthz and /readyz. An empty host means every address.",
    ),
    Option(
        "kubeconfig",
        "FILE",
        _API,
        values.path,
        None,
        "Credentials. By default KUBECONFIG, then ~/.kube/config, then the pod's service account.",
    ),
    Option("context", "NAME", _API, str, None, "The kubeconfig context, if not the current one."),
    Option(
        "from",
        "FILE",
        ("cluster",),
        values.path,
        None,
        "Read the output of `kubectl get nodes,pods -A -o json` (or yaml) instead of a server. - is standard input.",
        repeatable=True,
    ),
    Option(
        "gpu-resource",
        "NAME",
        _API,
        values.resource_pattern,
        None,
        "A resource name to count as a GPU, beside NVIDIA's, AMD's and Intel's. * and ? are wildcards.",
        repeatable=True,
    ),
    Option("node-name", "NAME", _NODE, values.node_name, None, "This node's name. By default the host name."),
    Option(
        "kubelet-socket",
        "PATH",
        _NODE,
        values.path,
        "/var/lib/kubelet/pod-resources/kubelet.sock",
        "The kubelet's PodResources socket.",
    ),
    Option("proc-root", "PATH", _NODE, values.path, "/proc", "The host's /proc, to tell which pod a process is in."),
    Option("sys-root", "PATH", _NODE, values.path, "/sys", "The host's /sys, to tell whether a driver is loaded."),
    Option(
        "nvml-library", "FILE", _NODE, values.path, None, "libnvidia-ml.so.1, if the library search does not find it."
    ),
    Option(
        "state-file",
        "FILE",
        _NODE,
        values.path,
        None,
        "Where idle times survive a restart. By default gpu-ledger/NODE.json in XDG_STATE_HOME or ~/.local/state.",
    ),
    Option(
        "interval",
        "DURATION",
        _EVERY,
        values.duration_between("50ms", "10s"),
        "2s",
        "The time between readings, at most 10s: the driver keeps its samples only briefly.",
    ),
    Option(
        "source-timeout",
        "DURATION",
        _API,
        values.duration_between("100ms", "20s"),
        "10s",
        "How long to wait for NVML or the kubelet, and at start-up for the API server.",
    ),
    Option(
        "active-window",
        "DURATION",
        _NODE,
        values.duration_between("100ms", "1d"),
        "1m",
        "A holder is active for this long after any work.",
    ),
    Option(
        "starting-grace",
        "DURATION",
        _API,
        values.duration,
        "30m",
        "How long a bound pod may take to start. Give both roles the same.",
    ),
    Option(
        "terminating-grace",
        "DURATION",
        _API,
        values.duration,
        "5m",
        "How long a deleted pod may outstay its deadline. Give both roles the same.",
    ),
    Option(
        "max-blind-gap",
        "DURATION",
        _NODE,
        values.duration,
        "5m",
        "An idle time survives a restart or an outage up to this long. The gap itself is never counted.",
    ),
    Option(
        "counter-retention",
        "DURATION",
        _NODE,
        values.duration_between("1s", "365d"),
        "1h",
        "A counter series that has not moved for this long is dropped.",
    ),
)
