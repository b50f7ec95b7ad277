/* What the frame hook does beneath a decorated function: counts the work of each function, runs an
   instrumented stand-in for one that is being profiled, and native code for one that has a unit.

   An installed hook slows every call. So it stays only while its cost is a small share of the work
   done, or is repaid by the units, and it is lifted inside library calls that never call back. No
   count depends on a library's own frames, which vary with the state of its caches. */
#include "internals.h"

#include "monitor.h"

/* In nanoseconds: what the hook adds to a frame and to a stand-in's, what it may cost before it has
   earned anything, and what it must earn before it comes back. */
#define FRAME_COST 90
#define STAND_IN_COST 200
#define FIRST_ALLOWANCE 50000000
#define ENOUGH_TO_RETURN 2000000
/* Each frame under the hook takes C stack, so deep recursion runs without it. */
#define DEEPEST 100
/* So many frames of libraries in a row, and no callback is expected any more. */
#define MOST_LIBRARY_FRAMES 20000
/* A function's call sites are noted for so many of its calls. */
#define CALLS_TO_NOTE 100000
#define MOST_EXTRA_FRAMES 50
#define MOST_COUNTERS 8192
#define FRAMES_TO_CALL_BACK 200

enum { PROGRAM, LIBRARY, TRANSPARENT, UNSEEN };

static _Thread_local Context context;
static Monitor spare;

static void turn(int is_on) {
    if (is_on != context.is_on)
        pijit_use_hook((context.is_on = is_on) ? 1 : -1);
}

static int64_t allowance(Monitor *monitor) {
    return FIRST_ALLOWANCE + monitor->work / 32 + monitor->saved / 2 - monitor->overhead;
}

static int sees_frames(Monitor *monitor) { return monitor && is_set(monitor->meet); }

static int is_open(Monitor *monitor) { return sees_frames(monitor) && !monitor->is_closed; }

static int has_earned_hook(Monitor *monitor) {
    return is_open(monitor) && allowance(monitor) >= ENOUGH_TO_RETURN;
}

/* Gives the function that was running, and charges it the work done since the last change. */
static inline FunctionCounter *switch_to(Monitor *monitor, FunctionCounter *counter) {
    FunctionCounter *before = context.running;
    if (before)
        before->alone += monitor->work - monitor->attributed;
    monitor->attributed = monitor->work;
    context.running = counter;
    return before;
}

Context pijit_enter_monitor(PyObject *object) {
    if (context.monitor) /* the driver may be about to ask, in the midst of a loop with no calls */
        switch_to(context.monitor, context.running);
    Context outer = context;
    Monitor *monitor = (Monitor *)Py_XNewRef(object);
    turn((sees_frames(monitor) && monitor->is_waiting) || has_earned_hook(monitor));
    context.running = monitor == context.monitor ? context.running : NULL;
    context.monitor = monitor;
    context.in_library = 0;
    pijit_start_epoch();
    return outer;
}

void pijit_leave_monitor(Context outer) {
    Monitor *monitor = context.monitor;
    outer.is_on &= is_open(outer.monitor);
    turn(outer.is_on);
    context = outer;
    Py_XDECREF(monitor);
}

Monitor *pijit_count(int64_t work, int64_t *epoch) {
    Context *here = &context;
    Monitor *monitor = here->monitor ? here->monitor : &spare;
    monitor->work += work;
    if (epoch)
        *epoch = here->epoch;
    return monitor;
}

void pijit_start_epoch(void) { context.epoch = pijit_count(1, NULL)->work; }

void pijit_review_hook(void) {
    if (has_earned_hook(context.monitor))
        turn(1);
}

PyObject *pijit_call_unseen(PyObject *callable, PyObject *first, PyObject *second) {
    if (pijit_frames_left(PyThreadState_Get()) < FRAMES_TO_CALL_BACK || IS_FINALIZING())
        Py_RETURN_NONE;
    Context outer = pijit_enter_monitor(NULL);
    int is_held = pijit_hold_signals();
    Py_INCREF(callable);
    PyObject *result = PyObject_CallFunctionObjArgs(callable, first, second, NULL);
    Py_DECREF(callable);
    pijit_release_signals(is_held);
    pijit_leave_monitor(outer);
    return result;
}

