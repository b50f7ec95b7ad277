/* What the frame hook does beneath a decorated function: counts the work of each function, runs an
   instrumented stand-in for one that is being profiled, and native code for one that has a unit.

   An installed hook slows every call. So it stays only while its cost is a small share of the work
   done, or is repaid by the units, and it is lifted inside library calls that never call back. No
   count depends on a library's own frames, which vary with the state of its caches. */
#include "internals.h"

#include "monitor.h"

#include <structmember.h>

/* In nanoseconds: what the hook adds to a frame and to a stand-in's, what it may cost before it has
   earned anything, and what it must earn before it comes back. */
#define FRAME_COST 60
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

struct FunctionCounter {
    PyObject_HEAD
    PyObject *code, *globals;
    PyObject *on_hot;   /* called once `spent` reaches `threshold` */
    PyObject *stand_in; /* a function to run in place of the frame */
    PyObject *table;    /* of the function's unit, which takes the arguments and then the cells */
    PyObject *low_level; /* for SciPy's `_quad`, the LowLevelCallable of `integrands.c` */
    PyObject *callers;  /* by each place that calls it, the caller's own code and the code there */
    int64_t last_call;
    int64_t alone;      /* the work done in its own frames, and in the libraries that they call */
    int64_t cost, gain; /* of one call in CPython, and of one in native code */
    int64_t calls, spent, threshold; /* in CPython, with all that the function calls */
    int64_t most_calls;              /* after so many, too, `on_hot` is called */
    int64_t entered_at;              /* the work done when the outermost active call began */
    int kind, active;
    char is_root, is_installed, calls_back, is_callback;
    char needs_frames; /* its callers' frames are to be made before its unit runs */
    int extra_frames;  /* how many more times they have lately been made than it was called */
};

static PyTypeObject FunctionCounterType;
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

