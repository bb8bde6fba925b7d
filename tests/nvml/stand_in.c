/* A stand-in for libnvidia-ml.so.1, steered by files in its own folder, which it reads at every call.
 *
 *   state     "key value" lines, such as "0.uncorrected 2". The value "!15" is that NVML error, and a key that is
 *             absent is NotSupported. "0.error !15" fails every call on that GPU, and "hang 1" blocks every call.
 *             "needs PATH" fails nvmlInit with DriverNotLoaded unless that path, from this folder, is a device node.
 *   events    "index xid" lines. An event set delivers those that are added after it was made.
 *   sessions  Written here where possible: "open PID" and "close PID".
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, VERSION_MISMATCH = 25 };
enum { DRIVER_NOT_LOADED = 9 };
enum { XID_EVENT = 0x8, RECOVERY_ACTION_FIELD = 230, UNSIGNED_INT = 1, TEXT = 96 };

typedef unsigned long long u64;
typedef void *Device; /* its index, plus one */
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } PciInfo;
typedef struct { unsigned version; u64 counters[11]; unsigned exceeded; } SramStatus;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { Device device; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct {
    uint32_t id, scope;
    int64_t timestamp, latency;
    unsigned type, status;
    union { unsigned narrow; u64 wide; } value;
} Field;
typedef struct { long offset; u64 registered; } EventSet;

/* For a test to compare with the binding's own structures. */
const unsigned stand_in_sizes[] = {sizeof(PciInfo), sizeof(SramStatus), sizeof(Memory), sizeof(Event), sizeof(Field)};

#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
#define VERSION(type, number) (sizeof(type) | (number) << 24)

static const char *beside(const char *name) {
    static __thread char path[PATH_MAX + TEXT];
    Dl_info self;
    char folder[PATH_MAX];
    dladdr((void *)beside, &self);
    snprintf(folder, sizeof folder, "%s", self.dli_fname);
    snprintf(path, sizeof path, "%s/%s", dirname(folder), name);
    return path;
}

static FILE *open_beside(const char *name, const char *mode) { return fopen(beside(name), mode); }

static int look_up(const char *wanted, char *value) {
    char key[TEXT];
    int status = NOT_SUPPORTED;
    FILE *state = open_beside("state", "r");
    if (!state) return status;
    while (status == NOT_SUPPORTED && fscanf(state, "%95s %95s", key, value) == 2)
        if (!strcmp(key, wanted)) status = value[0] == '!' ? atoi(value + 1) : OK;
    fclose(state);
    return status;
}

static int setting(const char *key, char *value) {
    while (look_up("hang", value) == OK) usleep(20000);
    return look_up(key, value);
}

static int index_of(Device device) { return (int)(uintptr_t)device - 1; }

static int text(Device device, const char *name, char *value) {
    char key[TEXT];
    snprintf(key, sizeof key, "%d.error", index_of(device));
    int status = setting(key, value);
    if (status != NOT_SUPPORTED) return status;
    snprintf(key, sizeof key, "%d.%s", index_of(device), name);
    return setting(key, value);
}

static int wide(Device device, const char *name, u64 *number) {
    char value[TEXT];
    TRY(text(device, name, value));
    *number = strtoull(value, NULL, 10);
    return OK;
}

static int narrow(Device device, const char *name, unsigned *number) {
    u64 value;
    TRY(wide(device, name, &value));
    *number = value;
    return OK;
}

static int note_session(const char *what) {
    FILE *sessions = open_beside("sessions", "a");
    if (sessions) {
        fprintf(sessions, "%s %d\n", what, getpid());
        fclose(sessions);
    }
    return OK;
}

const char *nvmlErrorString(int status) { return status ? "stand-in error" : "Success"; }

int nvmlInitWithFlags(unsigned flags) {
    char value[TEXT];
    struct stat node;
    note_session("open");
    if (setting("needs", value) == OK && (stat(beside(value), &node) || !S_ISCHR(node.st_mode)))
        return DRIVER_NOT_LOADED;
    return flags ? INVALID_ARGUMENT : setting("init", value);
}

int nvmlShutdown(void) { return note_session("close"); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    char value[TEXT];
    TRY(setting("count", value));
    *count = atoi(value);
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    char value[TEXT];
    *device = (Device)(uintptr_t)(index + 1);
    return text(*device, "uuid", value);
}

int nvmlDeviceGetUUID(Device device, char *uuid, unsigned size) {
    return size < TEXT ? INSUFFICIENT_SIZE : text(device, "uuid", uuid);
}

int nvmlDeviceGetPciInfo_v3(Device device, PciInfo *pci) {
    char value[TEXT];
    TRY(text(device, "address", value));
    sscanf(value, "%x:%x:%x", &pci->domain, &pci->bus, &pci->device);
    snprintf(pci->bus_id, sizeof pci->bus_id, "%08X:%02X:%02X.0", pci->domain, pci->bus, pci->device);
    return OK;
}

int nvmlDeviceGetTotalEccErrors(Device device, unsigned uncorrected, unsigned aggregate, u64 *count) {
    if (!uncorrected) return wide(device, "corrected", count);
    return wide(device, aggregate ? "lifetime_uncorrected" : "uncorrected", count);
}

int nvmlDeviceGetPersistenceMode(Device device, unsigned *mode) { return narrow(device, "persistent", mode); }

int nvmlDeviceGetTotalEnergyConsumption(Device device, u64 *energy) { return wide(device, "energy", energy); }

int nvmlDeviceGetRemappedRows(Device device, unsigned *correctable, unsigned *uncorrectable, unsigned *pending,
                              unsigned *failed) {
    *correctable = *uncorrectable = 0;
    TRY(narrow(device, "remap_pending", pending));
    return narrow(device, "remap_failed", failed);
}

int nvmlDeviceGetRetiredPagesPendingStatus(Device device, unsigned *pending) {
    return narrow(device, "retirement_pending", pending);
}

int nvmlDeviceGetRetiredPages(Device device, unsigned double_bit, unsigned *count, u64 *addresses) {
    unsigned room = *count;
    TRY(narrow(device, "retired_pages", count));
    if (!double_bit) *count = 0;
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned page = 0; page < *count; page++) addresses[page] = 0x1000 + page;
    return OK;
}

