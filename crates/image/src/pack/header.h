/* Written by ptxfarm pack. Link with the objects listed in PACK.rsp. */
#ifndef PTXFARM_PACK_INCLUDED
#define PTXFARM_PACK_INCLUDED

#include <stddef.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One architecture of one image. The bytes are the packed file's, aligned to 16. */
typedef struct PACK_image {
    const char *name;
    const char *arch; /* "sm_90a" for a cubin, "compute_90" for PTX in a fatbin */
    const unsigned char *begin;
    const unsigned char *end;
} PACK_image;

/* Sorted by name, then by architecture. A fatbin has a row for each architecture in it. */
extern const PACK_image PACK_images[];
extern const size_t PACK_count;

/* The image of that name and exactly that architecture, ready for cuModuleLoadData, or NULL.
   A NULL arch takes the first there is, which suits a fatbin. size may be NULL. */
static inline const void *PACK_find(const char *name, const char *arch, size_t *size) {
    size_t low = 0, high = PACK_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(PACK_images[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < PACK_count && strcmp(PACK_images[low].name, name) == 0; low++) {
        const PACK_image *image = &PACK_images[low];
        if (!arch || strcmp(image->arch, arch) == 0) {
            if (size)
                *size = (size_t)(image->end - image->begin);
            return image->begin;
        }
    }
    return NULL;
}

#ifdef __cplusplus
}
#endif

#endif
