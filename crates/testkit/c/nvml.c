/* A stand-in for libnvidia-ml.so.1. A device's handle is its index plus one. */
#include "gpus.h"

enum { INVALID_ARGUMENT = 2, DRIVER_NOT_LOADED = 9 };

struct memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

int nvmlInit_v2(void) { return count_gpus() ? 0 : DRIVER_NOT_LOADED; }
int nvmlShutdown(void) { return 0; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    snprintf(version, size, "580.65.06");
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = count_gpus();
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) {
    *device = index + 1;
    return (int)index < count_gpus() ? 0 : INVALID_ARGUMENT;
}

int nvmlDeviceGetName(long device, char *name, unsigned size) {
    struct gpu gpu;
    if (!find_gpu(device - 1, &gpu)) return INVALID_ARGUMENT;
    snprintf(name, size, "%s", gpu.name);
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(long device, int *major, int *minor) {
    struct gpu gpu;
    if (!find_gpu(device - 1, &gpu)) return INVALID_ARGUMENT;
    *major = gpu.sm / 10;
    *minor = gpu.sm % 10;
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(long device, struct memory *memory) {
    memory->total = memory->free = 80ull << 30;
    return device <= count_gpus() ? 0 : INVALID_ARGUMENT;
}
