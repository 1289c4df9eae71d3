/* How a kernel shares its work between threads. */
#pragma once
#include "vectors.h"

/* Does the items from `first` up to `last`. `scratch` is the thread's own, and holds anything at first. */
typedef void Work(const void *job, long first, long last, float *scratch);
/* Takes one thread's results from its scratch. */
typedef void Gather(const void *job, long first, float *scratch);

/* Returns 1 if it could not get its working memory, as every kernel does. `gather` may be null. */
int share(long threads, long items, long scratch_count, Work *work, Gather *gather, const void *job);

/* The next `count` floats of a thread's memory. */
INLINE float *take(float **memory, long count) { return (*memory += count) - count; }

/* Matrices [count, rows, columns], and the place for a kernel's results. */
typedef struct {
    const float *x;
    float *y;
    long count, rows, columns;
} Matrices;
