/* Compiles a PTX file through ptxfarm's C library.
 *
 *     cc compile.c -lptxfarm -o compile && ./compile kernels.ptx sm_90 -O2 > kernels.cubin
 */
#include <ptxfarm.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: %s FILE.ptx ARCH [PTXAS-OPTION...] > FILE.cubin\n", argv[0]);
        return 2;
    }
    char *ptx = NULL;
    size_t capacity = 0;
    FILE *file = fopen(argv[1], "r");
    ssize_t size = file ? getdelim(&ptx, &capacity, '\0', file) : -1;
    if (size < 0) {
        perror(argv[1]);
        return 1;
    }

    ptxfarm_result *result = ptxfarm_compile(ptx, size, argv[2], (const char *const *)argv + 3);
    int failed = result->status != PTXFARM_OK;
    if (failed) {
        fprintf(stderr, "%s\n", result->error);
    } else {
        fprintf(stderr, "%s%s\n", result->log, result->report);
        failed = fwrite(result->cubin, result->cubin_size, 1, stdout) != 1 || fflush(stdout);
    }
    ptxfarm_free(result);
    free(ptx);
    fclose(file);
    return failed;
}
