/* One head's attention over one sequence, with RoPE.
 *
 * Backward computes the same logits and the same softmax again, bit for bit. So unlike a kernel that keeps only
 * the log-sum-exp, it stays exact however large the logits grow.
 */
#pragma once
#include "linear.h"
#include "value.h"

typedef struct {
    const float *rotation; /* cosines and sines in pairs, or null */
    long rotation_row;
    const uint8_t *allowed;     /* [length, length], or null */
    long length, width, causal; /* the width is a head's */
    long padded;                /* the length in whole tiles */
    float scale;
    float *logits; /* where the probes want a copy of them, or null */
} Head;

INLINE long head_scratch(long padded, long width) { return padded * (10 * width + 2 * TILE); }

/* A `direction` of -1 turns back, which is the rotation's gradient. */
INLINE floats turned(floats pairs, const float *rotation, float direction) {
    ints odd = (lane_numbers() & 1) == 1;
    floats r = AT(rotation), cosines = where(odd, swapped(r, 1), r), sines = where(odd, r, swapped(r, 1));
    return pairs * cosines + swapped(pairs, 1) * (sines * where(odd, all(direction), all(-direction)));
}

/* Into whole tiles, whose rows past the sequence's end are zero. */
INLINE void fetch(const Head a, const float *x, long x_row, int turns, float *tiles) {
    for (long t = 0; t < a.length; t++) EACH_VECTOR(i, a.width) {
        floats pairs = AT(x + t * x_row + i);
        AT(tiles + t * a.width + i) = turns ? turned(pairs, a.rotation + t * a.rotation_row + i, 1) : pairs;
    }
    EACH_VECTOR(i, (a.padded - a.length) * a.width) AT(tiles + a.length * a.width + i) = all(0);
}

INLINE void hand_back(const Head a, const float *tiles, int turns, Value x) {
    for (long t = 0; t < a.length; t++) EACH_VECTOR(i, a.width) {
        floats pairs = AT(tiles + t * a.width + i);
        add_gradient(x, t, i, turns ? turned(pairs, a.rotation + t * a.rotation_row + i, -1) : pairs);
    }
}

/* Turns the logits of the queries from `first` on, [TILE, keys], into attention weights. */
static void softmax(const Head a, long first, long keys, float *logits) {
    floats each[TILE];
    for (long r = 0; r < TILE; r++) {
        float *row = logits + r * a.padded;
        int32_t query = first + r, seen = a.causal ? query + 1 : a.length;
        for (long j = 0; a.allowed && query < a.length && j < seen; j++)
            if (!a.allowed[query * a.length + j]) row[j] = -INFINITY;
        floats top = all(-INFINITY);
        EACH_VECTOR(j, keys) {
            ints visible = lane_numbers() + (int32_t)j < seen;
            top = larger(top, AT(row + j) = where(visible, AT(row + j) * a.scale, all(-INFINITY)));
        }
        each[r] = largest(top);
        for (long j = 0; a.logits && query < a.length && j < a.length; j++)
            a.logits[query * a.length + j] = j < seen ? row[j] : -INFINITY;
    }
    /* In separate loops, the CPU can work on several rows at once. */
    for (long r = 0; r < TILE; r++) {
        floats sum = {0};
        EACH_VECTOR(j, keys) sum += AT(logits + r * a.padded + j) = exp_of_negative(AT(logits + r * a.padded + j) - each[r]);
        each[r] = sum;
    }
    for (long r = 0; r < TILE; r++) {
        floats share = 1 / total(each[r]);
        EACH_VECTOR(j, keys) AT(logits + r * a.padded + j) *= share;
    }
}

/* The values start at the head's first column. Forward it writes y; backward it adds to the others' gradients. */
static void attend(const Head a, Value query, Value key, Value value, Value y, int backward, float *scratch) {
    long width = a.width, padded = a.padded, size = padded * width;
    float *q = take(&scratch, 3 * size), *k = q + size, *v = k + size, *dq = take(&scratch, 3 * size);
    float *dk = dq + size, *dv = dk + size, *o = take(&scratch, size), *d_o = take(&scratch, size);
    float *k_turned = take(&scratch, size), *v_turned = take(&scratch, size);
    float *weights = take(&scratch, TILE * padded), *d_logits = scratch;

    fetch(a, query.at, query.row, a.rotation != NULL, q);
    fetch(a, key.at, key.row, a.rotation != NULL, k);
    fetch(a, value.at, value.row, 0, v);
    transpose(k, padded, width, k_turned, padded);
    if (backward) {
        transpose(v, padded, width, v_turned, padded);
        fetch(a, y.d, y.d_row, 0, d_o);
        memset(dk, 0, 2 * size * sizeof(float));
    }

    for (long first = 0; first < a.length; first += TILE) {
        long keys = a.causal ? first + TILE : padded, at = first * width;
        product(TILE, keys, width, ROWS(q + at, width), ROWS(k_turned, padded), NOTHING, weights, padded);
        softmax(a, first, keys, weights);
        if (!backward) {
            product(TILE, width, keys, ROWS(weights, padded), ROWS(v, width), NOTHING, o + at, width);
            continue;
        }
        product(TILE, keys, width, ROWS(d_o + at, width), ROWS(v_turned, padded), NOTHING, d_logits, padded);
        for (long r = 0; r < TILE; r++) {
            float *p = weights + r * padded, *d = d_logits + r * padded;
            floats mean = {0};
            EACH_VECTOR(j, keys) mean += AT(p + j) * AT(d + j);
            mean = total(mean);
            EACH_VECTOR(j, keys) AT(d + j) = AT(p + j) * (AT(d + j) - mean) * a.scale;
        }
        product(TILE, width, keys, ROWS(d_logits, padded), ROWS(k, width), NOTHING, dq + at, width);
        product(keys, width, TILE, TRANSPOSED(d_logits, padded), ROWS(q + at, width), ROWS(dk, width), dk, width);
        product(keys, width, TILE, TRANSPOSED(weights, padded), ROWS(d_o + at, width), ROWS(dv, width), dv, width);
    }

    if (backward) {
        hand_back(a, dq, a.rotation != NULL, query);
        hand_back(a, dk, a.rotation != NULL, key);
        hand_back(a, dv, 0, value);
    } else
        for (long t = 0; t < a.length; t++) EACH_VECTOR(i, width) VALUE(y, t, i) = AT(o + t * width + i);
}
