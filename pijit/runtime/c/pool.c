/* The thread pool that runs large kernels.

   A kernel's outer loop is cut into chunks by its size alone, so results do not depend on how many
   threads there are. Each thread starts on a share of its own, which keeps the same rows in the
   same cache from one kernel to the next, and then takes what is left of the others'. The caller
   works too, and never waits for a thread that has not started. */
#include "front.h"
#include "pool.h"
#include "undo.h"

#include <stdatomic.h>

/* pijit/target.py and pijit/codegen/kernels/outlining.py have the first two as well. */
#define THREADED_WORK 400000
#define MOST_CHUNKS 128
#define WAKING_WORK (6 * THREADED_WORK)
#define CHUNK_WORK (THREADED_WORK / 8)
/* A kernel that may stop runs in rounds, with a look for signals after each. Work is a poor guide
   to time, so it sizes only the first round. */
#define FIRST_ROUND_WORK (INT64_C(1) << 27)
#define ROUND_NANOSECONDS 40000000
/* A long one has more chunks than it asks for. Those that are parts of rows are kept wider. */
#define LONGEST_CHUNK (INT64_C(1) << 25)
#define LONGEST_STRIP (INT64_C(1) << 29)
#define MOST_SHORTENED_CHUNKS (1 << 18)
/* What is overwritten is saved only if each thread has so much work, in all and for each byte. With
   less, the kernel is soon over or the copy would be noticed. */
#define WORK_WORTH_SAVING (INT64_C(1) << 30)
#define WORK_PER_SAVED_BYTE 128
/* Long enough to span the gap between two kernels, and short enough to leave BLAS its cores. */
#define SPIN_NANOSECONDS 100000
#define LINE 64

typedef void (*Body)(Call *, void *environment, int64_t from, int64_t to, int64_t chunk,
                     char *scratch);

/* When a signal's exception may end a kernel, as `Stops` in pijit/fusion/cpu_schedule.py. */
enum { NEVER, AT_START, ANYWHERE };

/* What is known of a kernel when it is compiled. */
typedef struct {
    int64_t most;          /* chunks, or 0 for one to each thread */
    int64_t partial_bytes; /* what each chunk leaves where the environment's first word points */
    int64_t stops;
    int64_t decisive; /* in a search, the first byte of a chunk's result that ends it, or else -1 */
} Traits;

typedef struct {
    Body body;
    void *environment;
    PyObject *const *objects;
    int64_t rows, grain, chunks;
    int64_t first, last; /* the chunks of this round */
    char *scratch;
    int64_t scratch_bytes;
    int threads;
    Task task; /* if given, each thread runs it once, and there are no chunks */
} Job;

typedef struct {
    _Alignas(LINE) _Atomic int64_t next;
    int64_t end;
} Share;

static struct {
    /* These three belong to the holder of the GIL. */
    int wanted, is_busy;
    char setting[32];

