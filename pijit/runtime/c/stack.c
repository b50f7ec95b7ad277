/* Keeps deep recursion through a compiled function from overflowing the C stack.

   A Python function that calls itself uses no C stack, but one that calls itself through a
   dispatcher does. When the stack runs low the call goes on in a new segment, so that only Python's
   recursion limit bounds the depth, as it did before the function was decorated. */
#include "front.h"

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
    pijit_find_stack(&low, &size);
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

typedef struct {
    PyObject *callable, *const *args, *kwnames, *result;
    size_t nargsf;
} Job;

static void run_job(void *argument, char *low) {
    Job *job = argument;
    PyThreadState *thread = PyThreadState_Get();
    Stack outer = current;
    StackLimits limits = pijit_move_stack_limits(thread, low, SEGMENT_SIZE);
    current = (Stack){(uintptr_t)low, MARGIN, STACK_BORROWED};
    take_turn(thread);
    job->result = PyObject_Vectorcall(job->callable, job->args, job->nargsf, job->kwnames);
    current = outer;
    take_turn(thread);
    pijit_restore_stack_limits(thread, limits);
}

PyObject *pijit_call_on_new_stack(PyObject *callable, PyObject *const *args, size_t nargsf,
                                  PyObject *kwnames) {
    Job job = {.callable = callable, .args = args, .kwnames = kwnames, .nargsf = nargsf};
    return pijit_run_on_segment(run_job, &job) < 0 ? PyErr_NoMemory() : job.result;
}

PyObject *pijit_call_with_room(PyObject *callable, PyObject *argument) {
    if (current.margin < MARGIN)
        return pijit_call_on_new_stack(callable, &argument, 1, NULL);
    return PyObject_CallOneArg(callable, argument);
}
