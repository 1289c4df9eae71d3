/* The steps that treat each token by itself. Forward they write y; backward they add to their operands' gradients. */
#pragma once
#include "value.h"

INLINE floats magnitude(floats x) { return (floats)((ints)x & 0x7fffffff); }

INLINE floats root(floats x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = sqrtf(x[lane]);
    return x;
}

INLINE floats sigmoid(floats x) {
    floats small = exp_of_negative(-magnitude(x));
    return where(x > 0, all(1), small) / (1 + small);
}

/* Near 0 by its series, since 1 - e would cancel. */
INLINE floats hyperbolic_tangent(floats x) {
    floats e = exp_of_negative(-2 * magnitude(x)), far = (1 - e) / (1 + e), xx = x * x;
    floats near = x * (1 + xx * (-1.0f / 3 + xx * (2.0f / 15 + xx * (-17.0f / 315 + xx * (62.0f / 2835)))));
    return where(magnitude(x) < 0.25f, near, where(x < 0, -far, far));
}

/* Near 0 by its series, and elsewhere by Abramowitz and Stegun 1964, 7.1.26, which is within 1.5e-7. */
INLINE floats error_function(floats x) {
    floats xx = x * x, t = 1 / (1 + 0.3275911f * magnitude(x));
    floats tail = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    floats far = 1 - tail * exp_of_negative(-xx);
    floats near = 1 + xx * (-1.0f / 3 + xx * (1.0f / 10 + xx * (-1.0f / 42 + xx * (1.0f / 216 + xx * (-1.0f / 1320)))));
    return where(magnitude(x) < 0.5f, 1.128379167f * x * near, where(x < 0, -far, far));
}

INLINE floats normal_below(floats x) { return 0.5f + 0.5f * error_function(0.707106781f * x); }

/* A function of one entry: its value y from x, and what it makes of the gradient d. */
#define FUNCTION(kind, value, gradient)                                                            \
    case kind:                                                                                     \
        if (!backward) EACH_ENTRY(t, rows, i, s.width) {                                           \
            floats x = VALUE(a, t, i);                                                             \
            VALUE(result, t, i) = value;                                                           \
        }                                                                                          \
        else EACH_ENTRY(t, rows, i, s.width) {                                                     \
            floats x = VALUE(a, t, i), y = VALUE(result, t, i), d = GRADIENT(result, t, i), open; \
            add_gradient(a, t, i, gradient);                                                         \
        }                                                                                          \
        return;

static void function(const Step s, long rows, Value a, Value result, int backward) {
    const floats zero = {0};
    switch (s.kind) {
        FUNCTION(AFFINE, s.p * x + s.q, s.p * d)
        FUNCTION(DETACH, x, zero)
        FUNCTION(SIGMOID, sigmoid(x), d * (1 - y) * y)
        FUNCTION(TANH, hyperbolic_tangent(x), d * (1 - y * y))
        FUNCTION(RELU, where(x <= 0, zero, x), where(x <= 0, zero, d))
        FUNCTION(SQRT, root(x), where(y <= s.p, zero, d / (2 * y)))
        FUNCTION(RSQRT, 1 / root(x), -0.5f * d * y * y * y)
        FUNCTION(SILU, x * sigmoid(x), (open = sigmoid(x), d * (open + y * (1 - open))))
        FUNCTION(ERF, error_function(x), d * 1.128379167f * exp_of_negative(-x * x))
        FUNCTION(GELU, x * normal_below(x), d * (normal_below(x) + x * 0.398942280f * exp_of_negative(-0.5f * x * x)))
        FUNCTION(ABS, magnitude(x), where(x > 0, d, where(x < 0, -d, zero)))
        FUNCTION(CLAMP, where(x < s.p, all(s.p), where(x > s.q, all(s.q), x)), where((x >= s.p) & (x <= s.q), d, zero))
    }
}

/* The same for two entries, u and v. */
#define OPERATOR(kind, value, by_u, by_v)                                              \
    case kind:                                                                         \
        if (!backward) EACH_ENTRY(t, rows, i, s.width) {                               \
            floats u = VALUE(a, t, i), v = VALUE(b, t, i);                             \
            VALUE(result, t, i) = value;                                               \
        }                                                                              \
        else EACH_ENTRY(t, rows, i, s.width) {                                         \
            floats u = VALUE(a, t, i), v = VALUE(b, t, i), d = GRADIENT(result, t, i), open; \
            add_gradient(a, t, i, by_u);                                                 \
            add_gradient(b, t, i, by_v);                                                 \
        }                                                                              \
        return;

