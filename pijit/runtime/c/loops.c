/* Shares the iterations of a loop among threads (see pijit/codegen/threads).

   Threads take chunks of iterations in order, and size them by how long they take. A finished chunk
   is committed once all before it have been: what its iterations add to the loop's variables is
   folded in, one by one, and its log of overwritten bytes is dropped. Chunks that are never
   committed are undone from their logs. So memory and variables end as after the first so many
   iterations of a sequential run, however the work was cut, and the caller's own loop goes on. */
#include "pool.h"
#include "support.h"

#include <math.h>
#include <stdatomic.h>

/* Less work than this, in scalar operations, is over before a sleeping thread wakes. */
#define LEAST_WORK 200000
/* An iteration that cannot be stopped may have no more than this. */
#define MOST_UNPOLLED_WORK 1e9
#define CHUNK_NANOSECONDS 40000
#define MOST_ITERATIONS 8192
/* A round ends for a safepoint after this time, or after so many of its slowest chunks. */
#define ROUND_NANOSECONDS 40000000
#define CHUNKS_PER_ROUND 16
/* A `while` loop may be waiting for something that only a safepoint would show it. */
#define PATIENT_NANOSECONDS INT64_C(2000000000)
#define FIRST_LOG_BYTES (1 << 14)
#define MOST_LOG_BYTES (64 << 20)
#define MOST_PENDING_BYTES (128 << 20)

/* As `Fold` in pijit/ir/analysis/carried.py, and `Traits` in pijit/codegen/threads/plans.py. */
enum {
    LAST, ADD, MULTIPLY, ADD_FLOAT, MULTIPLY_FLOAT, ADD_INTEGER, LEAST, GREATEST, EITHER,
    LEAST_REAL, GREATEST_REAL
};
enum { HAS_SAFEPOINT = 1, IS_BOUNDED = 2, MAY_NOT_END = 4 };

typedef struct Chunk Chunk;
typedef void *(*Worker)(Call *, const Word *environment, int64_t from, int64_t to, Word *records,
                        Chunk *);

typedef struct {
    Worker worker;
    const Word *environment;
    const int64_t *folds;
    Word *variables;
    int64_t width, traits, count, first_grain, began, looked_at;
    Call *caller;
    _Atomic int64_t discarded; /* the first iteration that is no longer wanted */

    pthread_mutex_t mutex; /* guards the rest */
    int threads, is_closed, running;
    int64_t next, done, work, slowest, pending_bytes;
    Chunk *first, *last, *spare; /* those taken and not committed, in order, and unused ones */
    int fp_kinds;
} Run;

/* An entry of a log is the bytes, padded to whole words, then their address and their count.
   Generated code uses the first three fields. */
struct Chunk {
    char *cursor, *end;
    int64_t work;
    char *log;
    Chunk *following;
    Run *run;
    int64_t from, to, began;
    int is_leading, is_finished, fp_kinds;
    Word records[]; /* for each iteration, a word for each of the loop's variables */
};

static int64_t shared_iterations, undone_chunks;

static int pijit_grow_log(Chunk *chunk, int64_t more) {
    int64_t used = chunk->cursor - chunk->log, size = Py_MAX(2 * (used + more), FIRST_LOG_BYTES);
    char *log = used + more <= MOST_LOG_BYTES ? realloc(chunk->log, size) : NULL;
    if (!log)
        return 0;
    chunk->log = log;
    chunk->cursor = log + used;
    chunk->end = log + size;
    return 1;
}

static inline int64_t padded(int64_t nbytes) { return (nbytes + 7) & -8; }

