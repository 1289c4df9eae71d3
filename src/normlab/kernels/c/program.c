/* Runs a program of steps on a few tokens at a time, so that all that lies between the steps stays in the cache.
 *
 * Backward first computes again the values that it needs and that were not kept, and then goes through the steps
 * from the last to the first.
 */
#include "attention.h"
#include "rowwise.h"

#define FEW_TOKENS 32

/* One call. program.py mirrors it. */
typedef struct {
    const Step *steps;
    long count, batch, length, backward;
    float *const *tensors;   /* by their number; an output's is null in backward */
    float *const *gradients; /* an output's is read, that of tokens is written, and a parameter's, if any, added to */
    float *kept;             /* null if no backward pass follows */
    const float *rotation;   /* [length, rotation_row] */
    long rotation_row;
    const uint8_t *allowed; /* [batch, length, length], or null */
    float *logits;          /* [batch, heads, length, length] for the probes, or null */
    double *squares;        /* null, or the sums of the squares of the first output's gradient and of that output */
} Call;

/* What a thread holds of a step. */
typedef struct {
    Value value;
    float *turned; /* a matrix, transposed for forward */
} Place;

typedef struct {
    const Call *call;
    Place *places;
    int is_first;
    float *for_heads;
    double *squares;
    long first, rows; /* the tokens at hand */
} Thread;

INLINE long sequences_at_once(const Call *call) { return call->length < FEW_TOKENS ? FEW_TOKENS / call->length : 1; }
INLINE long whole_tiles(long length) { return (length + TILE - 1) / TILE * TILE; }
INLINE int is_kept(const Call *call, Step s) { return call->kept && s.kept >= 0; }

/* Shares out a thread's memory, and returns its end. It touches none of it. */
static float *lay_out(Thread *thread, float *memory) {
    const Call *call = thread->call;
    long rows = sequences_at_once(call) * call->length, for_heads = 0;
    thread->squares = (double *)take(&memory, TILE);
    for (long n = 0; n < call->count; n++) {
        Step s = call->steps[n];
        Place *place = thread->places + n;
        long row = s.kind == VECTOR ? 0 : padded_row(s.width), size = s.kind == VECTOR ? s.width : rows * row;
        if (s.kind == MATRIX) place->turned = take(&memory, s.width * padded_row(s.group)), size = s.group * row;
        if (s.kind == TOKENS || s.kind == OUTPUT || s.kind == COLUMNS) size = 0;
        if (s.kind == HEADS && head_scratch(whole_tiles(call->length), s.group) > for_heads)
            for_heads = head_scratch(whole_tiles(call->length), s.group);
        place->value = (Value){take(&memory, is_kept(call, s) ? 0 : size), NULL, row, row};
        place->value.d = take(&memory, call->backward ? size : 0);
        /* A narrow matrix needs no copy, and the first thread adds to its gradient itself. */
        if (s.kind == MATRIX && row == s.width) {
            place->value.at = call->tensors[s.number];
            if (thread->is_first && call->gradients[s.number]) place->value.d = call->gradients[s.number];
        }
    }
    thread->for_heads = take(&memory, for_heads);
    return memory;
}

/* Gives the thread its copies of the parameters, and zeros for their gradients. */
static void prepare(const Thread *thread) {
    const Call *call = thread->call;
    *thread->squares = 0;
    for (long n = 0; n < call->count; n++) {
        Step s = call->steps[n];
        Value x = thread->places[n].value;
        if (s.kind == VECTOR) {
            const float *vector = call->tensors[s.number];
            EACH_VECTOR(i, s.width) AT(x.at + i) = s.group == 1 ? all(*vector) : (floats)AT(vector + i % s.group);
            if (call->backward) memset(x.d, 0, s.width * sizeof(float));
        } else if (s.kind == MATRIX) {
            const float *matrix = call->tensors[s.number];
            if (!call->backward || s.again)
                transpose(matrix, s.group, s.width, thread->places[n].turned, padded_row(s.group));
            if (!call->backward) continue;
            if (x.at != matrix) EACH_ENTRY(out, s.group, i, s.width) VALUE(x, out, i) = AT(matrix + out * s.width + i);
            if (x.d != call->gradients[s.number]) EACH_ENTRY(out, s.group, i, s.width) GRADIENT(x, out, i) = all(0);
        }
    }
}

