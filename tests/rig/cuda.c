/* A stand-in for libcuda.so.1. It keeps "MiB kernels copies", the last two in percent, in a file named after the process, in CUDA_STANDIN.
 * The file "bursts" there has the seconds for which every multiprocessor has worked. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MULTIPROCESSOR_COUNT = 16, MULTIPROCESSORS = 64 };
static double began, worked, pending, at_full_power;
static size_t allocated;
static int copying;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int publish(void) {
    char draft[512], path[512];
    snprintf(path, sizeof path, "%s/%d", getenv("CUDA_STANDIN"), getpid());
    snprintf(draft, sizeof draft, "%s.new", path);
    FILE *file = fopen(draft, "w");
    fprintf(file, "%zu %f %d", allocated >> 20, worked ? 100 * worked / (now() - began) : 0, copying);
    fclose(file);
    return rename(draft, path);
}

int cuInit(unsigned flags) { return getenv("CUDA_VISIBLE_DEVICES") ? 0 : 100; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = MULTIPROCESSORS; return attribute != MULTIPROCESSOR_COUNT; }
int cuDevicePrimaryCtxRetain(void **context, int device) { allocated = 300 << 20; return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemAlloc_v2(unsigned long long *address, size_t size) { allocated += size; return publish(); }
int cuMemAllocHost_v2(void **address, size_t size) { return !(*address = malloc(size)); }
int cuMemcpyHtoD_v2(unsigned long long to, void *from, size_t size) { usleep(10000); copying = 3; return from ? publish() : 1; }
int cuModuleLoadData(void **module, char *image) { *module = image; return 0; }
int cuModuleGetFunction(void **kernel, char *module, char *name) { began = now(); return strstr(module, name) ? 0 : 500; }
int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, unsigned long long **parameters, void **extra) {
    pending = *parameters[0] / 1e9;
    if (gx < MULTIPROCESSORS) return 0;
    char path[512];
    snprintf(path, sizeof path, "%s/bursts", getenv("CUDA_STANDIN"));
    FILE *file = fopen(path, "w");
    fprintf(file, "%f", at_full_power += pending);
    return fclose(file);
}
int cuCtxSynchronize(void) { usleep(pending * 1e6); worked += pending; return publish(); }
