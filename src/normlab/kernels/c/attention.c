/* The attention branch with QK-norm and RoPE, one sequence at a time, so that all of it stays in the cache.
 *
 * Backward computes the same logits and the same softmax again, bit for bit. So unlike a kernel that keeps only
 * the log-sum-exp, it stays exact however large the logits grow.
 */
#include "linear.h"
#include "norm.h"

typedef struct {
    Linear qkv, out;        /* without weights, x is the queries, keys and values, and y the heads' output */
    const float *gains[2];  /* of the LayerNorms on the queries and on the keys, or null */
    const float *rotation;
    const uint8_t *allowed;
    long length, width, causal; /* the width is a head's */
    float scale, eps;
    long padded;   /* the length in whole tiles */
    float *logits; /* where the probes want a copy of them, or null */
} Attention;

/* A `direction` of -1 turns back, which is the rotation's gradient. */
INLINE void rotate(const Attention *a, long token, const float *x, float *y, float direction) {
    ints odd = (lane_numbers() & 1) == 1;
    floats signs = where(odd, all(direction), all(-direction));
    EACH_VECTOR(i, a->width) {
        floats pairs = AT(x + i);
        if (a->rotation) {
            floats r = AT(a->rotation + token * a->qkv.out + i);
            floats cosines = where(odd, swapped(r, 1), r), sines = where(odd, r, swapped(r, 1));
            pairs = pairs * cosines + swapped(pairs, 1) * (sines * signs);
        }
        AT(y + i) = pairs;
    }
}

INLINE void copy_rows(long rows, long width, const float *x, long x_row, float *y, long y_row) {
    for (long r = 0; r < rows; r++) EACH_VECTOR(i, width) AT(y + r * y_row + i) = AT(x + r * x_row + i);
}