/* Points the steps that live in a tensor, or in another step, at the tokens at hand. */
static void point(const Thread *thread) {
    const Call *call = thread->call;
    for (long n = 0; n < call->count; n++) {
        Step s = call->steps[n];
        Value *x = &thread->places[n].value;
        if (s.kind == TOKENS || s.kind == OUTPUT)
            *x = from((Value){call->tensors[s.number], call->gradients[s.number], s.width, s.width}, thread->first, 0);
        else if (s.kind == COLUMNS) *x = from(thread->places[s.a].value, 0, s.number);
        else if (is_kept(call, s))
            x->at = call->kept + s.kept * call->batch * call->length + thread->first * (x->row = s.width);
        x->is_fresh = s.kind != VECTOR && s.kind != MATRIX;
    }
}

/* A step's value. In backward, the caller must then add to all of its gradient. */
static Value operand(const Thread *thread, long n, int backward) {
    if (n < 0) return (Value){0};
    Step s = thread->call->steps[n];
    Value *x = &thread->places[n].value;
    if (backward && x->is_fresh && s.kind == COLUMNS) {
        Step source = thread->call->steps[s.a];
        Value whole = operand(thread, s.a, backward);
        x->is_fresh = source.in_parts && source.kind != COLUMNS;
        if (whole.is_fresh && !x->is_fresh) EACH_ENTRY(t, thread->rows, i, source.width) GRADIENT(whole, t, i) = all(0);
    }
    Value found = *x;
    if (backward) x->is_fresh = 0;
    return found;
}

static void linear(const Thread *thread, const Step s, Value all_x, Value matrix, Value bias, Value y, int backward) {
    long in = thread->call->steps[s.a].width, out = s.width;
    for (long first = 0; first < thread->rows; first += FEW_TOKENS) {
        long rows = thread->rows - first < FEW_TOKENS ? thread->rows - first : FEW_TOKENS;
        Value x = from(all_x, first, 0), part = from(y, first, 0);
        if (!backward) {
            Matrix turned = ROWS(thread->places[s.b].turned, padded_row(out));
            product(rows, out, in, ROWS(x.at, x.row), turned, ROWS(bias.at, 0), part.at, part.row);
            continue;
        }
        product(rows, in, out, ROWS(part.d, part.d_row), ROWS(matrix.at, matrix.row), ROWS(x.is_fresh ? NULL : x.d, x.d_row),
                x.d, x.d_row);
        product(out, in, rows, TRANSPOSED(part.d, part.d_row), ROWS(x.at, x.row), ROWS(matrix.d, matrix.d_row),
                matrix.d, matrix.d_row);
        if (bias.at) EACH_ENTRY(t, rows, i, out) AT(bias.d + i) += GRADIENT(part, t, i);
    }
}

static void heads(const Thread *thread, const Step s, Value q, Value k, Value v, Value y, int backward) {
    const Call *call = thread->call;
    long length = call->length, square = length * length;
    Head head = {s.q ? call->rotation : NULL, call->rotation_row, NULL, length, s.group, s.number, whole_tiles(length), s.p};
    for (long t = 0; t < thread->rows; t += length)
        for (long at = 0; at < s.width; at += s.group) {
            long sequence = (thread->first + t) / length;
            if (call->allowed) head.allowed = call->allowed + sequence * square;
            if (call->logits) head.logits = call->logits + (sequence * s.width + at) / s.group * square;
            attend(head, from(q, t, at), from(k, t, at), from(v, t, at), from(y, t, at), backward, thread->for_heads);
        }
}

/* In double precision, where no square of a float overflows or vanishes. The count is a multiple of 16. */
static double sum_of_squares(long count, const float *x) {
    double sums[16] = {0}, found = 0;
    for (long i = 0; i < count; i += 16)
#pragma GCC unroll 16
        for (int lane = 0; lane < 16; lane++) sums[lane] += (double)x[i + lane] * x[i + lane];
    for (int lane = 0; lane < 16; lane++) found += sums[lane];
    return found;
}