    int started;
    pthread_t workers[MOST_CHUNKS];
    int64_t finished_at;
    Job job;
    fenv_t environment; /* the caller's, which may flush subnormal numbers to zero */
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    /* A worker may look at the job only after counting itself `inside` and finding it open. */
    _Alignas(LINE) atomic_uint generation;
    atomic_int is_open, is_ending, inside, sleepers, fp_kinds;
    Share shares[MOST_CHUNKS];
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline void run_chunk(const Job *job, Call *call, int64_t chunk, int thread) {
    int64_t from = chunk * job->grain;
    int64_t to = job->rows - from < job->grain ? job->rows : from + job->grain;
    job->body(call, job->environment, from, to, chunk, job->scratch + thread * job->scratch_bytes);
}

static void run_shares(Call *call, int thread) {
    const Job *job = &pool.job;
    if (job->task) {
        job->task(job->environment, !thread);
        return;
    }
    for (int n = 0; n < job->threads; n++) {
        Share *share = &pool.shares[(thread + n) % job->threads];
        for (int64_t chunk; (chunk = atomic_fetch_add(&share->next, 1)) < share->end;)
            run_chunk(job, call, chunk, thread);
    }
}

static unsigned await_job(unsigned seen) {
    for (int64_t until = pijit_now() + SPIN_NANOSECONDS; pijit_now() < until;) {
        for (int spin = 0; spin < 16; spin++) {
            if (atomic_load(&pool.generation) != seen)
                return atomic_load(&pool.generation);
            relax();
        }
        sched_yield();
    }
    pthread_mutex_lock(&pool.mutex);
    atomic_fetch_add(&pool.sleepers, 1);
    while (atomic_load(&pool.generation) == seen)
        pthread_cond_wait(&pool.wake, &pool.mutex);
    atomic_fetch_sub(&pool.sleepers, 1);
    pthread_mutex_unlock(&pool.mutex);
    return atomic_load(&pool.generation);
}

static void *worker(void *argument) {
    int thread = (int)(intptr_t)argument;
    for (unsigned seen = 0;;) {
        seen = await_job(seen);
        if (atomic_load(&pool.is_ending))
            break;
        atomic_fetch_add(&pool.inside, 1);
        if (atomic_load(&pool.is_open) && thread < pool.job.threads) {
            Call call = {.objects = pool.job.objects};
            fesetenv(&pool.environment);
            run_shares(&call, thread);
            atomic_fetch_or(&pool.fp_kinds, call.fp_kinds);
        }
        atomic_fetch_sub(&pool.inside, 1);
    }
    return NULL;
}

/* If a thread cannot be started, the others take its share. */
static void start_workers(int count) {
    for (; pool.started < count; pool.started++) {
        void *number = (void *)(intptr_t)(pool.started + 1);
        if (pijit_start_thread(&pool.workers[pool.started], worker, number))
            break;
    }
}

static void wake_workers(void) {
    pthread_mutex_lock(&pool.mutex);
    pthread_mutex_unlock(&pool.mutex);
    pthread_cond_broadcast(&pool.wake);
}

static void run_together(const Job *job, Call *call, int is_long) {
    if (pool.started < job->threads - 1)
        start_workers(job->threads - 1);
    pool.job = *job;
    fegetenv(&pool.environment);
    int64_t count = job->last - job->first;
    for (int n = 0; n < job->threads; n++) {
        atomic_store(&pool.shares[n].next, job->first + count * n / job->threads);
        pool.shares[n].end = job->first + count * (n + 1) / job->threads;
    }
    atomic_store(&pool.is_open, 1);
    atomic_fetch_add(&pool.generation, 1);
    int is_in_a_run = pijit_now() - pool.finished_at < SPIN_NANOSECONDS;
    /* A short job is over before a sleeper wakes, so waking pays only if more will follow. */
    if (atomic_load(&pool.sleepers) && (is_long || is_in_a_run))
        wake_workers();
    run_shares(call, 0);
    atomic_store(&pool.is_open, 0);
    for (int spin = 0; atomic_load(&pool.inside); spin++)
        spin < 256 ? relax() : (void)sched_yield();
    call->fp_kinds |= atomic_exchange(&pool.fp_kinds, 0);
    pool.finished_at = pijit_now();
}

/* settings.thread_count(), asked again only when the variable has changed, or -1 with an error. */
static int thread_count(void) {
    const char *setting = getenv("PIJIT_NUM_THREADS");
    setting = setting ? setting : "";
    if (pool.wanted && !strcmp(setting, pool.setting))
        return pool.wanted;
    snprintf(pool.setting, sizeof pool.setting, "%s", setting);
    pool.wanted = 0;
    PyObject *settings = PyImport_ImportModule("pijit.settings");
    PyObject *number = settings ? PyObject_CallMethod(settings, "thread_count", NULL) : NULL;
    Py_ssize_t count = number ? PyNumber_AsSsize_t(number, NULL) : -1;
    Py_XDECREF(settings);
    Py_XDECREF(number);
    if (count < 1)
        return -1;
    return pool.wanted = count < MOST_CHUNKS ? (int)count : MOST_CHUNKS;
}

/* Called through ctypes when settings.thread_count() changes for another reason. */
Py_EXPORTED_SYMBOL void pijit_forget_thread_count(void) { pool.wanted = 0; }

static inline int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0); }

static inline char *next_line(char *memory) { return memory + (-(uintptr_t)memory & (LINE - 1)); }

static void run_round(Job *job, Call *call, int threads, int64_t work) {
    /* A second caller finds the cores in use, and works alone. */
    job->threads = pool.is_busy ? 1 : threads;
    int is_shared = job->threads > 1;
    pool.is_busy |= is_shared;
    PyThreadState *state = work >= THREADED_WORK ? PyEval_SaveThread() : NULL;
    if (is_shared)
        run_together(job, call, work >= WAKING_WORK);
    else
        for (int64_t chunk = job->first; chunk < job->last; chunk++)
            run_chunk(job, call, chunk, 0);
    if (state)
        pijit_retake_gil(state);
    pool.is_busy &= !is_shared;
}

int pijit_free_threads(void) {
    int threads = thread_count();
    return pool.is_busy ? Py_MIN(threads, 1) : threads;
}

void pijit_run_on_each(Call *call, int threads, Task task, void *argument) {
    Job job = {.environment = argument, .task = task};
    run_round(&job, call, threads, WAKING_WORK);
}

/* A handler may draw from a generator whose lock the run holds. */
static int look_for_signals(Call *call) {
    if (call->stream_count)
        pijit_drop_streams(call);
    return pijit_take_interrupts();
}

