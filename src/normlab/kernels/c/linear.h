/* Matrix products that fit the cache. Columns come in multiples of TILE. */
#pragma once
#include "pass.h"

#define TILE 16

/* Entry (i, j) is at[i * row + j * column]. */
typedef struct {
    const float *at;
    long row, column;
} Matrix;

#define ROWS(at, stride) ((Matrix){at, stride, 1})
#define TRANSPOSED(at, stride) ((Matrix){at, 1, stride})
#define NOTHING ROWS(NULL, 0)

/* `height` and `vectors` are constants wherever this is used, so the sums stay in registers. */
INLINE void patch(int height, int vectors, long i, long j, long inner, Matrix a, Matrix b, Matrix start, float *c,
                  long c_row) {
    floats sums[8][4] = {0};
    if (start.at)
        for (int r = 0; r < height; r++)
            for (int v = 0; v < vectors; v++) sums[r][v] = AT(start.at + (i + r) * start.row + j + v * LANES);
#pragma GCC unroll 2
    for (long k = 0; k < inner; k++)
        for (int r = 0; r < height; r++)
            for (int v = 0; v < vectors; v++)
                sums[r][v] += a.at[(i + r) * a.row + k * a.column] * AT(b.at + k * b.row + j + v * LANES);
    for (int r = 0; r < height; r++)
        for (int v = 0; v < vectors; v++) AT(c + (i + r) * c_row + j + v * LANES) = sums[r][v];
}

/* All rows of the columns from `j` on, as far as they come in whole patches. Returns the first column left. */
INLINE long patches(int height, int vectors, long rows, long j, long columns, long inner, Matrix a, Matrix b,
                    Matrix start, float *c, long c_row) {
    for (; columns - j >= vectors * LANES; j += vectors * LANES) {
        long i = 0;
        for (; rows - i >= height && (height != 6 || rows - i != 8); i += height)
            patch(height, vectors, i, j, inner, a, b, start, c, c_row);
        for (; rows - i >= 4; i += 4) patch(4, vectors, i, j, inner, a, b, start, c, c_row);
        for (; i < rows; i++) patch(1, vectors, i, j, inner, a, b, start, c, c_row);
    }
    return j;
}

/* c = start + a b. Only `a` may be transposed. AVX-512 has 32 registers, and AVX2 has 16. */
static void product(long rows, long columns, long inner, Matrix a, Matrix b, Matrix start, float *c, long c_row) {
#if LANES == 16
    long j = patches(6, 4, rows, 0, columns, inner, a, b, start, c, c_row);
    j = patches(8, 2, rows, j, columns, inner, a, b, start, c, c_row);
    patches(8, 1, rows, j, columns, inner, a, b, start, c, c_row);
#else
    patches(6, 2, rows, 0, columns, inner, a, b, start, c, c_row);
#endif
}

/* In squares of LANES by LANES: each round exchanges the blocks on either side of the diagonal. */
static void transpose(const float *x, long rows, long columns, float *turned, long turned_row) {
    for (long i = 0; i < rows; i += LANES) EACH_VECTOR(j, columns) {
        floats square[LANES];
        for (int r = 0; r < LANES; r++) square[r] = AT(x + (i + r) * columns + j);
#pragma GCC unroll 4
        for (int distance = LANES / 2; distance; distance /= 2)
#pragma GCC unroll 16
            for (int r = 0; r < LANES; r++) {
                if (r & distance) continue;
                ints left = (lane_numbers() & distance) == 0;
                floats upper = square[r], lower = square[r + distance];
                square[r] = where(left, upper, swapped(lower, distance));
                square[r + distance] = where(left, swapped(upper, distance), lower);
            }
        for (int r = 0; r < LANES; r++) AT(turned + (j + r) * turned_row + i) = square[r];
    }
}

/* Long rows a power of two apart would compete for the same few places in the cache. */
INLINE long padded_row(long width) { return width <= 64 || width / TILE % 2 ? width : width + TILE; }
