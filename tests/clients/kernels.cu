// Several kernels that share a function and a constant. With -rdc they also call into helper.cu.
__constant__ float bias = 0.5f;

#ifdef __CUDACC_RDC__
__device__ float shaped(float x);
#else
__device__ __noinline__ float shaped(float x) { return x * x + 1.0f; }
#endif

extern "C" __global__ void scale(float *data, float factor) { data[threadIdx.x] *= factor; }

extern "C" __global__ void shift(float *data) { data[threadIdx.x] = shaped(data[threadIdx.x]) + bias; }

template <typename T> __global__ void reverse(T *data) {
    __shared__ T tile[64];
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[63 - threadIdx.x];
}
template __global__ void reverse(int *);
template __global__ void reverse(double *);

int main() { return 0; }