/* Only Ctrl-C can be asked for without running its handler, which must see no array half written.
   Other signals wait until the kernel has ended. */
static int look_for_interrupt(Call *call, Undo *undo) {
    if (!PyOS_InterruptOccurred())
        return 0;
    if (call->stream_count)
        pijit_drop_streams(call);
    pijit_undo(undo);
    PyObject *module = PyImport_ImportModule("_signal");
    PyObject *handler = module ? PyObject_CallMethod(module, "getsignal", "i", SIGINT) : NULL;
    PyObject *frame = PyEval_GetFrame() ? (PyObject *)PyEval_GetFrame() : Py_None;
    PyObject *result = handler && PyCallable_Check(handler)
                           ? PyObject_CallFunction(handler, "iO", SIGINT, frame)
                           : Py_XNewRef(handler);
    Py_XDECREF(module);
    Py_XDECREF(handler);
    if (!result)
        return -1;
    Py_DECREF(result);
    pijit_redo(undo);
    return 0;
}

/* Chunks whose numbers are `most` apart may share memory, and so are never in one round. */
static int run_rounds(Job *job, Call *call, int threads, int64_t work, int64_t most, Undo *undo,
                      int may_stop) {
    int64_t round = job->chunks;
    if (may_stop)
        round = divide_up(FIRST_ROUND_WORK, work / job->chunks) * threads;
    for (;;) {
        round = most ? Py_MIN(round, most) : round;
        job->first = job->last;
        job->last = Py_MIN(job->first + round, job->chunks);
        int64_t began = job->last < job->chunks ? pijit_now() : 0;
        run_round(job, call, threads, work);
        if (job->last == job->chunks)
            return 0;
        if (may_stop) {
            round = round * ROUND_NANOSECONDS / (pijit_now() - began + 1) + 1;
            round = Py_MIN(divide_up(round, threads) * threads, job->chunks);
            if ((undo ? look_for_interrupt(call, undo) : look_for_signals(call)) < 0)
                return -1;
        }
    }
}

/* A search's rounds double in length, so that its work is in proportion to how far it must look.
   The chunks before the one that decides it found nothing, so that one's result is left as the
   only one. Gives the number of results, or -1 with an error set. */
static int64_t run_search(Job *job, Call *call, const Traits *traits, int threads, int64_t work,
                          char *result) {
    const char *partials = *(char **)job->environment;
    int64_t chunk_work = work / job->chunks, size = traits->partial_bytes;
    int64_t longest = divide_up(FIRST_ROUND_WORK, chunk_work) * threads;
    while (job->last < job->chunks) {
        job->first = job->last;
        job->last = Py_MIN(job->first + Py_MIN(job->first + 1, longest), job->chunks);
        int64_t count = job->last - job->first;
        /* The first chunk mostly ends at once, and so keeps the GIL unless it is very long. */
        int is_brief = !job->first && chunk_work < LONGEST_CHUNK;
        int64_t expected = is_brief ? 0 : chunk_work * count;
        run_round(job, call, expected < THREADED_WORK ? 1 : (int)Py_MIN(threads, count), expected);
        for (int64_t chunk = job->first; chunk < job->last; chunk++)
            if (partials[chunk * size] == traits->decisive) {
                memmove(result, partials + chunk * size, size);
                return 1;
            }
        if (traits->stops == ANYWHERE && count == longest && look_for_signals(call) < 0)
            return -1;
    }
    memmove(result, partials, size);
    return 1;
}

/* The iterations in a chunk. Only a kernel that asks for one chunk to a thread depends on
   `threads`. */
static int64_t grain_of(const Traits *traits, int64_t rows, int64_t row_work, int threads) {
    int64_t grain = divide_up(rows, traits->most ? traits->most : threads);
    if (traits->stops == ANYWHERE) {
        int64_t longest = divide_up(traits->most ? LONGEST_CHUNK : LONGEST_STRIP, row_work);
        grain = Py_MIN(grain, Py_MAX(longest, divide_up(rows, MOST_SHORTENED_CHUNKS)));
    }
    return Py_MAX(grain, divide_up(CHUNK_WORK, row_work));
}

static __attribute__((noinline)) int run_job(Job *job, Call *call, const Traits *traits,
                                             int threads, int64_t work, const Word *overwritten) {
    char *memory = NULL;
    if (job->scratch_bytes) {
        if (!(memory = PyMem_RawMalloc(job->scratch_bytes * threads + LINE))) {
            PyErr_NoMemory();
            return -1;
        }
        job->scratch = next_line(memory);
    }
    int may_stop = traits->stops == ANYWHERE && job->chunks > 1;
    may_stop &= work / threads > FIRST_ROUND_WORK;
    Undo undo = {overwritten};
    if (may_stop && overwritten)
        may_stop = work / threads >= WORK_WORTH_SAVING &&
                   pijit_save(call, &undo, work / threads / WORK_PER_SAVED_BYTE);
    int64_t most = traits->most < MOST_CHUNKS ? traits->most : 0;
    int status = run_rounds(job, call, threads, work, most, overwritten ? &undo : NULL, may_stop);
    pijit_release(call, (PyObject *)undo.saved);
    PyMem_RawFree(memory);
    return status;
}

