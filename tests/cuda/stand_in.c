/* A stand-in for libcuda.so.1 of CUDA 12.0. It keeps a GPU's memory in the host's, and runs the kernels of
 * gputest/kernels.ptx as C. Each variable STAND_IN_name steers it, and the faults are those of the last GPU.
 *
 *   gpus, free_mib   The number of GPUs, and each one's free memory.
 *   largest_mib      No larger allocation succeeds.
 *   stuck_at         This word of the tested memory, or every `stuck_every` bytes from it, holds `stuck_bit` at one.
 *   alias            This bit of the offset is ignored in writing, as by a broken address line.
 *   blind, no_fill   The `check` kernel sees nothing, and the `fill` kernel writes nothing.
 *   wrong_sm         This multiprocessor, or all for -2, flips bit 3 in row `wrong_row` of its answers.
 *   idle_sm          This multiprocessor is given no work.
 *   cuXyz            That call fails with this error, after `after` good calls. -1 hangs, and -2 crashes.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_FOUND = 500, VERSION = 12000 };
enum { MULTIPROCESSOR_COUNT = 16, MULTIPROCESSORS = 3, LANES = 32, ROWS = 8, MIB = 1 << 20 };
typedef uint64_t u64;

static int current = -1;
static u64 taken;
static const char *module;

static long setting(const char *name, long otherwise) {
    char key[64];
    snprintf(key, sizeof key, "STAND_IN_%s", name);
    return getenv(key) ? atol(getenv(key)) : otherwise;
}

static long fault(const char *name) { return current == setting("gpus", 1) - 1 ? setting(name, -1) : -1; }

static int fail(const char *call) {
    static long calls;
    long error = current < 0 || current == setting("gpus", 1) - 1 ? setting(call, OK) : OK;
    if (!error || calls++ < setting("after", 0)) return OK;
    while (error == -1) pause();
    if (error == -2) _exit(139);
    return error;
}

#define MAY_FAIL() do { int error_ = fail(__func__); if (error_) return error_; } while (0)

static u64 count_free(void) { return setting("free_mib", 72) * MIB - taken; }

int cuGetProcAddress_v2(const char *name, void **function, int version, u64 flags, int *status) {
    Dl_info self;
    (void)flags;
    dladdr((void *)setting, &self);
    *function = version <= VERSION ? dlsym(dlopen(self.dli_fname, RTLD_NOW), name) : NULL;
    if (status) *status = !*function;
    return OK;
}

int cuInit(unsigned flags) {
    MAY_FAIL();
    return flags ? INVALID_VALUE : setting("gpus", 1) ? OK : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { return *version = VERSION, OK; }
int cuDeviceGetCount(int *count) { return *count = setting("gpus", 1), OK; }
int cuDeviceGet(int *device, int index) { return *device = index, OK; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Stand-in %d", device), OK; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, 0xA0 + device, 16), OK; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { return snprintf(id, size, "0000:%02X:00.0", 0x3B + device), OK; }
int cuDeviceTotalMem(size_t *size, int device) { return (void)device, *size = 128 * MIB, OK; }
int cuMemGetInfo(size_t *free, size_t *total) { return *free = count_free(), cuDeviceTotalMem(total, current); }
int cuCtxSetCurrent(void *context) { return context ? OK : INVALID_VALUE; }
int cuMemsetD8(void *address, unsigned char value, size_t size) { return memset(address, value, size), OK; }
int cuMemcpyHtoD(void *address, const void *data, size_t size) { return memcpy(address, data, size), OK; }

int cuMemcpyDtoH(void *data, const void *address, size_t size) {
    MAY_FAIL();
    return memcpy(data, address, size), OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    return (void)device, *value = MULTIPROCESSORS, attribute == MULTIPROCESSOR_COUNT ? OK : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    current = device;
    MAY_FAIL();
    return *context = &current, OK;
}

int cuMemAlloc(void **address, size_t size) {
    if (size > count_free() || size > (u64)setting("largest_mib", 4096) * MIB) return OUT_OF_MEMORY;
    taken += size;
    return *address = calloc(1, size), OK;
}

int cuModuleLoadData(const void **handle, const char *text) {
    MAY_FAIL();
    return *handle = module = strdup(text), OK;
}

int cuModuleGetFunction(char **function, void *handle, const char *name) {
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    return *function = strdup(name), handle == module && strstr(module, entry) ? OK : NOT_FOUND;
}

static void fill(u64 *words, u64 size, u64 origin, u64 key, u64 multiplier) {
    long stuck = fault("stuck_at"), alias = fault("alias"), every = setting("stuck_every", 1L << 62);
    u64 used = alias < 0 ? ~0UL : ~(1UL << alias);
    for (u64 at = 0; at < size; at += 8) words[at / 8] = key ^ (origin + at) * multiplier;
    for (u64 at = 0; alias >= 0 && at < size; at += 8) words[(at & used) / 8] = words[at / 8];
    u64 mask = 1UL << setting("stuck_bit", 0);
    for (u64 at = stuck; stuck >= 0 && at < origin + size; at += every)
        if (at >= origin) words[(at - origin) / 8] |= mask;
}

static void check(u64 *words, u64 size, u64 origin, u64 key, u64 multiplier, u64 *log, u64 room) {
    for (u64 at = 0; at < size; at += 8)
        if (words[at / 8] != (key ^ (origin + at) * multiplier) && log[0]++ < room) {
            log[2 * log[0] - 1] = origin + at;
            log[2 * log[0]] = words[at / 8];
        }
}

static int take_five_bits(uint32_t state, int start) { return (int32_t)(state << (27 - start)) >> 27; }

/* This uses the host's real floating point, and so shows that the answers are exact. */
static void compute(u64 (*warps)[ROWS][LANES], u64 count, u64 seed, u64 steps) {
    u64 rows[ROWS][LANES] = {0};
    float d[4][LANES] = {0};
    uint32_t states[LANES];
    for (int lane = 0; lane < LANES; lane++) states[lane] = seed + lane;
    while (steps--) {
        for (int lane = 0; lane < LANES; lane++) {
            uint32_t x = states[lane] * 1664525 + 1013904223;
            rows[1][lane] = states[lane] = x ^= x >> 15;
            rows[2][lane] += (u64)((float)(x >> 21) * (float)(x & 0xFFF) + (float)(x >> 9));
            rows[3][lane] += (u64)((double)(x >> 6) * (double)(x & 0x3FFFFFF) + (double)x);
        }
        for (int lane = 0; lane < LANES; lane++)
            for (int i = 0; i < 4; i++) {
                int column = lane % 4 * 2 + i % 2;
                for (int k = 0; k < 8; k++)
                    d[i][lane] += take_five_bits(states[lane / 4 * 4 + k / 2], i / 2 * 10 + k % 2 * 5) *
                                  take_five_bits(states[column * 4 + k / 2], 20 + k % 2 * 5);
                rows[4 + i][lane] = (int64_t)d[i][lane];
            }
    }
    for (u64 warp = 0; warp < count; warp++) {
        long sm = warp % MULTIPROCESSORS;
        if (sm == fault("idle_sm")) sm = (sm + 1) % MULTIPROCESSORS;
        memcpy(warps[warp], rows, sizeof rows);
        for (int lane = 0; lane < LANES; lane++) warps[warp][0][lane] = sm;
        if (sm == fault("wrong_sm") || fault("wrong_sm") == -2) warps[warp][setting("wrong_row", 1)][5] ^= 8;
    }
}

int cuLaunchKernel(const char *name, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz,
                   unsigned shared, void *stream, u64 **a, void **extra) {
    MAY_FAIL();
    if (y * z * ty * tz != 1 || shared || stream || extra || *a[0] % 16) return INVALID_VALUE;
    if (!strcmp(name, "compute")) return compute((void *)*a[0], blocks * threads / LANES, *a[1], *a[2]), OK;
    if (*a[1] % 16) return INVALID_VALUE;
    if (!strcmp(name, "fill") && fault("no_fill") < 0) fill((u64 *)*a[0], *a[1], *a[2], *a[3], *a[4]);
    if (!strcmp(name, "check") && fault("blind") < 0) check((u64 *)*a[0], *a[1], *a[2], *a[3], *a[4], (u64 *)*a[5], *a[6]);
    return OK;
}
