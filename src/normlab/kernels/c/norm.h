/* LayerNorm and RMSNorm of one row, whose width is a multiple of LANES. */
#include "vectors.h"

/* The mean of a row, or 0 if it is not `centred`, and one over its root mean square about that. */
INLINE void moments(const float *x, long width, int centred, float eps, floats *mean, floats *scale) {
    floats sum = {0}, squares = {0};
    if (centred) EACH_VECTOR(i, width) sum += AT(x + i);
    *mean = total(sum) * (1.0f / width);
    EACH_VECTOR(i, width) squares += (AT(x + i) - *mean) * (AT(x + i) - *mean);
    *scale = all(1 / sqrtf(total(squares)[0] * (1.0f / width) + eps));
}

/* LayerNorm of one row if `centred`, else RMSNorm. `bias` may be null. */
INLINE void normalise(const float *x, const float *gain, const float *bias, float *y, long width, int centred,
                      float eps) {
    floats mean, scale;
    moments(x, width, centred, eps, &mean, &scale);
    EACH_VECTOR(i, width) {
        floats scaled = (AT(x + i) - mean) * scale * AT(gain + i);
        if (bias) scaled += AT(bias + i);
        AT(y + i) = scaled;
    }
}

/* Writes dx, which may be dy, and adds to d_gain. */
INLINE void normalise_backward(const float *x, const float *gain, const float *dy, float *dx, float *d_gain,
                               long width, int centred, float eps) {
    floats mean, scale, shift = {0}, along = {0};
    moments(x, width, centred, eps, &mean, &scale);
    EACH_VECTOR(i, width) {
        floats unit = (AT(x + i) - mean) * scale, d_unit = AT(dy + i) * AT(gain + i);
        AT(d_gain + i) += AT(dy + i) * unit;
        shift += d_unit;
        along += d_unit * unit;
    }
    shift = total(shift) * (centred ? 1.0f / width : 0);
    along = total(along) * (1.0f / width);
    EACH_VECTOR(i, width)
        AT(dx + i) = (AT(dy + i) * AT(gain + i) - shift - (AT(x + i) - mean) * scale * along) * scale;
}
