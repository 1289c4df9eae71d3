/* Muon's iteration on a stack of matrices, one at a time so that it stays in the cache. */
#include "linear.h"

#define ITERATIONS 5
static const float A = 3.4445f, B = -4.7750f, C = 2.0315f;

/* With the matrix x turned tall, and g = x'x, each iteration makes it x (A + B g + C g g). */
static void work(const void *job, long first, long last, float *scratch) {
    const Matrices *s = job;
    int wide = s->rows < s->columns;
    long rows = wide ? s->columns : s->rows, n = wide ? s->rows : s->columns, size = rows * n;
    float *turns = take(&scratch, 2 * size), *gram = take(&scratch, n * n), *factor = scratch;
    for (long matrix = first; matrix < last; matrix++) {
        const float *x = s->x + matrix * size;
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
        if (wide) transpose(x, rows, n, s->y + matrix * size, rows);
        else memcpy(s->y + matrix * size, x, size * sizeof(float));
    }
}

int newton_schulz(long threads, const Matrices *s) {
    return share(threads, s->count, 4 * s->rows * s->columns, work, NULL, s);
}