static int log_strided(Chunk *chunk, char *data, int64_t ndim, const Word *sizes,
                       const Word *strides, int64_t nbytes) {
    if (ndim) {
        for (int64_t n = 0; n < sizes->integer; n++, data += strides->integer)
            if (!log_strided(chunk, data, ndim - 1, sizes + 1, strides + 1, nbytes))
                return 0;
        return 1;
    }
    int64_t needed = padded(nbytes) + 2 * sizeof(Word);
    if (chunk->end - chunk->cursor < needed && !pijit_grow_log(chunk, needed))
        return 0;
    memcpy(chunk->cursor, data, nbytes);
    Word *end = (Word *)(chunk->cursor += needed);
    end[-2].data = data;
    end[-1].integer = nbytes;
    return 1;
}

/* Logs what a kernel is about to overwrite, given as in undo.h. False if there is no room. */
static int pijit_log_regions(Chunk *chunk, const Word *regions) {
    const Word *region = regions + 1;
    for (int64_t n = 0; n < regions->integer; n++, region += 3 + 2 * region->integer) {
        int64_t ndim = region[0].integer, nbytes = region[1].integer;
        const Word *sizes = region + 3, *strides = sizes + ndim;
        while (ndim && strides[ndim - 1].integer == nbytes)
            nbytes *= sizes[--ndim].integer;
        if (nbytes > 0 && !log_strided(chunk, region[2].data, ndim, sizes, strides, nbytes))
            return 0;
    }
    return 1;
}

static void undo(Chunk *chunk) {
    while (chunk->cursor != chunk->log) {
        Word *end = (Word *)chunk->cursor;
        chunk->cursor -= padded(end[-1].integer) + 2 * sizeof(Word);
        memcpy(end[-2].data, chunk->cursor, end[-1].integer);
    }
}

static inline int is_faulty(double result, double a, double b) {
    return isnan(result) ? !isnan(a) && !isnan(b) : isinf(result) && isfinite(a) && isfinite(b);
}

#define FOLD_REALS(Real, operator)                                                                 \
    {                                                                                              \
        Real sum, each;                                                                            \
        memcpy(&sum, total, sizeof sum);                                                           \
        for (; term < end; term += width) {                                                        \
            memcpy(&each, term, sizeof each);                                                      \
            Real result = sum operator each;                                                       \
            if (UNLIKELY(!isfinite(result)) && is_faulty(result, sum, each))                       \
                return 0;                                                                          \
            sum = result;                                                                          \
        }                                                                                          \
        memcpy(total, &sum, sizeof sum);                                                           \
        return 1;                                                                                  \
    }

/* False after an overflow or an invalid result, which is for the sequential loop to meet. */
static int fold(int64_t kind, Word *total, const Word *term, int64_t count, int64_t width) {
    const Word *end = term + count * width;
    switch (kind) {
    case LAST: *total = end[-width]; return 1;
    case ADD: FOLD_REALS(double, +)
    case MULTIPLY: FOLD_REALS(double, *)
    case ADD_FLOAT: FOLD_REALS(float, +)
    case MULTIPLY_FLOAT: FOLD_REALS(float, *)
    case LEAST_REAL:
    case GREATEST_REAL:
        for (; term < end; term += width)
            if (kind == LEAST_REAL ? term->real < total->real : term->real > total->real)
                *total = *term;
        return 1;
    }
    int64_t result = total->integer;
    for (; term < end; term += width)
        if (kind == EITHER)
            result |= term->integer;
        else if (kind != ADD_INTEGER)
            result = (term->integer < result) == (kind == LEAST) ? term->integer : result;
        else if (__builtin_add_overflow(result, term->integer, &result))
            return 0;
    total->integer = result;
    return 1;
}

static void discard_from(Run *run, int64_t iteration) {
    run->is_closed = 1;
    if (iteration < atomic_load(&run->discarded))
        atomic_store(&run->discarded, iteration);
}

static int64_t bytes_of(const Chunk *chunk) {
    return chunk->end - chunk->log + MOST_ITERATIONS * chunk->run->width * sizeof(Word);
}

