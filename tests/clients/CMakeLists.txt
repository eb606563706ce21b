# One program for each way in which nvcc calls ptxas.
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 90-real)
project(clients CUDA)

add_executable(targets kernels.cu)
set_target_properties(targets PROPERTIES CUDA_ARCHITECTURES "80-real;90")

add_executable(ptx_only kernels.cu)
set_target_properties(ptx_only PROPERTIES CUDA_ARCHITECTURES 80-virtual)

add_executable(rdc kernels.cu helper.cu)
set_target_properties(rdc PROPERTIES CUDA_SEPARABLE_COMPILATION ON)

add_executable(lineinfo kernels.cu)
target_compile_options(lineinfo PRIVATE -lineinfo)

# Without --keep, a debug cubin holds nvcc's process id, and no two builds are equal.
add_executable(debug kernels.cu)
target_compile_options(debug PRIVATE -G --keep)
