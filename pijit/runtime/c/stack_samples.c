/* The sampling profiler of `explain`: a thread that notes where another one is, by the clock.

   It takes no GIL and sends no signal, so the program neither waits for it nor can meet it. In
   return it reads frames that may be gone. So it reads directly only memory that outlasts the
   sampled call, and all else through the kernel, which refuses a bad address. Code objects are kept
   as addresses, for Python to look up among those that are still alive.

   Code that was generated to be timed stores a number for its position before each source line.
   Only the innermost run of native code is tracked, with the frame that was current as it began. */
#include "internals.h"

#include <stdatomic.h>

/* Is added to the position at a safepoint. `timing/samples.py` has the same number. */
#define PAUSED (INT64_C(1) << 32)

int pijit_is_sampling;

typedef struct {
    void *frame;
    int64_t position; /* -1 outside native code, and 0 in code that does not tell */
} Run;

static volatile Run innermost;
static unsigned long sampled_thread;

PyObject *pijit_run_sampled(PyObject *(*entry)(Call *, PyObject *const *), Call *call) {
    if (PyThread_get_thread_ident() != sampled_thread)
        return entry(call, call->inputs);
    Run outer = innermost;
    innermost = (Run){CURRENT_FRAME(PyThreadState_Get()), 0};
    PyObject *result = entry(call, call->inputs);
    innermost = outer;
    return result;
}

/* Other threads write where nobody reads, and where they do not slow each other. */
static volatile int64_t *pijit_position(void) {
    static _Thread_local int64_t unread;
    return PyThread_get_thread_ident() == sampled_thread ? &innermost.position : &unread;
}

int pijit_poll_sampled(Call *call) {
    volatile int64_t *position = pijit_position();
    int64_t before = *position;
    *position = before | PAUSED;
    int status = pijit_poll(call);
    *position = before;
    return status;
}

#define FIRST_PERIOD 200000 /* nanoseconds */
#define LONGEST_SLEEP 2000000
#define MOST_SAMPLES 8192
#define MOST_CODES 64
#define MOST_FRAMES 2000
#define PAGE 4096
#define MOST_STACK_PAGES 64

typedef struct _PyInterpreterFrame Frame;

/* A recursion is shown by its innermost frame. `above` of the frames began inside the run. */
typedef struct {
    int64_t time, position;
    int count, above, is_whole;
    uintptr_t codes[MOST_CODES];
    int offsets[MOST_CODES];
} Sample;

typedef struct {
    uintptr_t start, end;
} Span;

typedef struct {
    PyThreadState *thread;
    void *base;
    Span frames, stack;
    atomic_int is_stopping;
    int count;
    Sample samples[MOST_SAMPLES];
} Sampler;

/* A call of the kernel takes longer than many a function, which would have returned meanwhile. */
__attribute__((no_sanitize("address"))) static int
read_words(Span lasting, const void *from, void *to, size_t size) {
    uintptr_t at = (uintptr_t)from;
    if (at < lasting.start || at > lasting.end - size || at % sizeof(void *))
        return pijit_read_safely(from, to, size);
    for (size_t n = 0; n < size / sizeof(void *); n++)
        memcpy((uintptr_t *)to + n, &(uintptr_t){((const volatile uintptr_t *)from)[n]}, sizeof at);
    return 1;
}

static Frame *top_frame(const Sampler *sampler) {
    volatile PyThreadState *thread = sampler->thread;
#if SINCE(13)
    return thread->current_frame;
#else
    Frame *frame = NULL;
    read_words(sampler->stack, &thread->cframe->current_frame, &frame, sizeof frame);
    return frame;
#endif
}

static void add_frame(Sample *sample, const Frame *frame) {
#if SINCE(14)
    uintptr_t code = frame->f_executable.bits & ~(uintptr_t)3;
#elif SINCE(13)
    uintptr_t code = (uintptr_t)frame->f_executable;
#else
    uintptr_t code = (uintptr_t)frame->f_code;
#endif
#if SINCE(13)
    uintptr_t instruction = (uintptr_t)frame->instr_ptr;
#else
    uintptr_t instruction = (uintptr_t)frame->prev_instr;
#endif
    for (int n = 0; n < sample->count; n++)
        if (sample->codes[n] == code)
            return;
    sample->codes[sample->count] = code;
    uintptr_t first = code + offsetof(PyCodeObject, co_code_adaptive);
    sample->offsets[sample->count++] = (int)(instruction - first);
}

static void take(const Sampler *sampler, Sample *sample) {
    Run run = innermost;
    Frame *next = top_frame(sampler), frame;
    sample->position = run.position;
    sample->count = 0;
    sample->above = -1;
    for (int n = 0; next && n < MOST_FRAMES && sample->count < MOST_CODES; n++) {
        if (next == run.frame)
            sample->above = sample->count;
        if (next == sampler->base ||
            !read_words(sampler->frames, next, &frame, offsetof(Frame, localsplus)))
            break;
        add_frame(sample, &frame);
        next = frame.previous;
    }
    sample->is_whole = next == sampler->base;
    sample->time = pijit_now();
}

