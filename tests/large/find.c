/* Reads lines of "NAME ARCH FILE", looks each up in the pack, and compares its checksum with the
   file's. An ARCH of "any" is passed as NULL, and a FILE of "none" means that nothing is found. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

static uint64_t checksum(const unsigned char *bytes, size_t size) {
    uint64_t sum = size;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        if (size - at >= 8)
            memcpy(&word, bytes + at, 8);
        else
            memcpy(&word, bytes + at, size - at);
        sum = (sum ^ word) * 0x100000001b3 + (sum >> 32);
    }
    return sum;
}

static int matches(const void *image, size_t size, const char *path) {
    FILE *file = fopen(path, "rb");
    unsigned char *bytes = (unsigned char *)malloc(size + 1);
    size_t read = fread(bytes, 1, size + 1, file);
    int same = checksum(bytes, read) == checksum((const unsigned char *)image, size);
    free(bytes);
    fclose(file);
    return same && (uintptr_t)image % 16 == 0;
}

int main(void) {
    char name[256], arch[256], path[4096];
    int right = 0;
    for (; scanf("%255s %255s %4095[^\n]", name, arch, path) == 3; right++) {
        size_t size = 0;
        const void *image = kernels_find(name, strcmp(arch, "any") ? arch : NULL, &size);
        if (strcmp(path, "none") ? !image || !matches(image, size, path) : image != NULL) {
            fprintf(stderr, "wrong answer for %s %s\n", name, arch);
            return 1;
        }
    }
    printf("%d look-ups right, of %zu rows\n", right, kernels_count);
}
