/* The largest singular value of each matrix of a stack, by probe/spectral.py's method. */
#include "linear.h"

#define SQUARINGS 12
static const float TINY = 1e-30f, RANK_ONE = 1 - 1e-6f;

/* Returns the trace that the matrix had. */
static float to_unit_trace(long n, float *x) {
    float trace = 0;
    for (long i = 0; i < n; i++) trace += x[i * n + i];
    float factor = 1 / fmaxf(trace, TINY);
    EACH_VECTOR(i, n * n) AT(x + i) *= factor;
    return trace;
}

static void work(const void *job, long first, long last, float *scratch) {
    const Matrices *s = job;
    int wide = s->rows < s->columns;
    long rows = wide ? s->columns : s->rows, n = wide ? s->rows : s->columns, size = rows * n;
    float *tall = take(&scratch, size), *gram = take(&scratch, n * n), *turns = scratch;
    for (long matrix = first; matrix < last; matrix++) {
        const float *x = s->x + matrix * size, *power = gram;
        if (wide) transpose(x, n, rows, tall, n), x = tall;
        floats top = all(TINY), mean = {0};
        EACH_VECTOR(i, size) top = larger(top, larger(AT(x + i), -AT(x + i)));
        top = largest(top);
        EACH_VECTOR(i, size) AT(tall + i) = AT(x + i) / top;
        product(n, n, rows, TRANSPOSED(tall, n), ROWS(tall, n), NOTHING, gram, n);
        float trace = to_unit_trace(n, gram);
        for (int squaring = 0; squaring < SQUARINGS; squaring++) {
            float *next = turns + squaring % 2 * n * n;
            product(n, n, n, ROWS(power, n), ROWS(power, n), NOTHING, next, n);
            power = next;
            /* Only a matrix with one eigenvalue left keeps a trace of 1 when it is squared. */
            if (to_unit_trace(n, next) > RANK_ONE) break;
        }
        EACH_VECTOR(i, n * n) mean += AT(gram + i) * AT(power + i);
        s->y[matrix] = top[0] * sqrtf(trace * total(mean)[0]);
    }
}

int spectral(long threads, const Matrices *s) {
    return share(threads, s->count, 4 * s->rows * s->columns, work, NULL, s);
}
