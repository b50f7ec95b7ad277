/* Keeps deep recursion through a compiled function from overflowing the C stack.

   A Python function that calls itself uses no C stack, but one that calls itself through a
   dispatcher does. When the stack runs low the call goes on in a new segment, so that only Python's
   recursion limit bounds the depth, as it did before the function was decorated. */
#include "front.h"

#include <sys/mman.h>
#ifdef __GLIBC__
#include <ucontext.h>
#endif

#define SEGMENT_SIZE ((size_t)16 << 20)
#define GUARD_SIZE ((size_t)64 << 10)
/* Enough for the compiler, and for whatever runs between two dispatches. */
#define MARGIN ((size_t)1 << 20)

typedef struct {
    uintptr_t low;
    size_t margin; /* 0 until the thread's stack has been measured */
    StackState state;
} Stack;

static _Thread_local Stack current;

static void measure(Stack *stack) {
    void *low = NULL;
    size_t size = 2 * MARGIN;
#if defined(__APPLE__)
    size = pthread_get_stacksize_np(pthread_self());
    low = (char *)pthread_get_stackaddr_np(pthread_self()) - size;
#elif defined(__linux__)
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &low, &size);
        pthread_attr_destroy(&attributes);
    }
#endif
    *stack = (Stack){(uintptr_t)low, Py_MIN(MARGIN, size / 2), STACK_ROOMY};
}

/* A copy of one thread's `current`, since reaching a thread-local from a library takes a call. The
   GIL protects it, and no thread has the id 0. */
static Stack recent;
static uint64_t recent_thread;

static Py_NO_INLINE void take_turn(PyThreadState *thread) {
    if (!current.margin)
        measure(&current);
    recent = current;
    recent_thread = thread->id;
}

StackState pijit_stack_state(PyThreadState *thread) {
    const Stack *stack = &recent;
    if (UNLIKELY(thread->id != recent_thread))
        take_turn(thread);
    /* On a stack of someone else's making the difference is huge, or wraps to be so. */
    size_t room = (uintptr_t)__builtin_frame_address(0) - stack->low;
    return room < stack->margin || pijit_stack_budget_is_low(thread) ? STACK_FULL : stack->state;
}

#ifdef __GLIBC__

typedef struct {
    PyObject *callable, *const *args, *kwnames, *result;
    size_t nargsf;
} Job;

/* The GIL protects both. The spare keeps a loop at the brink from mapping a segment each
   iteration. */
static Job *starting;
static char *spare;

static void run_job(void) {
    Job *job = starting;
    job->result = PyObject_Vectorcall(job->callable, job->args, job->nargsf, job->kwnames);
}

static char *take_segment(void) {
    char *segment = spare;
    spare = NULL;
    if (segment)
        return segment;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK;
    if ((segment = mmap(NULL, SEGMENT_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0)) == MAP_FAILED)
        return NULL;
    mprotect(segment, GUARD_SIZE, PROT_NONE);
    return segment;
}

static Py_NO_INLINE void switch_to(char *segment) {
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = (stack_t){.ss_sp = segment, .ss_size = SEGMENT_SIZE};
    callee.uc_link = &caller;
    makecontext(&callee, run_job, 0);
    swapcontext(&caller, &callee);
}

PyObject *pijit_call_on_new_stack(PyObject *callable, PyObject *const *args, size_t nargsf,
                                  PyObject *kwnames) {
    char *segment = take_segment();
    if (!segment)
        return PyErr_NoMemory();
    PyThreadState *thread = PyThreadState_Get();
    Job job = {.callable = callable, .args = args, .kwnames = kwnames, .nargsf = nargsf};
    Stack outer = current;
    StackLimits limits = pijit_move_stack_limits(thread, segment, SEGMENT_SIZE);
    current = (Stack){(uintptr_t)segment, MARGIN, STACK_BORROWED};
    take_turn(thread);
    starting = &job;
    switch_to(segment);
    starting = NULL;
    current = outer;
    take_turn(thread);
    pijit_restore_stack_limits(thread, limits);
    if (spare)
        munmap(spare, SEGMENT_SIZE);
    spare = segment;
    return job.result;
}

#else

PyObject *pijit_call_on_new_stack(PyObject *callable, PyObject *const *args, size_t nargsf,
                                  PyObject *kwnames) {
    PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded");
    return NULL;
}

#endif

PyObject *pijit_call_with_room(PyObject *callable, PyObject *argument) {
#ifdef __GLIBC__
    if (current.margin < MARGIN)
        return pijit_call_on_new_stack(callable, &argument, 1, NULL);
#endif
    return PyObject_CallOneArg(callable, argument);
}
