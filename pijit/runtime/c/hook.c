/* The PEP 523 frame-evaluation hook, which shows a call's bound arguments before its frame starts.

   An installed hook slows every Python call in the process, so it is armed for one frame of one
   thread and is gone again before that frame runs. */
#include "internals.h"

typedef struct {
    PyObject *function, *context, *taken;
    FrameDecision decide;
    int is_armed;
} Interception;

static _Thread_local Interception *awaited;
static int armed_count; /* over all threads; the GIL protects it */
static _PyFrameEvalFunction displaced = _PyEval_EvalFrameDefault;

static PyObject *evaluate_frame(PyThreadState *, struct _PyInterpreterFrame *, int);

static void arm(PyInterpreterState *interpreter, Interception *interception) {
    _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
    if (armed_count++ == 0 && current != evaluate_frame) {
        displaced = current;
        _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate_frame);
    }
    interception->is_armed = 1;
}

static void disarm(PyInterpreterState *interpreter, Interception *interception) {
    if (!interception->is_armed)
        return;
    interception->is_armed = 0;
    if (--armed_count == 0 && _PyInterpreterState_GetEvalFrameFunc(interpreter) == evaluate_frame)
        _PyInterpreterState_SetEvalFrameFunc(interpreter, displaced);
}

static PyObject *evaluate_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame,
                                int throwing) {
    Interception *interception = awaited;
    _PyFrameEvalFunction evaluate = displaced;
    if (!interception || !interception->is_armed || throwing ||
        frame->owner != FRAME_OWNED_BY_THREAD || FRAME_FUNCTION(frame) != interception->function)
        return evaluate(thread, frame, throwing);
    disarm(thread->interp, interception);
    PyObject *arguments = arguments_of(frame);
    int decision = arguments ? interception->decide(interception->context, arguments) : -1;
    if (decision > 0) {
        interception->taken = Py_NewRef(arguments);
        PyErr_SetNone(PyExc_GeneratorExit);
    }
    Py_XDECREF(arguments);
    /* Who disposes of a frame, and how, changes with each version. Throwing into it before its
       first instruction leaves that to CPython. */
    return decision ? _PyEval_EvalFrameDefault(thread, frame, 1) : evaluate(thread, frame, 0);
}

PyObject *pijit_intercept(PyObject *function, PyObject *const *args, size_t nargsf,
                          PyObject *kwnames, FrameDecision decide, PyObject *context,
                          PyObject **taken) {
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    Interception interception = {.function = function, .context = context, .decide = decide};
    Interception *outer = awaited;
    awaited = &interception;
    arm(interpreter, &interception);
    PyObject *result = PyObject_Vectorcall(function, args, nargsf, kwnames);
    disarm(interpreter, &interception); /* no frame came if the arguments did not bind */
    awaited = outer;
    if ((*taken = interception.taken))
        PyErr_Clear();
    return result;
}