static void take_step(const Thread *thread, long n, int backward) {
    const Call *call = thread->call;
    const Step s = call->steps[n];
    const Value y = thread->places[n].value;
    const long rows = thread->rows;
    if (s.kind <= MATRIX || s.kind == COLUMNS) return;
    Value a = operand(thread, s.a, backward), b = operand(thread, s.b, backward), c = operand(thread, s.c, backward);
    switch (s.kind) {
    case OUTPUT:
        if (backward) EACH_ENTRY(t, rows, i, s.width) add_gradient(a, t, i, GRADIENT(y, t, i));
        else EACH_ENTRY(t, rows, i, s.width) VALUE(y, t, i) = VALUE(a, t, i);
        if (call->squares && s.group) *thread->squares += sum_of_squares(rows * s.width, backward ? y.d : y.at);
        break;
    case ROTATE:
        for (long t = 0; t < rows; t++) {
            const float *rotation = call->rotation + t % call->length * call->rotation_row;
            if (backward) EACH_VECTOR(i, s.width) add_gradient(a, t, i, turned(GRADIENT(y, t, i), rotation + i, -1));
            else EACH_VECTOR(i, s.width) VALUE(y, t, i) = turned(VALUE(a, t, i), rotation + i, 1);
        }
        break;
    case ADD: case MULTIPLY: case DIVIDE: case SWIGLU: operator(s, rows, a, b, y, backward); break;
    case REPEAT: repeat(s, rows, a, y, backward); break;
    case SUM: sum(s, rows, a, y, backward); break;
    case NORM: case UNIT: norm(s, rows, a, b, c, y, backward); break;
    case LINEAR: linear(thread, s, a, b, c, y, backward); break;
    case HEADS: heads(thread, s, a, b, c, y, backward); break;
    default: function(s, rows, a, y, backward);
    }
}

static void work(const void *job, long first, long last, float *scratch) {
    const Call *call = job;
    Place places[call->count];
    Thread thread = {call, places, first == 0};
    lay_out(&thread, scratch);
    prepare(&thread);
    for (long sequence = first, few = sequences_at_once(call); sequence < last; sequence += few) {
        thread.first = sequence * call->length;
        thread.rows = (last - sequence < few ? last - sequence : few) * call->length;
        point(&thread);
        for (long n = 0; n < call->count; n++)
            if (!call->backward || (call->steps[n].again && call->steps[n].kept < 0)) take_step(&thread, n, 0);
        for (long n = call->count - 1; call->backward && n >= 0; n--)
            if (call->steps[n].reached) take_step(&thread, n, 1);
    }
}

static void gather(const void *job, long first, float *scratch) {
    const Call *call = job;
    Place places[call->count];
    Thread thread = {call, places, first == 0};
    lay_out(&thread, scratch);
    if (call->squares) call->squares[!call->backward] += *thread.squares;
    for (long n = 0; call->backward && n < call->count; n++) {
        Step s = call->steps[n];
        Value x = places[n].value;
        float *gradient = (s.kind == VECTOR || s.kind == MATRIX) && s.reached ? call->gradients[s.number] : NULL;
        if (!gradient || gradient == x.d) continue;
        if (s.kind == MATRIX) EACH_ENTRY(out, s.group, i, s.width) AT(gradient + out * s.width + i) += GRADIENT(x, out, i);
        else if (s.group == 1) EACH_VECTOR(i, s.width) *gradient += total(AT(x.d + i))[0];
        else EACH_VECTOR(i, s.width) AT(gradient + i % s.group) += AT(x.d + i);
    }
}

int program(long threads, const Call *call) {
    Place places[call->count];
    float start;
    long scratch_count = ((uintptr_t)lay_out(&(Thread){call, places}, &start) - (uintptr_t)&start) / sizeof(float);
    if (call->squares) call->squares[!call->backward] = 0;
    return share(threads, call->batch, scratch_count, work, gather, call);
}