/* Borrowed. NULL if the code is to go uncounted, or with an error set. With no function, a code
   object that has not been met stays so. */
static Py_NO_INLINE FunctionCounter *find_counter(Monitor *monitor, PyObject *function,
                                                  PyObject *code) {
    PyObject *address = PyLong_FromVoidPtr(code);
    PyObject *found = address ? PyDict_GetItemWithError(monitor->counters, address) : NULL;
    if (!found && function && !PyErr_Occurred() &&
        PyDict_GET_SIZE(monitor->counters) < MOST_COUNTERS) {
        Py_XDECREF(pijit_call_unseen(monitor->meet, function, code));
        found = PyErr_Occurred() ? NULL : PyDict_GetItemWithError(monitor->counters, address);
    }
    Py_XDECREF(address);
    int is_counter = found && Py_IS_TYPE(found, &pijit_FunctionCounterType);
    return is_counter ? (FunctionCounter *)found : NULL;
}

static inline FunctionCounter *counter_of(Monitor *monitor, PyObject *function, PyObject *code) {
    /* Fibonacci hashing. Only speed depends on the address. */
    FunctionCounter **recent = &monitor->recent[(uintptr_t)code * 0x9e3779b97f4a7c15u >> 58];
    if (LIKELY(*recent && (*recent)->code == code))
        return *recent;
    return *recent = find_counter(monitor, function, code);
}

static PyObject *evaluate_unseen(PyThreadState *thread, struct _PyInterpreterFrame *frame,
                                 int throwing, _PyFrameEvalFunction evaluate) {
    Context outer = pijit_enter_monitor(NULL);
    PyObject *result = evaluate(thread, frame, throwing);
    pijit_leave_monitor(outer);
    return result;
}

/* A call from the program into a library. */
static PyObject *evaluate_library(Monitor *monitor, FunctionCounter *counter, PyThreadState *thread,
                                  struct _PyInterpreterFrame *frame, int throwing,
                                  _PyFrameEvalFunction evaluate) {
    monitor->work += counter->cost;
    int64_t calls = ++counter->calls, before = monitor->program_frames;
    if (!counter->calls_back && calls & (calls - 1))
        return evaluate_unseen(thread, frame, throwing, evaluate);
    context.in_library = 1;
    monitor->library_frames = 0;
    PyObject *result = evaluate(thread, frame, throwing);
    context.in_library = 0;
    counter->calls_back |= monitor->program_frames != before;
    turn(is_open(context.monitor));
    return result;
}

static Py_NO_INLINE PyObject *run_unit(PyObject *table, struct _PyInterpreterFrame *frame) {
    PyCodeObject *code = FRAME_CODE(frame);
    PyObject *closure = PyFunction_GET_CLOSURE(FRAME_FUNCTION(frame));
    int count = count_arguments(code), cells = code->co_nfreevars;
    PyObject *arguments[count + cells + 1];
    for (int i = 0; i < count + cells; i++)
        arguments[i] = i < count ? FRAME_LOCAL(frame, i) : PyTuple_GET_ITEM(closure, i - count);
    Py_INCREF(table);
    PyObject *result = pijit_try_unit(table, arguments, count + cells);
    Py_DECREF(table);
    return result;
}