/* Turns the logits of the queries from `first` on, [TILE, keys], into attention weights. */
static void softmax(const Attention a, const uint8_t *allowed, long first, long keys, float *logits) {
    floats each[TILE];
    for (long r = 0; r < TILE; r++) {
        float *row = logits + r * a.padded;
        int32_t query = first + r, seen = a.causal ? query + 1 : a.length;
        for (long j = 0; allowed && query < a.length && j < seen; j++)
            if (!allowed[query * a.length + j]) row[j] = -INFINITY;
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

/* One head of one sequence. The pointers are at the head's first column. Each result is left out if it is null. */
static void attend(const Attention a, const uint8_t *allowed, const float *qkv, float *mixed, const float *d_mixed,
                   float *d_qkv, float *d_gains, float *scratch) {
    long width = a.width, padded = a.padded, size = padded * width, all_heads = a.out.in, stride = a.qkv.out;
    /* The rows past the sequence's end stay zero in q, k, v and d_o. */
    float *q = take(&scratch, 3 * size), *k = q + size, *v = k + size, *dq = take(&scratch, 3 * size);
    float *dk = dq + size, *dv = dk + size, *o = take(&scratch, size), *d_o = take(&scratch, size);
    float *k_turned = take(&scratch, size), *v_turned = take(&scratch, size);
    float *weights = take(&scratch, TILE * padded), *d_logits = scratch;

    for (int part = 0; part < 2; part++) {
        const float *x = qkv + part * all_heads;
        float *y = q + part * size;
        for (long t = 0; a.gains[part] && t < a.length; t++)
            normalise(x + t * stride, a.gains[part], NULL, y + t * width, width, 1, a.eps);
        for (long t = 0; t < a.length; t++) rotate(&a, t, a.gains[part] ? y + t * width : x + t * stride, y + t * width, 1);
    }
    copy_rows(a.length, width, qkv + 2 * all_heads, stride, v, width);
    transpose(k, padded, width, k_turned, padded);
    if (d_qkv) {
        transpose(v, padded, width, v_turned, padded);
        copy_rows(a.length, width, d_mixed, all_heads, d_o, width);
        memset(dk, 0, 2 * size * sizeof(float));
    }

    for (long first = 0; first < a.length; first += TILE) {
        long keys = a.causal ? first + TILE : padded, at = first * width;
        product(TILE, keys, width, ROWS(q + at, width), ROWS(k_turned, padded), NOTHING, weights, padded);
        softmax(a, allowed, first, keys, weights);
        if (mixed) product(TILE, width, keys, ROWS(weights, padded), ROWS(v, width), NOTHING, o + at, width);
        if (!d_qkv) continue;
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

    if (mixed) copy_rows(a.length, width, o, width, mixed, all_heads);
    if (!d_qkv) return;
    copy_rows(a.length, width, dv, width, d_qkv + 2 * all_heads, stride);
    for (int part = 0; part < 2; part++) {
        float *d = d_qkv + part * all_heads;
        for (long t = 0; t < a.length; t++) rotate(&a, t, dq + part * size + t * width, d + t * stride, -1);
        for (long t = 0; a.gains[part] && t < a.length; t++)
            normalise_backward(qkv + part * all_heads + t * stride, a.gains[part], d + t * stride, d + t * stride,
                               d_gains + part * width, width, 1, a.eps);
    }
}

static void attend_all(const Attention *a, long sequence, const float *qkv, float *mixed, const float *d_mixed,
                       float *d_qkv, float *d_gains, float *scratch) {
    const uint8_t *allowed = a->allowed ? a->allowed + sequence * a->length * a->length : NULL;
    Attention head = *a;
    for (long at = 0; at < a->out.in; at += a->width) {
        if (a->logits) head.logits = a->logits + (sequence * a->out.in + at) / a->width * a->length * a->length;
        attend(head, allowed, qkv + at, mixed ? mixed + at : NULL, d_qkv ? d_mixed + at : NULL,
               d_qkv ? d_qkv + at : NULL, d_gains, scratch);
    }
}

static void heads_alone(const Pass *pass, const void *job, long first, long last, float *scratch, float *gradients) {
    const Attention *a = job;
    for (long sequence = first; sequence < last; sequence++) {
        long at = sequence * a->length * a->out.in;
        if (!pass->dy) attend_all(a, sequence, pass->x + 3 * at, pass->y + at, NULL, NULL, NULL, scratch);
        else attend_all(a, sequence, pass->x + 3 * at, NULL, pass->dy + at, pass->dx + 3 * at, gradients, scratch);
    }
}

static void whole_branch(const Pass *pass, const void *job, long first, long last, float *scratch, float *gradients) {
    const Attention *a = job;
    Linear to_qkv = prepared(a->qkv, 0, &scratch, NULL), in = pass->dy ? prepared(a->qkv, 1, &scratch, &gradients) : to_qkv;
    Linear out = prepared(a->out, pass->dy != NULL, &scratch, &gradients);
    long rows = a->length, width = in.in, size = rows * width;
    float *qkv = take(&scratch, 3 * size), *d_qkv = take(&scratch, 3 * size);
    float *mixed = take(&scratch, size), *d_mixed = take(&scratch, size);
    for (long sequence = first; sequence < last; sequence++) {
        long at = sequence * size;
        /* In backward too: keeping them would take 40% more memory, and save a few percent of the time. */
        linear(to_qkv, rows, ROWS(pass->x + at, width), qkv, in.out);
        if (!pass->dy) {
            attend_all(a, sequence, qkv, mixed, NULL, NULL, NULL, scratch);
            linear(out, rows, ROWS(mixed, width), pass->y + at, width);
            continue;
        }
        input_gradient(out, rows, ROWS(pass->dy + at, width), d_mixed, width);
        attend_all(a, sequence, qkv, mixed, d_mixed, d_qkv, gradients, scratch);
        add_parameter_gradients(out, rows, ROWS(mixed, width), ROWS(pass->dy + at, width));
        input_gradient(in, rows, ROWS(d_qkv, in.out), pass->dx + at, width);
        add_parameter_gradients(in, rows, ROWS(pass->x + at, width), ROWS(d_qkv, in.out));
    }
}

/* The parameters are the weight and bias of each projection, and QK-norm's two gains. A head's width is a multiple of TILE. */
int attention(const Pass *pass, const Settings *s) {
    const float *const *p = pass->parameters;
    Attention a = {{p[0], p[1], s->width, 3 * s->width}, {p[2], p[3], s->width, s->width}, {p[4], p[5]},
                   s->rotation, s->allowed, s->length, s->width / s->heads, s->causal, s->logit_scale, s->qk_eps,
                   (s->length + TILE - 1) / TILE * TILE, s->logits};
    long scratch = a.padded * (10 * a.width + 2 * TILE);
    if (p[0]) scratch += 2 * linear_scratch(a.qkv) + linear_scratch(a.out) + 8 * s->length * s->width;
    return share(pass, ATTENTION_PARAMETERS, p[0] ? whole_branch : heads_alone, &a, s->batch, scratch);
}
