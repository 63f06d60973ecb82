/* A stand-in for libnvidia-ml.so.1, so that the real pynvml is what runs.
 * Every call reads the file named by NVML_STANDIN, which tests/rig/nvml.py writes: lines of "key = value". */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, HANG = -1, CRASH = -2, MOST = 64 };
typedef unsigned int u32;
typedef unsigned long long u64;
typedef void *card;
typedef struct { u32 pid; u64 memory; u32 instance, compute_instance; } process;
typedef struct { u64 at; union { double unused; u32 percent; } value; } sample;
typedef struct { u32 pid; u64 at; u32 sm, memory, encode, decode; } process_sample;

static char values[MOST][128];

/* Puts the values of a key in `values`, and gives their number. */
static u32 lookup(const char *format, ...) {
    char key[128], line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key, sizeof key - 3, format, arguments);
    va_end(arguments);
    strcat(key, " = ");
    u32 found = 0;
    FILE *file = fopen(getenv("NVML_STANDIN"), "r");
    while (found < MOST && fgets(line, sizeof line, file))
        if (!strncmp(line, key, strlen(key))) sscanf(line + strlen(key), "%127[^\n]", values[found++]);
    fclose(file);
    return found;
}

static long index_of(card c) { return (long)c - 1; }
static u64 number(card c, const char *key) { return lookup("%ld %s", index_of(c), key) ? strtoull(values[0], 0, 10) : 0; }
static int text(card c, const char *key, char *out, u32 size) {
    lookup("%ld %s", index_of(c), key);
    snprintf(out, size, "%s", values[0]);
    return OK;
}

/* A sample at time 0 stands for a steady load, and is always new. */
static u64 stamp(u64 at) {
    struct timeval now;
    gettimeofday(&now, 0);
    return at ? at : now.tv_sec * 1000000ULL + now.tv_usec;
}

static int fault(const char *function, card c) {
    if (!lookup("fail %s", function) && !lookup("%ld fail", index_of(c))) return OK;
    int code = atoi(values[0]);
    while (code == HANG) pause();
    if (code == CRASH) raise(SIGKILL);
    return code;
}
#define ENTER(c) do { int code = fault(__func__, c); if (code) return code; } while (0)

const char *nvmlErrorString(int code) { return "Stand-in error"; }
int nvmlInitWithFlags(u32 flags) { ENTER(0); puts("a line on the library's standard output"); fflush(stdout); return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { ENTER(0); snprintf(out, size, "510.54"); return OK; }
int nvmlDeviceGetCount_v2(u32 *count) { ENTER(0); lookup("count"); *count = atoi(values[0]); return OK; }
int nvmlDeviceGetHandleByIndex_v2(u32 index, card *c) { *c = (card)(index + 1L); ENTER(*c); return OK; }
int nvmlDeviceGetUUID(card c, char *out, u32 size) { ENTER(c); return text(c, "uuid", out, size); }
int nvmlDeviceGetName(card c, char *out, u32 size) { ENTER(c); return text(c, "name", out, size); }
int nvmlDeviceGetMinorNumber(card c, u32 *minor) { ENTER(c); *minor = number(c, "minor"); return OK; }
int nvmlDeviceGetPowerUsage(card c, u32 *milliwatts) { ENTER(c); *milliwatts = number(c, "milliwatts"); return OK; }
int nvmlDeviceGetUtilizationRates(card c, u32 rates[2]) { ENTER(c); rates[0] = number(c, "gpu"); rates[1] = 0; return OK; }
int nvmlDeviceGetEncoderUtilization(card c, u32 *percent, u32 *period) { ENTER(c); *percent = number(c, "encode"); return OK; }
int nvmlDeviceGetDecoderUtilization(card c, u32 *percent, u32 *period) { ENTER(c); *percent = number(c, "decode"); return OK; }

/* The first version counts the driver's reserve as used. */
int nvmlDeviceGetMemoryInfo(card c, struct { u64 total, free, used; } *memory) {
    ENTER(c);
    memory->total = number(c, "total");
    memory->used = number(c, "used") + number(c, "reserved");
    memory->free = memory->total - memory->used;
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(card c, struct { u32 version; u64 total, reserved, free, used; } *memory) {
    ENTER(c);
    memory->total = number(c, "total");
    memory->reserved = number(c, "reserved");
    memory->used = number(c, "used");
    memory->free = memory->total - memory->reserved - memory->used;
    return OK;
}

static int processes(card c, const char *kind, u32 *count, process *out) {
    u32 room = *count;
    *count = lookup("%ld process %s", index_of(c), kind);
    if (*count > room) return TOO_SMALL;
    for (u32 i = 0; i < *count; i++) sscanf(values[i], "%u %llu", &out[i].pid, &out[i].memory);
    return OK;
}
#define PROCESSES(kind, version) \
    int nvmlDeviceGet##kind##RunningProcesses_##version(card c, u32 *count, process *out) { \
        ENTER(c); \
        return processes(c, #kind, count, out); \
    }
PROCESSES(Compute, v2) PROCESSES(Graphics, v2) PROCESSES(MPSCompute, v2)
PROCESSES(Compute, v3) PROCESSES(Graphics, v3) PROCESSES(MPSCompute, v3)

int nvmlDeviceGetSamples(card c, u32 type, u64 since, u32 *value_type, u32 *count, sample *out) {
    ENTER(c);
    *value_type = 1;
    *count = MOST;
    if (!out) return OK;
    u32 held = lookup("%ld sample %u", index_of(c), type);
    *count = 0;
    for (u32 i = 0; i < held; i++) {
        sample s = {0};
        sscanf(values[i], "%llu %u", &s.at, &s.value.percent);
        if ((s.at = stamp(s.at)) > since) out[(*count)++] = s;
    }
    return *count ? OK : NOT_FOUND;
}

int nvmlDeviceGetProcessUtilization(card c, process_sample *out, u32 *count, u64 since) {
    ENTER(c);
    *count = MOST;
    if (!out) return TOO_SMALL;
    u32 held = lookup("%ld work", index_of(c));
    *count = 0;
    for (u32 i = 0; i < held; i++) {
        process_sample s = {0};
        sscanf(values[i], "%llu %u %u", &s.at, &s.pid, &s.sm);
        if ((s.at = stamp(s.at)) > since) out[(*count)++] = s;
    }
    return *count ? OK : NOT_FOUND;
}
