/* The thread pool that runs large kernels.

   A kernel's outer loop is cut into chunks by its size alone, so results do not depend on how many
   threads there are. Each thread starts on a share of its own, which keeps the same rows in the same
   cache from one kernel to the next, and then takes what is left of the others'. The caller works
   too, and never waits for a thread that has not started. */
#include "pijit.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* pijit/ir/kernel.py and pijit/codegen/kernels/launch.py have the first two as well. */
#define THREADED_WORK 400000
#define MOST_CHUNKS 128
#define WAKING_WORK (6 * THREADED_WORK)
#define CHUNK_WORK (THREADED_WORK / 8)
/* Each thread's work between two looks for signals: some tens of milliseconds. */
#define ROUND_WORK (INT64_C(1) << 28)
/* Long enough to span the gap between two kernels, and short enough to leave BLAS its cores. */
#define SPIN_NANOSECONDS 100000
#define LINE 64

typedef void (*Body)(Call *, void *environment, int64_t from, int64_t to, int64_t chunk,
                     char *scratch);

typedef struct {
    Body body;
    void *environment;
    PyObject *const *objects;
    int64_t rows, grain, chunks;
    int64_t first, last; /* the chunks of this round */
    char *scratch;
    int64_t scratch_bytes;
    int threads;
} Job;

typedef struct {
    _Alignas(LINE) atomic_long next;
    long end;
} Share;

static struct {
    /* These three belong to the holder of the GIL. */
    int wanted, is_busy;
    char setting[32];

    int started;
    int64_t finished_at;
    Job job;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    /* A worker may look at the job only after counting itself `inside` and finding it open. */
    _Alignas(LINE) atomic_uint generation;
    atomic_int is_open, inside, sleepers, fp_kinds;
    Share shares[MOST_CHUNKS];
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline void run_chunk(const Job *job, Call *call, int64_t chunk, int thread) {
    int64_t from = chunk * job->grain;
    int64_t to = job->rows - from < job->grain ? job->rows : from + job->grain;
    job->body(call, job->environment, from, to, chunk, job->scratch + thread * job->scratch_bytes);
}

static void run_shares(Call *call, int thread) {
    const Job *job = &pool.job;
    for (int n = 0; n < job->threads; n++) {
        Share *share = &pool.shares[(thread + n) % job->threads];
        for (long chunk; (chunk = atomic_fetch_add(&share->next, 1)) < share->end;)
            run_chunk(job, call, chunk, thread);
    }
}

static unsigned await_job(unsigned seen) {
    for (int64_t until = now() + SPIN_NANOSECONDS; now() < until;) {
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
        atomic_fetch_add(&pool.inside, 1);
        if (atomic_load(&pool.is_open) && thread < pool.job.threads) {
            Call call = {.objects = pool.job.objects};
            run_shares(&call, thread);
            atomic_fetch_or(&pool.fp_kinds, call.fp_kinds);
        }
        atomic_fetch_sub(&pool.inside, 1);
    }
    return NULL;
}

/* If a thread cannot be started, the others take its share. */
static void start_workers(int count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals must go to Python's threads */
    for (pthread_t thread; pool.started < count; pool.started++) {
        if (pthread_create(&thread, NULL, worker, (void *)(intptr_t)(pool.started + 1)))
            break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void run_together(const Job *job, Call *call, int is_long) {
    if (pool.started < job->threads - 1)
        start_workers(job->threads - 1);
    pool.job = *job;
    int64_t count = job->last - job->first;
    for (int n = 0; n < job->threads; n++) {
        atomic_store(&pool.shares[n].next, job->first + count * n / job->threads);
        pool.shares[n].end = job->first + count * (n + 1) / job->threads;
    }
    atomic_store(&pool.is_open, 1);
    atomic_fetch_add(&pool.generation, 1);
    /* A short job is over before a sleeper wakes, so waking pays only if more will follow. */
    if (atomic_load(&pool.sleepers) && (is_long || now() - pool.finished_at < SPIN_NANOSECONDS)) {
        pthread_mutex_lock(&pool.mutex);
        pthread_mutex_unlock(&pool.mutex);
        pthread_cond_broadcast(&pool.wake);
    }
    run_shares(call, 0);
    atomic_store(&pool.is_open, 0);
    for (int spin = 0; atomic_load(&pool.inside); spin++)
        spin < 256 ? relax() : (void)sched_yield();
    call->fp_kinds |= atomic_exchange(&pool.fp_kinds, 0);
    pool.finished_at = now();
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
__attribute__((visibility("default"))) void pijit_forget_thread_count(void) { pool.wanted = 0; }

static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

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

/* Runs `body` over `rows` turns of a loop, in at most `most` chunks, or one for each thread if that
   is zero. A chunk is a multiple of `unit` turns, and has `scratch_bytes` of its own. If it
   `may_stop`, signals are handled between rounds of chunks. Gives the number of chunks, or -1 with
   an error set. */
static int64_t pijit_run_kernel(Call *call, Body body, void *environment, int64_t rows,
                                int64_t row_work, int64_t unit, int64_t most, int64_t scratch_bytes,
                                int64_t may_stop) {
    int64_t work;
    if (__builtin_mul_overflow(rows, row_work, &work))
        work = INT64_MAX;
    if (work < THREADED_WORK && !scratch_bytes) {
        body(call, environment, 0, rows, 0, NULL);
        return 1;
    }
    Job job = {body, environment, call->objects, rows, rows, 1};
    int threads = 1;
    if (work >= THREADED_WORK) {
        int wanted = thread_count();
        if (wanted < 0)
            return -1;
        int64_t least = divide_up(CHUNK_WORK, row_work), even = divide_up(rows, most ? most : wanted);
        job.grain = divide_up(least > even ? least : even, unit) * unit;
        job.chunks = divide_up(rows, job.grain);
        threads = wanted < job.chunks ? wanted : (int)job.chunks;
    }
    char *memory = NULL;
    if (scratch_bytes) {
        job.scratch_bytes = divide_up(scratch_bytes, LINE) * LINE;
        if (!(memory = PyMem_RawMalloc(job.scratch_bytes * threads + LINE))) {
            PyErr_NoMemory();
            return -1;
        }
        job.scratch = memory + (-(uintptr_t)memory & (LINE - 1));
    }
    int64_t round = job.chunks;
    if (may_stop && work > ROUND_WORK)
        round = divide_up(ROUND_WORK, work / job.chunks) * threads;
    int status = 0;
    while (job.last < job.chunks && !status) {
        job.first = job.last;
        job.last = Py_MIN(job.first + round, job.chunks);
        run_round(&job, call, threads, work);
        status = job.last < job.chunks ? pijit_take_interrupts() : 0;
    }
    PyMem_RawFree(memory);
    return status ? -1 : job.chunks;
}

/* A copy of memory that a kernel is about to overwrite, or NULL with an error set. */
static void *pijit_stash(const void *source, int64_t nbytes) {
    void *copy = PyMem_RawMalloc(nbytes);
    return copy ? memcpy(copy, source, nbytes) : PyErr_NoMemory();
}

/* The child of a fork has none of the threads, and perhaps a lock that one of them held. */
static void forget_workers(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

int pijit_pool_init(PyObject *module) {
    if (pthread_atfork(NULL, NULL, forget_workers)) {
        PyErr_NoMemory();
        return -1;
    }
    int failed = pijit_export("pijit_run_kernel", pijit_run_kernel) ||
                 pijit_export("pijit_stash", pijit_stash) ||
                 pijit_export("pijit_unstash", PyMem_RawFree);
    return failed ? -1 : 0;
}
