/* Muon's iteration on a stack of matrices, [batch, length, width], one at a time so that it stays in the cache. */
#include "linear.h"

#define ITERATIONS 5
static const float A = 3.4445f, B = -4.7750f, C = 2.0315f;

/* With the matrix x turned tall, and g = x'x, each iteration makes it x (A + B g + C g g). */
static void work(const Pass *pass, const void *job, long first, long last, float *scratch, float *gradients) {
    const Settings *s = job;
    int wide = s->length < s->width;
    long rows = wide ? s->width : s->length, n = wide ? s->length : s->width, size = rows * n;
    float *turns = take(&scratch, 2 * size), *gram = take(&scratch, n * n), *factor = scratch;
    for (long matrix = first; matrix < last; matrix++) {
        const float *x = pass->x + matrix * size;
        if (wide) transpose(x, n, rows, turns + size, n), x = turns + size;
        for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            product(n, n, rows, TRANSPOSED(x, n), ROWS(x, n), NOTHING, gram, n);
            product(n, n, n, ROWS(gram, n), ROWS(gram, n), NOTHING, factor, n);
            EACH_VECTOR(i, n * n) AT(factor + i) = B * AT(gram + i) + C * AT(factor + i);
            for (long i = 0; i < n; i++) factor[i * n + i] += A;
            float *next = turns + iteration % 2 * size;
            product(rows, n, n, ROWS(x, n), ROWS(factor, n), NOTHING, next, n);
            x = next;
        }
        if (wide) transpose(x, rows, n, pass->y + matrix * size, rows);
        else memcpy(pass->y + matrix * size, x, size * sizeof(float));
    }
}

int newton_schulz(const Pass *pass, const Settings *s) {
    return share(pass, 0, work, s, s->batch, 4 * s->length * s->width);
}
