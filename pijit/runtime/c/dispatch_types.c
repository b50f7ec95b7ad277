/* The Python types CallTable and Entry, and their lists of variants. */
#include "dispatch.h"

#include "monitor.h"

#include <structmember.h>

static PyObject *uninitialised(PyObject *self, PyObject *const *args, size_t nargsf,
                               PyObject *kwnames) {
    return PyErr_Format(PyExc_TypeError, "this %s is not initialised", Py_TYPE(self)->tp_name);
}

static PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *owner) {
    return is_set(instance) ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *dispatcher_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    /* A class written in Python does not inherit these flags even when it inherits their slots. */
    if (type->tp_call == PyVectorcall_Call) {
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
        if (type->tp_descr_get == bind_method)
            type->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR;
    }
    CallTable *self = (CallTable *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->vectorcall = uninitialised;
    if (!(self->variants = PyTuple_New(0)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static int initialise(CallTable *self, PyObject *function, PyObject *miss, vectorcallfunc call) {
    if (self->miss) {
        PyErr_Format(PyExc_TypeError, "this %s is already initialised", Py_TYPE(self)->tp_name);
        return -1;
    }
    self->function = Py_XNewRef(function);
    self->miss = Py_NewRef(miss);
    self->vectorcall = call;
    return 0;
}

static int dispatcher_init(CallTable *self, PyObject *args, PyObject *kwargs) {
    PyObject *function, *miss;
    if (!PyArg_ParseTuple(args, "O!O:CallTable", &PyFunction_Type, &function, &miss))
        return -1;
    return initialise(self, function, miss, pijit_dispatch);
}

static int entry_init(CallTable *self, PyObject *args, PyObject *kwargs) {
    PyObject *miss;
    if (!PyArg_ParseTuple(args, "O:Entry", &miss))
        return -1;
    return initialise(self, NULL, miss, pijit_enter);
}

static int dispatcher_traverse(CallTable *self, visitproc visit, void *arg) {
    Py_VISIT(self->function);
    Py_VISIT(self->variants);
    Py_VISIT(self->miss);
    Py_VISIT(self->noisy);
    Py_VISIT(self->fallback);
    Py_VISIT(self->dict);
    Py_VISIT(self->monitor);
    return 0;
}

static int dispatcher_clear(CallTable *self) {
    self->vectorcall = uninitialised;
    Py_CLEAR(self->function);
    Py_CLEAR(self->variants);
    Py_CLEAR(self->miss);
    Py_CLEAR(self->noisy);
    Py_CLEAR(self->fallback);
    Py_CLEAR(self->dict);
    Py_CLEAR(self->monitor);
    return 0;
}

static void dispatcher_dealloc(CallTable *self) {
    PyObject_GC_UnTrack(self);
    if (self->weakrefs)
        PyObject_ClearWeakRefs((PyObject *)self);
    dispatcher_clear(self);
    Py_TYPE(self)->tp_free(self);
}

/* Drops the variants with these guards, and puts `added` first if there is one. */
static PyObject *replace_variants(CallTable *self, PyObject *guards, PyObject *added) {
    PyObject *kept = PyList_New(0);
    int status = !kept ? -1 : added ? PyList_Append(kept, added) : 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(self->variants); i++) {
        PyObject *variant = PyTuple_GET_ITEM(self->variants, i);
        if (PyTuple_GET_ITEM(variant, GUARDS) != guards)
            status = PyList_Append(kept, variant);
    }
    PyObject *variants = status == 0 ? PyList_AsTuple(kept) : NULL;
    Py_XDECREF(kept);
    if (!variants)
        return NULL;
    Py_SETREF(self->variants, variants);
    Py_RETURN_NONE;
}

static PyObject *dispatcher_add(CallTable *self, PyObject *args) {
    PyObject *guards, *executable, *on_exit;
    if (!PyArg_ParseTuple(args, "O!OO:add", &pijit_GuardsType, &guards, &executable, &on_exit))
        return NULL;
    if (executable != Py_None && !PyObject_TypeCheck(executable, &pijit_ExecutableType))
        return PyErr_Format(PyExc_TypeError, "add() needs an Executable or None");
    PyObject *variant = PyTuple_Pack(4, guards, executable, on_exit, code_of(self));
    PyObject *result = variant ? replace_variants(self, guards, variant) : NULL;
    Py_XDECREF(variant);
    return result;
}

static PyObject *dispatcher_remove(CallTable *self, PyObject *guards) {
    return replace_variants(self, guards, NULL);
}

static PyObject *dispatcher_watch(CallTable *self, PyObject *monitor) {
    if (!Py_IS_TYPE(monitor, &pijit_MonitorType))
        return PyErr_Format(PyExc_TypeError, "monitor_with() needs a Monitor");
    if (!self->monitor)
        self->monitor = Py_NewRef(monitor);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"monitor_with", (PyCFunction)dispatcher_watch, METH_O,
     "From now on, the frames that a call has in CPython are seen by this monitor."},
    {"add", (PyCFunction)dispatcher_add, METH_VARARGS,
     "Adds a variant, to be tried first. One without an executable runs in CPython."},
    {"remove", (PyCFunction)dispatcher_remove, METH_O, "Drops the variant with these guards."},
    {NULL},
};

#define SHARED_MEMBERS                                                                             \
    {"runs_in_cpython", T_BOOL, offsetof(CallTable, plain)},                                      \
    {"runs_under_tracers", T_BOOL, offsetof(CallTable, strict)},                                  \
    {"on_noisy_call", T_OBJECT, offsetof(CallTable, noisy)}

static PyMemberDef dispatcher_members[] = {SHARED_MEMBERS, {NULL}};
static PyMemberDef entry_members[] = {
    SHARED_MEMBERS, {"fallback", T_OBJECT, offsetof(CallTable, fallback)}, {NULL}};

static PyGetSetDef properties[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
    {NULL},
};

#define SHARED_SLOTS                                                                               \
    .tp_basicsize = sizeof(CallTable),                                                            \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE |                    \
                Py_TPFLAGS_HAVE_VECTORCALL,                                                        \
    .tp_vectorcall_offset = offsetof(CallTable, vectorcall),                                      \
    .tp_dictoffset = offsetof(CallTable, dict),                                                   \
    .tp_weaklistoffset = offsetof(CallTable, weakrefs),                                           \
    .tp_new = dispatcher_new,                                                                      \
    .tp_traverse = (traverseproc)dispatcher_traverse,                                              \
    .tp_clear = (inquiry)dispatcher_clear,                                                         \
    .tp_dealloc = (destructor)dispatcher_dealloc,                                                  \
    .tp_call = PyVectorcall_Call,                                                                  \
    .tp_methods = methods,                                                                         \
    .tp_getset = properties

static PyTypeObject CallTableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.CallTable",
    .tp_doc = "Calls a function's native code where guards allow, and else the function.",
    .tp_init = (initproc)dispatcher_init,
    .tp_descr_get = bind_method,
    .tp_members = dispatcher_members,
    SHARED_SLOTS,
};

static PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Entry",
    .tp_doc = "Runs a loop's native code where guards allow, and else continues with `fallback`.",
    .tp_init = (initproc)entry_init,
    .tp_members = entry_members,
    SHARED_SLOTS,
};

static PyObject *error_mode(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(pijit_error_mode());
}

static PyObject *conditions_hold(PyObject *module, PyObject *args) {
    int conditions;
    if (!PyArg_ParseTuple(args, "i:conditions_hold", &conditions))
        return NULL;
    return PyBool_FromLong(pijit_conditions_hold(conditions));
}

static PyMethodDef functions[] = {
    {"error_mode", error_mode, METH_NOARGS, "The present `abi.ErrorMode`, as a number."},
    {"conditions_hold", conditions_hold, METH_VARARGS, "Whether these conditions are all true."},
    {NULL},
};

int pijit_front_init(PyObject *module) {
    int failed = pijit_interpreter_init() < 0 || pijit_quiet_init() < 0 ||
                 pijit_trampoline_init(module) < 0 || pijit_watch_init(module) < 0 ||
                 pijit_monitor_init(module) < 0 ||
                 PyModule_AddType(module, &pijit_GuardsType) < 0 ||
                 PyModule_AddType(module, &CallTableType) < 0 ||
                 PyModule_AddType(module, &EntryType) < 0 ||
                 PyModule_AddFunctions(module, functions) < 0;
    return failed ? -1 : 0;
}
