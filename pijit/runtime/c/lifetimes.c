/* Tells whether a program could see an object die, by trial deletion: reference counts are lowered
   as a real deletion would lower them, and then put back. No Python runs meanwhile. */
#include "support.h"

#define FEW_OBJECTS 128
#define FEW_ITEMS 8

typedef struct {
    PyObject **lowered; /* each object, once for each time that its count was lowered */
    Py_ssize_t length, capacity;
    PyObject **dying;   /* those whose count reached zero, and that are still to be looked into */
    Py_ssize_t waiting;
    int may_grow, is_full;
    PyObject *room[2 * FEW_OBJECTS];
} Trial;

static inline int is_plain(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || object == Py_None ||
           PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) || PyBool_Check(object) ||
           Py_IS_TYPE(object, &PyDoubleArrType_Type);
}

static void begin(Trial *trial, int may_grow) {
    trial->lowered = trial->room;
    trial->dying = trial->room + FEW_OBJECTS;
    trial->length = trial->waiting = trial->is_full = 0;
    trial->capacity = FEW_OBJECTS;
    trial->may_grow = may_grow;
}

static int grow(Trial *trial) {
    Py_ssize_t capacity = 4 * trial->capacity;
    PyObject **room = trial->may_grow ? malloc(2 * capacity * sizeof *room) : NULL;
    if (!room)
        return 0;
    memcpy(room, trial->lowered, trial->length * sizeof *room);
    memcpy(room + capacity, trial->dying, trial->waiting * sizeof *room);
    if (trial->lowered != trial->room)
        free(trial->lowered);
    trial->lowered = room;
    trial->dying = room + capacity;
    trial->capacity = capacity;
    return 1;
}

/* Gives whether the count is now zero. */
static int lower(Trial *trial, PyObject *object) {
    if (!object || is_plain(object) || !Py_REFCNT(object))
        return 0;
    if (trial->length + 1 >= trial->capacity && !grow(trial)) {
        trial->is_full = 1;
        return 0;
    }
    trial->lowered[trial->length++] = object;
    Py_SET_REFCNT(object, Py_REFCNT(object) - 1);
    return !Py_REFCNT(object);
}

static int drop_child(PyObject *child, void *context) {
    Trial *trial = context;
    if (lower(trial, child))
        trial->dying[trial->waiting++] = child;
    /* A bounded trial does not walk a long container, even one of plain numbers. */
    return trial->is_full |= !trial->may_grow && --trial->capacity <= trial->length + 1;
}

static void end(Trial *trial) {
    while (trial->length) {
        PyObject *object = trial->lowered[--trial->length];
        Py_SET_REFCNT(object, Py_REFCNT(object) + 1);
    }
    if (trial->lowered != trial->room)
        free(trial->lowered);
}

static PyWeakReference *first_weak_reference(PyObject *object) {
    Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
    return offset && !PyType_Check(object) ? *(PyWeakReference **)((char *)object + offset) : NULL;
}

/* Closing one changes nothing that native code reads. */
static int is_file(PyObject *object) { return !strncmp(Py_TYPE(object)->tp_name, "_io.", 4); }

/* Whether it is an array that holds references, which the collector cannot see. */
static int owns_objects(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyDataType_REFCHK(PyArray_DESCR(array)) &&
           PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA);
}

static int runs_code_at_death(PyObject *object) {
    for (PyWeakReference *each = first_weak_reference(object); each; each = each->wr_next)
        if (each->wr_callback)
            return 1;
    PyArrayObject *array = (PyArrayObject *)object;
    if (owns_objects(object) && !(PyArray_ISOBJECT(array) && PyArray_ISONESEGMENT(array)))
        return 1; /* its items are too hard to find */
    if (PyGen_CheckExact(object)) {
        /* The getter, since an attribute lookup would take a reference to the generator. */
        for (PyGetSetDef *each = PyGen_Type.tp_getset; each->name; each++)
            if (!strcmp(each->name, "gi_suspended")) {
                PyObject *answer = each->get(object, each->closure);
                Py_DECREF(answer);
                return answer == Py_True;
            }
    }
    return (Py_TYPE(object)->tp_finalize || Py_TYPE(object)->tp_del) && !is_file(object);
}

/* Whether later code could tell that the object has outlived its last reference. */
static int is_watched(PyObject *object) {
    if (first_weak_reference(object) || PyMemoryView_Check(object) || is_file(object))
        return 1;
    PyObject *base = PyArray_Check(object) ? PyArray_BASE((PyArrayObject *)object) : NULL;
    return base && !PyBytes_Check(base) && (!PyArray_Check(base) || is_watched(base));
}

/* An object that `may_linger` is one that native code cannot free before the call ends. */
static int death_is_seen(Trial *trial, PyObject *object, int may_linger) {
    trial->dying[trial->waiting++] = object;
    while (trial->waiting) {
        object = trial->dying[--trial->waiting];
        if (runs_code_at_death(object) || (may_linger && is_watched(object)))
            return 1;
        PyArrayObject *array = (PyArrayObject *)object;
        if (PyArray_Check(object))
            drop_child(PyArray_BASE(array), trial);
        npy_intp count = owns_objects(object) ? PyArray_SIZE(array) : 0;
        for (npy_intp at = 0; at < count; at++)
            if (drop_child(((PyObject **)PyArray_DATA(array))[at], trial))
                return 1;
        if (PyObject_IS_GC(object))
            Py_TYPE(object)->tp_traverse(object, drop_child, trial);
    }
    return trial->is_full && trial->may_grow;
}

