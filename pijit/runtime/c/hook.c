/* The PEP 523 frame-evaluation hook, which shows a call's bound arguments before its frame starts.

   An installed hook slows every Python call in the process, so it is there only while it has users:
   a call that waits for one frame, or a thread whose frames a monitor is counting. */
#include "internals.h"

#include "monitor.h"

typedef struct {
    PyObject *function, *context, *taken;
    FrameDecision decide;
    int is_armed;
} Interception;

static _Thread_local Interception *awaited;
/* The GIL protects these. Another tool may put its own hook over ours, and call ours from that. */
static int users, is_linked;
static _PyFrameEvalFunction displaced;

static PyObject *evaluate_frame(PyThreadState *, struct _PyInterpreterFrame *, int);

void pijit_use_hook(int change) {
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
    users += change;
    if (users && (!is_linked || current == _PyEval_EvalFrameDefault)) {
        displaced = current;
        is_linked = 1;
        _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate_frame);
    } else if (!users && current == evaluate_frame) {
        is_linked = 0;
        _PyInterpreterState_SetEvalFrameFunc(interpreter, displaced);
    }
}

static void disarm(Interception *interception) {
    if (interception->is_armed)
        pijit_use_hook(-1);
    interception->is_armed = 0;
}

static PyObject *evaluate_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame,
                                int throwing) {
    Interception *interception = awaited;
    _PyFrameEvalFunction evaluate = displaced;
    if (!interception || !interception->is_armed || throwing ||
        frame->owner != FRAME_OWNED_BY_THREAD || FRAME_FUNCTION(frame) != interception->function)
        return pijit_monitor_frame(thread, frame, throwing, evaluate);
    disarm(interception);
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
    Interception interception = {function, context, .decide = decide, .is_armed = 1};
    Interception *outer = awaited;
    awaited = &interception;
    pijit_use_hook(1);
    PyObject *result = PyObject_Vectorcall(function, args, nargsf, kwnames);
    disarm(&interception); /* no frame came if the arguments did not bind */
    awaited = outer;
    if ((*taken = interception.taken))
        PyErr_Clear();
    return result;
}
