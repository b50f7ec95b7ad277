/* A CallTable stands for a function, and an Entry for a loop that resumed code has come round.
   Both have this layout. dispatch_types.c makes them, and dispatch.c serves their calls. */
#ifndef PIJIT_DISPATCH_H
#define PIJIT_DISPATCH_H

#include "guards.h"

/* A variant is a tuple of these. The code is that of the function when the variant was added. */
enum { GUARDS, EXECUTABLE, ON_EXIT, CODE };

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *function; /* NULL in an Entry */
    PyObject *variants; /* a tuple, newest first, replaced and never changed */
    PyObject *miss, *noisy, *fallback, *dict, *weakrefs;
    PyObject *monitor; /* sees the frames that a call has in CPython */
    char plain, strict;
} CallTable;

static inline PyObject *code_of(CallTable *self) {
    return self->function ? PyFunction_GET_CODE(self->function) : Py_None;
}

PyObject *pijit_dispatch(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames);
PyObject *pijit_enter(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames);

#endif
