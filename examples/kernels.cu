// A small kernel library: a family of tiled matrix products, and one kernel that the demo edits.

#define RESIDUAL_SCALE 1.0f

__global__ void add_residual(float* out, const float* residual, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] += RESIDUAL_SCALE * residual[i];
}

// Each thread keeps a ROWS by COLUMNS tile of c = a * b in registers.
template <typename T, int ROWS, int COLUMNS>
__global__ void tiled_product(T* c, const T* a, const T* b, int n) {
    int row = (blockIdx.y * blockDim.y + threadIdx.y) * ROWS;
    int column = (blockIdx.x * blockDim.x + threadIdx.x) * COLUMNS;
    T tile[ROWS][COLUMNS] = {};
#pragma unroll 8
    for (int k = 0; k < n; ++k)
        for (int i = 0; i < ROWS; ++i)
            for (int j = 0; j < COLUMNS; ++j) tile[i][j] += a[(row + i) * n + k] * b[k * n + column + j];
    for (int i = 0; i < ROWS; ++i)
        for (int j = 0; j < COLUMNS; ++j) c[(row + i) * n + column + j] = tile[i][j];
}

#define TILE(T, ROWS, COLUMNS) \
    template __global__ void tiled_product<T, ROWS, COLUMNS>(T*, const T*, const T*, int);
#define TILES(T, ROWS) TILE(T, ROWS, 2) TILE(T, ROWS, 4) TILE(T, ROWS, 6) TILE(T, ROWS, 8)
#define FAMILY(T) TILES(T, 2) TILES(T, 4) TILES(T, 6) TILES(T, 8)

FAMILY(float)
FAMILY(double)
FAMILY(int)
