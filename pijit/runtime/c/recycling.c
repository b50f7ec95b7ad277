/* Free lists for the instances and numbers that generated code lets go, from which it takes the
   next ones that it makes.

   CPython's general routines for making and destroying an instance ask many questions, whose
   answers are the same for all instances of a class: a Shape holds them. So a dead instance is
   only emptied and taken from the collector's sight, and is as good as new when it is wanted again.
   Whatever is not plain goes to its own deallocator, in the order in which CPython would send it.

   The lists hold only what was alive a moment ago, and no more than MOST_SPARES objects. They are
   emptied before Python runs and when the outermost run ends, so that they keep no memory from
   other uses. */
#include "recycling.h"

#include <structmember.h>

#define MOST_SPARES (1 << 16)
#define DEEPEST_DEATH 40

Shape pijit_shapes[SHAPES];
Py_ssize_t pijit_spare_objects;
static PyObject *spare_floats, *spare_ints, *no_arguments;
static PyTypeObject *sample_class; /* one that a class statement made */
static uint64_t stocked_shapes;

/* A spare object has the next in place of its count. */
static inline void push(PyObject **spares, PyObject *object) {
    memcpy(object, spares, sizeof(void *));
    *spares = object;
    pijit_spare_objects++;
}

static inline PyObject *pop(PyObject **spares) {
    PyObject *object = *spares;
    memcpy(spares, object, sizeof(void *));
    memcpy(object, &(Py_ssize_t){1}, sizeof(Py_ssize_t));
    pijit_spare_objects--;
    return object;
}

static void free_instance(PyObject *empty) {
    PyTypeObject *type = Py_TYPE(empty);
    if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT)
        free_values(empty);
    PyObject_GC_Del(empty);
    Py_DECREF(type);
}

void pijit_free_spare_objects(void) {
    while (spare_floats)
        PyObject_Free(pop(&spare_floats));
    while (spare_ints)
        PyObject_Free(pop(&spare_ints));
    for (; stocked_shapes; stocked_shapes &= stocked_shapes - 1)
        for (Shape *shape = &pijit_shapes[__builtin_ctzll(stocked_shapes)]; shape->spares;)
            free_instance(pop(&shape->spares));
}

/* Gives -1 unless Python wrote the class and its bases, and no more than one of them has slots. */
static Py_ssize_t count_slots(PyTypeObject *type) {
    Py_ssize_t count = 0;
    for (; type != &PyBaseObject_Type; type = type->tp_base) {
        if (type->tp_dealloc != sample_class->tp_dealloc || (count && Py_SIZE(type)))
            return -1;
        for (Py_ssize_t at = 0; at < Py_SIZE(type); at++, count++)
            if (type->tp_members[at].type != T_OBJECT_EX || type->tp_members[at].flags)
                return -1;
    }
    return count;
}

void pijit_learn_shape(Shape *shape, PyTypeObject *type) {
    while (shape->spares)
        free_instance(pop(&shape->spares));
    Py_ssize_t count = count_slots(type), words = count + (type->tp_weaklistoffset > 0);
    int has_values = type->tp_flags & Py_TPFLAGS_MANAGED_DICT;
    shape->version = type->tp_version_tag;
    shape->slot_count = words; /* the list of weak references is empty, wherever it lies */
    shape->is_plain = shape->version && count >= 0 && words == shape->slot_count &&
                      (has_values ? !count : !type->tp_dictoffset) && !type->tp_itemsize &&
                      (size_t)type->tp_basicsize == sizeof(PyObject) + words * sizeof(PyObject *) &&
                      !type->tp_finalize && !type->tp_del && PyType_IS_GC(type) &&
                      type->tp_free == PyObject_GC_Del;
}

