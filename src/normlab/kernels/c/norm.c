/* LayerNorm and RMSNorm of each token. The parameters are the gain and the bias. */
#include "norm.h"

#include "pass.h"

static void work(const Pass *pass, const void *job, long first, long last, float *scratch, float *gradients) {
    const Settings s = *(const Settings *)job;
    const float *gain = pass->parameters[0], *bias = pass->parameters[1], *x = pass->x, *dy = pass->dy;
    float *result = dy ? pass->dx : pass->y;
    for (long at = first * s.width; at < last * s.width; at += s.width) {
        if (!dy) {
            normalise(x + at, gain, bias, result + at, s.width, s.centred, s.norm_eps);
            continue;
        }
        if (bias) EACH_VECTOR(i, s.width) AT(gradients + s.width + i) += AT(dy + at + i);
        normalise_backward(x + at, gain, dy + at, result + at, gradients, s.width, s.centred, s.norm_eps);
    }
}

int norm(const Pass *pass, const Settings *s) { return share(pass, NORM_PARAMETERS, work, s, s->batch * s->length, 0); }