static void commit(Run *run) {
    for (Chunk *chunk; (chunk = run->first) && chunk->is_finished;) {
        Word totals[run->width + 1];
        memcpy(totals, run->variables, run->width * sizeof(Word));
        for (int64_t n = 0; n < run->width; n++)
            if (!fold(run->folds[n], totals + n, chunk->records + n, chunk->to - chunk->from,
                      run->width)) {
                chunk->is_finished = 0;
                discard_from(run, chunk->from);
                return;
            }
        memcpy(run->variables, totals, run->width * sizeof(Word));
        run->done = chunk->to;
        run->work += chunk->work;
        run->fp_kinds |= chunk->fp_kinds;
        run->pending_bytes -= bytes_of(chunk);
        run->first = chunk->following;
        chunk->following = run->spare;
        run->spare = chunk;
    }
}

/* The next chunk, or NULL. Towards the end chunks get shorter, so that threads finish together. */
static Chunk *take(Run *run, int64_t grain, int64_t time) {
    int64_t left = run->count - run->next;
    int64_t longest = Py_MIN(CHUNKS_PER_ROUND * run->slowest, PATIENT_NANOSECONDS);
    run->is_closed |= run->pending_bytes > MOST_PENDING_BYTES;
    if (run->traits & HAS_SAFEPOINT && run->next)
        run->is_closed |= time - run->began > Py_MAX(ROUND_NANOSECONDS, longest);
    if (run->is_closed || !left)
        return NULL;
    Chunk *chunk = run->spare;
    if (chunk)
        run->spare = chunk->following;
    else if ((chunk = malloc(sizeof(Chunk) + MOST_ITERATIONS * run->width * sizeof(Word))))
        chunk->log = chunk->end = NULL;
    else
        return NULL;
    int64_t from = run->next;
    run->next += Py_MIN(grain, left / (2 * run->threads) + 1);
    *chunk = (Chunk){chunk->log, chunk->end, 0, chunk->log, NULL, run, from, run->next, time};
    *(run->first ? &run->last->following : &run->first) = chunk;
    run->running++;
    return run->last = chunk;
}

/* Only the caller's thread may look. The signal is left pending, for the loop's own safepoint. */
static void look_for_interrupt(Run *run, int64_t time) {
    if (time - run->looked_at < ROUND_NANOSECONDS || run->traits & IS_BOUNDED)
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    int is_interrupted = PyOS_InterruptOccurred();
    if (is_interrupted)
        PyErr_SetInterruptEx(SIGINT);
    PyGILState_Release(state);
    run->looked_at = pijit_now();
    if (is_interrupted) {
        pthread_mutex_lock(&run->mutex);
        discard_from(run, 0);
        pthread_mutex_unlock(&run->mutex);
    }
}

/* Asked at the safepoints of inner loops. */
static int pijit_must_stop(Chunk *chunk) {
    Run *run = chunk->run;
    int64_t time = pijit_now();
    if (chunk->is_leading)
        look_for_interrupt(run, time);
    return chunk->from >= atomic_load(&run->discarded) ||
           (run->traits & MAY_NOT_END && time - chunk->began > PATIENT_NANOSECONDS);
}