PyObject *pijit_new_instance(PyTypeObject *type) {
    Shape *shape = shape_of(type);
    if (shape->spares) {
        PyObject *made = pop(&shape->spares);
        PyObject_GC_Track(made);
        return made;
    }
    int was_collecting = pause_collector();
    PyObject *made = PyBaseObject_Type.tp_new(type, no_arguments, NULL);
    resume_collector(was_collecting);
    return made;
}

PyObject *pijit_new_float(double value) {
    if (!spare_floats)
        return PyFloat_FromDouble(value);
    PyObject *made = pop(&spare_floats);
    ((PyFloatObject *)made)->ob_fval = value;
    return made;
}

PyObject *pijit_new_int(int64_t value) {
    if (is_cached_int(value))
        return Py_NewRef(cached_int(value));
    return spare_ints && reuse_int(spare_ints, value) ? pop(&spare_ints)
                                                      : PyLong_FromLongLong(value);
}

/* Gives whether the object is a number, which has then been disposed of. */
static inline int drop_number(PyObject *object) {
    int is_float = PyFloat_CheckExact(object);
    if (!is_float && !PyLong_CheckExact(object))
        return 0;
    if (Py_REFCNT(object) != 1)
        Py_DECREF(object);
    else if (pijit_spare_objects < MOST_SPARES && (is_float || digit_count(object) <= WORD_DIGITS))
        push(is_float ? &spare_floats : &spare_ints, object);
    else
        PyObject_Free(object);
    return 1;
}

static void destroy(PyObject *object, int depth);

static inline void drop(PyObject *object, int depth) {
    if (Py_REFCNT(object) != 1)
        Py_DECREF(object);
    else if (!drop_number(object))
        destroy(object, depth);
}

/* Gives the last object that it held, still to be dropped, so that a chain takes no recursion. */
static inline PyObject *destroy_instance(PyObject *object, const Fields *fields, int depth) {
    PyObject *last = NULL;
    PyObject_GC_UnTrack(object);
    for (PyObject **place = fields->places; place < fields->places + fields->count; place++) {
        PyObject *held = *place;
        *place = NULL;
        if (held == Py_None) {
            Py_DECREF(held);
        } else if (held && !drop_number(held)) {
            if (last)
                drop(last, depth);
            last = held;
        }
    }
    if (fields->values)
        forget_insertions(fields->values);
    Shape *shape = shape_of(Py_TYPE(object)); /* which another class may since have taken */
    if (shape->is_plain && pijit_spare_objects < MOST_SPARES) {
        push(&shape->spares, object);
        stocked_shapes |= UINT64_C(1) << (shape - pijit_shapes);
    } else {
        free_instance(object);
    }
    return last;
}

/* Lets go of the last reference to an object. */
static void destroy(PyObject *object, int depth) {
    if (++depth > DEEPEST_DEATH) {
        Py_DECREF(object);
        return;
    }
    for (Fields fields; Py_REFCNT(object) == 1 && fields_of(object, &fields);)
        if (!(object = destroy_instance(object, &fields, depth)))
            return;
    if (Py_REFCNT(object) == 1 && (PyList_CheckExact(object) || PyTuple_CheckExact(object))) {
        PyObject_GC_UnTrack(object);
        PyObject **items = PySequence_Fast_ITEMS(object);
        for (Py_ssize_t at = Py_SIZE(object); at--;)
            if (items[at])
                drop(items[at], depth);
        if (PyList_CheckExact(object))
            Py_SET_SIZE(object, 0);
        else
            memset(items, 0, Py_SIZE(object) * sizeof *items);
    }
    Py_DECREF(object);
}

void pijit_drop_object(PyObject *object) { drop(object, 0); }

const Export pijit_recycling_exports[] = {EXPORT(pijit_new_float), EXPORT(pijit_new_int), {0}};

int pijit_recycling_init(void) {
    no_arguments = PyTuple_New(0);
    sample_class =
        (PyTypeObject *)PyObject_CallFunction((PyObject *)&PyType_Type, "s(){}", "Sample");
    return no_arguments && sample_class ? 0 : -1;
}
