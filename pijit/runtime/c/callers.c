/* Calls Python under one fake frame for each frame that native code lacks. A fake frame's
   `f_locals` is a mapping that rebuilds the real variables if anyone asks for them, so that a
   callee which never looks pays for no boxing.

   A callee that has a unit is called with no frames at all. They are made only if Python comes to
   run beneath it, for all the calls that are waiting. */
#include "support.h"

#include "monitor.h"

#include <structmember.h>

/* The first fields of deopt.frame_locals.OpaqueSite. Each link is the code and globals of one
   frame. */
enum { LINKS, LOCALS_CLASS };

/* So many frames may be left unmade. Nearer than that to the recursion limit, no unit runs. */
#define MOST_UNMADE_FRAMES 20

/* One call in progress. While frames are being made, `inner` is the call that comes after its own.
   If its callee has left native code, `rest` is the tail call that goes on. */
typedef struct Suspension {
    Call *call;
    PyObject *exit;
    PyObject **arguments, *keywords;
    int64_t positional;
    Form form;
    const Word *words;
    Py_ssize_t unmade; /* its own frames, and those of the calls that wait for it */
    int times_made;
    struct Suspension *inner;
    PyObject *rest;
} Suspension;

/* Calling it enters the next frame, or the callee. deopt/frame_locals.py makes it a mapping. */
typedef struct {
    PyObject_HEAD
    Suspension *suspension; /* NULL once its frame has returned */
    Py_ssize_t depth;
    PyObject *site, *rebuilt;
} Locals;

static PyObject *rebuilt(Locals *self, PyObject *unused) {
    Suspension *suspension = self->suspension;
    if (!self->rebuilt && suspension) {
        Call *call = suspension->call;
        if (!call->inspection) {
            PyObject *values = pijit_box_words(call, suspension->form, suspension->words);
            if (!values)
                return NULL;
            call->inspection =
                PyObject_CallMethod(self->site, "inspect", "ON", suspension->exit, values);
        }
        if (!(self->rebuilt = Py_XNewRef(call->inspection)))
            return NULL;
    }
    return Py_NewRef(self->rebuilt ? self->rebuilt : Py_None);
}

static PyObject *call_unit(Suspension *call, Suspension *waiting) {
    return pijit_call_natively(waiting, &call->times_made, call->arguments[-1], call->arguments,
                               call->positional, call->keywords);
}

static PyObject *descend(Suspension *suspension, Py_ssize_t depth) {
    PyObject *site = suspension->arguments[-2], **arguments = suspension->arguments;
    PyObject *links = PyTuple_GET_ITEM(site, LINKS), *rest = suspension->rest;
    if (depth == PyTuple_GET_SIZE(links)) {
        if (suspension->inner)
            return descend(suspension->inner, 0);
        suspension->rest = NULL;
        if (rest || (rest = call_unit(suspension, NULL)) || PyErr_Occurred())
            return pijit_finish(rest);
        return PyObject_Vectorcall(arguments[-1], arguments, suspension->positional,
                                   suspension->keywords);
    }
    PyTypeObject *kind = (PyTypeObject *)PyTuple_GET_ITEM(site, LOCALS_CLASS);
    Locals *locals = (Locals *)kind->tp_alloc(kind, 0);
    if (!locals)
        return NULL;
    locals->suspension = suspension;
    locals->depth = depth;
    locals->site = Py_NewRef(site);
    PyObject *link = PyTuple_GET_ITEM(links, depth), *mapping = (PyObject *)locals;
    PyObject *result = PyEval_EvalCodeEx(PyTuple_GET_ITEM(link, 0), PyTuple_GET_ITEM(link, 1),
                                         mapping, &mapping, 1, NULL, 0, NULL, 0, NULL, NULL);
    /* Whoever has kept the frame may read its variables later. */
    if (result && Py_REFCNT(locals) > 1) {
        PyObject *found = rebuilt(locals, NULL);
        if (!found)
            Py_CLEAR(result);
        Py_XDECREF(found);
    }
    locals->suspension = NULL;
    Py_DECREF(locals);
    return result;
}

static PyObject *locals_call(Locals *self, PyObject *args, PyObject *keywords) {
    if (!self->suspension)
        return PyErr_Format(PyExc_RuntimeError, "the frame has returned");
    return descend(self->suspension, self->depth + 1);
}

static int locals_traverse(Locals *self, visitproc visit, void *arg) {
    Py_VISIT(self->site);
    Py_VISIT(self->rebuilt);
    return 0;
}

static void locals_dealloc(Locals *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->site);
    Py_XDECREF(self->rebuilt);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef locals_members[] = {{"_depth", T_PYSSIZET, offsetof(Locals, depth), READONLY},
                                       {"_site", T_OBJECT, offsetof(Locals, site), READONLY},
                                       {0}};

static PyMethodDef locals_methods[] = {
    {"_inspection", (PyCFunction)rebuilt, METH_NOARGS,
     "What `site.inspect` has made of the call's snapshot, or None if it is too late."},
    {NULL},
};

static PyTypeObject LocalsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pijit.runtime._native.Locals",
    .tp_doc = "The base of the `f_locals` of a fake frame.",
    .tp_basicsize = sizeof(Locals),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
    .tp_call = (ternaryfunc)locals_call,
    .tp_traverse = (traverseproc)locals_traverse,
    .tp_dealloc = (destructor)locals_dealloc,
    .tp_members = locals_members,
    .tp_methods = locals_methods,
};

static PyObject *call_beneath_frames(Suspension *suspension) {
    pijit_free_spare_objects();
    suspension->inner = NULL;
    for (Suspension *outer; (outer = suspension->call->waiting); suspension = outer) {
        outer->inner = suspension;
        outer->times_made++;
    }
    return descend(suspension, 0);
}

static PyObject *call_callee(Suspension *suspension) {
    PyObject **arguments = suspension->arguments, *result = NULL;
    Suspension *outer = suspension->call->waiting;
    suspension->unmade = PyTuple_GET_SIZE(PyTuple_GET_ITEM(arguments[-2], LINKS));
    suspension->unmade += outer ? outer->unmade : 0;
    if (suspension->unmade <= MOST_UNMADE_FRAMES)
        result = call_unit(suspension, suspension);
    if (result ? !Py_IS_TYPE(result, &pijit_ContinueType) : PyErr_Occurred() != NULL)
        return result;
    suspension->rest = result;
    result = call_beneath_frames(suspension);
    Py_XDECREF(suspension->rest);
    return result;
}

/* As pijit_call, where `arguments[-2]` is the call site. The table and the words after it are those
   of pijit_exit. If the callee raises, that exit takes the site's place. */
static PyObject *pijit_call_from_site(Call *call, PyObject **arguments, int64_t positional,
                                      PyObject *keywords, PyObject *exit, int64_t number,
                                      Form table, ...) {
    Word words[*table + 1];
    va_list given;
    va_start(given, table);
    Form form = pijit_gather_words(table, given, words);
    va_end(given);
    Suspension suspension = {call, exit, arguments, keywords, positional, form, words};
    PyObject *result = pijit_prepare_to_call_unit(call) < 0 ? NULL : call_callee(&suspension);
    if (!result)
        arguments[-2] = pijit_make_exit(call, number, form, words);
    return result;
}

const Export pijit_caller_exports[] = {EXPORT(pijit_call_from_site), {0}};

int pijit_callers_init(PyObject *module) { return PyModule_AddType(module, &LocalsType); }
