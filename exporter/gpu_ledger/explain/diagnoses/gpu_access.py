"""What, in a pod's spec or on its node, can keep a container from its GPU or from the driver."""

import re

from gpu_ledger import words
from gpu_ledger.explain.circumstances import circumstances_of, stopped_early
from gpu_ledger.explain.facts import Facts
from gpu_ledger.explain.finding import GPU_NOT_VISIBLE, Finding
from gpu_ledger.explain.not_running import NotRunning
from gpu_ledger.explain.platforms import OTHER_DEFAULT_RUNTIME, platforms_of
from gpu_ledger.model.pods.pod import Container, GpuAccess, Pod
from gpu_ledger.model.pods.resources import names_a_gpus_file
from gpu_ledger.plans.commands import Shell, Step
from gpu_ledger.plans.steps import edit_step
from gpu_ledger.scheduling.node_info import NodeInfo
from gpu_ledger.scheduling.system_pods import Part, component_of

GKE_LIBRARIES = "/usr/local/nvidia/lib64"
_ABOUT_A_GPU = re.compile(r"cuda|gpu|nvidia|nvml|accelerator|\bdevices?\b", re.IGNORECASE)


def access_lead(work: NotRunning, said: str, facts: Facts) -> Finding | None:
    """For an error that is not known. `said` is what the answer quotes of it."""
    pod, info = work.pod, facts.snapshot.node_infos.get(work.pod.node)
    if info is None or not _has_an_nvidia_gpu(work.container):
        return None
    # A program that lacks its driver stops as soon as it looks for the GPU, and each has its own words for that.
    if not (_ABOUT_A_GPU.search(said) or stopped_early(work.container)):
        return None
    found = without_the_runtime(pod, info) or second_plugin(info) or off_the_library_path(work, facts)
    if found is None:
        return None

    def step(shell: Shell) -> Step:
        own = found.step(shell)
        return Step(f"If the program does not see its GPU: {own.text}", own.commands)

    return Finding("", f"A lead, which the error does not confirm: {found.evidence}", step)


def _has_an_nvidia_gpu(container: Container) -> bool:
    return any(name.startswith("nvidia.com/") for name in container.requests)


def off_the_library_path(work: NotRunning, facts: Facts) -> Finding | None:
    """The image's environment is not in the pod's spec, so this cannot be confirmed."""
    pod, container = work.pod, work.container
    if not _has_an_nvidia_gpu(container) or "gke_driver" not in circumstances_of(pod, container, pod.node, facts):
        return None
    text = f"GKE mounts the driver's libraries at {GKE_LIBRARIES}, and many images do not look there."
    advice = f"Add {GKE_LIBRARIES} to the LD_LIBRARY_PATH of {container.name}, unless it is there already"
    return Finding(GPU_NOT_VISIBLE, text, lambda shell: edit_step(pod, advice, shell))


def second_plugin(info: NodeInfo) -> Finding | None:
    """The one that registers last replaces the other, and may hand out GPUs in a way that the runtime ignores."""
    pods = (pod for pod in info.pods if component_of(pod) == ("nvidia", Part.PLUGIN) and not pod.terminating)
    plugins = [pod for pod in pods if not re.search(r"sandbox|kubelet-plugin", pod.name)]
    names = [words.path(pod) for pod in {pod.workload: pod for pod in plugins}.values()]
    if names and "bottlerocket" in platforms_of(info.node):
        names.append("the one that Bottlerocket's NVIDIA variant has built in")
    if len(names) < 2:
        return None
    text = f"Several device plugins can compete for the GPUs of {info.node.name}: {words.listing(names)}."
    advice = "Keep only one device plugin on that node, with a nodeSelector or affinity, and then delete the pod."
    return Finding("plugin_config", text, lambda shell: Step(advice, [shell.pods_on(info.node.name)]))


def without_a_request(work: NotRunning, resource: str) -> Finding | None:
    pod, container = work.pod, work.container
    if container.claims or pod.share or not pod.gpus.keys().isdisjoint(container.requests):
        return None
    if pod.gpu_access is GpuAccess.DEVICE_FILE:
        return _with_only_a_file(pod, container)
    text = f"The container {container.name} requests no GPU."
    advice = f"Add {resource} to the limits of {container.name}"
    if pod.gpu_access is GpuAccess.VISIBLE_DEVICES and not pod.runtime_class:
        text += " The pod sets NVIDIA_VISIBLE_DEVICES, which only NVIDIA's runtime reads, and has no runtimeClassName."
        advice += ". Unless NVIDIA's runtime is the node's default, set runtimeClassName: nvidia too"
    return Finding(GPU_NOT_VISIBLE, text, lambda shell: edit_step(pod, advice, shell))


def _with_only_a_file(pod: Pod, container: Container) -> Finding | None:
    if container.privileged or any(map(names_a_gpus_file, pod.requests)):
        return None
    text = (
        f"The pod mounts the GPU's device files from its node, but {container.name} is not privileged and requests no "
        "GPU. Its device cgroup then does not let it open them."
    )
    advice = "Request the GPU from a device plugin in place of the hostPath, or make the container privileged"
    return Finding(GPU_NOT_VISIBLE, text, lambda shell: edit_step(pod, advice, shell))


def without_the_runtime(pod: Pod, info: NodeInfo) -> Finding | None:
    if pod.runtime_class or not any(name.startswith("nvidia.com/") for name in pod.gpus):
        return None
    plugins = (each for each in info.pods if component_of(each) == ("nvidia", Part.PLUGIN))
    name = next((plugin.runtime_class for plugin in plugins if plugin.runtime_class), "")
    platform = next((each for each in platforms_of(info.node) if each in OTHER_DEFAULT_RUNTIME), "")
    if name:
        text = f"The pod has no runtimeClassName, while the device plugin on {pod.node} has {name}."
    elif platform:
        text = f"The pod has no runtimeClassName, and {platform} does not make NVIDIA's runtime the default."
    else:
        return None
    text += " Without NVIDIA's runtime, a container is allocated its GPU but does not get the driver."
    advice = f"Set runtimeClassName: {name or 'nvidia'} in the pod's spec, or make that runtime the node's default"
    return Finding(GPU_NOT_VISIBLE, text, lambda shell: edit_step(pod, advice, shell))
