/* Arithmetic on 8 or 16 floats at a time, which GCC and Clang map to the CPU's own instructions. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX512F__
#define LANES 16
#define EACH_LANE(f) {f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)}
#else
#define LANES 8
#define EACH_LANE(f) {f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)}
#endif
#define INLINE static inline __attribute__((always_inline))
#define EACH_VECTOR(i, count) for (long i = 0; i < (count); i += LANES)
#define AT(pointer) (*(unaligned *)(pointer))

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));

INLINE floats all(float x) { return x - (floats){0}; }

INLINE floats where(ints condition, floats a, floats b) {
    return (floats)((condition & (ints)a) | (~condition & (ints)b));
}

INLINE floats larger(floats a, floats b) { return where(a > b, a, b); }
INLINE ints lane_numbers(void) { return (ints)EACH_LANE(); }

/* Lane l changes places with lane l ^ distance. The distance is a constant, so this is one instruction. */
INLINE floats swapped(floats x, int distance) {
#define PARTNER(lane) x[lane ^ distance]
    return (floats)EACH_LANE(PARTNER);
}

/* These two leave their result in every lane. */
INLINE floats total(floats x) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance; distance /= 2) x += swapped(x, distance);
    return x;
}

INLINE floats largest(floats x) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance; distance /= 2) x = larger(x, swapped(x, distance));
    return x;
}

/* e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. NaN stays NaN, and what would be subnormal is 0. */
INLINE floats exp_of_negative(floats x) {
    floats shifted = x * 1.44269504f + 12582912.0f; /* 1.5 * 2^23 rounds to a whole number, in the lowest bits */
    floats n = shifted - 12582912.0f;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts, of which the first is exact */
    floats series = 1.0f / 720 + r * (1.0f / 5040);
    series = 1 + r * (1 + r * (1.0f / 2 + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * series)))));
    return where(x < -87.0f, all(0), series * (floats)((((ints)shifted + 127) & 255) << 23));
}
