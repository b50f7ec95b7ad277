/* The frame hook of `pijit run`, which sends calls of undecorated functions to compiled code.

   An installed hook slows every Python call, so it has an allowance of frames, which each tick of
   the sampler adds to. With none left the hook is lifted. It comes back when a frame that it saw
   returns, which is where a program tends to turn to something new, or when much has been saved up.
   The GIL protects all the state here. */
#include "internals.h"

#define MOST_ALLOWED 1000000
#define ENOUGH_TO_RETURN 100000
/* Each frame under the hook takes C stack, so deep recursion runs without it. */
#define DEEPEST 64

typedef struct {
    struct _PyInterpreterFrame *frame; /* only ever compared; NULL while compiled code runs */
    uint64_t serial;
} Activation;

static PyObject *targets, *Handover;
static PyThreadState *main_thread;
static Py_ssize_t allowance;
static int pauses;
/* The main thread's frames that the hook is evaluating, and so can replace. */
static Activation active[DEEPEST];
static int depth;
static uint64_t serials;
/* The code of the main thread's frame that ended last. */
static PyObject *returned;

static PyObject *watch_frame(PyThreadState *, struct _PyInterpreterFrame *, int);

/* Another tool's hook is left where it is. */
static void exchange(PyThreadState *thread, _PyFrameEvalFunction old, _PyFrameEvalFunction new) {
    if (_PyInterpreterState_GetEvalFrameFunc(thread->interp) == old)
        _PyInterpreterState_SetEvalFrameFunc(thread->interp, new);
}

static void lift(PyThreadState *thread) { exchange(thread, watch_frame, _PyEval_EvalFrameDefault); }

static void install(PyThreadState *thread) {
    if (targets && !pauses && allowance > 0)
        exchange(thread, _PyEval_EvalFrameDefault, watch_frame);
}

/* Borrowed. A subclass of dict is asked about each function that it lacks. */
static PyObject *target_of(PyThreadState *thread, PyObject *function) {
    PyObject *target = PyDict_GetItemWithError(targets, function);
    if (target || PyDict_CheckExact(targets))
        return target;
    pauses++;
    lift(thread);
    PyObject *asked = Py_NewRef(targets);
    Py_XDECREF(PyObject_GetItem(asked, function));
    Py_DECREF(asked);
    PyErr_Clear();
    pauses--;
    install(thread);
    return targets ? PyDict_GetItemWithError(targets, function) : NULL;
}

static PyObject *take_over(struct _PyInterpreterFrame *frame, PyThreadState *thread,
                           PyObject *target) {
    PyObject *compiled = Py_NewRef(PyTuple_GET_ITEM(target, 1)), *result = NULL;
    PyObject *arguments = arguments_of(frame);
    if (arguments)
        PyErr_SetNone(PyExc_GeneratorExit);
    _PyEval_EvalFrameDefault(thread, frame, 1);
    if (arguments) {
        PyErr_Clear();
        release_locals(frame);
        result = PyObject_Call(compiled, arguments, NULL);
        Py_DECREF(arguments);
    }
    Py_DECREF(compiled);
    return result;
}

/* A Handover holds the serial of the frame that it ends, and the tail call that goes on with it. */
static PyObject *go_on(struct _PyInterpreterFrame *frame, Activation *activation) {
    PyObject *type, *handover, *traceback;
    PyErr_Fetch(&type, &handover, &traceback);
    PyObject **held = pijit_items(((PyBaseExceptionObject *)handover)->args);
    if (PyLong_AsUnsignedLongLong(held[0]) != activation->serial) {
        PyErr_Restore(type, handover, traceback);
        return NULL;
    }
    PyObject *rest = Py_NewRef(held[1]);
    activation->frame = NULL;
    Py_DECREF(type);
    Py_DECREF(handover);
    Py_XDECREF(traceback);
    release_locals(frame);
    return pijit_finish(rest);
}

static PyObject *watch_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame,
                             int throwing) {
    int is_main = thread == main_thread, outer = depth;
    if (!targets || pauses || allowance <= 0 || (is_main && depth == DEEPEST) ||
        pijit_stack_state(thread) != STACK_ROOMY) {
        lift(thread);
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    }
    int is_call = !throwing && frame->owner == FRAME_OWNED_BY_THREAD;
    PyObject *result, *target = is_call ? target_of(thread, FRAME_FUNCTION(frame)) : NULL;
    int is_compiled = target && PyTuple_CheckExact(target) && !thread->tracing &&
                      PyTuple_GET_ITEM(target, 0) == (PyObject *)FRAME_CODE(frame);
    PyObject *code = is_main && !is_compiled ? Py_NewRef(FRAME_CODE(frame)) : NULL;
    if (is_main)
        active[depth++] = (Activation){is_compiled ? NULL : frame, ++serials};
    if (is_compiled) {
        result = take_over(frame, thread, target);
    } else if (target == Py_True) {
        pauses++;
        lift(thread);
        result = _PyEval_EvalFrameDefault(thread, frame, throwing);
        pauses--;
    } else {
        allowance -= targets && PyDict_CheckExact(targets);
        result = _PyEval_EvalFrameDefault(thread, frame, throwing);
        if (UNLIKELY(!result && is_main && PyErr_Occurred() == Handover))
            result = go_on(frame, &active[outer]);
    }
    if (is_main) {
        depth = outer;
        Py_XSETREF(returned, code);
    }
    install(thread);
    return result;
}