Context pijit_enter_monitor(PyObject *object) {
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
    return found && Py_IS_TYPE(found, &FunctionCounterType) ? (FunctionCounter *)found : NULL;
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

/* Gives the function that was running, and charges it the work done since the last change. */
static inline FunctionCounter *switch_to(Monitor *monitor, FunctionCounter *counter) {
    FunctionCounter *before = context.running;
    if (before)
        before->alone += monitor->work - monitor->attributed;
    monitor->attributed = monitor->work;
    context.running = counter;
    return before;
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
        if (!counter->active++)
            counter->entered_at = monitor->work;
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
    FunctionCounter *counter = counter_of(monitor, FRAME_FUNCTION(frame), (PyObject *)FRAME_CODE(frame));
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

static PyObject *counter_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *code, *globals;
    int kind;
    if (!PyArg_ParseTuple(args, "O!Oi:FunctionCounter", &PyCode_Type, &code, &globals, &kind))
        return NULL;
    FunctionCounter *self = (FunctionCounter *)type->tp_alloc(type, 0);
    if (self) {
        self->code = Py_NewRef(code);
        self->globals = Py_NewRef(globals);
        self->kind = kind;
        self->threshold = self->most_calls = INT64_MAX;
        if (!(self->callers = PyDict_New()))
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static int counter_traverse(FunctionCounter *self, visitproc visit, void *arg) {
    Py_VISIT(self->code);
    Py_VISIT(self->globals);
    Py_VISIT(self->on_hot);
    Py_VISIT(self->stand_in);
    Py_VISIT(self->table);
    Py_VISIT(self->low_level);
    Py_VISIT(self->callers);
    return 0;
}

static int counter_clear(FunctionCounter *self) {
    Py_CLEAR(self->globals);
    Py_CLEAR(self->on_hot);
    Py_CLEAR(self->stand_in);
    Py_CLEAR(self->table);
    Py_CLEAR(self->low_level);
    return 0;
}

static void counter_dealloc(FunctionCounter *self) {
    PyObject_GC_UnTrack(self);
    counter_clear(self);
    Py_XDECREF(self->code);
    Py_XDECREF(self->callers);
    Py_TYPE(self)->tp_free(self);
}

#define MEMBER(type, kind, name) {#name, kind, offsetof(type, name)}

static PyMemberDef counter_members[] = {
    MEMBER(FunctionCounter, T_OBJECT, on_hot),      MEMBER(FunctionCounter, T_OBJECT, stand_in),
    MEMBER(FunctionCounter, T_OBJECT, table),       MEMBER(FunctionCounter, T_LONGLONG, cost),
    MEMBER(FunctionCounter, T_LONGLONG, gain),      MEMBER(FunctionCounter, T_LONGLONG, calls),
    MEMBER(FunctionCounter, T_LONGLONG, spent),     MEMBER(FunctionCounter, T_LONGLONG, threshold),
    MEMBER(FunctionCounter, T_LONGLONG, entered_at), MEMBER(FunctionCounter, T_INT, active),
    MEMBER(FunctionCounter, T_BOOL, is_root),       MEMBER(FunctionCounter, T_BOOL, is_installed),
    MEMBER(FunctionCounter, T_LONGLONG, most_calls), MEMBER(FunctionCounter, T_BOOL, is_callback),
    MEMBER(FunctionCounter, T_OBJECT, low_level),
    MEMBER(FunctionCounter, T_LONGLONG, alone),     MEMBER(FunctionCounter, T_BOOL, needs_frames),
    {"code", T_OBJECT, offsetof(FunctionCounter, code), READONLY},
    {"callers", T_OBJECT, offsetof(FunctionCounter, callers), READONLY},
    {NULL},
};

static PyTypeObject FunctionCounterType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.FunctionCounter",
    .tp_doc = "FunctionCounter(code, globals, kind) says what the hook does with that code.",
    .tp_basicsize = sizeof(FunctionCounter),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = counter_new,
    .tp_traverse = (traverseproc)counter_traverse,
    .tp_clear = (inquiry)counter_clear,
    .tp_dealloc = (destructor)counter_dealloc,
    .tp_members = counter_members,
};

static PyObject *monitor_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Monitor *self = (Monitor *)type->tp_alloc(type, 0);
    if (self && !(self->counters = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Keeps the counter for its code, unless there is one already. Gives the one that is kept. */
static PyObject *monitor_add(Monitor *self, PyObject *counter) {
    if (!Py_IS_TYPE(counter, &FunctionCounterType))
        return PyErr_Format(PyExc_TypeError, "add() needs a FunctionCounter");
    PyObject *address = PyLong_FromVoidPtr(((FunctionCounter *)counter)->code);
    PyObject *kept = address ? PyDict_SetDefault(self->counters, address, counter) : NULL;
    Py_XDECREF(address);
    return Py_XNewRef(kept);
}

/* Given a weak reference to a monitor, a callee and its arguments, makes the call beneath that. */
static PyObject *call_monitored(PyObject *reference, PyObject *const *args, Py_ssize_t count,
                                PyObject *kwnames) {
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "a monitored call needs a callee");
    PyObject *callee = args[0];
    int may_be_python = PyFunction_Check(callee) || PyMethod_Check(callee) ||
                        PyType_HasFeature(Py_TYPE(callee), Py_TPFLAGS_HEAPTYPE);
    int is_seen = may_be_python && !pijit_needs_interpreter(PyThreadState_Get(), 0);
    PyObject *monitor = is_seen ? PyObject_CallNoArgs(reference) : Py_NewRef(Py_None);
    if (!monitor)
        return NULL;
    if (monitor == Py_None) {
        Py_DECREF(monitor);
        return PyObject_Vectorcall(callee, args + 1, count - 1, kwnames);
    }
    Context outer = pijit_enter_monitor(monitor);
    Py_DECREF(monitor);
    PyObject *result = PyObject_Vectorcall(callee, args + 1, count - 1, kwnames);
    pijit_leave_monitor(outer);
    return result;
}

static PyObject *monitor_caller(Monitor *self, PyObject *unused) {
    static PyMethodDef definition = {"call", (PyCFunction)(void (*)(void))call_monitored,
                                     METH_FASTCALL | METH_KEYWORDS};
    PyObject *reference = PyWeakref_NewRef((PyObject *)self, NULL);
    PyObject *caller = reference ? PyCFunction_New(&definition, reference) : NULL;
    Py_XDECREF(reference);
    return caller;
}

static PyMethodDef monitor_methods[] = {
    {"add", (PyCFunction)monitor_add, METH_O, NULL},
    {"caller", (PyCFunction)monitor_caller, METH_NOARGS,
     "Gives call(callee, ...), whose frames this monitor sees. It holds the monitor weakly."},
    {NULL},
};

static int monitor_traverse(Monitor *self, visitproc visit, void *arg) {
    Py_VISIT(self->counters);
    Py_VISIT(self->meet);
    return 0;
}

static int monitor_clear(Monitor *self) {
    Py_CLEAR(self->meet);
    return 0;
}

static void monitor_dealloc(Monitor *self) {
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    Py_XDECREF(self->meet);
    Py_XDECREF(self->counters);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef monitor_members[] = {
    MEMBER(Monitor, T_OBJECT, meet),       MEMBER(Monitor, T_LONGLONG, work),
    MEMBER(Monitor, T_LONGLONG, saved),    MEMBER(Monitor, T_LONGLONG, overhead),
    MEMBER(Monitor, T_BOOL, is_waiting),   MEMBER(Monitor, T_BOOL, is_closed),
    {NULL},
};

PyTypeObject pijit_MonitorType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Monitor",
    .tp_doc = "The counts of one decorated function, and of all that runs beneath it.",
    .tp_basicsize = sizeof(Monitor),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = monitor_new,
    .tp_traverse = (traverseproc)monitor_traverse,
    .tp_clear = (inquiry)monitor_clear,
    .tp_dealloc = (destructor)monitor_dealloc,
    .tp_members = monitor_members,
    .tp_methods = monitor_methods,
    .tp_weaklistoffset = offsetof(Monitor, weak_references),
};

int pijit_monitor_init(PyObject *module) {
    int failed = PyModule_AddType(module, &pijit_MonitorType) < 0 ||
                 PyModule_AddType(module, &FunctionCounterType) < 0 ||
                 pijit_counters_init(module) < 0 || pijit_integrands_init(module) < 0;
    return failed ? -1 : 0;
}