/* Whenever the table is full, every other sample is dropped and the period is doubled. */
static void *keep_sampling(void *argument) {
    Sampler *sampler = argument;
    int64_t period = FIRST_PERIOD, due = 0;
    for (unsigned random = 1; !atomic_load(&sampler->is_stopping);) {
        /* An even pace could fall into step with the program's. */
        random = random * 1664525 + 1013904223;
        int pause = Py_MIN(period, LONGEST_SLEEP) / 2 * (1 + (random >> 16) / 32768.0);
        nanosleep(&(struct timespec){0, pause}, NULL);
        if (pijit_now() < due || IS_FINALIZING())
            continue;
        int64_t began = pijit_now();
        Sample *sample = &sampler->samples[sampler->count++];
        take(sampler, sample);
        due = began + Py_MAX(period / 2, 10 * Py_MIN(sample->time - began, LONGEST_SLEEP));
        if (sampler->count == MOST_SAMPLES) {
            for (int n = 0; n < MOST_SAMPLES / 2; n++)
                sampler->samples[n] = sampler->samples[2 * n + 1];
            sampler->count /= 2;
            period *= 2;
        }
    }
    return NULL;
}

/* The part of this thread's stack that is known to be there. It is empty if none can be read. */
static Span readable_stack(void) {
    uintptr_t end = ((uintptr_t)__builtin_frame_address(0) | (PAGE - 1)) + 1, start = end;
    char byte;
    while (end - start < MOST_STACK_PAGES * PAGE && pijit_read_safely((char *)start - 1, &byte, 1))
        start -= PAGE;
    return (Span){start, end};
}

static int add_sample(PyObject *found, const Sample *sample, int64_t began) {
    PyObject *frames = PyTuple_New(sample->count);
    for (int n = 0; frames && n < sample->count; n++) {
        unsigned long long code = sample->codes[n];
        PyObject *frame = Py_BuildValue("Ki", code, sample->offsets[n]);
        PyTuple_SET_ITEM(frames, n, frame);
        if (!frame)
            Py_CLEAR(frames);
    }
    PyObject *item = Py_BuildValue("LLiNN", (long long)(sample->time - began),
                                   (long long)sample->position, sample->above,
                                   PyBool_FromLong(sample->is_whole), frames);
    int status = item ? PyList_Append(found, item) : -1;
    Py_XDECREF(item);
    return status;
}

static PyObject *call_sampled(Sampler *sampler, PyObject *callable, PyObject *found) {
    PyThreadState *thread = sampler->thread = PyThreadState_Get();
    uintptr_t chunk = (uintptr_t)thread->datastack_chunk;
    sampler->base = CURRENT_FRAME(thread);
    pid_t process = getpid();
    sampler->frames = (Span){chunk, chunk + thread->datastack_chunk->size};
    sampler->stack = readable_stack();
    innermost = (Run){NULL, -1};
    int64_t began = pijit_now();
    pthread_t helper;
    if (sampler->stack.start == sampler->stack.end ||
        pijit_start_thread(&helper, keep_sampling, sampler))
        return PyObject_CallNoArgs(callable);
    pijit_is_sampling = 1;
    sampled_thread = PyThread_get_thread_ident();
    PyObject *result = PyObject_CallNoArgs(callable), *type, *error, *traceback;
    sampled_thread = pijit_is_sampling = 0;
    atomic_store(&sampler->is_stopping, 1);
    if (process != getpid())
        return result; /* a forked child has no such thread */
    pthread_join(helper, NULL);
    PyErr_Fetch(&type, &error, &traceback);
    for (int n = 0; n < sampler->count; n++)
        if (add_sample(found, &sampler->samples[n], began) < 0)
            break;
    PyErr_Restore(type, error, traceback);
    return result;
}

static PyObject *sample_stacks(PyObject *module, PyObject *args) {
    PyObject *callable, *found;
    if (!PyArg_ParseTuple(args, "OO!:sample_stacks", &callable, &PyList_Type, &found))
        return NULL;
    int can_sample = !pijit_is_sampling && PyThreadState_Get()->datastack_chunk;
    Sampler *sampler = can_sample ? calloc(1, sizeof *sampler) : NULL;
    if (sampler) {
        PyObject *result = call_sampled(sampler, callable, found);
        free(sampler);
        return result;
    }
    return PyObject_CallNoArgs(callable);
}

static PyMethodDef functions[] = {
    {"sample_stacks", sample_stacks, METH_VARARGS,
     "Makes a call, and adds to a list the samples of it, if any can be taken."},
    {NULL},
};

int pijit_stack_samples_init(PyObject *module) {
    if (pijit_export("pijit_position", pijit_position) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
