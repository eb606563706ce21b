/* Prints the seconds that each of 200 calls takes to compile FILE, after one that may miss. */
#include <assert.h>
#include <ptxfarm.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    static char ptx[16 << 20];
    assert(argc == 2);
    size_t size = fread(ptx, 1, sizeof ptx, fopen(argv[1], "rb"));
    ptxfarm_free(ptxfarm_compile(ptx, size, "sm_90", NULL));
    for (int call = 0; call < 200; call++) {
        double started = now();
        ptxfarm_result *result = ptxfarm_compile(ptx, size, "sm_90", NULL);
        printf("%.9f\n", now() - started);
        assert(strstr(result->report, "\"route\":\"hit\""));
        ptxfarm_free(result);
    }
}
