/* Tail calls, which let a call pass between native and resumed code without the stack growing. */
#include "front.h"

#include <structmember.h>

#define NEAREST_ENTRIES 16

typedef struct {
    PyObject_HEAD
    PyObject *callable, *arguments;
} Continue;

PyObject *pijit_continue(PyObject *callable, PyObject *arguments) {
    Continue *self = PyObject_GC_New(Continue, &pijit_ContinueType);
    if (!self)
        return NULL;
    self->callable = Py_NewRef(callable);
    self->arguments = Py_NewRef(arguments);
    PyObject_GC_Track(self);
    return (PyObject *)self;
}

static PyObject *continue_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *callable, *arguments;
    if (!PyArg_ParseTuple(args, "OO!:Continue", &callable, &PyTuple_Type, &arguments))
        return NULL;
    return pijit_continue(callable, arguments);
}

static int continue_traverse(Continue *self, visitproc visit, void *arg) {
    Py_VISIT(self->callable);
    Py_VISIT(self->arguments);
    return 0;
}

static void continue_dealloc(Continue *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->callable);
    Py_DECREF(self->arguments);
    PyObject_GC_Del(self);
}

static PyMemberDef continue_members[] = {
    {"callable", T_OBJECT_EX, offsetof(Continue, callable), READONLY},
    {"args", T_OBJECT_EX, offsetof(Continue, arguments), READONLY},
    {NULL},
};

PyTypeObject pijit_ContinueType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Continue",
    .tp_doc = "A result that stands for the result of callable(*args).",
    .tp_basicsize = sizeof(Continue),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = continue_new,
    .tp_traverse = (traverseproc)continue_traverse,
    .tp_dealloc = (destructor)continue_dealloc,
    .tp_members = continue_members,
};

static PyObject *call(PyObject *callable, PyObject *const *args, size_t count) {
    if (UNLIKELY(pijit_stack_state(PyThreadState_Get()) == STACK_FULL))
        return pijit_call_on_new_stack(callable, args, count, NULL);
    return PyObject_Vectorcall(callable, args, count, NULL);
}

static int is_hidden(PyTracebackObject *entry) {
    PyObject *globals = PyFrame_GetGlobals(entry->tb_frame);
    int hides = PyDict_GetItemString(globals, "HIDES_ITS_FRAMES") != NULL;
    Py_DECREF(globals);
    return hides;
}

/* Takes the Python versions of builtins out of the traceback, as the real ones have no frames.
   Entries further in have been through an inner trampoline. */
static void hide_frames(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyTracebackObject **link = (PyTracebackObject **)&traceback;
    for (int count = 0; traceback && *link && count < NEAREST_ENTRIES; count++) {
        PyTracebackObject *entry = *link;
        if (is_hidden(entry)) {
            *link = (PyTracebackObject *)Py_XNewRef(entry->tb_next);
            Py_DECREF(entry);
        } else {
            link = &entry->tb_next;
        }
    }
    if (error && PyObject_TypeCheck(error, (PyTypeObject *)type))
        PyException_SetTraceback(error, traceback ? traceback : Py_None);
    PyErr_Restore(type, error, traceback);
}

static int is_library_frame(PyFrameObject *frame) {
    PyObject *globals = PyFrame_GetGlobals(frame);
    PyObject *name = PyDict_GetItemString(globals, "__name__");
    PyObject *parts = name ? PyObject_CallMethod(name, "partition", "s", ".") : NULL;
    PyObject *package = parts && PyTuple_Check(parts) ? PyTuple_GET_ITEM(parts, 0) : NULL;
    PyObject *standard = PySys_GetObject("stdlib_module_names");
    int is_library = pijit_is_text(package, "numpy") || pijit_is_text(package, "scipy") ||
                     pijit_is_text(package, "pijit") ||
                     (package && standard && PySequence_Contains(standard, package) > 0);
    Py_XDECREF(parts);
    Py_DECREF(globals);
    return is_library;
}

/* The last constant of one is a bare `object`, as deopt/fake_frames.py makes it. */
static int is_call_site(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_ssize_t count = PyTuple_GET_SIZE(code->co_consts);
    int is_site = count && Py_IS_TYPE(pijit_items(code->co_consts)[count - 1], &PyBaseObject_Type);
    Py_DECREF(code);
    return is_site;
}

int pijit_error_is_programs(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyTracebackObject *entry = (PyTracebackObject *)traceback;
    while (entry && (is_call_site(entry->tb_frame) || is_library_frame(entry->tb_frame)))
        entry = entry->tb_next;
    int is_programs = entry != NULL;
    PyErr_Restore(type, error, traceback);
    return is_programs;
}

/* The name of the attribute that marks a step between two of the program's own. A signal's
   exception in one would miss the handlers of the frame that is on its way. */
static PyObject *holds_signals;

PyObject *pijit_finish(PyObject *result) {
    int is_held = 0;
    while (result && Py_IS_TYPE(result, &pijit_ContinueType)) {
        Continue *next = (Continue *)result;
        if (PyObject_HasAttr(next->callable, holds_signals)) {
            is_held |= pijit_hold_signals();
        } else {
            pijit_release_signals(is_held);
            is_held = 0;
        }
        result = call(next->callable, pijit_items(next->arguments), Py_SIZE(next->arguments));
        Py_DECREF(next);
        if (!result)
            hide_frames();
    }
    pijit_release_signals(is_held);
    return result;
}

static PyObject *trampoline(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "trampoline() needs something to call");
    PyObject *result = call(args[0], args + 1, count - 1);
    if (!result)
        hide_frames();
    return pijit_finish(result);
}

static PyObject *throw(PyObject *module, PyObject *error) {
    if (!PyExceptionInstance_Check(error))
        return PyErr_Format(PyExc_TypeError, "throw() needs an exception");
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), Py_NewRef(error), PyException_GetTraceback(error));
    return NULL;
}

/* `run_stretch[inbox]` takes a tail call out of a list, and runs it in place of the generator's own
   frame. A call would hold the stretch's values until it ended, and then look for signals before
   the generator had its handlers back. */
static PyObject *run_stretch(PyObject *self, PyObject *inbox) {
    if (!PyList_CheckExact(inbox) || PyList_GET_SIZE(inbox) != 1)
        return PyErr_Format(PyExc_RuntimeError, "a generator was resumed before its frame was rebuilt");
    PyObject *stretch = PyList_GET_ITEM(inbox, 0);
    Py_SET_SIZE(inbox, 0);
    PyThreadState *thread = PyThreadState_Get();
    pijit_add_frames_left(thread, 1);
    PyObject *result = pijit_finish(stretch);
    pijit_add_frames_left(thread, -1);
    return result;
}

static PyTypeObject StretchRunnerType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native._StretchRunner",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = run_stretch},
};

static PyMethodDef functions[] = {
    {"trampoline", (PyCFunction)(void (*)(void))trampoline, METH_FASTCALL,
     "Calls callable(*args), and then each Continue that results."},
    {"throw", throw, METH_O, "Raises an exception as it is: `raise` would replace its context."},
    {NULL},
};

int pijit_trampoline_init(PyObject *module) {
    if (!(holds_signals = PyUnicode_InternFromString("holds_signals")) ||
        PyModule_AddType(module, &pijit_ContinueType) < 0 || PyType_Ready(&StretchRunnerType) < 0)
        return -1;
    PyObject *runner = PyType_GenericAlloc(&StretchRunnerType, 0);
    int failed = PyModule_AddObjectRef(module, "run_stretch", runner) < 0;
    Py_XDECREF(runner);
    return failed ? -1 : PyModule_AddFunctions(module, functions);
}