int nvmlDeviceGetSramEccErrorStatus(Device device, SramStatus *sram) {
    if (sram->version != VERSION(SramStatus, 1)) return VERSION_MISMATCH;
    return narrow(device, "sram_threshold_exceeded", &sram->exceeded);
}

int nvmlDeviceGetFieldValues(Device device, int count, Field *fields) {
    for (Field *field = fields; field < fields + count; field++) {
        field->type = UNSIGNED_INT;
        field->status = field->id == RECOVERY_ACTION_FIELD ? narrow(device, "recovery_action", &field->value.narrow)
                                                           : NOT_SUPPORTED;
    }
    return OK;
}

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    TRY(narrow(device, "mig", current));
    *pending = *current;
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, Memory *memory) {
    if (memory->version != VERSION(Memory, 2)) return VERSION_MISMATCH;
    return wide(device, "memory_used", &memory->used);
}

int nvmlDeviceGetSupportedEventTypes(Device device, u64 *types) { return wide(device, "event_types", types); }

int nvmlEventSetCreate(EventSet **set) {
    *set = calloc(1, sizeof **set);
    FILE *events = open_beside("events", "r");
    if (events) {
        fseek(events, 0, SEEK_END);
        (*set)->offset = ftell(events);
        fclose(events);
    }
    return OK;
}

int nvmlEventSetFree(EventSet *set) {
    free(set);
    return OK;
}

int nvmlDeviceRegisterEvents(Device device, u64 types, EventSet *set) {
    u64 supported;
    TRY(wide(device, "event_types", &supported));
    if (types & ~supported) return NOT_SUPPORTED;
    if (types & XID_EVENT) set->registered |= 1ULL << index_of(device);
    return OK;
}

static int next_event(EventSet *set, Event *event) {
    int index, found = 0;
    u64 xid;
    FILE *events = open_beside("events", "r");
    if (!events) return 0;
    fseek(events, set->offset, SEEK_SET);
    while (!found && fscanf(events, "%d %llu", &index, &xid) == 2) {
        set->offset = ftell(events);
        found = set->registered >> index & 1;
        *event = (Event){(Device)(uintptr_t)(index + 1), XID_EVENT, xid, UINT_MAX, UINT_MAX};
    }
    fclose(events);
    return found;
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned milliseconds) {
    for (unsigned waited = 0; !next_event(set, event); waited += 20) {
        if (waited >= milliseconds) return TIMEOUT;
        usleep(20000);
    }
    return OK;
}
