/* What only some native code needs of the process. runtime/conditions.py says why. */
#include "front.h"

/* SciPy keeps this state where no other library can read it, so `geterr` is asked each time. */
static int are_special_errors_ignored(void) {
    static PyObject *geterr;
    if (!geterr) {
        PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "scipy.special._ufuncs");
        if (!module)
            return 1;
        geterr = PyObject_GetAttrString(module, "geterr");
    }
    PyObject *actions = geterr ? PyObject_CallNoArgs(geterr) : NULL, *kind, *action;
    int is_ignored = actions && PyDict_Check(actions);
    for (Py_ssize_t at = 0; is_ignored && PyDict_Next(actions, &at, &kind, &action);)
        is_ignored = pijit_is_text(action, "ignore") || pijit_is_text(kind, "memory");
    Py_XDECREF(actions);
    PyErr_Clear();
    return is_ignored;
}

static int is_fft_backend_own(void) {
    static PyObject *test;
    if (!test) {
        PyObject *module = PyImport_ImportModule("pijit.runtime.conditions");
        test = module ? PyObject_GetAttrString(module, "is_fft_backend_own") : NULL;
        Py_XDECREF(module);
    }
    /* A signal's exception could not be raised from here. */
    int is_held = pijit_hold_signals();
    PyObject *answer = test ? PyObject_CallNoArgs(test) : NULL;
    pijit_release_signals(is_held);
    int is_own = answer == Py_True;
    Py_XDECREF(answer);
    PyErr_Clear();
    return is_own;
}

/* System calls cost more than a small function, so the limits are read again only after Python
   has set one, and once a second in case another process has. */
static time_t limits_read_at;

static int watch_for_limits(const char *event, PyObject *arguments, void *unused) {
    if (!strncmp(event, "resource.", strlen("resource.")))
        limits_read_at = 0;
    return 0;
}

static int is_memory_unlimited(void) {
    static int is_watching, is_unlimited;
    if (UNLIKELY(!is_watching)) {
        is_watching = 1;
        if (PySys_AddAuditHook(watch_for_limits, NULL) < 0)
            PyErr_Clear();
    }
    time_t now = time(NULL);
    if (UNLIKELY(now != limits_read_at)) {
        is_unlimited = !pijit_is_memory_limited();
        limits_read_at = now;
    }
    return is_unlimited;
}

int pijit_conditions_hold(int conditions) {
    if (!pijit_rounds_to_nearest())
        return 0;
    if (conditions & SPECIAL_ERRORS_IGNORED && !are_special_errors_ignored())
        return 0;
    if (conditions & FFT_BACKEND_IS_OWN && !is_fft_backend_own())
        return 0;
    return !(conditions & MEMORY_UNLIMITED) || is_memory_unlimited();
}
