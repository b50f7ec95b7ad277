/* What a call needs of CPython's thread states, as each version lays them out. */
#include "internals.h"

/* A patch release may add to CPython's internal structures, so the build's headers say only roughly
   where a field is. These are sought, by their values, within so many words of that place. */
#define MOST_WORDS_MOVED 64

#if SINCE(12)
static PyObject **tool_names;

static int find_tool_names(PyObject *monitoring) {
    enum { SPARE_ID = 4 };
    PyObject *name = PyObject_CallMethod(monitoring, "get_tool", "i", SPARE_ID);
    int is_free = name == Py_None;
    if (is_free) {
        Py_SETREF(name, PyUnicode_FromString("pijit"));
        if (name)
            Py_XDECREF(PyObject_CallMethod(monitoring, "use_tool_id", "iO", SPARE_ID, name));
    }
    if (PyErr_Occurred()) {
        Py_XDECREF(name);
        return -1;
    }
    uintptr_t expected = (uintptr_t)PyInterpreterState_Get()->monitoring_tool_names;
    for (int step = 0; !tool_names && step <= 2 * MOST_WORDS_MOVED; step++) {
        PyObject **place = (PyObject **)expected + (step % 2 ? (step + 1) / 2 : -step / 2);
        tool_names = place[SPARE_ID] == name ? place : NULL;
    }
    Py_DECREF(name);
    if (is_free)
        Py_XDECREF(PyObject_CallMethod(monitoring, "free_tool_id", "i", SPARE_ID));
    return tool_names && !PyErr_Occurred() ? 0 : -1;
}
#endif

#if SINCE(14)
typedef struct {
    uintptr_t top, soft_limit, hard_limit;
} StackBounds;

static size_t stack_bounds_offset;

static inline StackBounds *stack_bounds(PyThreadState *thread) {
    return (StackBounds *)((char *)thread + stack_bounds_offset);
}

/* Three addresses that fall, with this frame between the first two and the last two close. */
static int find_stack_bounds(PyThreadState *thread) {
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    size_t expected = offsetof(_PyThreadStateImpl, c_stack_top);
    for (int step = 0; step <= MOST_WORDS_MOVED / 4; step++) {
        stack_bounds_offset = expected + sizeof(void *) * (step % 2 ? (step + 1) / 2 : -step / 2);
        StackBounds *found = stack_bounds(thread);
        if (found->top > here && here > found->soft_limit &&
            found->soft_limit > found->hard_limit && found->soft_limit - found->hard_limit < 1 << 20)
            return 0;
    }
    return -1;
}
#endif

int pijit_interpreter_init(void) {
    int is_lost = 0;
#if SINCE(12)
    PyObject *monitoring = PySys_GetObject("monitoring");
    is_lost |= !monitoring || find_tool_names(monitoring) < 0;
#endif
#if SINCE(14)
    is_lost |= find_stack_bounds(PyThreadState_Get()) < 0;
#endif
    if (is_lost && !PyErr_Occurred())
        PyErr_SetString(PyExc_ImportError, "pijit was built for another release of Python, "
                                           "whose internals differ; build it again");
    return is_lost ? -1 : 0;
}

static inline int is_traced(PyThreadState *thread) {
#if SINCE(12)
    if (tool_names[PY_MONITORING_DEBUGGER_ID] || tool_names[PY_MONITORING_COVERAGE_ID])
        return 1;
#endif
    return thread->c_tracefunc != NULL;
}

int pijit_frames_left(PyThreadState *thread) { return FRAMES_LEFT(thread); }

void pijit_add_frames_left(PyThreadState *thread, int count) { FRAMES_LEFT(thread) += count; }

PyObject *pijit_call_first(PyObject *callable) {
    PyThreadState *thread = PyThreadState_Get();
    struct _PyInterpreterFrame *caller = CURRENT_FRAME(thread);
    int depth = Py_GetRecursionLimit() - FRAMES_LEFT(thread);
    CURRENT_FRAME(thread) = NO_FRAME(thread);
    FRAMES_LEFT(thread) += depth;
    PyObject *result = PyObject_CallNoArgs(callable);
    FRAMES_LEFT(thread) -= depth;
    CURRENT_FRAME(thread) = caller;
    return result;
}

/* Python frames that the handling of an exit may need. */
#define FRAMES_TO_EXIT 40

