/* CPython's internal frame, as each version lays it out. Include this first. */
#ifndef PIJIT_INTERNALS_H
#define PIJIT_INTERNALS_H

#define Py_BUILD_CORE_MODULE
#include "front.h"

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))

#include <internal/pycore_frame.h>
#if SINCE(14)
#include <internal/pycore_interpframe.h>
#include <internal/pycore_tstate.h>
#define FRAME_FUNCTION(frame) PyStackRef_AsPyObjectBorrow((frame)->f_funcobj)
#define FRAME_LOCAL(frame, i) PyStackRef_AsPyObjectBorrow((frame)->localsplus[i])
#else
#if SINCE(12)
#define FRAME_FUNCTION(frame) ((frame)->f_funcobj)
#else
#define FRAME_FUNCTION(frame) ((PyObject *)(frame)->f_func)
#endif
#define FRAME_LOCAL(frame, i) ((frame)->localsplus[i])
#endif

#if SINCE(13)
#define FRAME_CODE(frame) _PyFrame_GetCode(frame)
#else
#define FRAME_CODE(frame) ((frame)->f_code)
#endif

#if SINCE(13)
#define CURRENT_FRAME(thread) ((thread)->current_frame)
#define IS_FINALIZING Py_IsFinalizing
#else
#define CURRENT_FRAME(thread) ((thread)->cframe->current_frame)
#define IS_FINALIZING _Py_IsFinalizing
#endif

#if SINCE(13)
#define FRAME_POSITION(frame) ((frame)->instr_ptr)
#else
#define FRAME_POSITION(frame) ((frame)->prev_instr)
#endif

#if SINCE(15)
#define NO_FRAME(thread) ((thread)->base_frame)
#else
#define NO_FRAME(thread) NULL
#endif

#if SINCE(12)
#define FRAMES_LEFT(thread) ((thread)->py_recursion_remaining)
#else
#define FRAMES_LEFT(thread) ((thread)->recursion_remaining)
#endif

#include <internal/pycore_ceval.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_object.h>
#include <internal/pycore_runtime.h>

static inline Py_ssize_t saved_stack_depth(struct _PyInterpreterFrame *frame) {
#if SINCE(14)
    return frame->stackpointer - frame->localsplus - FRAME_CODE(frame)->co_nlocalsplus;
#else
    return frame->stacktop - FRAME_CODE(frame)->co_nlocalsplus;
#endif
}

/* A new reference to a local or a stack slot, or to `empty`. A loop's position in its sequence
   is no object, and comes as `(empty, position)`, which no value of the program's can be. */
static inline PyObject *slot_of(struct _PyInterpreterFrame *frame, Py_ssize_t i, PyObject *empty) {
#if SINCE(15)
    if (PyStackRef_IsTaggedInt(frame->localsplus[i]))
        return Py_BuildValue("On", empty, (Py_ssize_t)PyStackRef_UntagInt(frame->localsplus[i]));
#endif
    PyObject *value = FRAME_LOCAL(frame, i);
    return Py_NewRef(value ? value : empty);
}

/* On 3.11 a frame that has ended keeps its locals until the hook has returned. */
static inline void release_locals(struct _PyInterpreterFrame *frame) {
#if !SINCE(12)
    for (int i = 0; i < FRAME_CODE(frame)->co_nlocalsplus; i++)
        Py_CLEAR(frame->localsplus[i]);
#endif
}

static inline int count_arguments(PyCodeObject *code) {
    return code->co_argcount + code->co_kwonlyargcount + !!(code->co_flags & CO_VARARGS) +
           !!(code->co_flags & CO_VARKEYWORDS);
}

static inline PyObject *arguments_of(struct _PyInterpreterFrame *frame) {
    int count = count_arguments(FRAME_CODE(frame));
    PyObject *arguments = PyTuple_New(count);
    for (int i = 0; arguments && i < count; i++)
        PyTuple_SET_ITEM(arguments, i, Py_NewRef(FRAME_LOCAL(frame, i)));
    return arguments;
}

#endif
