/* ptxfarm: compile PTX once per kernel, across processes and machines. Link with -lptxfarm.
 *
 * There is nothing to set up. Settings are read on each call, as the ptxfarm command reads them.
 * Any thread may call, and so may the child of a fork: between calls the library holds no thread,
 * connection or lock, and it installs no signal handler. The first call opens two close-on-exec
 * descriptors, which the program must leave open. Repairs are announced on stderr.
 */
#ifndef PTXFARM_H
#define PTXFARM_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ptxfarm_status {
    PTXFARM_OK = 0,
    PTXFARM_REJECTED = 1,     /* ptxas rejected the module, and no repair applies */
    PTXFARM_BAD_ARGUMENT = 2, /* a null pointer, an unknown option, a misspelt architecture */
    PTXFARM_UNAVAILABLE = 3,  /* no suitable ptxas, or it cannot be run */
    PTXFARM_DRIVER = 4        /* no driver, no current context, or it refused the module */
} ptxfarm_status;

/* Made by the library alone; later releases may add fields at the end. No string is null. */
typedef struct ptxfarm_result {
    ptxfarm_status status;
    const char *error;    /* why there is no cubin; empty if there is one */
    const void *cubin;    /* null if there is none */
    size_t cubin_size;
    const char *log;      /* ptxas's warnings, and what -v prints */
    const char *report;   /* JSON, as in PTXFARM_REPORT; empty if there is no cubin */
    struct CUmod_st *module; /* from ptxfarm_load: a CUmodule, which the caller unloads */
} ptxfarm_result;

/* Compiles `size` bytes of PTX for `arch`, such as "sm_90". A null `arch` stands for the device
 * of the current CUDA context. `options` is null, or words for ptxas that end with a null pointer,
 * such as {"-O2", "--maxrregcount=64", NULL}. The result is never null. */
ptxfarm_result *ptxfarm_compile(const char *ptx, size_t size, const char *arch,
                                const char *const *options);

/* Compiles PTX for the current CUDA context and loads it there. If anything fails, the driver is
 * given the PTX, without the options: then the status is still PTXFARM_OK if it loads, and `error`
 * says why there is no cubin. The result is never null. */
ptxfarm_result *ptxfarm_load(const char *ptx, size_t size, const char *const *options);

/* Frees a result and all that it points to, except its module. Null is allowed. */
void ptxfarm_free(ptxfarm_result *result);

/* The library's version, such as "0.1.0". */
const char *ptxfarm_version(void);

#ifdef __cplusplus
}
#endif

#endif
