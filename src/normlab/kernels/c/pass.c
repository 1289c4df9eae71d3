#include "pass.h"

#include <pthread.h>
#include <stdlib.h>

/* Two half-batches may add to one gradient at the same time. */
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

/* The threads' gradients are added in a fixed order, so a run repeats bit for bit. */
int share(const Pass *pass, int parameters, Work *work, const void *job, long items, long scratch_count) {
    long threads = items == 0 ? 1 : pass->threads < items ? pass->threads : items, count = 0;
    for (int p = 0; pass->dy && p < parameters; p++) count += pass->sizes[p];
    long each = (scratch_count + count + 16) / 16 * 16;
    float *memory = aligned_alloc(64, threads * each * sizeof(float));
    if (!memory) return 1;
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (long thread = 0; thread < threads; thread++) {
        float *own = memset(memory + thread * each, 0, each * sizeof(float));
        work(pass, job, items * thread / threads, items * (thread + 1) / threads, own, own + scratch_count);
    }
    float *sums = memory + scratch_count;
    for (long thread = 1; thread < threads; thread++) EACH_VECTOR(i, count) AT(sums + i) += AT(sums + thread * each + i);
    pthread_mutex_lock(&adding);
    for (int p = 0; pass->dy && p < parameters; sums += pass->sizes[p++])
        EACH_VECTOR(i, pass->sizes[p]) AT(pass->gradients[p] + i) += AT(sums + i);
    pthread_mutex_unlock(&adding);
    free(memory);
    return 0;
}
