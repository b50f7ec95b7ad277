/* The PEP 523 frame-evaluation hook, and the rest of a call's use of CPython's internal structures.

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

#define MOST_SCANNED 64

PyObject **pijit_instance_value(PyObject *owner, PyObject *name, int *hint, int *is_in_dict) {
#if SINCE(13)
    PyDictObject *dict = _PyObject_GetManagedDict(owner);
    int is_inline = Py_TYPE(owner)->tp_flags & Py_TPFLAGS_INLINE_VALUES &&
                    _PyObject_InlineValues(owner)->valid;
    PyDictValues *values = is_inline ? _PyObject_InlineValues(owner) : NULL;
#elif SINCE(12)
    PyDictOrValues either = *_PyObject_DictOrValuesPointer(owner);
    PyDictValues *values = _PyDictOrValues_IsValues(either) ? _PyDictOrValues_GetValues(either) : 0;
    PyDictObject *dict = values ? NULL : (PyDictObject *)_PyDictOrValues_GetDict(either);
#else
    PyDictValues *values = *_PyObject_ValuesPointer(owner);
    PyDictObject *dict = (PyDictObject *)*_PyObject_ManagedDictPointer(owner);
#endif
    if (!dict && !values)
        return NULL;
    *is_in_dict = dict != NULL;
    values = dict ? dict->ma_values : values;
    PyDictKeysObject *keys =
        dict ? dict->ma_keys : ((PyHeapTypeObject *)Py_TYPE(owner))->ht_cached_keys;
    if (!DK_IS_UNICODE(keys))
        return NULL;
    PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(keys);
    int at = *hint;
    if (UNLIKELY(at >= keys->dk_nentries || entries[at].me_key != name)) {
        int count = keys->dk_nentries <= MOST_SCANNED ? keys->dk_nentries : 0;
        for (at = 0; at < count && entries[at].me_key != name;)
            at++;
        if (at == count)
            return NULL;
        *hint = at;
    }
    return values ? &values->values[at] : &entries[at].me_value;
}

int pijit_is_traced(PyThreadState *thread) {
#if SINCE(12)
    PyObject **tools = thread->interp->monitoring_tool_names;
    if (tools[PY_MONITORING_DEBUGGER_ID] || tools[PY_MONITORING_COVERAGE_ID])
        return 1;
#endif
    return thread->c_tracefunc != NULL;
}

int pijit_frames_left(PyThreadState *thread) {
#if SINCE(12)
    return thread->py_recursion_remaining;
#else
    return thread->recursion_remaining;
#endif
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
    _PyThreadStateImpl *state = (_PyThreadStateImpl *)thread;
    before = (StackLimits){0, state->c_stack_top, state->c_stack_soft_limit,
                           state->c_stack_hard_limit};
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
    _PyThreadStateImpl *state = (_PyThreadStateImpl *)thread;
    state->c_stack_top = limits.top;
    state->c_stack_soft_limit = limits.soft_limit;
    state->c_stack_hard_limit = limits.hard_limit;
#elif SINCE(12)
    thread->c_recursion_remaining = limits.budget;
#endif
}