static void operator(const Step s, long rows, Value a, Value b, Value result, int backward) {
    switch (s.kind) {
        OPERATOR(ADD, u + s.p * v, d, s.p * d)
        OPERATOR(MULTIPLY, u * v, d * v, d * u)
        OPERATOR(SWIGLU, u * (v * sigmoid(v)), (open = sigmoid(v), d * (v * open)), d * u * (open * (1 + v * (1 - open))))
        OPERATOR(DIVIDE, u / v, d / v, -d * (u / v / v))
    }
}

/* Every column of a group gets the group's sum, times p. So the result can meet its operand entry by entry. */
static void sum(const Step s, long rows, Value a, Value y, int backward) {
    for (long t = 0; t < rows; t++)
        for (long first = 0; first < s.width; first += s.group) {
            floats found = {0};
            EACH_VECTOR(i, s.group) found += backward ? GRADIENT(y, t, first + i) : VALUE(a, t, first + i);
            found = s.p * total(found);
            if (backward) EACH_VECTOR(i, s.group) add_gradient(a, t, first + i, found);
            else EACH_VECTOR(i, s.group) VALUE(y, t, first + i) = found;
        }
}

static void repeat(const Step s, long rows, Value a, Value y, int backward) {
    for (long first = 0; first < s.width; first += s.group) {
        long source = first / s.group / s.number * s.group;
        Value head = a;
        head.is_fresh &= first / s.group % s.number == 0;
        if (backward) EACH_ENTRY(t, rows, i, s.group) add_gradient(head, t, source + i, GRADIENT(y, t, first + i));
        else EACH_ENTRY(t, rows, i, s.group) VALUE(y, t, first + i) = VALUE(a, t, source + i);
    }
}

/* RMSNorm or LayerNorm of each group, or x / max(|x|, p) for UNIT. A missing gain or bias is null. */
static void norm(const Step s, long rows, Value a, Value gain, Value bias, Value y, int backward) {
    const float share = s.kind == UNIT ? 1 : 1.0f / s.group;
    /* In separate loops, the CPU can work on several rows at once. */
    for (long first = 0; first < s.width; first += s.group)
        for (long start = 0; start < rows; start += LANES) {
            long count = rows - start < LANES ? rows - start : LANES;
            Value x = from(a, start, first), out = from(y, start, first);
            floats means = {0}, scales = all(1);
            for (long t = 0; s.number && t < count; t++) {
                floats found = {0};
                EACH_VECTOR(i, s.group) found += VALUE(x, t, i);
                means[t] = total(found)[0] * share;
            }
            for (long t = 0; t < count; t++) {
                floats squares = {0};
                EACH_VECTOR(i, s.group) squares += (VALUE(x, t, i) - means[t]) * (VALUE(x, t, i) - means[t]);
                scales[t] = total(squares)[0];
            }
            scales = root(s.kind == UNIT ? scales : scales * share + s.p);
            ints is_short = s.kind == UNIT ? scales < s.p : (ints){0};
            scales = 1 / where(is_short, all(s.p), scales);
#define SCALED ((VALUE(x, t, i) - means[t]) * scales[t])
#define GAIN (gain.at ? (floats)AT(gain.at + first + i) : all(1))
            for (long t = 0; !backward && t < count; t++) EACH_VECTOR(i, s.group)
                VALUE(out, t, i) = SCALED * GAIN + (bias.at ? (floats)AT(bias.at + first + i) : all(0));
            for (long t = 0; backward && t < count; t++) {
                floats shift = {0}, along = {0};
                EACH_VECTOR(i, s.group) {
                    floats d = GRADIENT(out, t, i), unit = SCALED, d_unit = d * GAIN;
                    if (gain.at) AT(gain.d + first + i) += d * unit;
                    if (bias.at) AT(bias.d + first + i) += d;
                    shift += d_unit;
                    along += d_unit * unit;
                }
                shift = s.number ? total(shift) * share : all(0);
                along = is_short[t] ? all(0) : total(along) * share;
                EACH_VECTOR(i, s.group) add_gradient(x, t, i, (GRADIENT(out, t, i) * GAIN - shift - SCALED * along) * scales[t]);
            }
        }
}
