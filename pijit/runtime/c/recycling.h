/* The births and deaths of objects in generated code (see recycling.c). Include this first. */
#ifndef PIJIT_RECYCLING_H
#define PIJIT_RECYCLING_H

#include "instances.h"
#include "support.h"

#define SHAPES 64
#define FEW_FIELDS 16
#define BIRTHS_PER_POLL 512

/* One version of a class. It `is_plain` if its instances are no more than `slot_count` words after
   the header and perhaps an array of values, and their deaths run nothing. */
typedef struct {
    uint32_t version;
    int16_t is_plain, slot_count;
    PyObject *spares;
} Shape;

extern Shape pijit_shapes[SHAPES];
void pijit_learn_shape(Shape *shape, PyTypeObject *type);

static inline Shape *shape_of(PyTypeObject *type) {
    Shape *shape = &pijit_shapes[type->tp_version_tag % SHAPES];
    if (UNLIKELY(shape->version != type->tp_version_tag))
        pijit_learn_shape(shape, type);
    return shape;
}

/* The places of all that an instance refers to, apart from its class. Some may be empty. */
typedef struct {
    PyDictValues *values;
    PyObject **places;
    Py_ssize_t count;
} Fields;

static inline int is_plain_instance(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    if (!(type->tp_flags & Py_TPFLAGS_HEAPTYPE) || !shape_of(type)->is_plain)
        return 0;
    return !type->tp_weaklistoffset || !*(PyObject **)((char *)object + type->tp_weaklistoffset);
}

/* Gives 0 unless it is an instance of a plain class, with no dict and no weak reference to it. */
static inline int fields_of(PyObject *object, Fields *fields) {
    PyTypeObject *type = Py_TYPE(object);
    if (!is_plain_instance(object))
        return 0;
    fields->values = NULL;
    fields->places = (PyObject **)(object + 1);
    fields->count = shape_of(type)->slot_count;
    if (!(type->tp_flags & Py_TPFLAGS_MANAGED_DICT))
        return 1;
    PyDictObject *dict;
    if (!(fields->values = values_of(object, &dict)) || dict)
        return 0;
    fields->places = fields->values->values;
    fields->count = shared_keys(object)->dk_nentries;
    return 1;
}

static inline int is_plain(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || object == Py_None ||
           PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) || PyBool_Check(object) ||
           Py_IS_TYPE(object, &PyDoubleArrType_Type);
}

/* Whether its death does nothing but drop what its fields hold. Those of a dict whose keys are
   strings, and of an instance that alone holds one, are its keys and values. */
static inline int is_only_references(PyObject *object, Fields *fields) {
    if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
        *fields = (Fields){.places = PySequence_Fast_ITEMS(object), .count = Py_SIZE(object)};
        return 1;
    }
    if (fields_of(object, fields))
        return 1;
    PyDictObject *dict = (PyDictObject *)object;
    if (is_plain_instance(object) && (values_of(object, &dict) || !dict || Py_REFCNT(dict) != 1))
        return 0;
    if (!PyDict_CheckExact(dict) || dict->ma_values || !DK_IS_UNICODE(dict->ma_keys))
        return 0;
    PyDictKeysObject *keys = dict->ma_keys;
    void *entries = DK_UNICODE_ENTRIES(keys); /* not aligned if there are none */
    *fields = (Fields){.places = entries, .count = 2 * keys->dk_nentries};
    return 1;
}

/* Whether it is a small object of numbers and strings: one that is in no cycle, and whose death
   nobody could see. */
static inline int is_leaf(PyObject *object) {
    Fields fields;
    if (!is_only_references(object, &fields) || fields.count > FEW_FIELDS)
        return 0;
    for (Py_ssize_t at = 0; at < fields.count; at++)
        if (fields.places[at] && !is_plain(fields.places[at]))
            return 0;
    return 1;
}

static inline void drop_object(PyObject *object) {
    if (Py_REFCNT(object) != 1)
        Py_DECREF(object);
    else
        pijit_drop_object(object);
}

/* The collector waits for a safepoint, so that no finaliser runs in the midst of generated code.
   Only a store can close a cycle, so it is not needed at all until there has been one that may. */

static inline int pause_collector(void) { return PyGC_Disable(); }

static inline void resume_collector(int was_collecting) {
    if (was_collecting)
        PyGC_Enable();
}

static inline void note_store(PyObject *stored) {
    if (!pijit_may_have_cycles && PyType_IS_GC(Py_TYPE(stored)))
        pijit_may_have_cycles = Py_REFCNT(stored) > 1 || !is_leaf(stored); /* worth asking if new */
}

/* A safepoint falls due after each so many. */
static inline void count_birth(Call *call) {
    static unsigned births;
    if (++births % BIRTHS_PER_POLL == 0 && pijit_may_have_cycles)
        call->polled_at = 1; /* long ago */
}

/* An instance with no attribute, as `object.__new__` gives, but without starting the collector. */
PyObject *pijit_new_instance(PyTypeObject *type);

#endif
