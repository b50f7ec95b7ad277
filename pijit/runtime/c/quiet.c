/* Finds the error mode: whether a floating-point error can only be warned of or ignored, or else
   what it may do. The answers of NumPy and of the warnings filters are cached, so asking again
   takes a few comparisons of pointers. */
#include "dicts.h"

typedef struct {
    int mode;     /* if the filters make no warning an error */
    int reported; /* NPY_FPE_* */
    int warns;
} ErrorState;

static const ErrorState unreadable = {MODE_TRAPS | MODE_UNDERFLOW | MODE_CALLBACKS, ~0, 0};

static PyObject *errstate_variable, *geterr, *warnings_dict, *filters_name;
static PyObject *get_filters; /* set only where each context has filters of its own */

static PyObject *known_errstate, *known_filters;
static int filters_position;
static ErrorState known_state;
static int known_filters_raise;

static Py_NO_INLINE ErrorState read_errstate(void) {
    static const struct {
        const char *name;
        int kind;
    } errors[] = {{"divide", NPY_FPE_DIVIDEBYZERO},
                  {"over", NPY_FPE_OVERFLOW},
                  {"under", NPY_FPE_UNDERFLOW},
                  {"invalid", NPY_FPE_INVALID}};
    int is_held = pijit_hold_signals(); /* an error here is dropped */
    PyObject *modes = PyObject_CallNoArgs(geterr);
    pijit_release_signals(is_held);
    if (!modes) {
        PyErr_Clear();
        return unreadable;
    }
    ErrorState state = {0};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(errors); i++) {
        PyObject *action = PyDict_GetItemString(modes, errors[i].name);
        if (pijit_is_text(action, "ignore"))
            continue;
        state.reported |= errors[i].kind;
        if (pijit_is_text(action, "warn"))
            state.warns = 1;
        else
            state.mode |= pijit_is_text(action, "raise") ? MODE_TRAPS : MODE_TRAPS | MODE_CALLBACKS;
    }
    if (state.reported & NPY_FPE_UNDERFLOW)
        state.mode |= MODE_TRAPS | MODE_UNDERFLOW;
    Py_DECREF(modes);
    return state;
}

static ErrorState error_state(void) {
    PyObject *errstate;
    if (UNLIKELY(PyContextVar_Get(errstate_variable, Py_None, &errstate) < 0)) {
        PyErr_Clear();
        return unreadable;
    }
    if (LIKELY(errstate == known_errstate)) {
        Py_DECREF(errstate);
        return known_state;
    }
    /* Another thread may run during the read, so the cache changes only after it. */
    ErrorState state = read_errstate();
    known_state = state;
    Py_XSETREF(known_errstate, errstate);
    return state;
}

/* Whether some RuntimeWarning may meet an "error" filter before one that catches them all. */
static Py_NO_INLINE int may_raise(PyObject *filters) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(filters); i++) {
        PyObject *filter = PyTuple_GET_ITEM(filters, i);
        if (!PyTuple_Check(filter) || PyTuple_GET_SIZE(filter) != 5)
            return 1;
        PyObject **parts = pijit_items(filter); /* action, message, category, module, line */
        int applies = PyObject_IsSubclass(PyExc_RuntimeWarning, parts[2]);
        if (applies < 0)
            PyErr_Clear();
        if (!applies)
            continue;
        if (pijit_is_text(parts[0], "error"))
            return 1;
        if (parts[1] == Py_None && parts[3] == Py_None && PyLong_CheckExact(parts[4]) &&
            PyObject_Not(parts[4]))
            return 0;
    }
    return pijit_is_text(PyDict_GetItemString(warnings_dict, "defaultaction"), "error");
}

static int filters_raise(PyObject *filters) {
    if (UNLIKELY(!filters || !PyList_Check(filters))) {
        PyErr_Clear();
        return 1;
    }
    Py_ssize_t count = PyList_GET_SIZE(filters);
    if (LIKELY(known_filters && count && count == PyTuple_GET_SIZE(known_filters) &&
               !memcmp(PySequence_Fast_ITEMS(filters), pijit_items(known_filters),
                       count * sizeof(PyObject *))))
        return known_filters_raise;
    PyObject *copy = PyList_AsTuple(filters);
    if (!copy) {
        PyErr_Clear();
        return 1;
    }
    int raises = may_raise(copy);
    known_filters_raise = raises;
    Py_XSETREF(known_filters, copy);
    return raises;
}

int pijit_reported_errors(void) { return error_state().reported; }

int pijit_error_mode(void) {
    ErrorState state = error_state();
    if (state.mode || !state.warns)
        return state.mode;
    PyObject *filters =
        get_filters ? PyObject_CallNoArgs(get_filters)
                    : Py_XNewRef(hinted_lookup(warnings_dict, filters_name, &filters_position));
    int raises = filters_raise(filters);
    Py_XDECREF(filters);
    return raises ? MODE_TRAPS : 0;
}

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

int pijit_quiet_init(void) {
    if (!(errstate_variable = import_from("numpy._core.umath", "_extobj_contextvar")) ||
        !(geterr = import_from("numpy", "geterr")) ||
        !(warnings_dict = import_from("warnings", "__dict__")) ||
        !(filters_name = PyUnicode_InternFromString("filters")))
        return -1;
    PyObject *flags = PySys_GetObject("flags");
    PyObject *by_context = PyObject_GetAttrString(flags, "context_aware_warnings");
    int is_by_context = by_context && PyObject_IsTrue(by_context) > 0;
    Py_XDECREF(by_context);
    PyErr_Clear();
    return is_by_context && !(get_filters = import_from("warnings", "_get_filters")) ? -1 : 0;
}
