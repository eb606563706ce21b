// The other half of a device link with kernels.cu.
__device__ float shaped(float x) { return x * x + 1.0f; }

extern "C" __global__ void clear(float *data) { data[threadIdx.x] = shaped(0.0f); }
