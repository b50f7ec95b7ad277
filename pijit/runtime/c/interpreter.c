/* What a call needs of CPython's instances and thread states, as each version lays them out. */
#include "internals.h"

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

static inline int is_traced(PyThreadState *thread) {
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

/* Python frames that the handling of an exit may need. */
#define FRAMES_TO_EXIT 40

int pijit_needs_interpreter(PyThreadState *thread, int strict) {
    if (pijit_frames_left(thread) < FRAMES_TO_EXIT)
        return 1;
    /* In a shutdown, a compile or an exit could import nothing that it needs. */
    return (is_traced(thread) || _PyRuntimeState_GetFinalizing(&_PyRuntime)) && !strict;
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

int pijit_take_interrupts(void) {
    pijit_yields++;
    if (PyErr_CheckSignals() < 0 || Py_MakePendingCalls() < 0)
        return -1;
    return PyThreadState_Get()->async_exc ? raise_async_exception() : 0;
}
