/* Makes and changes real lists and tuples for generated code. */
#include "recycling.h"

#define SHORT_LIST 64

static inline PyObject *new_sequence(Call *call, Py_ssize_t length, int is_list) {
    int was_collecting = pause_collector();
    PyObject *made = is_list ? PyList_New(length) : PyTuple_New(length);
    resume_collector(was_collecting);
    count_birth(call);
    return made;
}

static PyObject *gather(Call *call, PyObject *const *items, Py_ssize_t count, Py_ssize_t step,
                        int is_list) {
    PyObject *made = new_sequence(call, count, is_list);
    PyObject **places = made ? PySequence_Fast_ITEMS(made) : NULL;
    for (Py_ssize_t at = 0; made && at < count; at++)
        places[at] = Py_NewRef(items[at * step]);
    return made;
}

static PyObject *pijit_make_sequence(Call *call, PyObject *const *items, int64_t length,
                                     int64_t is_list) {
    return gather(call, items, length, 1, is_list);
}

/* Of a class that adds only names and methods to `tuple`. */
static PyObject *pijit_make_named_tuple(Call *call, PyObject *const *items, int64_t length,
                                        PyTypeObject *type) {
    int was_collecting = pause_collector();
    PyObject *made = type->tp_alloc(type, length);
    resume_collector(was_collecting);
    count_birth(call);
    if (made)
        forget_hash(made);
    for (int64_t at = 0; made && at < length; at++)
        PyTuple_SET_ITEM(made, at, Py_NewRef(items[at]));
    return made;
}

typedef struct {
    Py_ssize_t start, step, count;
} Slice;

static inline Py_ssize_t clamped(Py_ssize_t end, Py_ssize_t size, Py_ssize_t least) {
    return end < 0 ? Py_MAX(end + size, least) : Py_MIN(end, size + least);
}

static inline Slice slice_of(PyObject *sequence, const Word *bounds) {
    Py_ssize_t step = Py_MAX(bounds[2].integer, -PY_SSIZE_T_MAX), size = Py_SIZE(sequence);
    Py_ssize_t start = clamped(bounds[0].integer, size, -(step < 0));
    Py_ssize_t stop = clamped(bounds[1].integer, size, -(step < 0));
    Py_ssize_t span = Py_MAX(step < 0 ? start - stop : stop - start, 0);
    return (Slice){start, step, span && Py_ABS(step) > 1 ? (span - 1) / Py_ABS(step) + 1 : span};
}

/* A new list or tuple. `bounds` has the start, the stop, and a step that is not zero. */
static PyObject *pijit_slice(Call *call, PyObject *sequence, const Word *bounds, int64_t is_list) {
    Slice slice = slice_of(sequence, bounds);
    PyObject **first = slice.count ? PySequence_Fast_ITEMS(sequence) + slice.start : NULL;
    return gather(call, first, slice.count, slice.step, is_list);
}

/* Puts the items of a list or tuple in place of a slice. If it gives -1 instead, nothing has
   changed and no error is set, and CPython must do it: an item would be seen to die, or there is an
   error. */
static int pijit_splice(Call *call, PyListObject *list, const Word *bounds, PyObject *items,
                        PyObject *const *frame, Form live) {
    Slice slice = slice_of((PyObject *)list, bounds);
    PyObject **first = slice.count ? list->ob_item + slice.start : NULL;
    int is_exchange = slice.count == Py_SIZE(items);
    if ((!is_exchange && slice.step != 1) ||
        pijit_deaths_are_due(call, frame, live, first, slice.count, slice.step))
        return -1;
    PyObject *source = items == (PyObject *)list ? gather(call, list->ob_item, Py_SIZE(list), 1, 0)
                                                 : Py_NewRef(items);
    int status = source ? 0 : -1;
    for (Py_ssize_t at = 0; source && !pijit_may_have_cycles && at < Py_SIZE(source); at++)
        note_store(PySequence_Fast_GET_ITEM(source, at));
    if (source && is_exchange) {
        for (Py_ssize_t at = 0; at < slice.count; at++) {
            PyObject *old = first[at * slice.step];
            first[at * slice.step] = Py_NewRef(PySequence_Fast_GET_ITEM(source, at));
            drop_object(old);
        }
    } else if (source) {
        status = PyList_SetSlice((PyObject *)list, slice.start, slice.start + slice.count, source);
    }
    Py_XDECREF(source);
    if (status < 0)
        PyErr_Clear();
    return status;
}

static int pijit_list_append(PyListObject *list, PyObject *item) {
    note_store(item);
    if (Py_SIZE(list) >= list->allocated)
        return PyList_Append((PyObject *)list, item);
    list->ob_item[Py_SIZE(list)] = Py_NewRef(item);
    Py_SET_SIZE(list, Py_SIZE(list) + 1);
    return 0;
}

/* The position is within the list, or at its end. */
static int pijit_list_insert(PyListObject *list, int64_t position, PyObject *item) {
    Py_ssize_t later = Py_SIZE(list) - position;
    if (pijit_list_append(list, item) < 0)
        return -1;
    PyObject **place = &list->ob_item[position];
    memmove(place + 1, place, later * sizeof *place);
    *place = item;
    return 0;
}

/* A list that would be left half empty is shrunk by CPython. */
static int pijit_list_remove(PyListObject *list, int64_t position) {
    Py_ssize_t length = Py_SIZE(list) - 1;
    if (length < list->allocated / 2 && list->allocated > SHORT_LIST)
        return PyList_SetSlice((PyObject *)list, position, position + 1, NULL);
    PyObject **place = &list->ob_item[position], *item = *place;
    if (position < length)
        memmove(place, place + 1, (length - position) * sizeof *place);
    Py_SET_SIZE(list, length);
    drop_object(item);
    return 0;
}

const Export pijit_sequence_exports[] = {
    EXPORT(pijit_make_sequence), EXPORT(pijit_make_named_tuple), EXPORT(pijit_slice),
    EXPORT(pijit_splice),        EXPORT(pijit_list_append),      EXPORT(pijit_list_insert),
    EXPORT(pijit_list_remove),   EXPORT(PyList_Reverse),         {0}};