static void take_part(void *argument, int is_leading) {
    Run *run = argument;
    int64_t grain = run->first_grain, time = pijit_now();
    pthread_mutex_lock(&run->mutex);
    for (Chunk *chunk; (chunk = take(run, grain, time));) {
        pthread_mutex_unlock(&run->mutex);
        Call call = {.objects = run->caller->objects};
        chunk->is_leading = is_leading;
        int is_finished = NULL != run->worker(&call, run->environment, chunk->from, chunk->to,
                                              chunk->records, chunk);
        int64_t spent = (time = pijit_now()) - chunk->began, length = chunk->to - chunk->from;
        grain = Py_MIN(length * CHUNK_NANOSECONDS / (spent + 1) + 1, 2 * grain);
        grain = Py_MIN(grain, MOST_ITERATIONS);
        if (is_leading)
            look_for_interrupt(run, time);
        pthread_mutex_lock(&run->mutex);
        run->running--;
        run->slowest = Py_MAX(run->slowest, spent);
        run->pending_bytes += bytes_of(chunk);
        chunk->fp_kinds = call.fp_kinds;
        if (!(chunk->is_finished = is_finished))
            discard_from(run, chunk->from);
        commit(run);
    }
    while (is_leading && run->running) {
        pthread_mutex_unlock(&run->mutex);
        if (pijit_now() - time < 4 * CHUNK_NANOSECONDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){0, CHUNK_NANOSECONDS}, NULL);
        look_for_interrupt(run, pijit_now());
        pthread_mutex_lock(&run->mutex);
    }
    pthread_mutex_unlock(&run->mutex);
}

static void free_chunks(Chunk *chunk) {
    for (Chunk *following; chunk; chunk = following) {
        following = chunk->following;
        free(chunk->log);
        free(chunk);
    }
}

/* Runs the first so many of `count` iterations, perhaps none, and gives that number, or -1 with an
   error set. `table` has the number of the loop's variables and the fold of each. `state` has
   whether another offer is welcome, the work counted, and the variables, and all are updated. */
static int64_t pijit_share_loop(Call *call, Worker worker, const Word *environment,
                                const int64_t *table, Word *state, int64_t traits, int64_t count,
                                double each) {
    state[1].integer = 0;
    if (count < 2 || count * each < LEAST_WORK || !state[0].integer)
        return 0;
    int was_released = call->released != NULL;
    pijit_hold_gil(call);
    int threads = pijit_free_threads();
    if (threads < 0)
        return -1;
    if (threads < 2 || (traits & IS_BOUNDED && each > MOST_UNPOLLED_WORK)) {
        state[0].integer = 0;
        call->released = was_released ? PyEval_SaveThread() : NULL;
        return 0;
    }
    Run run = {worker, environment, table + 1, state + 2, table[0], traits, count,
               .caller = call, .discarded = INT64_MAX, .mutex = PTHREAD_MUTEX_INITIALIZER};
    run.threads = (int)Py_MIN(threads, count);
    run.first_grain = (int64_t)Py_MIN(CHUNK_NANOSECONDS / 4 / each + 1, MOST_ITERATIONS);
    run.began = run.looked_at = pijit_now();
    pijit_run_on_each(call, run.threads, take_part, &run);
    for (Chunk *chunk = run.first; chunk; chunk = chunk->following, undone_chunks++)
        undo(chunk);
    free_chunks(run.first);
    free_chunks(run.spare);
    pthread_mutex_destroy(&run.mutex);
    call->fp_kinds |= run.fp_kinds;
    shared_iterations += run.done;
    /* What has failed once may fail again, but Ctrl-C may be ignored. */
    state[0].integer = run.discarded == INT64_MAX || (!run.discarded && run.done);
    state[1].integer = run.work;
    call->released = was_released ? PyEval_SaveThread() : NULL;
    return run.done;
}

static PyObject *loop_counts(PyObject *module, PyObject *unused) {
    return Py_BuildValue("LL", (long long)shared_iterations, (long long)undone_chunks);
}

static PyMethodDef functions[] = {
    {"loop_counts", loop_counts, METH_NOARGS,
     "How many iterations threads have shared in this process, and how many chunks were undone."},
    {NULL},
};

int pijit_loops_init(PyObject *module) {
    const Export exports[] = {EXPORT(pijit_share_loop), EXPORT(pijit_must_stop),
                              EXPORT(pijit_grow_log), EXPORT(pijit_log_regions)};
    for (size_t n = 0; n < sizeof exports / sizeof *exports; n++)
        if (pijit_export(exports[n].name, exports[n].address) < 0)
            return -1;
    return PyModule_AddFunctions(module, functions);
}
