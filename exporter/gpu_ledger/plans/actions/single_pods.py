"""Actions on one pod, or on one ResourceClaim."""

from collections.abc import Sequence

from gpu_ledger import words
from gpu_ledger.model.owners.kinds import JUPYTERHUB, Stop, owner_kind
from gpu_ledger.model.pods.pod import Owner, Pod
from gpu_ledger.plans.actions.action import Action, Command, Surroundings, in_words, on
from gpu_ledger.plans.actions.scaling import ordinal
from gpu_ledger.plans.commands import patch


def delete_pod(pods: Sequence[Pod], around: Surroundings) -> Action:
    [pod], owner = pods, around.owners.owner(pods[0])
    text, note = f"delete {words.path(pod)}", "It has no owner, so it will not come back."
    if owner_kind(owner) is JUPYTERHUB:
        note = f"It is the JupyterHub server of the user {owner.name}, so first ask them to stop it."
    elif pod.owner:
        note = f"{in_words(pod, owner)} has finished, so it ignores suspend and will not create the pod again."
    return Action(
        pods=pods,
        text=text,
        note=note,
        commands=[on(pod, "delete")],
        destroys=deleted_with(pod, Owner("", "Pod", pod.name), around),
    )


def delete_claim(pods: Sequence[Pod], _: Surroundings) -> Action:
    """The pod is the placeholder of a ResourceClaim that no pod uses."""
    [pod] = pods
    return Action(
        pods=pods,
        text=f"delete the ResourceClaim {pod.namespace}/{pod.workload.name}, unless a pod is about to start with it",
        note="It is allocated, but no running pod uses it.",
        commands=[Command(("delete", pod.name))],
    )


def force_deletion(pods: Sequence[Pod], around: Surroundings) -> Action:
    [pod] = pods
    note, commands = "It is stuck terminating.", [on(pod, "delete", "--force", "--grace-period=0", "--wait=false")]
    if pod.has_finalizers:
        note += " A finalizer would keep it, so it is marked as Failed first. That releases its GPUs."
        failed = on(pod, "patch", "--subresource=status", *patch({"status": {"phase": "Failed"}}))
        commands = [failed, on(pod, "delete", "--force", "--grace-period=0", "--wait=false", "--ignore-not-found")]
    if replaced := _is_replaced_when_gone(pod, around):
        note += " Unless its owner is stopped, it is then created again."
    return Action(
        pods=pods,
        text=f"make sure that the processes of {words.path(pod)} have stopped, and then force its deletion",
        note=note,
        commands=commands,
        replaced=replaced,
    )


def remove_manifest(pods: Sequence[Pod], _: Surroundings) -> Action:
    [pod] = pods
    return Action(
        pods=pods,
        text=f"remove the manifest of the static pod {words.path(pod)} from the static pod directory on {pod.node}",
        commands=[on(pod, "describe")],
    )


def deleted_with(pod: Pod, owner: Owner, around: Surroundings) -> str:
    """For `Action.destroys`."""
    if not (claims := around.claims_of(pod.namespace, owner)):
        return ""
    return f"Ending {in_words(pod, owner)} can delete the PersistentVolumeClaim {words.listing(claims)}, which it owns."


def created_again(removals: Sequence[tuple[Pod, Action]]) -> list[Pod]:
    """The stuck pods that their owners replace. The action for another pod can scale down or suspend the same owner."""
    lowest: dict[tuple[str, Owner | None], int] = {}
    for pod, _ in removals:
        if pod.deadline is None:
            key = pod.namespace, pod.owner
            lowest[key] = min(ordinal(pod), lowest.get(key, ordinal(pod)))

    def is_still_wanted(pod: Pod) -> bool:
        if (stopped_from := lowest.get((pod.namespace, pod.owner))) is None:
            return True
        return pod.owner is not None and pod.owner.kind == "StatefulSet" and ordinal(pod) < stopped_from

    return [pod for pod, action in removals if action.replaced and is_still_wanted(pod)]


def _is_replaced_when_gone(pod: Pod, around: Surroundings) -> bool:
    if pod.owner is None or pod.owner.kind == "Node":
        return False
    if pod.owner[:2] == ("", "Job"):
        job = around.owners.object(pod.namespace, pod.owner)
        return job is not None and job.awaits_termination
    owner = around.owners.owner(pod)
    stop, known = owner_kind(owner).stop, around.owners.object(pod.namespace, owner)
    scale = known.scale if known else None
    if stop is Stop.SCALE_UNREADY_FIRST:  # it makes a replacement at once, unless its strategy is Recreate
        return scale is not None and scale.desired > len(around.owners.members(pod))
    if stop is Stop.SCALE_LAST_FIRST:
        return ordinal(pod) < scale.first_ordinal + scale.desired if scale else owner.kind in around.unread
    return True