int pijit_needs_interpreter(PyThreadState *thread, int strict) {
    if (pijit_frames_left(thread) < FRAMES_TO_EXIT)
        return 1;
    /* In a shutdown, a compile or an exit could import nothing that it needs. */
    return (is_traced(thread) || IS_FINALIZING()) && !strict;
}

/* The smallest budget of C calls that any release starts a thread with is about 1,500. */
#define LOW_BUDGET 400
#define SEGMENT_BUDGET 5000
#define SEGMENT_MARGIN (128 << 10)

int pijit_stack_budget_is_low(PyThreadState *thread) {
#if SINCE(12) && !SINCE(14)
    return thread->c_recursion_remaining < LOW_BUDGET;
#else
    return 0;
#endif
}

StackLimits pijit_move_stack_limits(PyThreadState *thread, char *low, size_t size) {
    StackLimits before = {0};
#if SINCE(14)
    StackBounds *bounds = stack_bounds(thread);
    before = (StackLimits){0, bounds->top, bounds->soft_limit, bounds->hard_limit};
#elif SINCE(12)
    before.budget = thread->c_recursion_remaining;
#endif
    uintptr_t base = (uintptr_t)low;
    pijit_restore_stack_limits(thread, (StackLimits){SEGMENT_BUDGET, base + size,
                                                     base + 2 * SEGMENT_MARGIN,
                                                     base + SEGMENT_MARGIN});
    return before;
}

void pijit_restore_stack_limits(PyThreadState *thread, StackLimits limits) {
#if SINCE(14)
    *stack_bounds(thread) = (StackBounds){limits.top, limits.soft_limit, limits.hard_limit};
#elif SINCE(12)
    thread->c_recursion_remaining = limits.budget;
#endif
}

/* Only the interpreter's own loop can both raise such an exception and note that it has. */
static int raise_async_exception(void) {
    PyObject *scope = PyDict_New();
    PyObject *result = scope ? PyRun_String("None", Py_eval_input, scope, scope) : NULL;
    Py_XDECREF(scope);
    if (result) {
        Py_DECREF(result);
        return 0;
    }
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(traceback); /* which names only the expression above */
    if (error && PyExceptionInstance_Check(error))
        PyException_SetTraceback(error, Py_None);
    PyErr_Restore(type, error, NULL);
    return -1;
}

int pijit_may_have_cycles;

/* Only an allocation starts the collector, and those of native code are kept from it. */
static void offer_collection(void) {
    pijit_may_have_cycles = 0;
    PyObject *cell = PyCell_New(NULL);
    if (!cell)
        PyErr_Clear();
    Py_XDECREF(cell);
}

int pijit_take_interrupts(void) {
    pijit_yields++;
    if (pijit_may_have_cycles)
        offer_collection();
    if (PyErr_CheckSignals() < 0 || Py_MakePendingCalls() < 0)
        return -1;
    return PyThreadState_Get()->async_exc ? raise_async_exception() : 0;
}

/* Has the interpreter look for signals and pending calls, if the calling thread may handle them.
   Before 3.13 all threads share one flag, which this clears if it may not. */
static void review_eval_breaker(PyThreadState *thread) {
#if SINCE(13)
    _Py_set_eval_breaker_bit(thread, _PY_SIGNALS_PENDING_BIT | _PY_CALLS_TO_DO_BIT);
#else
    _PyEval_SignalReceived(thread->interp);
#endif
}

static unsigned long holder;

int pijit_holds_signals(void) { return holder == PyThread_get_thread_ident(); }

/* CPython runs handlers only on the thread that it takes for the main one. If that field has moved,
   it does not hold this thread's number, and nothing is held. */
int pijit_hold_signals(void) {
    if (_PyRuntime.main_thread != PyThread_get_thread_ident())
        return 0;
    holder = _PyRuntime.main_thread;
    _PyRuntime.main_thread = 0;
    review_eval_breaker(PyThreadState_Get());
    return 1;
}

void pijit_release_signals(int is_held) {
    if (is_held) {
        _PyRuntime.main_thread = holder;
        holder = 0;
        review_eval_breaker(PyThreadState_Get());
    }
}

/* Before 3.13, a call that another thread adds is not noticed until the GIL changes hands, so the
   flag is set by hand. A traced thread that cannot answer it spins until it is cleared again. */
void pijit_wake(PyThreadState *main_thread, int is_computing) {
#if !SINCE(13)
    if (is_computing && _PyRuntime.main_thread)
        _Py_atomic_store_relaxed(&main_thread->interp->ceval.eval_breaker, 1);
    else
        review_eval_breaker(main_thread);
#endif
}
