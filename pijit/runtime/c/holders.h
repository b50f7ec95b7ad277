/* Counts the references that a running call has to an object, to tell whether others hold it too. */
#ifndef PIJIT_HOLDERS_H
#define PIJIT_HOLDERS_H

#include "recycling.h"

static inline PyObject *object_of(PyObject *owner) {
    if (!owner || Py_IS_TYPE(owner, &pijit_ContainerTag) || Py_IS_TYPE(owner, &pijit_StructTag))
        return NULL;
    return Py_IS_TYPE(owner, &pijit_BufferTag) ? ((Buffer *)owner)->array : owner;
}

static inline PyWeakReference *first_weak_reference(PyObject *object) {
    Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
    return offset && !PyType_Check(object) ? *(PyWeakReference **)((char *)object + offset) : NULL;
}

static inline int has_weak_callback(PyObject *object) {
    for (PyWeakReference *each = first_weak_reference(object); each; each = each->wr_next)
        if (each->wr_callback)
            return 1;
    return 0;
}

static inline int slots_in(Form live) { return Py_ABS(live[0]); }

static inline PyObject *held_in(PyObject *const *frame, Form live, int at) {
    return frame[live[0] < 0 ? at : live[at + 1]];
}

/* As abi.FILTER_MULTIPLIER. */
static inline uint64_t bit_of(PyObject *object) {
    return UINT64_C(1) << ((uintptr_t)object * UINT64_C(0x61C8864680B583EB) >> 58);
}

/* Whether an object has more references than those of the frame and so many others. */
static inline int outlives(PyObject *object, PyObject *const *frame, Form live, Py_ssize_t others,
                           int may_have_buffer) {
    Py_ssize_t left = Py_REFCNT(object) - others;
    if (left <= 0 || left > slots_in(live))
        return left > 0;
    if (live[0] > 0 && !may_have_buffer) {
        for (int at = 1; at <= live[0]; at++)
            left -= frame[live[at]] == object;
        return left > 0;
    }
    for (int at = 0; at < slots_in(live); at++) {
        PyObject *held = held_in(frame, live, at);
        left -= held == object || (may_have_buffer && object_of(held) == object);
    }
    return left > 0;
}

/* Whether a finaliser of the program's, or a weak reference's callback, waits for this very object.
   Code that only overwrites slots has no `release` for its variables. So CPython takes such an
   object out of any slot, in case its other holders are kept by variables alone. */
static inline int is_awaited(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    return (type->tp_finalize && type->tp_flags & Py_TPFLAGS_HEAPTYPE) || has_weak_callback(object);
}

/* With more slots than this, it is quicker to look into an object than to count its holders. */
#define MANY_SLOTS 10

/* Whether an instance or a container surely cannot be seen to die here. The flags are as for
   pijit_death_is_due. */
static inline int is_safe_to_drop(Call *call, PyObject *const *frame, Form live, PyObject *object,
                                  int64_t flags) {
    if (!PyType_IS_GC(Py_TYPE(object)))
        return 0;
    int dropped = !!(flags & DISPLACED);
    if (dropped && UNLIKELY(is_awaited(object)))
        return 0;
    if (!(flags & OWNS_INPUTS) && Py_REFCNT(object) > dropped + slots_in(live) + call->input_count)
        return 1;
    if (slots_in(live) > MANY_SLOTS && is_leaf(object))
        return 1;
    return !(call->input_filter & bit_of(object)) && outlives(object, frame, live, dropped, 0);
}

#endif
