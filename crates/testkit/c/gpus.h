/* The GPUs that the stand-ins report: STAND_IN_GPUS="NVIDIA H100:90;NVIDIA A10:86". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct gpu {
    char name[64];
    int sm;
};

static int find_gpu(long index, struct gpu *gpu) {
    const char *rest = getenv("STAND_IN_GPUS");
    for (; rest && index > 0; index--) {
        rest = strchr(rest, ';');
        rest = rest ? rest + 1 : NULL;
    }
    return rest && index == 0 && sscanf(rest, "%63[^:]:%d", gpu->name, &gpu->sm) == 2;
}

static int count_gpus(void) {
    struct gpu gpu;
    int count = 0;
    while (find_gpu(count, &gpu)) count++;
    return count;
}
