"""A known load on the first visible GPU, through the CUDA driver alone.

Usage: python -m hardware.load MIB BUSY_SECONDS PERIOD_SECONDS kernels|copies|bursts

It prints "ready", works until its standard input closes, and prints the share of that time for which it was busy.
With `bursts` it works only when it is asked: each line of input is a number of seconds, and is answered with "done".
"""

import ctypes
import select
import signal
import sys
import time

LONGEST_RUN = 600
_MULTIPROCESSOR_COUNT = 16  # a CUdevice_attribute
_THREADS_IN_A_BLOCK = 1024

# Each thread multiplies until the GPU's clock has advanced by so many nanoseconds.
SPIN = (
    b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds, .param .u64 result)
{
    .reg .u64 %until, %now, %address;
    .reg .u32 %thread;
    .reg .f32 %value;
    .reg .pred %early;
    ld.param.u64 %until, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
    mov.u32 %thread, %tid.x;
    cvt.rn.f32.u32 %value, %thread;
AGAIN:
"""
    + b"    fma.rn.f32 %value, %value, -0.999, 0.7;\n" * 256
    + b"""
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %until;
    @%early bra AGAIN;
    ld.param.u64 %address, [result];
    st.global.f32 [%address], %value;
    ret;
}
"""
)


class Gpu:
    def __init__(self, mib: int) -> None:
        try:
            self._cuda = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            sys.exit(f"{error}. In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility.")
        device, multiprocessors = ctypes.c_int(), ctypes.c_int()
        context, module = ctypes.c_void_p(), ctypes.c_void_p()
        self._memory, self._kernel, self._source = ctypes.c_uint64(), ctypes.c_void_p(), ctypes.c_void_p()
        self._copy_size = ctypes.c_size_t(min(mib, 64) * 2**20)
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDeviceGetAttribute", ctypes.byref(multiprocessors), _MULTIPROCESSOR_COUNT, device)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemAlloc_v2", ctypes.byref(self._memory), ctypes.c_size_t(mib * 2**20))
        self._call("cuMemAllocHost_v2", ctypes.byref(self._source), self._copy_size)
        self._call("cuModuleLoadData", ctypes.byref(module), SPIN)
        self._call("cuModuleGetFunction", ctypes.byref(self._kernel), module, b"spin")
        self.multiprocessors = multiprocessors.value

    def spin(self, seconds: float, blocks: int = 1, threads: int = 1) -> None:
        nanoseconds = ctypes.c_uint64(int(seconds * 1e9))
        parameters = (ctypes.c_void_p * 2)(ctypes.addressof(nanoseconds), ctypes.addressof(self._memory))
        self._call("cuLaunchKernel", self._kernel, blocks, 1, 1, threads, 1, 1, 0, None, parameters, None)
        self._call("cuCtxSynchronize")

    def copy(self, seconds: float) -> None:
        """From pinned memory, so that only the copy engine takes part."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self._call("cuMemcpyHtoD_v2", self._memory, self._source, self._copy_size)

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._cuda, name)(*arguments):
            sys.exit(f"{name} gave CUDA error {code}.")


def main(mib: int, busy: float, period: float, work: str) -> None:
    signal.alarm(LONGEST_RUN)
    gpu = Gpu(mib)
    print("ready", flush=True)

    began, worked = time.monotonic(), 0.0
    if work == "bursts":
        for line in sys.stdin:
            gpu.spin(float(line), gpu.multiprocessors, _THREADS_IN_A_BLOCK)
            worked += float(line)
            print("done", flush=True)
    while not select.select([sys.stdin], [], [], period - busy)[0]:
        if work == "copies":
            gpu.copy(busy)
        elif busy:
            gpu.spin(busy)
        worked += busy
    print(worked / (time.monotonic() - began))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
