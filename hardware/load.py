"""A known load on the first visible GPU, through the CUDA driver alone.

Usage: python -m hardware.load MIB BUSY_SECONDS PERIOD_SECONDS kernels|copies

It prints "ready", works until its standard input closes, and prints the share of that time for which it was busy.
"""

import ctypes
import select
import signal
import sys
import time

LONGEST_RUN = 600

# One thread that watches the GPU's clock for so many nanoseconds.
SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .u64 %until, %now;
    .reg .pred %early;
    ld.param.u64 %until, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
AGAIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %until;
    @%early bra AGAIN;
    ret;
}
"""


def main(mib: int, busy: float, period: float, work: str) -> None:
    signal.alarm(LONGEST_RUN)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"{error}. In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility.")

    def call(name: str, *arguments: object) -> None:
        if code := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} gave CUDA error {code}.")

    device, memory, nanoseconds = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_uint64(int(busy * 1e9))
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(mib * 2**20))
    call("cuModuleLoadData", ctypes.byref(module), SPIN)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
    source, size = ctypes.c_void_p(), ctypes.c_size_t(min(mib, 64) * 2**20)
    if work == "copies":
        call("cuMemAllocHost_v2", ctypes.byref(source), size)  # pinned, so that only the copy engine takes part
    print("ready", flush=True)

    began, worked = time.monotonic(), 0.0
    while not select.select([sys.stdin], [], [], period - busy)[0]:
        if work == "copies":
            until = time.monotonic() + busy
            while time.monotonic() < until:
                call("cuMemcpyHtoD_v2", memory, source, size)
        elif busy:
            call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
            call("cuCtxSynchronize")
        worked += busy
    print(worked / (time.monotonic() - began))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
