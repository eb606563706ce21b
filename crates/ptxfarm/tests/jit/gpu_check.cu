// Kernels that each lean on another part of a merged cubin. A thread changes its own word alone,
// so the file also builds as plain C++, for the stand-in driver to call thread by thread.
#ifdef __CUDACC__
#define KERNEL(name) extern "C" __global__ void name(unsigned *words, float *)
#else
#define KERNEL(name) extern "C" void name(unsigned *words, float *)
#define __constant__
#define __device__
#define __noinline__
#define __shared__ static
struct Index { unsigned x; } threadIdx;
// The twin of the module with `not.rn.b32`.
KERNEL(complement) { words[threadIdx.x] = ~words[threadIdx.x]; }
#endif
#define WORD words[threadIdx.x]

__constant__ unsigned squares[8] = {0, 1, 4, 9, 16, 25, 36, 49};
__device__ unsigned primes[4] = {2, 3, 5, 7};
__device__ unsigned *odd_primes = &primes[1];

__device__ __noinline__ unsigned fold(unsigned word) { return word ^ word >> 16; }

#ifdef GROWN
KERNEL(added) { WORD = fold(WORD) + squares[3]; }
#endif

KERNEL(plain) { WORD = WORD * 3 + threadIdx.x; }
KERNEL(from_constant) { WORD += squares[WORD % 8]; }
KERNEL(from_global) { WORD += odd_primes[WORD % 3]; }
KERNEL(by_call) { WORD = fold(fold(WORD) + 1); }
KERNEL(by_division) { WORD = (unsigned)((double)WORD / (threadIdx.x + 1)); }

KERNEL(through_shared) {
    __shared__ volatile unsigned triples[16];
    for (unsigned i = 0; i < 16; i++) triples[i] = 3 * i;
    WORD += triples[WORD % 16];
}

KERNEL(through_stack) {
    volatile unsigned shifted[24];
    for (unsigned i = 0; i < 24; i++) shifted[i] = WORD >> i;
    WORD = shifted[WORD % 24];
}

// As a program for the CUDA runtime, which prints what the other callers print.
#ifdef PROGRAM
#include <cstdio>
#define RUN(name) run(#name, name)

static void run(const char *name, void (*kernel)(unsigned *, float *)) {
    unsigned words[32], *on_device;
    for (unsigned lane = 0; lane < 32; lane++) words[lane] = lane * 2654435761u;
    cudaMalloc(&on_device, sizeof words);
    cudaMemcpy(on_device, words, sizeof words, cudaMemcpyHostToDevice);
    kernel<<<1, 32>>>(on_device, nullptr);
    cudaMemcpy(words, on_device, sizeof words, cudaMemcpyDeviceToHost);
    printf("%s:", name);
    for (unsigned word : words) printf(" %u", word);
    printf("\n");
}

int main() {
    RUN(added), RUN(plain), RUN(from_constant), RUN(from_global), RUN(by_call), RUN(by_division);
    RUN(through_shared), RUN(through_stack);
    cudaError_t error = cudaGetLastError();
    if (error) fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return error != cudaSuccess;
}
#endif
