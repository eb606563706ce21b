// Two SYCL kernels that call nothing from libspirv, which not every DPC++ has for NVIDIA.
#include <sycl/sycl.hpp>

void fill(sycl::queue &queue, int *data) {
    queue.single_task<class One>([=] { data[0] = 1; });
    queue.single_task<class Two>([=] { data[1] *= 2; });
}