/* Whether kernels have done a round's work, this one included, with no loop's poll among them.
   Until then that poll is the better place to look, as its traceback has the loop's own line. */
static int is_look_overdue(Call *call, int64_t work) {
    call->unpolled_work += Py_MIN(work, FIRST_ROUND_WORK);
    if (call->unpolled_work < FIRST_ROUND_WORK)
        return 0;
    call->unpolled_work = 0;
    return 1;
}

/* Runs `body` over `rows` iterations of a loop. A chunk is a multiple of `unit` iterations, and has
   `scratch_bytes` of its own. `overwritten`, if given, must be put back if the kernel stops.

   Gives the number of chunks, or -1 with an error set. If there are more than MOST_CHUNKS, their
   partial results are in a new buffer, which the caller releases. */
static int64_t pijit_run_kernel(Call *call, Body body, void **environment, const Traits *traits,
                                int64_t rows, int64_t row_work, int64_t unit, int64_t scratch_bytes,
                                const Word *overwritten) {
    int64_t work;
    if (__builtin_mul_overflow(rows, row_work, &work))
        work = INT64_MAX;
    if (work < THREADED_WORK && !scratch_bytes) {
        body(call, environment, 0, rows, 0, NULL);
        return 1;
    }
    if (traits->stops != NEVER && is_look_overdue(call, work) && look_for_signals(call) < 0)
        return -1;
    Job job = {body, environment, call->objects, rows, rows, 1};
    job.scratch_bytes = divide_up(scratch_bytes, LINE) * LINE;
    int threads = 1;
    if (work >= THREADED_WORK) {
        if ((threads = thread_count()) < 0)
            return -1;
        job.grain = divide_up(grain_of(traits, rows, row_work, threads), unit) * unit;
        job.chunks = divide_up(rows, job.grain);
        threads = (int)Py_MIN(threads, job.chunks);
    }
    Buffer *partials = NULL;
    char *on_stack = environment[0];
    if (job.chunks > MOST_CHUNKS && traits->partial_bytes) {
        if (!(partials = pijit_allocate(call, job.chunks * traits->partial_bytes)))
            return -1;
        environment[0] = buffer_data(partials);
    }
    if (traits->decisive >= 0) {
        int64_t count = run_search(&job, call, traits, threads, work, on_stack);
        environment[0] = on_stack;
        pijit_release(call, (PyObject *)partials);
        return count;
    }
    if (run_job(&job, call, traits, threads, work, overwritten) == 0)
        return job.chunks;
    pijit_release(call, (PyObject *)partials);
    return -1;
}

/* For a kernel in a threaded loop. A large one fails, and is left to the sequential loop. */
static int64_t pijit_run_kernel_alone(Call *call, Body body, void **environment,
                                      const Traits *traits, int64_t rows, int64_t row_work,
                                      int64_t unit, int64_t scratch_bytes, const Word *overwritten) {
    int64_t work;
    if (__builtin_mul_overflow(rows, row_work, &work) || work >= THREADED_WORK)
        return -1;
    char *memory = NULL;
    if (scratch_bytes && !(memory = malloc(scratch_bytes + 2 * LINE)))
        return -1;
    body(call, environment, 0, rows, 0, memory ? next_line(memory) : NULL);
    free(memory);
    return 1;
}

/* From 3.12 a fork warns if the process has several threads, so idle workers are ended first. */
static void end_workers(void) {
    if (!pool.started || !Py_IsInitialized() || !PyGILState_Check() || pool.is_busy)
        return;
    atomic_store(&pool.is_ending, 1);
    atomic_fetch_add(&pool.generation, 1);
    wake_workers();
    while (pool.started)
        pthread_join(pool.workers[--pool.started], NULL);
    atomic_store(&pool.is_ending, 0);
}

/* The child of a fork has none of the threads, and perhaps a lock that one of them held. */
static void forget_workers(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

int pijit_pool_init(PyObject *module) {
    if (pijit_at_fork(end_workers, forget_workers)) {
        PyErr_NoMemory();
        return -1;
    }
    if (pijit_loops_init(module) < 0 ||
        pijit_export("pijit_run_kernel_alone", pijit_run_kernel_alone) < 0)
        return -1;
    return pijit_export("pijit_run_kernel", pijit_run_kernel);
}
