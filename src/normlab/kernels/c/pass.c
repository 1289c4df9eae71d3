#include "pass.h"

#include <stdlib.h>

/* The threads' results are gathered in a fixed order, so a run repeats bit for bit. */
int share(long threads, long items, long scratch_count, Work *work, Gather *gather, const void *job) {
    if (items == 0) return 0;
    if (threads > items) threads = items;
    long each = (scratch_count + 16) / 16 * 16;
    float *memory = aligned_alloc(64, threads * each * sizeof(float));
    if (!memory) return 1;
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (long thread = 0; thread < threads; thread++)
        work(job, items * thread / threads, items * (thread + 1) / threads, memory + thread * each);
    for (long thread = 0; gather && thread < threads; thread++) gather(job, items * thread / threads, memory + thread * each);
    free(memory);
    return 0;
}
