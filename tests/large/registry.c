/* Checks and counts each fatbin on its way to the real CUDA runtime.
   Link with --wrap=__cudaRegisterFatBinary. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct fatbin {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

struct record {
    int magic, version;
    const struct fatbin *fatbin;
};

static int count;
static unsigned long long bytes;

void **__real___cudaRegisterFatBinary(struct record *record);

void **__wrap___cudaRegisterFatBinary(struct record *record) {
    const struct fatbin *fatbin = record->fatbin;
    if (fatbin->magic != 0xba55ed50)
        abort();
    /* Faults unless its last byte is mapped too. */
    (void)((const volatile char *)fatbin)[fatbin->header_size + fatbin->size - 1];
    count++;
    bytes += fatbin->header_size + fatbin->size;
    return __real___cudaRegisterFatBinary(record);
}

void report(void) { printf("main reached with %d fatbins, %llu MiB\n", count, bytes >> 20); }
