/* Threads compile module.ptx from a cold start, while the main thread forks children that do the
   same and then stay, holding whatever they inherited. Halfway, the daemon is stopped. */
#include <assert.h>
#include <pthread.h>
#include <ptxfarm.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, CALLS = 20, CHILDREN = 30 };

static char ptx[1 << 16], cubin[1 << 16];
static size_t ptx_size, cubin_size;
static atomic_bool forking = 1;

static void compile(void) {
    ptxfarm_result *result = ptxfarm_compile(ptx, ptx_size, "sm_90", NULL);
    assert(result->status == PTXFARM_OK && result->cubin_size == cubin_size);
    assert(!memcmp(result->cubin, cubin, cubin_size));
    ptxfarm_free(result);
}

static void *keep_compiling(void *nothing) {
    for (int call = 0; call < CALLS || forking; call++) {
        compile();
        usleep(5000);
    }
    return nothing;
}

int main(void) {
    alarm(170);
    ptx_size = fread(ptx, 1, sizeof ptx, fopen("module.ptx", "rb"));
    cubin_size = fread(cubin, 1, sizeof cubin, fopen("module.cubin", "rb"));

    ptxfarm_result *refused = ptxfarm_compile(NULL, 1, "sm_90", NULL);
    assert(refused->status == PTXFARM_BAD_ARGUMENT && *refused->error && !refused->cubin);
    ptxfarm_free(refused);
    ptxfarm_free(NULL);

    int release[2];
    assert(!pipe(release));
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, keep_compiling, NULL);
    for (int i = 0; i < CHILDREN; i++) {
        if (!fork()) {
            alarm(170);
            close(release[1]);
            compile();
            _exit(read(release[0], ptx, 1));
        }
        if (i == CHILDREN / 2) {
            compile();
            assert(!system("\"$PTXFARM_PROGRAM\" stop"));
        }
        usleep(1000);
    }
    forking = 0;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    close(release[1]);
    for (int i = 0, status; i < CHILDREN; i++) assert(wait(&status) > 0 && status == 0);
}
