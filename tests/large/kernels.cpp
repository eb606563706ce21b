// KERNELS SYCL kernels that all call ballast(), so that a per-kernel split copies it into every
// image. It runs every STRIDE-th kernel and checks the answer. EDIT changes kernel 0 alone.
#include <cstdio>
#include <sycl/sycl.hpp>

#include "ballast.h"

template <int N> struct Kernel;

template <int N> int step(int x) { return ballast(x) + N * N + (N == 0 ? EDIT : 0); }

template <int N> int run(sycl::queue &queue, int *cell) {
    if (N % STRIDE != 0)
        return 0;
    *cell = N;
    queue.single_task<Kernel<N>>([=] { *cell = step<N>(*cell); }).wait();
    return *cell == step<N>(N);
}

template <int... N> int run_all(sycl::queue &queue, std::integer_sequence<int, N...>) {
    int *cell = sycl::malloc_shared<int>(1, queue);
    return (run<N>(queue, cell) + ...);
}

int main() {
    sycl::queue queue(sycl::cpu_selector_v);
    int right = run_all(queue, std::make_integer_sequence<int, KERNELS>());
    std::printf("%zu kernels registered, %d of %d run gave the right answer\n",
                sycl::get_kernel_ids().size(), right, (KERNELS + STRIDE - 1) / STRIDE);
}
