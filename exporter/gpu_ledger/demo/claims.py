"""DRA's objects, as the API server would send them."""

from typing import Any

from gpu_ledger.demo.objects import Object, event, stable_uuid, timestamp

DRIVER = "gpu.nvidia.com"
_API = "resource.k8s.io/v1"


def device_class(name: str = DRIVER, kind: str = "gpu", **spec: Any) -> Object:
    """As NVIDIA's driver installs it."""
    expression = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
    spec = {"selectors": [{"cel": {"expression": expression}}], **spec}
    return {"apiVersion": _API, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def device(name: str, memory: str = "24Gi", **attributes: str) -> Object:
    values = {"type": "gpu", "productName": "NVIDIA A30"} | attributes
    return {
        "name": name,
        "attributes": {key: {"string": value} for key, value in values.items()},
        "capacity": {"memory": {"value": memory}},
    }


def resource_slice(node: str, *devices: Object, driver: str = DRIVER, generation: int = 1) -> Object:
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return {
        "apiVersion": _API,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{driver}-{generation}"},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices)},
    }


def claim(path: str, since: float, where: str = "", of: str = DRIVER, **request: Any) -> Object:
    namespace, name = path.split("/")
    exactly = {"deviceClassName": of, **({"selectors": [{"cel": {"expression": where}}]} if where else {}), **request}
    return {
        "apiVersion": _API,
        "kind": "ResourceClaim",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "uid": stable_uuid(path),
            "creationTimestamp": timestamp(since),
        },
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}},
        "status": {},
    }


def allocated(unallocated: Object, node: str, *devices: str, driver: str = DRIVER) -> Object:
    results = [{"request": "gpu", "driver": driver, "pool": node, "device": name} for name in devices]
    here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    return unallocated | {"status": {"allocation": {"devices": {"results": results}, "nodeSelector": here}}}


def warning(about: Object, message: str, at: float) -> Object:
    return event(about, str(int(at)), "Warning", "Failed", message, at)


def claiming(pod: Object, name: str, kind: str = "resourceClaimName") -> Object:
    """The pod, with that claim given to its containers."""
    containers = [c | {"resources": c["resources"] | {"claims": [{"name": "gpu"}]}} for c in pod["spec"]["containers"]]
    return pod | {"spec": pod["spec"] | {"containers": containers, "resourceClaims": [{"name": "gpu", kind: name}]}}
