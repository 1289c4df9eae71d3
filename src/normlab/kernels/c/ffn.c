/* The feed-forward branch, a few rows at a time, so that the hidden layer stays in the cache. */
#include "linear.h"

#define BLOCK 64
enum { RELU, RELU2, SWIGLU };

typedef struct {
    Linear up, down;
    long activation;
} FeedForward;

INLINE floats sigmoid(floats x) {
    floats small = exp_of_negative(where(x > 0, -x, x));
    return where(x > 0, all(1), small) / (1 + small);
}

/* One row. With `d_hidden`, also turns the gradient in its first `width` places into that of `hidden`. */
INLINE void activate(long activation, long width, const float *hidden, float *active, float *d_hidden) {
    if (activation == SWIGLU) EACH_VECTOR(i, width) {
        floats value = AT(hidden + i), gate = AT(hidden + width + i), open = sigmoid(gate);
        AT(active + i) = value * (gate * open);
        if (!d_hidden) continue;
        AT(d_hidden + width + i) = AT(d_hidden + i) * value * (open * (1 + gate * (1 - open)));
        AT(d_hidden + i) *= gate * open;
    }
    else EACH_VECTOR(i, width) {
        ints off = AT(hidden + i) <= 0;
        floats relu = where(off, all(0), AT(hidden + i));
        AT(active + i) = activation == RELU ? relu : relu * relu;
        if (d_hidden) AT(d_hidden + i) = where(off, all(0), AT(d_hidden + i) * (activation == RELU ? all(1) : 2 * relu));
    }
}

static void work(const Pass *pass, const void *job, long first, long last, float *scratch, float *gradients) {
    const FeedForward *ffn = job;
    Linear up = prepared(ffn->up, pass->dy != NULL, &scratch, &gradients);
    Linear down = prepared(ffn->down, pass->dy != NULL, &scratch, &gradients);
    long width = up.in, stride = padded_row(up.out);
    float *active = take(&scratch, BLOCK * stride), *d_hidden = scratch;
    for (long row = first; row < last; row += BLOCK) {
        long rows = last - row < BLOCK ? last - row : BLOCK, at = row * width;
        float *hidden = pass->kept + row * up.out;
        if (!pass->dy) {
            linear(up, rows, ROWS(pass->x + at, width), hidden, up.out);
            for (long r = 0; r < rows; r++)
                activate(ffn->activation, down.in, hidden + r * up.out, active + r * stride, NULL);
            linear(down, rows, ROWS(active, stride), pass->y + at, width);
            continue;
        }
        input_gradient(down, rows, ROWS(pass->dy + at, width), d_hidden, stride);
        for (long r = 0; r < rows; r++)
            activate(ffn->activation, down.in, hidden + r * up.out, active + r * stride, d_hidden + r * stride);
        add_parameter_gradients(down, rows, ROWS(active, stride), ROWS(pass->dy + at, width));
        input_gradient(up, rows, ROWS(d_hidden, stride), pass->dx + at, width);
        add_parameter_gradients(up, rows, ROWS(pass->x + at, width), ROWS(d_hidden, stride));
    }
}

/* The parameters are the weight and bias of each layer, and `kept` is the hidden layer before its activation. */
int ffn(const Pass *pass, const Settings *s) {
    const float *const *p = pass->parameters;
    FeedForward job = {{p[0], p[1], s->width, s->activation == SWIGLU ? 2 * s->inner : s->inner},
                       {p[2], p[3], s->inner, s->width}, s->activation};
    long scratch = linear_scratch(job.up) + linear_scratch(job.down) + 2 * BLOCK * padded_row(job.up.out);
    return share(pass, FFN_PARAMETERS, work, &job, s->batch * s->length, scratch);
}
