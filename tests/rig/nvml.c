/* A stand-in for libnvidia-ml.so.1, so that the real pynvml is what runs.
 * Every call answers from a file that tests/rig/nvml.py writes, with lines of "key = value". NVML_STANDIN names it.
 * In the chart's own container, which has no such variable, it lies beside the library. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, HANG = -1, CRASH = -2, MOST = 64, MEMORY_CLOCK = 2 };
typedef unsigned int u32;
typedef unsigned long long u64;
typedef void *card;
typedef struct { u32 pid; u64 memory; u32 instance, compute_instance; } process;
typedef struct { u64 at; union { double unused; u32 percent; } value; } sample;
typedef struct { u32 pid; u64 at; u32 sm, memory, encode, decode; } process_sample;
typedef struct { u32 id, pid, vgpu, codec, width, height, fps, latency; } session;

static char values[MOST][128];

/* The file is replaced whole, and is read again only then: the benchmark counts this library's time as the agent's. */
static const char *contents(void) {
    static char *text;
    static struct stat known;
    struct stat now;
    FILE *file;
    const char *path = getenv("NVML_STANDIN") ?: "/usr/local/nvidia/lib64/nvml.txt";
    if (!stat(path, &now) && (now.st_ino != known.st_ino || now.st_mtim.tv_nsec != known.st_mtim.tv_nsec)) {
        fstat(fileno(file = fopen(path, "r")), &known);
        text = realloc(text, known.st_size + 2);
        text[0] = '\n';
        text[1 + fread(text + 1, 1, known.st_size, file)] = 0;
        fclose(file);
    }
    return text;
}

/* Puts the values of a key in `values`, and gives their number. */
static u32 lookup(const char *format, ...) {
    char key[128] = "\n";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key + 1, sizeof key - 4, format, arguments);
    va_end(arguments);
    strcat(key, " = ");
    u32 found = 0;
    for (const char *at = contents(); found < MOST && (at = strstr(at, key)); found++) {
        at += strlen(key);
        snprintf(values[found], sizeof *values, "%.*s", (int)strcspn(at, "\n"), at);
    }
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
    long at = index_of(c);
    if (!lookup("fail %s", function) && !lookup("%ld fail", at) && !lookup("%ld fail %s", at, function)) return OK;
    int code = atoi(values[0]);
    while (code == HANG) pause();
    if (code == CRASH) raise(SIGKILL);
    return code;
}
#define ENTER(c) do { int code = fault(__func__, c); if (code) return code; } while (0)

