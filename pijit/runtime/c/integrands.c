/* Gives SciPy's `quad` a LowLevelCallable in place of a Python function that has a unit.

   QUADPACK then enters the unit's guards with no tuple of arguments and no frame. It cannot be told
   of an exception, so that is kept, the integrand is zero from then on, and the result is
   dropped. */
#include "internals.h"

#include "monitor.h"

#define MOST_ARGUMENTS 32
/* The places of these among the parameters of `scipy.integrate._quadpack_py._quad`. */
enum { FUNCTION = 0, EXTRA = 3 };

typedef struct {
    PyObject *function, *table;
    PyObject *arguments[MOST_ARGUMENTS]; /* the point, the extra ones, defaults, and then cells */
    Py_ssize_t given, count;
    PyObject *type, *error, *traceback;
    int64_t calls;
} Integrand;

static _Thread_local Integrand *innermost;

static double evaluate(double point) {
    Integrand *self = innermost;
    if (self->type)
        return 0;
    PyObject *result = NULL;
    if ((self->arguments[0] = PyFloat_FromDouble(point))) {
        result = pijit_try_unit(self->table, self->arguments, self->count);
        self->calls += result != NULL;
        if (!result && !PyErr_Occurred())
            result = PyObject_Vectorcall(self->function, self->arguments, self->given, NULL);
        Py_DECREF(self->arguments[0]);
    }
    double value = result ? PyFloat_AsDouble(result) : -1;
    Py_XDECREF(result);
    if (value != -1 || !PyErr_Occurred())
        return value;
    PyErr_Fetch(&self->type, &self->error, &self->traceback);
    return 0;
}

/* Gives 0 unless the parameters are plain positional ones, which these arguments fill. */
static int bind(Integrand *self, PyObject *extra, PyObject *defaults) {
    PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(self->function);
    Py_ssize_t named = code->co_argcount, spare = defaults ? PyTuple_GET_SIZE(defaults) : 0;
    self->given = 1 + PyTuple_GET_SIZE(extra), self->count = named + code->co_nfreevars;
    if (count_arguments(code) != named || self->count > MOST_ARGUMENTS || self->given > named ||
        self->given + spare < named)
        return 0;
    PyObject *cells = PyFunction_GET_CLOSURE(self->function);
    for (Py_ssize_t i = 1; i < self->count; i++)
        self->arguments[i] = i < self->given ? PyTuple_GET_ITEM(extra, i - 1)
                             : i < named     ? PyTuple_GET_ITEM(defaults, spare - (named - i))
                                             : PyTuple_GET_ITEM(cells, i - named);
    return 1;
}

PyObject *pijit_integrate(struct _PyInterpreterFrame *frame, PyObject *callable, PyObject *table,
                          int64_t *calls) {
    Integrand self = {.function = FRAME_LOCAL(frame, FUNCTION), .table = table};
    PyObject *extra = FRAME_LOCAL(frame, EXTRA), *defaults = PyFunction_GET_DEFAULTS(self.function);
    if (!PyTuple_CheckExact(extra) || !bind(&self, extra, defaults))
        return NULL;
    PyObject *arguments = arguments_of(frame), *none = arguments ? PyTuple_New(0) : NULL;
    if (!none) {
        Py_XDECREF(arguments);
        return NULL;
    }
    Py_SETREF(pijit_items(arguments)[FUNCTION], Py_NewRef(callable));
    Py_SETREF(pijit_items(arguments)[EXTRA], none);
    Py_XINCREF(defaults);
    Py_INCREF(table);
    Integrand *outer = innermost;
    innermost = &self;
    PyObject *result = PyObject_Call(FRAME_FUNCTION(frame), arguments, NULL);
    innermost = outer;
    Py_DECREF(table);
    Py_XDECREF(defaults);
    Py_DECREF(arguments);
    *calls = self.calls;
    if (self.type) {
        Py_CLEAR(result);
        PyErr_Restore(self.type, self.error, self.traceback);
    }
    return result;
}

int pijit_integrands_init(PyObject *module) {
    PyObject *capsule = PyCapsule_New((void *)evaluate, "double (double)", NULL);
    int status = capsule ? PyModule_AddObjectRef(module, "integrand", capsule) : -1;
    Py_XDECREF(capsule);
    return status;
}
