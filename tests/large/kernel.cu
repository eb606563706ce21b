// One translation unit with one kernel. Compile it with -DNAME=something.
#include <cuda_runtime.h>

#define PASTE(a, b) a##b
#define NAMED(prefix, name) PASTE(prefix, name)

__global__ void NAMED(kernel_, NAME)(int *out) { out[threadIdx.x] = sizeof(__FILE__); }

extern "C" void NAMED(launch_, NAME)(int *out) { NAMED(kernel_, NAME)<<<1, 32>>>(out); }
