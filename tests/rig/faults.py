"""Faults that last as long as a `with`. Each takes something that has a `plane`, its `proxy` and a `node`."""

from contextlib import contextmanager
from functools import partial

import grpc
import pynvml

from tests.rig.nvml import CRASH, HANG


@contextmanager
def _api_killed(world):
    world.plane.api_server.kill()
    world.plane.api_server.wait()
    try:
        yield
    finally:
        world.plane.start_api_server()


@contextmanager
def _api_answers(fault, world):
    world.proxy.fault = lambda _: fault
    world.proxy.hang_up()
    try:
        yield
    finally:
        world.proxy.fault = lambda _: None


@contextmanager
def _socket_replaced(world):
    world.node.kubelet.stop()
    try:
        yield
    finally:
        world.node.kubelet.start()


@contextmanager
def _rate_limited(world):
    world.node.kubelet.refusals["List"] = [grpc.StatusCode.RESOURCE_EXHAUSTED] * 10_000
    try:
        yield
    finally:
        world.node.kubelet.refusals = {}


@contextmanager
def _driver_answers(world, **codes):
    world.node.driver.fail(**codes)
    try:
        yield
    finally:
        world.node.driver.fail()


_MISMATCH = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
FAULTS = {  # each with the source that it takes down
    "kubelet's socket replaced": ("kubelet", _socket_replaced),
    "kubelet's rate limit": ("kubelet", _rate_limited),
    "driver hangs": ("nvml", partial(_driver_answers, nvmlDeviceGetSamples=HANG)),
    "library crashes": ("nvml", partial(_driver_answers, nvmlDeviceGetPowerUsage=CRASH)),
    "GPUs lost": ("nvml", partial(_driver_answers, nvmlDeviceGetHandleByIndex_v2=pynvml.NVML_ERROR_GPU_IS_LOST)),
    "version mismatch": (
        "nvml",
        partial(_driver_answers, nvmlDeviceGetCount_v2=_MISMATCH, nvmlInitWithFlags=_MISMATCH),
    ),
    "rights taken away": ("kubernetes", partial(_api_answers, 403)),
    "API server killed": ("kubernetes", _api_killed),
}
