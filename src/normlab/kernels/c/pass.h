/* What every kernel is given, and how its work is shared between threads. library.py mirrors both structures. */
#pragma once
#include "vectors.h"

/* Each kernel reads the fields that concern it. */
typedef struct {
    long batch, length, width;
    long centred;                 /* LayerNorm, not RMSNorm */
    long heads, causal;
    long inner, activation;       /* of the feed-forward branch */
    long post;                    /* the norms come after the sums */
    float norm_eps, qk_eps, logit_scale, skip_scale, branch_scale;
    const float *rotation;        /* cosines and sines, [length, 3, heads, d_h / 2, 2], or null */
    const uint8_t *allowed;       /* [batch, length, length], or null */
    double *squares;              /* where a block leaves the sums of the squares of dy and of y */
    /* A forward pass for the probes also fills these two, which are null otherwise. */
    double *inner_squares;        /* of the norm's input, the skip and the branch, [3, sub-layers] */
    float *logits;                /* [batch, heads, length, length], and -inf where a key is hidden */
} Settings;

/* Forward, a kernel reads x and writes y and `kept`. Backward, when there is a gradient dy, it reads x and `kept`,
 * writes dx and adds to `gradients`. A parameter that the model lacks is null, and has the size 0. */
typedef struct {
    long threads;
    const float *x;
    float *kept, *y;
    const float *dy;
    float *dx;
    const float *const *parameters;
    float *const *gradients;
    const long *sizes;
} Pass;

/* Each returns 1 if it could not get its working memory. */
typedef int Kernel(const Pass *pass, const Settings *settings);
Kernel norm, attention, ffn, block, newton_schulz, spectral;
enum { NORM_PARAMETERS = 2, ATTENTION_PARAMETERS = 6, FFN_PARAMETERS = 4 };

/* Does the items from `first` up to `last`. `scratch` and `gradients` are the thread's own, and start as zeros;
 * the parameters' gradients lie one after another. */
typedef void Work(const Pass *pass, const void *job, long first, long last, float *scratch, float *gradients);
int share(const Pass *pass, int parameters, Work *work, const void *job, long items, long scratch_count);

/* The next `count` floats of a thread's memory. */
INLINE float *take(float **memory, long count) { return (*memory += count) - count; }