/* Makes a call that binds as the frame's own did. */
static PyObject *call_as_bound(PyObject *function, struct _PyInterpreterFrame *frame) {
    PyCodeObject *code = FRAME_CODE(frame);
    int count = count_arguments(code), positional = code->co_argcount;
    int named = positional + code->co_kwonlyargcount;
    PyObject *bound[count + 1];
    for (int i = 0; i < count; i++)
        bound[i] = FRAME_LOCAL(frame, i);
    if (count == positional)
        return PyObject_Vectorcall(function, bound, count, NULL);
    PyObject *args = pijit_tuple(bound, positional), *result = NULL;
    if (args && code->co_flags & CO_VARARGS)
        Py_SETREF(args, PySequence_Concat(args, bound[named]));
    PyObject *kwargs = !args                             ? NULL
                       : code->co_flags & CO_VARKEYWORDS ? PyDict_Copy(bound[count - 1])
                                                         : PyDict_New();
    for (int i = positional; kwargs && i < named; i++)
        if (PyDict_SetItem(kwargs, PyTuple_GET_ITEM(code->co_localsplusnames, i), bound[i]) < 0)
            Py_CLEAR(kwargs);
    if (kwargs)
        result = PyObject_Call(function, args, kwargs);
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return result;
}

static Py_NO_INLINE PyObject *run_stand_in(PyObject *stand_in, struct _PyInterpreterFrame *frame) {
    PyObject *closure = PyFunction_GET_CLOSURE(FRAME_FUNCTION(frame)), *result = NULL;
    Py_INCREF(stand_in); /* which keeps alive what its code refers to weakly */
    PyFunctionObject *own = (PyFunctionObject *)FRAME_FUNCTION(frame);
    int is_generator = FRAME_CODE(frame)->co_flags & CO_GENERATOR; /* named as its function is */
    PyObject *function = closure || is_generator
                             ? PyFunction_NewWithQualName(PyFunction_GET_CODE(stand_in),
                                                          own->func_globals, own->func_qualname)
                             : Py_NewRef(stand_in);
    if (function && is_generator) { /* it outlives this call, and so needs the attributes too */
        PyFunctionObject *made = (PyFunctionObject *)function;
        Py_SETREF(made->func_name, Py_NewRef(own->func_name));
        Py_XSETREF(made->func_dict, Py_XNewRef(((PyFunctionObject *)stand_in)->func_dict));
    }
    if (function && (!closure || PyFunction_SetClosure(function, closure) == 0))
        result = call_as_bound(function, frame);
    Py_XDECREF(function);
    Py_DECREF(stand_in);
    return pijit_finish(result);
}

/* Gets rid of a frame that never started. Before 3.12 its caller does. */
static void discard(PyThreadState *thread, struct _PyInterpreterFrame *frame) {
#if SINCE(12)
    PyObject *error = PyErr_GetRaisedException();
    PyErr_SetNone(PyExc_GeneratorExit);
    _PyEval_EvalFrameDefault(thread, frame, 1);
    PyErr_SetRaisedException(error);
#endif
}

