/* Tells whether a program could see an object die, by trial deletion: reference counts are lowered
   as a real deletion would lower them, and then put back. No Python runs meanwhile. */
#include "holders.h"

#define FEW_OBJECTS 128
#define MOST_SEARCHES 4

typedef struct {
    PyObject **lowered; /* each object, once for each time that its count was lowered */
    Py_ssize_t length, capacity;
    PyObject **dying;   /* those whose count reached zero, and that are still to be looked into */
    Py_ssize_t waiting;
    int may_grow, is_full, searches;
    int is_displaced;
    int is_detached; /* then variables may keep some of what dies here, and all that it holds */
    Call *call; /* whose variables are still counted, if they are to be discounted */
    PyObject *const *frame;
    Form live;
    PyObject *room[2 * FEW_OBJECTS];
} Trial;

static void begin(Trial *trial, int may_grow) {
    trial->lowered = trial->room;
    trial->dying = trial->room + FEW_OBJECTS;
    trial->length = trial->waiting = trial->is_full = 0;
    trial->is_displaced = trial->is_detached = 0;
    trial->capacity = FEW_OBJECTS;
    trial->may_grow = may_grow;
    trial->call = NULL;
}

static void begin_without_variables(Trial *trial, Call *call, PyObject *const *frame, Form live) {
    begin(trial, 1);
    trial->call = call;
    trial->frame = frame;
    trial->live = live;
    trial->searches = 0;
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

static __attribute__((noinline)) void filter_inputs(Call *call) {
    uint64_t filter = 0;
    for (Py_ssize_t i = 0; i < call->input_count; i++)
        filter |= is_plain(call->inputs[i]) ? 0 : bit_of(call->inputs[i]);
    call->input_filter = filter;
}

static inline Py_ssize_t times_an_input(Call *call, PyObject *object) {
    if (UNLIKELY(call->input_filter == UINT64_MAX))
        filter_inputs(call);
    Py_ssize_t times = 0;
    for (Py_ssize_t i = call->input_filter & bit_of(object) ? call->input_count : 0; i--;)
        times += call->inputs[i] == object;
    return times;
}

/* Gives 0 if the object's count does not matter, or cannot be lowered. */
static inline int take_one(Trial *trial, PyObject *object) {
    if (!object || is_plain(object) || !Py_REFCNT(object))
        return 0;
    if (trial->length + 1 >= trial->capacity && !grow(trial)) {
        trial->is_full = 1;
        return 0;
    }
    trial->lowered[trial->length++] = object;
    Py_SET_REFCNT(object, Py_REFCNT(object) - 1);
    return 1;
}

/* What an object holds may also be held by variables that are dropped in the same breath. Most
   trials meet few such objects, so the first are looked for among the variables. After that, all
   the variables are dropped at once. */
static __attribute__((noinline)) void discount_variables(Trial *trial, PyObject *object) {
    Call *call = trial->call;
    if (trial->searches++ < MOST_SEARCHES &&
        outlives(object, trial->frame, trial->live, times_an_input(call, object),
                 PyArray_Check(object)))
        return;
    trial->call = NULL;
    trial->is_detached |= trial->is_displaced;
    for (Py_ssize_t i = 0; i < call->input_count; i++)
        take_one(trial, call->inputs[i]);
    for (int at = 0; at < slots_in(trial->live); at++)
        take_one(trial, object_of(held_in(trial->frame, trial->live, at)));
}

/* Gives whether the count is now zero. */
static inline int lower(Trial *trial, PyObject *object) {
    if (!take_one(trial, object))
        return 0;
    if (Py_REFCNT(object) && trial->call)
        discount_variables(trial, object);
    return !Py_REFCNT(object);
}

/* Whether an object that a detached one shares could come to die unnoticed, when its other holder
   is overwritten. */
static __attribute__((noinline)) int is_at_risk(PyObject *shared) {
    return is_awaited(shared) || (Py_REFCNT(shared) == 1 && pijit_is_watched(shared));
}

static inline int drop_child(PyObject *child, void *context) {
    Trial *trial = context;
    if (lower(trial, child))
        trial->dying[trial->waiting++] = child;
    else if (trial->is_detached && child && !is_plain(child) && is_at_risk(child))
        trial->is_full = 1; /* which ends the trial with a yes */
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

/* Closing one changes nothing that native code reads. */
static inline int is_file(PyObject *object) {
    const char *name = Py_TYPE(object)->tp_name;
    return name[0] == '_' && !strncmp(name, "_io.", 4);
}

/* Whether it is an array that holds references, which the collector cannot see. */
static int owns_objects(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyDataType_REFCHK(PyArray_DESCR(array)) &&
           PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA);
}

static int runs_code_at_death(PyObject *object) {
    if (has_weak_callback(object))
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
        Fields fields;
        if (is_only_references(object, &fields)) {
            for (Py_ssize_t at = 0; at < fields.count; at++)
                if (fields.places[at] && drop_child(fields.places[at], trial))
                    break;
            continue;
        }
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

/* An array of numbers that owns its memory, and that no weak reference watches. */
static int is_lone_array(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && !PyArray_BASE(array) && !first_weak_reference(object) &&
           !PyDataType_REFCHK(PyArray_DESCR(array));
}

static __attribute__((noinline)) int try_death(Call *call, PyObject *const *frame, Form live,
                                               PyObject *object, int64_t flags, int may_linger) {
    Trial trial;
    begin_without_variables(&trial, call, frame, live);
    trial.is_displaced = !!(flags & DISPLACED);
    trial.is_detached = trial.is_displaced && Py_REFCNT(object) > 1;
    int is_seen = death_is_seen(&trial, object, may_linger);
    end(&trial);
    return is_seen;
}

static __attribute__((noinline)) int dies_visibly(Call *call, PyObject *const *frame, Form live,
                                                  PyObject *owner, int64_t flags) {
    PyObject *object = object_of(owner);
    if (!object || (!PyType_IS_GC(Py_TYPE(object)) && (is_plain(object) || is_lone_array(object))))
        return 0;
    if (flags & DISPLACED && is_awaited(object))
        return 1;
    Py_ssize_t as_input = times_an_input(call, object);
    if (as_input && flags & OWNS_INPUTS)
        return pijit_is_watched(object);
    int is_buffer = owner != object, may_have_buffer = !is_buffer && PyArray_CheckExact(object);
    Py_ssize_t others = as_input + is_buffer + !!(flags & DISPLACED);
    if (outlives(object, frame, live, others, may_have_buffer) || is_leaf(object))
        return 0;
    return try_death(call, frame, live, object, flags, as_input > 0);
}

/* Whether only native code keeps an object alive, and its death could be seen. One that is
   DISPLACED is about to lose a reference in the heap, and OWNS_INPUTS says that the inputs were the
   variables of a frame that CPython has given up. */
int pijit_death_is_due(Call *call, PyObject *const *frame, Form live, PyObject *owner,
                       int64_t flags) {
    if (!owner || is_safe_to_drop(call, frame, live, owner, flags))
        return 0;
    return dies_visibly(call, frame, live, owner, flags);
}

/* Whether each of these objects has a holder beside these places and native code. */
static int all_outlive(Call *call, PyObject *const *frame, Form live, PyObject *const *places,
                       Py_ssize_t count, Py_ssize_t step) {
    for (Py_ssize_t at = 0; at < count; at++)
        Py_SET_REFCNT(places[at * step], Py_REFCNT(places[at * step]) - 1);
    int do_all = 1;
    for (Py_ssize_t at = 0; do_all && at < count; at++) {
        PyObject *object = places[at * step];
        do_all = is_plain(object) || outlives(object, frame, live, times_an_input(call, object),
                                              PyArray_CheckExact(object));
    }
    for (Py_ssize_t at = 0; at < count; at++)
        Py_SET_REFCNT(places[at * step], Py_REFCNT(places[at * step]) + 1);
    return do_all;
}

int pijit_deaths_are_due(Call *call, PyObject *const *frame, Form live, PyObject *const *places,
                         Py_ssize_t count, Py_ssize_t step) {
    for (; count && is_plain(*places); count--)
        places += step;
    if (!count || all_outlive(call, frame, live, places, count, step))
        return 0;
    Trial trial;
    begin_without_variables(&trial, call, frame, live);
    int is_seen = 0;
    for (; count && !is_seen; count--, places += step)
        if (lower(&trial, *places))
            is_seen = death_is_seen(&trial, *places, times_an_input(call, *places) > 0);
    is_seen |= trial.is_full;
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

static int pijit_is_unwatched(PyObject *array) { return !is_watched(array); }

const Export pijit_lifetime_exports[] = {
    EXPORT(pijit_death_is_due), EXPORT(pijit_is_unwatched), {0}};

static PyObject *watched(PyObject *module, PyObject *object) {
    return PyBool_FromLong(pijit_is_watched(object));
}

static PyMethodDef functions[] = {
    {"is_watched", watched, METH_O, "Whether a program could see this object die late."},
    {NULL},
};

int pijit_lifetimes_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