const char *nvmlErrorString(int code) { return "Stand-in error"; }
/* A card that comes after this is not seen. */
static u32 cards_at_start;
static u32 cards(void) { lookup("count"); return atoi(values[0]); }
int nvmlInitWithFlags(u32 flags) { ENTER(0); cards_at_start = cards(); puts("a line on the library's standard output"); fflush(stdout); return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { ENTER(0); snprintf(out, size, "510.54"); return OK; }
int nvmlDeviceGetCount_v2(u32 *count) { ENTER(0); *count = cards() < cards_at_start ? cards() : cards_at_start; return OK; }
int nvmlDeviceGetHandleByIndex_v2(u32 index, card *c) { *c = (card)(index + 1L); ENTER(*c); return OK; }
int nvmlDeviceGetHandleByUUID(char *uuid, card *c) {
    for (long i = 0; i < cards(); i++)
        if (lookup("%ld uuid", i) && !strcmp(values[0], uuid)) return *c = (card)(i + 1), OK;
    return NOT_FOUND;
}
int nvmlDeviceGetUUID(card c, char *out, u32 size) { ENTER(c); return text(c, "uuid", out, size); }
int nvmlDeviceGetName(card c, char *out, u32 size) { ENTER(c); return text(c, "name", out, size); }
int nvmlDeviceGetMinorNumber(card c, u32 *minor) { ENTER(c); *minor = number(c, "minor"); return OK; }
int nvmlDeviceGetPowerUsage(card c, u32 *milliwatts) { ENTER(c); *milliwatts = number(c, "milliwatts"); return OK; }
int nvmlDeviceGetPowerManagementDefaultLimit(card c, u32 *milliwatts) { ENTER(c); *milliwatts = number(c, "limit"); return OK; }
int nvmlDeviceGetDisplayActive(card c, u32 *active) { ENTER(c); *active = number(c, "display"); return OK; }
int nvmlDeviceGetClockInfo(card c, u32 type, u32 *mhz) { ENTER(c); *mhz = number(c, "clock"); return type == MEMORY_CLOCK ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetMaxClockInfo(card c, u32 type, u32 *mhz) { ENTER(c); *mhz = number(c, "top clock"); return type == MEMORY_CLOCK ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetUtilizationRates(card c, u32 rates[2]) { ENTER(c); rates[0] = number(c, "gpu"); rates[1] = number(c, "memory"); return OK; }
int nvmlDeviceGetJpgUtilization(card c, u32 *percent, u32 *period) { ENTER(c); *percent = number(c, "jpeg"); return OK; }
int nvmlDeviceGetOfaUtilization(card c, u32 *percent, u32 *period) { ENTER(c); *percent = number(c, "flow"); return OK; }
int nvmlDeviceGetEncoderUtilization(card c, u32 *percent, u32 *period) { ENTER(c); *percent = number(c, "encode"); return OK; }
int nvmlDeviceGetDecoderUtilization(card c, u32 *percent, u32 *period) { ENTER(c); *percent = number(c, "decode"); return OK; }

/* Each call stands for 10 ms, so that a busy machine cannot make the gains uneven. They vary as an idle card's do.
 * The bursts of the stand-in for CUDA add to them. */
int nvmlDeviceGetTotalEnergyConsumption(card c, u64 *millijoules) {
    static double quiet = 5e9;
    double seconds = 0;
    char path[512];
    ENTER(c);
    snprintf(path, sizeof path, "%s/bursts", getenv("CUDA_STANDIN") ?: "");
    FILE *file = fopen(path, "r");
    if (file) fscanf(file, "%lf", &seconds), fclose(file);
    quiet += number(c, "milliwatts") * 0.01 * (0.99 + 0.02 * drand48());
    *millijoules = quiet + seconds * number(c, "burst milliwatts");
    return OK;
}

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
        sscanf(values[i], "%llu %u %u %u %u %u", &s.at, &s.pid, &s.sm, &s.memory, &s.encode, &s.decode);
        if ((s.at = stamp(s.at)) > since) out[(*count)++] = s;
    }
    return *count ? OK : NOT_FOUND;
}

int nvmlDeviceGetEncoderSessions(card c, u32 *count, session *out) {
    ENTER(c);
    u32 room = *count;
    *count = lookup("%ld session", index_of(c));
    if (room && *count > room) return TOO_SMALL;
    for (u32 i = 0; room && i < *count; i++) sscanf(values[i], "%u %u", &out[i].pid, &out[i].fps);
    return OK;
}

int nvmlDeviceGetPciInfo_v3(card c, struct { char legacy[16]; u32 domain, bus, device, id, subsystem; char name[32]; } *pci) {
    ENTER(c);
    pci->bus = number(c, "bus");
    snprintf(pci->name, sizeof pci->name, "00000000:%02X:00.0", pci->bus);
    return OK;
}

/* A MIG instance's lines are those of the card numbered 100 * (its parent + 1) + its own index. */
int nvmlDeviceGetMigMode(card c, u32 *current, u32 *pending) {
    ENTER(c);
    *current = *pending = number(c, "mig");
    return *current ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(card c, u32 *count) { ENTER(c); *count = number(c, "mig") ? 7 : 0; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(card c, u32 index, card *instance) {
    ENTER(c);
    *instance = (card)(100 * (long)c + index + 1);
    return number(*instance, "slices") ? OK : NOT_FOUND;
}
int nvmlDeviceGetGpuInstanceId(card c, u32 *id) { ENTER(c); *id = number(c, "instance"); return OK; }
int nvmlDeviceGetAttributes_v2(card c, u32 attributes[8]) { ENTER(c); attributes[6] = attributes[7] = number(c, "slices"); return OK; }

typedef struct { long index; u32 instance; u64 at; } gpm_sample;
typedef struct { u32 id; int status; double value; char *names[3]; } gpm_metric;
enum { SM_UTIL = 2, INVALID_ARGUMENT = 2 };
static const char *gpm_engines[MOST] = {[1] = "gpu", [SM_UTIL] = "gpu", [5] = "tensor", [10] = "memory", [30] = "decode", [40] = "jpeg", [50] = "flow"};

int nvmlGpmQueryDeviceSupport(card c, u32 support[2]) { ENTER(c); support[1] = number(c, "gpm"); return OK; }
int nvmlGpmSampleAlloc(gpm_sample **s) { *s = calloc(1, sizeof **s); return OK; }
int nvmlGpmSampleFree(gpm_sample *s) { free(s); return OK; }
int nvmlGpmMigSampleGet(card c, u32 instance, gpm_sample *s) { ENTER(c); *s = (gpm_sample){index_of(c), instance, stamp(0)}; return OK; }
int nvmlGpmSampleGet(card c, gpm_sample *s) { return nvmlGpmMigSampleGet(c, 0, s); }

int nvmlGpmMetricsGet(struct { u32 version, count; gpm_sample *first, *second; gpm_metric metrics[]; } *request) {
    ENTER(0);
    gpm_sample *s = request->second;
    if (request->version != 1 || s->at - request->first->at <= 100000) return INVALID_ARGUMENT;
    for (gpm_metric *m = request->metrics; m < request->metrics + request->count; m++) {
        m->status = m->id < MOST && gpm_engines[m->id] ? OK : NOT_SUPPORTED;
        u32 found = !m->status && lookup("%ld gpm %u %s", s->index, s->instance, gpm_engines[m->id]);
        m->value = m->status ? 99 : found ? atof(values[0]) * (m->id == SM_UTIL ? 0.5 : 1) : 0;
    }
    return OK;
}