static int notify_if_hot(Monitor *monitor, FunctionCounter *counter) {
    int64_t running = counter->active ? monitor->work - counter->entered_at : 0;
    int is_due =
        counter->spent + running >= counter->threshold || counter->calls >= counter->most_calls;
    if (LIKELY(!is_due) || !is_set(counter->on_hot))
        return 0;
    PyObject *result = pijit_call_unseen(counter->on_hot, NULL, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* A call through the hook holds its arguments until it returns, and a finaliser could tell. */
static int may_see_deaths(struct _PyInterpreterFrame *frame) {
    if (frame->owner != FRAME_OWNED_BY_THREAD || !FRAME_CODE(frame)->co_argcount)
        return 0;
    PyTypeObject *class = Py_TYPE(FRAME_LOCAL(frame, 0));
    return class->tp_finalize && !PyType_HasFeature(class, Py_TPFLAGS_IMMUTABLETYPE);
}

/* Adds an edge to the call graph. The code that holds the site is kept, and so its address. */
static inline void note_site(Monitor *monitor, FunctionCounter *callee, PyThreadState *thread) {
    struct _PyInterpreterFrame *frame = CURRENT_FRAME(thread);
    if (!context.running || frame == NO_FRAME(thread) || callee->calls > CALLS_TO_NOTE)
        return;
    void *position = FRAME_POSITION(frame);
    size_t slot = ((uintptr_t)position ^ (uintptr_t)callee) * 0x9e3779b97f4a7c15u >> 55;
    if (LIKELY(monitor->sites[slot].position == position && monitor->sites[slot].callee == callee))
        return;
    PyObject *key = PyLong_FromVoidPtr(position);
    PyObject *codes = PyTuple_Pack(2, context.running->code, FRAME_CODE(frame));
    if (!key || !codes || !PyDict_SetDefault(callee->callers, key, codes))
        PyErr_Clear();
    Py_XDECREF(key);
    Py_XDECREF(codes);
    monitor->sites[slot].position = position;
    monitor->sites[slot].callee = callee;
}

PyObject *pijit_call_natively(void *waiting, const int *times_made, PyObject *callee,
                              PyObject **args, Py_ssize_t count, PyObject *kwnames) {
    Monitor *monitor = context.monitor;
    PyObject *function = PyMethod_Check(callee) ? PyMethod_GET_FUNCTION(callee) : callee;
    if (!is_open(monitor) || context.in_library || !PyFunction_Check(function))
        return NULL;
    FunctionCounter *counter = counter_of(monitor, NULL, PyFunction_GET_CODE(function));
    if (!counter || !is_set(counter->table) || (waiting && counter->needs_frames) ||
        PyFunction_GET_GLOBALS(function) != counter->globals)
        return NULL;
    int is_bound = function != callee;
    if (is_bound)
        args[-1] = PyMethod_GET_SELF(callee);
    FunctionCounter *caller = switch_to(monitor, counter);
    PyObject *table = Py_NewRef(counter->table);
    PyObject *result =
        pijit_call_unit(table, waiting, function, args - is_bound, count + is_bound, kwnames);
    Py_DECREF(table);
    switch_to(monitor, caller);
    args[-1] = callee;
    counter->extra_frames = Py_MAX(counter->extra_frames + *times_made - 1, 0);
    counter->needs_frames |= counter->extra_frames > MOST_EXTRA_FRAMES;
    monitor->saved += result ? counter->gain : 0;
    return result;
}

/* Once the hook has been lifted for its cost, the work beneath a decorated function goes uncounted.
   A call is then taken to be as long as the last that was counted whole. */
static void finish_call(Monitor *monitor, FunctionCounter *counter) {
    int64_t counted = monitor->work - counter->entered_at;
    if (context.is_on)
        counter->last_call = counted;
    else if (counter->is_root && counted < counter->last_call)
        monitor->work = counter->entered_at + counter->last_call;
    counter->spent += monitor->work - counter->entered_at;
}

static PyObject *evaluate_program(Monitor *monitor, FunctionCounter *counter, PyThreadState *thread,
                                  struct _PyInterpreterFrame *frame, int throwing,
                                  _PyFrameEvalFunction evaluate) {
    int is_call = !throwing && frame->owner == FRAME_OWNED_BY_THREAD &&
                  PyFunction_GET_GLOBALS(FRAME_FUNCTION(frame)) == counter->globals;
    if (is_call && notify_if_hot(monitor, counter) < 0)
        return _PyEval_EvalFrameDefault(thread, frame, 1);
    PyObject *result = NULL;
    int is_replaced = 0;
    if (is_call && is_set(counter->table)) {
        result = run_unit(counter->table, frame);
        is_replaced = result || PyErr_Occurred();
        monitor->saved += is_replaced ? counter->gain : 0;
    }
    if (!is_replaced) {
        if (!counter->active++) {
            counter->entered_at = monitor->work;
            counter->outer_calls++;
        }
        counter->calls++;
        monitor->work += counter->cost;
        pijit_start_epoch();
        turn(context.is_on && !monitor->is_closed);
        is_replaced = is_call && is_set(counter->stand_in) && !thread->c_tracefunc;
        monitor->overhead += is_replaced ? STAND_IN_COST : 0;
        result = is_replaced ? run_stand_in(counter->stand_in, frame)
                             : evaluate(thread, frame, throwing);
        if (!--counter->active)
            finish_call(monitor, counter);
    }
    if (is_replaced)
        discard(thread, frame);
    /* The decorated function's next call looks for its code before any frame is made. */
    if (counter->is_root && result && notify_if_hot(monitor, counter) < 0)
        Py_CLEAR(result);
    return result;
}

static Py_NO_INLINE PyObject *evaluate_quad(Monitor *monitor, PyObject *low_level,
                                            PyThreadState *thread,
                                            struct _PyInterpreterFrame *frame,
                                            _PyFrameEvalFunction evaluate) {
    PyObject *function = FRAME_LOCAL(frame, 0), *result = NULL;
    FunctionCounter *counter =
        PyFunction_Check(function) ? find_counter(monitor, function, PyFunction_GET_CODE(function))
                                   : NULL;
    if (counter && is_set(counter->table) && PyFunction_GET_GLOBALS(function) == counter->globals) {
        int64_t calls = 0;
        result = pijit_integrate(frame, low_level, counter->table, &calls);
        monitor->saved += calls * counter->gain;
        monitor->program_frames += calls;
        monitor->library_frames = 0;
    }
    if (!result && !PyErr_Occurred())
        return evaluate(thread, frame, 0);
    discard(thread, frame);
    return result;
}

static int can_afford_frame(Monitor *monitor) {
    monitor->overhead += FRAME_COST;
    return !monitor->is_closed && allowance(monitor) >= 0;
}

PyObject *pijit_monitor_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame,
                              int throwing, _PyFrameEvalFunction evaluate) {
    Monitor *monitor = context.monitor;
    if (!context.is_on || throwing)
        return evaluate(thread, frame, throwing);
    if (!sees_frames(monitor) ||
        (context.in_library && ++monitor->library_frames > MOST_LIBRARY_FRAMES)) {
        turn(0);
        return evaluate(thread, frame, throwing);
    }
    if (context.depth == DEEPEST || pijit_stack_state(thread) != STACK_ROOMY)
        return evaluate_unseen(thread, frame, throwing, evaluate);
    PyObject *code = (PyObject *)FRAME_CODE(frame);
    FunctionCounter *counter = counter_of(monitor, FRAME_FUNCTION(frame), code);
    if (!counter && PyErr_Occurred())
        return _PyEval_EvalFrameDefault(thread, frame, 1);
    if (!counter || counter->kind == UNSEEN)
        return evaluate_unseen(thread, frame, throwing, evaluate);

    PyObject *result;
    Py_INCREF(monitor);
    context.depth++;
    int is_librarys = counter->kind == LIBRARY || counter->is_installed;
    if (counter->low_level && context.in_library) {
        result = evaluate_quad(monitor, counter->low_level, thread, frame, evaluate);
    } else if (counter->kind == TRANSPARENT || (context.in_library && is_librarys)) {
        result = evaluate(thread, frame, throwing);
    } else if (!counter->is_root && !can_afford_frame(monitor)) {
        turn(0);
        result = evaluate(thread, frame, throwing);
    } else if (counter->kind == LIBRARY) {
        result = evaluate_library(monitor, counter, thread, frame, throwing, evaluate);
    } else if (!counter->is_root && may_see_deaths(frame)) {
        monitor->is_closed = 1;
        turn(0);
        result = evaluate(thread, frame, throwing);
    } else {
        int64_t epoch = context.epoch;
        int was_in_library = context.in_library;
        context.in_library = 0;
        counter->is_callback = was_in_library;
        monitor->program_frames++;
        if (!was_in_library)
            note_site(monitor, counter, thread);
        FunctionCounter *caller = switch_to(monitor, counter);
        result = evaluate_program(monitor, counter, thread, frame, throwing, evaluate);
        switch_to(monitor, caller);
        monitor->library_frames = 0;
        context.in_library = was_in_library;
        context.epoch = epoch;
    }
    context.depth--;
    Py_DECREF(monitor);
    return result;
}