static PyObject *watch(PyObject *module, PyObject *args) {
    PyObject *table;
    if (!PyArg_ParseTuple(args, "On:watch", &table, &allowance))
        return NULL;
    if (table != Py_None && !PyDict_Check(table))
        return PyErr_Format(PyExc_TypeError, "watch() needs a dict or None");
    Py_XSETREF(targets, table == Py_None ? NULL : Py_NewRef(table));
    main_thread = PyThreadState_Get();
    lift(main_thread);
    install(main_thread);
    Py_RETURN_NONE;
}

static PyObject *watch_more(PyObject *module, PyObject *args) {
    Py_ssize_t more;
    if (!PyArg_ParseTuple(args, "n:watch_more", &more))
        return NULL;
    allowance = Py_MIN(allowance + more, MOST_ALLOWED);
    if (allowance >= ENOUGH_TO_RETURN)
        install(PyThreadState_Get());
    /* The caller's own frame is not the program's. */
    struct _PyInterpreterFrame *own = PyEval_GetFrame()->f_frame;
    int top = depth - (depth && active[depth - 1].frame == own);
    return PyBool_FromLong(!pauses && !(top && !active[top - 1].frame));
}

static PyObject *last_returned(PyObject *module, PyObject *unused) {
    return Py_NewRef(returned ? returned : Py_None);
}

static PyObject *frame_owner(PyObject *module, PyObject *args) {
    PyFrameObject *object;
    if (!PyArg_ParseTuple(args, "O!:frame_owner", &PyFrame_Type, &object))
        return NULL;
    unsigned long long serial = 0;
    for (int i = 0; i < depth; i++)
        serial = active[i].frame == object->f_frame ? active[i].serial : serial;
    return Py_BuildValue("OK", FRAME_FUNCTION(object->f_frame), serial);
}

static PyObject *frame_slots(PyObject *module, PyObject *args) {
    PyFrameObject *object;
    PyObject *empty;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "O!nO:frame_slots", &PyFrame_Type, &object, &count, &empty))
        return NULL;
    struct _PyInterpreterFrame *frame = object->f_frame;
    if (count < 0)
        count = saved_stack_depth(frame);
    if (count < 0 || count > FRAME_CODE(frame)->co_stacksize)
        return PyErr_Format(PyExc_ValueError, "the frame's stack cannot be read");
    count += FRAME_CODE(frame)->co_nlocalsplus;
    PyObject *slots = PyList_New(count);
    for (Py_ssize_t i = 0; slots && i < count; i++) {
        PyObject *value = slot_of(frame, i, empty);
        if (value)
            PyList_SET_ITEM(slots, i, value);
        else
            Py_CLEAR(slots);
    }
    return slots;
}

static PyObject *call_first(PyObject *module, PyObject *callable) {
    return pijit_call_first(callable);
}

/* Unlike `threading`, this counts the threads that `_thread` or a library has started. */
static PyObject *is_only_thread(PyObject *module, PyObject *unused) {
    PyThreadState *first = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    return PyBool_FromLong(!PyThreadState_Next(first));
}

static PyMethodDef functions[] = {
    {"watch", watch, METH_VARARGS, "Installs the hook for these targets, or with None lifts it."},
    {"watch_more", watch_more, METH_VARARGS,
     "Adds to the allowance. False if the main thread is in compiled code or in the compiler."},
    {"last_returned", last_returned, METH_NOARGS,
     "The code that the main thread last ran to its end in CPython under the hook, or None."},
    {"call_first", call_first, METH_O, "Makes a call as if this thread had no frames yet."},
    {"is_only_thread", is_only_thread, METH_NOARGS, "Whether no other thread can run Python."},
    {"frame_owner", frame_owner, METH_VARARGS,
     "A running frame's function, and a number for this call if the hook can replace it, or 0."},
    {"frame_slots", frame_slots, METH_VARARGS,
     "A running frame's locals, then so many stack slots as it surely has; -1 if it is traced."},
    {NULL},
};

int pijit_watch_init(PyObject *module) {
    const char *purpose = "Ends the watched frame with this serial, and goes on with this call.";
    if (!Handover && !(Handover = PyErr_NewExceptionWithDoc("pijit.runtime._native.Handover",
                                                            purpose, PyExc_BaseException, NULL)))
        return -1;
    if (PyModule_AddObjectRef(module, "Handover", Handover) < 0 ||
        PyModule_AddFunctions(module, pijit_tick_functions) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}

/* The same functions as a module of their own, for use before NumPy is imported. */
PyMODINIT_FUNC PyInit__watch(void) {
    static struct PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "pijit.runtime._watch",
        .m_size = -1,
    };
    PyObject *module = PyModule_Create(&definition);
    if (module && pijit_watch_init(module) < 0)
        Py_CLEAR(module);
    return module;
}
