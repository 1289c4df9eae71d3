/* A step of a program, and its value on a few tokens. program.py mirrors Step and the kinds. */
#pragma once
#include "vectors.h"

enum {
    TOKENS, VECTOR, MATRIX, OUTPUT, /* these four stand for a tensor */
    COLUMNS, REPEAT, ROTATE, SUM, ADD, AFFINE,
    DETACH, MULTIPLY, DIVIDE, SWIGLU, NORM, UNIT, LINEAR, HEADS,
    SIGMOID, TANH, RELU, SQRT, RSQRT, SILU, ERF, GELU, ABS, CLAMP
};

/* program.py says what each kind makes of the fields. */
typedef struct {
    int32_t kind, width, a, b, c, group, number;
    float p, q;
    int32_t kept;    /* the first of its columns among those that forward keeps for backward, or -1 */
    int32_t again;   /* backward needs its value */
    int32_t reached; /* a gradient reaches it */
    int32_t in_parts; /* only COLUMNS read it, and they cover it */
} Step;

/* One row a token. All tokens share the one row of a vector, whose rows are 0 apart. */
typedef struct {
    float *at, *d;
    long row, d_row;
    int is_fresh; /* its gradient holds nothing yet, not even zeros */
} Value;

#define VALUE(x, token, i) AT((x).at + (token) * (x).row + (i))
#define GRADIENT(x, token, i) AT((x).d + (token) * (x).d_row + (i))
#define EACH_ENTRY(token, rows, i, width) for (long token = 0; token < (rows); token++) EACH_VECTOR(i, width)

INLINE void add_gradient(Value x, long token, long i, floats d) {
    if (x.is_fresh) GRADIENT(x, token, i) = d;
    else GRADIENT(x, token, i) += d;
}

INLINE Value from(Value x, long token, long column) {
    return (Value){x.at + token * x.row + column, x.d + token * x.d_row + column, x.row, x.d_row, x.is_fresh};
}
