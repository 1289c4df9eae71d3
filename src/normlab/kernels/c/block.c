/* A whole Pre-LN or Post-LN block, made of the other kernels.
 *
 * The parameters are those of the first norm, attention, the second norm and the feed-forward branch. `kept` holds
 * each sub-layer's sum, except for Pre-LN's last, which is y, and then the hidden layer. Backward computes the
 * norms' outputs again, which is as fast as reading them from memory.
 */
#include <stdlib.h>

#include "pass.h"

/* One part of the block, whose parameters start at `first`. With `dy` it runs backward, and `result` is dx. */
static int run(Kernel *kernel, const Pass *pass, const Settings *s, int first, const float *x, float *kept,
               const float *dy, float *result) {
    Pass part = {pass->threads, x, kept, result, dy, result, pass->parameters + first, pass->gradients + first,
                 pass->sizes + first};
    return kernel(&part, s);
}

static void add(long count, float a, const float *x, float b, const float *y, float *sum) {
    EACH_VECTOR(i, count) AT(sum + i) = a * AT(x + i) + b * AT(y + i);
}

static const float *scaled(long count, float factor, const float *x, float *place) {
    if (factor == 1) return x;
    EACH_VECTOR(i, count) AT(place + i) = factor * AT(x + i);
    return place;
}

/* In double precision, where no square of a float overflows or vanishes. The count is a multiple of 16. */
static double sum_of_squares(long count, const float *x) {
    double sums[16] = {0}, sum = 0;
    for (long i = 0; i < count; i += 16)
#pragma GCC unroll 16
        for (int lane = 0; lane < 16; lane++) sums[lane] += (double)x[i + lane] * x[i + lane];
    for (int lane = 0; lane < 16; lane++) sum += sums[lane];
    return sum;
}

int block(const Pass *pass, const Settings *s) {
    long count = s->batch * s->length * s->width;
    float *spare = aligned_alloc(64, 4 * count * sizeof(float)), *normed = spare + count;
    if (!spare) return 1;
    Kernel *branches[2] = {attention, ffn};
    int norms[2] = {0, NORM_PARAMETERS + ATTENTION_PARAMETERS}, failed = 0;
    float *sums[2] = {pass->kept, s->post ? pass->kept + count : pass->y};
    float *hidden = pass->kept + (1 + s->post) * count;

    for (int i = 0; !pass->dy && i < 2; i++) {
        const float *stream = i == 0 ? pass->x : s->post ? normed : sums[0];
        if (!s->post) failed |= run(norm, pass, s, norms[i], stream, NULL, NULL, normed);
        failed |= run(branches[i], pass, s, norms[i] + NORM_PARAMETERS, s->post ? stream : normed, hidden, NULL, spare);
        add(count, s->skip_scale, stream, s->branch_scale, spare, sums[i]);
        if (s->inner_squares) {
            double skip = sum_of_squares(count, stream);
            s->inner_squares[i] = s->post ? sum_of_squares(count, sums[i]) : skip;
            s->inner_squares[2 + i] = skip * s->skip_scale * s->skip_scale;
            s->inner_squares[4 + i] = sum_of_squares(count, spare) * s->branch_scale * s->branch_scale;
        }
        if (s->post) failed |= run(norm, pass, s, norms[i], sums[i], NULL, NULL, i == 0 ? normed : pass->y);
    }

    for (int i = 1; pass->dy && i >= 0; i--) {
        const float *d_sum = i == 1 ? pass->dy : pass->dx, *stream = i == 0 ? pass->x : sums[0];
        float *d_input = spare + 2 * count;
        if (s->post) {
            failed |= run(norm, pass, s, norms[i], sums[i], NULL, d_sum, spare + 3 * count);
            d_sum = spare + 3 * count;
        }
        /* Post-LN's attention reads x itself, and its second branch the first norm's output. */
        int is_normed = !s->post || i == 1;
        if (is_normed) failed |= run(norm, pass, s, s->post ? 0 : norms[i], stream, NULL, NULL, normed);
        failed |= run(branches[i], pass, s, norms[i] + NORM_PARAMETERS, is_normed ? normed : stream, hidden,
                      scaled(count, s->branch_scale, d_sum, spare), d_input);
        if (!s->post) failed |= run(norm, pass, s, norms[i], stream, NULL, d_input, d_input);
        add(count, s->skip_scale, d_sum, 1, d_input, pass->dx);
    }
    /* For the probes, while the stream is still in the cache. */
    s->squares[!pass->dy] = sum_of_squares(count, pass->dy ? pass->dy : pass->y);
    free(spare);
    return failed;
}
