// Instantiates a spread of Thrust's algorithms, some with functors private to this file.
#include <thrust/binary_search.h>
#include <thrust/copy.h>
#include <thrust/device_ptr.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <thrust/transform_reduce.h>

namespace {
struct Reciprocal {
    __device__ double operator()(double x) const { return 1.0 / x; }
};

struct IsOdd {
    __device__ bool operator()(int x) const { return x & 1; }
};

struct ByLowByte {
    __device__ bool operator()(int a, int b) const { return (a & 255) < (b & 255); }
};
}  // namespace

double run(thrust::device_ptr<int> keys, thrust::device_ptr<int> spare, thrust::device_ptr<double> values, int n) {
    thrust::sort(keys, keys + n, ByLowByte{});
    thrust::lower_bound(keys, keys + n, spare, spare + n, spare);
    thrust::copy_if(keys, keys + n, spare, IsOdd{});
    thrust::inclusive_scan(keys, keys + n, spare);
    thrust::transform(values, values + n, values, Reciprocal{});
    return thrust::transform_reduce(values, values + n, Reciprocal{}, 0.0, cuda::std::plus<double>{});
}