int pijit_is_watched(PyObject *object) {
    if (is_plain(object))
        return 0;
    Trial trial;
    begin(&trial, 0);
    int is_seen = death_is_seen(&trial, object, 1);
    end(&trial);
    return is_seen;
}

static PyObject *object_of(PyObject *owner) {
    if (!owner || Py_IS_TYPE(owner, &pijit_ContainerTag))
        return NULL;
    return Py_IS_TYPE(owner, &pijit_BufferTag) ? ((Buffer *)owner)->array : owner;
}

/* Whether the class and its bases, but for `object`, were all written in Python. */
static int is_plain_instance(PyTypeObject *type) {
    while (type->tp_flags & Py_TPFLAGS_HEAPTYPE && !(type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE))
        type = type->tp_base;
    return type == &PyBaseObject_Type;
}

/* An array of numbers that owns its memory, and that no weak reference watches. */
static int is_lone_array(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && !PyArray_BASE(array) && !first_weak_reference(object) &&
           !PyDataType_REFCHK(PyArray_DESCR(array));
}

/* Gives 0 if neither the object nor anything that it reaches could be seen to die, whoever else
   holds them. That is quicker to find than what would die, but only `*left` objects are tried. */
static int may_be_seen(PyObject *object, void *left) {
    if (is_plain(object) || PyType_Check(object))
        return 0;
    PyTypeObject *type = Py_TYPE(object);
    if (!PyType_IS_GC(type))
        return !is_lone_array(object);
    if (--*(int *)left < 0 || type->tp_finalize || type->tp_del || first_weak_reference(object))
        return 1;
    int is_container = PyTuple_CheckExact(object) || PyList_CheckExact(object);
    if (is_container ? Py_SIZE(object) > FEW_ITEMS : !is_plain_instance(type))
        return 1;
    return type->tp_traverse(object, may_be_seen, left);
}

/* Whether only native code keeps an object alive, and its death could be seen. `frame` has the
   references that native code owns. One that is DISPLACED is about to lose a reference in the heap,
   and OWNS_INPUTS says that the inputs were the variables of a frame that CPython has given up. */
int pijit_death_is_due(Call *call, PyObject *const *frame, int64_t slots, PyObject *owner,
                       int64_t flags) {
    PyObject *object = object_of(owner);
    if (!object || is_plain(object) || is_lone_array(object))
        return 0;
    Py_ssize_t as_input = 0, in_frame = 0;
    for (Py_ssize_t i = 0; i < call->input_count; i++)
        as_input += call->inputs[i] == object;
    if (as_input && flags & OWNS_INPUTS)
        return pijit_is_watched(object);
    int is_buffer = owner != object;
    for (int64_t i = 0; i < slots; i++)
        in_frame += frame[i] == object;
    for (int64_t i = 0; i < slots && !is_buffer && PyArray_CheckExact(object); i++)
        in_frame += frame[i] != object && object_of(frame[i]) == object;
    if (Py_REFCNT(object) > as_input + in_frame + is_buffer + !!(flags & DISPLACED))
        return 0;
    if (!may_be_seen(object, &(int){4}))
        return 0;
    /* What the object holds may also be held by variables that are dropped in the same breath. */
    Trial trial;
    begin(&trial, 1);
    for (Py_ssize_t i = 0; i < call->input_count; i++)
        lower(&trial, call->inputs[i]);
    for (int64_t i = 0; i < slots; i++)
        lower(&trial, object_of(frame[i]));
    int is_seen = death_is_seen(&trial, object, as_input > 0);
    end(&trial);
    return is_seen;
}

int pijit_holds_a_dead_input(Call *call) {
    Trial trial;
    begin(&trial, 1);
    int is_seen = 0;
    for (Py_ssize_t i = 0; i < call->input_count && !is_seen; i++)
        is_seen = lower(&trial, call->inputs[i]) && death_is_seen(&trial, call->inputs[i], 1);
    end(&trial);
    return is_seen;
}

/* The same, after a quicker test that the heap holds it. `live` has a count, and then that many
   numbers of slots, outside which the frame is empty. */
static int pijit_death_is_due_among(Call *call, PyObject *const *frame, int64_t slots,
                                    PyObject *object, int64_t flags, Form live) {
    Py_ssize_t held = !!(flags & DISPLACED), as_input = 0;
    for (int at = 1; at <= live[0]; at++)
        held += frame[live[at]] == object;
    for (Py_ssize_t i = 0; i < call->input_count; i++)
        as_input += call->inputs[i] == object;
    if (!as_input && Py_REFCNT(object) > held && !PyArray_CheckExact(object))
        return 0;
    return pijit_death_is_due(call, frame, slots, object, flags);
}

const Export pijit_lifetime_exports[] = {EXPORT(pijit_death_is_due),
                                         EXPORT(pijit_death_is_due_among), {0}};

static PyObject *watched(PyObject *module, PyObject *object) {
    return PyBool_FromLong(pijit_is_watched(object));
}

static PyMethodDef functions[] = {
    {"is_watched", watched, METH_O, "Whether a program could see this object die late."},
    {NULL},
};

int pijit_lifetimes_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
