/* Reads, writes and makes instances for generated code, which has a Site for each such op.

   A site is an inline cache: it remembers where instances of one class keep one attribute, for as
   long as that class keeps its version. Generated code reads the first words, and comes here
   only if they do not lead it to a value (see codegen/ops/instances.py). */
#include "holders.h"

#include <structmember.h>

_Static_assert(offsetof(PyTypeObject, tp_version_tag) == 384, "abi.TYPE_VERSION");

typedef struct {
    int64_t inline_version; /* the version for which generated code may use the site, or -1 */
    int64_t name;           /* a position in the table of objects */
    int64_t how;
    int64_t offset;
    /* For one that EXPECTS_CLASS: what the class holds, which no instance's values can hide for as
       long as the keys that they share are so many. */
    PyObject *member;
    const Py_ssize_t *key_count;
    Py_ssize_t known_count;
    uint32_t version;
    enum { ELSEWHERE, IN_SLOT, IN_INSTANCE } home;
    int position;        /* where it was last found */
    int shared_position; /* among the keys that the class's instances share, or -1 */
} Site;

_Static_assert(sizeof(Site) == 72, "abi.SITE_WORDS");

/* The bits of `how`, beside those of pijit_death_is_due. pijit/abi.py has the same. */
enum { MAY_EXIT = 4, EXPECTS_SLOT = 8, EXPECTS_CLASS = 16 };
enum { IS_REAL = 32, IS_INTEGER = 64, IS_NUMPY = 128 };

static __attribute__((noinline)) void learn(Site *site, PyTypeObject *type, PyObject *name) {
    PyObject *found = _PyType_Lookup(type, name);
    *site = (Site){-1, site->name, site->how, .version = type->tp_version_tag,
                   .shared_position = -1};
    if (!site->version || type->tp_flags & Py_TPFLAGS_TYPE_SUBCLASS)
        return;
    if (found && Py_IS_TYPE(found, &PyMemberDescr_Type)) {
        PyMemberDef *member = ((PyMemberDescrObject *)found)->d_member;
        if (member->type != T_OBJECT_EX || member->flags ||
            !PyType_IsSubtype(type, PyDescr_TYPE(found)))
            return;
        site->home = IN_SLOT;
        site->offset = member->offset;
        site->inline_version = site->how & EXPECTS_SLOT ? (int64_t)site->version : -1;
    } else if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT &&
               !(found && Py_TYPE(found)->tp_descr_set)) {
        site->home = IN_INSTANCE;
        site->member = found;
    }
}

/* The place of an instance's own attribute, or NULL if that is not found quickly. `dict` is set to
   the dict that the place belongs to, if any. */
static inline PyObject **place_of(Site *site, PyObject *owner, PyObject *name,
                                  PyDictObject **dict) {
    PyTypeObject *type = Py_TYPE(owner);
    if (UNLIKELY(site->version != type->tp_version_tag || !site->version))
        learn(site, type, name);
    *dict = NULL;
    if (site->home != IN_INSTANCE)
        return site->home == IN_SLOT ? (PyObject **)((char *)owner + site->offset) : NULL;
    PyObject **place = instance_value(owner, name, &site->position, dict);
    if (UNLIKELY(site->shared_position < 0) && place && values_of(owner, dict)) {
        site->shared_position = site->position;
        site->offset = value_offset(type, site->position);
        if (site->offset >= 0 && !(site->how & (EXPECTS_SLOT | EXPECTS_CLASS)))
            site->inline_version = site->version;
    }
    return place;
}

/* Asking for the dict would make one, and slow every later use of the instance. */
PyObject *pijit_own_attribute(PyObject *owner, PyObject *name, int *hint) {
    PyDictObject *dict = NULL;
    if (!(Py_TYPE(owner)->tp_flags & Py_TPFLAGS_MANAGED_DICT)) {
        PyObject **place = _PyObject_GetDictPtr(owner);
        dict = place ? (PyDictObject *)*place : NULL;
    } else {
        PyObject **place = instance_value(owner, name, hint, &dict);
        if (LIKELY(place))
            return *place;
    }
    if (!dict || !PyDict_Check(dict) || !pijit_is_plain_lookup((PyObject *)dict, name))
        return NULL;
    return PyDict_GetItem((PyObject *)dict, name);
}

static __attribute__((noinline)) PyObject *find_attribute(PyObject *owner, PyObject *name) {
    if (PyType_Check(owner)) {
        PyObject *found = _PyType_Lookup((PyTypeObject *)owner, name);
        return found ? found : _PyType_Lookup(Py_TYPE(owner), name);
    }
    PyObject *in_class = _PyType_Lookup(Py_TYPE(owner), name);
    PyTypeObject *kind = in_class ? Py_TYPE(in_class) : NULL;
    if (kind != &PyMemberDescr_Type) {
        /* A descriptor must not run, though the instance may hide it. */
        int is_hidden = !(kind && kind->tp_descr_get && kind->tp_descr_set);
        PyObject *own = is_hidden ? pijit_own_attribute(owner, name, &(int){0}) : NULL;
        return own ? own : in_class;
    }
    PyObject *found = PyObject_GenericGetAttr(owner, name);
    if (!found) {
        PyErr_Clear();
        return NULL;
    }
    /* A number that was made from a field of C has no holder to lend it. */
    int is_held = Py_REFCNT(found) > 1;
    Py_DECREF(found);
    return is_held ? found : NULL;
}

/* As inspect.getattr_static, except that a slot is read. It gives a borrowed object, or NULL. */
static __attribute__((noinline)) PyObject *look_up(Call *call, Site *site, PyObject *owner) {
    PyObject *name = call->objects[site->name];
    PyDictObject *dict;
    PyObject **place = place_of(site, owner, name, &dict);
    if (LIKELY(place && *place))
        return *place;
    if (site->member && dict && DK_IS_UNICODE(dict->ma_keys))
        return site->member;
    PyObject *found = find_attribute(owner, name);
    if (site->how & EXPECTS_CLASS && site->member && !place) {
        const Py_ssize_t *count = count_of_other_keys(owner, name);
        if (count) {
            site->inline_version = site->version;
            site->key_count = count;
            site->known_count = *count;
        }
    }
    return found;
}

/* What generated code does inline, for the ops that are not worth that much code. */
static inline PyObject **known_place(Site *site, PyObject *owner) {
    if (site->inline_version != Py_TYPE(owner)->tp_version_tag)
        return NULL;
    char *base = site->how & EXPECTS_SLOT ? (char *)owner : values_base(owner);
    if (base && site->how & EXPECTS_CLASS)
        return *site->key_count == site->known_count ? &site->member : NULL;
    return base ? (PyObject **)(base + site->offset) : NULL;
}

/* The dict of an instance that has one of its own, as a copy has, or one that got an attribute
   long after it was made. NULL unless its keys are strings and the site knows the class. */
static inline PyDictObject *known_dict(Site *site, PyObject *owner) {
    PyDictObject *dict;
    if (site->version != Py_TYPE(owner)->tp_version_tag || site->home != IN_INSTANCE ||
        values_of(owner, &dict) || !dict)
        return NULL;
    return DK_IS_UNICODE(dict->ma_keys) ? dict : NULL;
}

static inline PyObject **known_entry(Call *call, Site *site, PyDictObject *dict) {
    PyDictUnicodeEntry *entry = &DK_UNICODE_ENTRIES(dict->ma_keys)[site->position];
    if (site->position >= dict->ma_keys->dk_nentries || entry->me_key != call->objects[site->name])
        return NULL;
    return dict->ma_values ? &dict->ma_values->values[site->position] : &entry->me_value;
}

/* What the class holds, unless the instance's dict hides it. */
static __attribute__((noinline)) PyObject *member_behind(Call *call, Site *site, PyObject *owner,
                                                         PyDictKeysObject *keys) {
    if (!site->member || find_text(keys, call->objects[site->name]) != ABSENT)
        return look_up(call, site, owner);
    if (keys == shared_keys(owner)) {
        site->key_count = &keys->dk_nentries;
        site->known_count = keys->dk_nentries;
    }
    return site->member;
}

/* Each call that this makes is its last act, so it has no registers to save. */
static PyObject *pijit_attribute(Call *call, Site *site, PyObject *owner) {
    PyObject **place = known_place(site, owner);
    PyDictObject *dict = place ? NULL : known_dict(site, owner);
    if (dict && site->how & EXPECTS_CLASS) {
        const Py_ssize_t *count = &dict->ma_keys->dk_nentries;
        int is_unhidden = site->key_count == count && *count == site->known_count;
        return is_unhidden ? site->member : member_behind(call, site, owner, dict->ma_keys);
    }
    place = dict ? known_entry(call, site, dict) : place;
    return LIKELY(place && *place) ? *place : look_up(call, site, owner);
}

/* A new reference to the object that a word stands for. */
static inline PyObject *object_for(Word word, int64_t how) {
    if (!(how & (IS_REAL | IS_INTEGER)))
        return Py_NewRef(word.object);
    if (!(how & IS_NUMPY))
        return how & IS_REAL ? pijit_new_float(word.real) : pijit_new_int(word.integer);
    PyObject *made = how & IS_REAL ? PyArrayScalar_New(Double) : PyArrayScalar_New(Int64);
    if (made)
        *(Word *)(made + 1) = word;
    return made;
}

/* The same, to be stored in an object that others may reach. */
static inline PyObject *object_to_store(Word word, int64_t how) {
    if (!(how & (IS_REAL | IS_INTEGER)))
        note_store(word.object);
    return object_for(word, how);
}

/* A number that one place alone holds can take the new value, since nobody could compare them. */
static inline int is_reused(PyObject *old, Word word, int64_t how) {
    if (!(how & (IS_REAL | IS_INTEGER)))
        return old == word.object;
    if (Py_REFCNT(old) != 1)
        return 0;
    if (!(how & (IS_REAL | IS_NUMPY)))
        return PyLong_CheckExact(old) && reuse_int(old, word.integer);
    PyTypeObject *numpys = how & IS_REAL ? &PyDoubleArrType_Type : &PyInt64ArrType_Type;
    if (!Py_IS_TYPE(old, how & IS_NUMPY ? numpys : &PyFloat_Type))
        return 0;
    *(Word *)(old + 1) = word;
    return 1;
}

static inline int must_exit(Call *call, PyObject *old, int64_t how, PyObject *const *frame,
                            Form live) {
    if (!(how & MAY_EXIT) || is_plain(old))
        return 0;
    return pijit_death_is_due(call, frame, live, old, DISPLACED | (how & OWNS_INPUTS));
}

/* CPython will repeat a store that has an exit, and so meet the error for itself. */
static int failure(int64_t how) {
    if (how & MAY_EXIT)
        PyErr_Clear();
    return -1;
}

static __attribute__((noinline)) int replace_slowly(Call *call, PyObject **place, int64_t how,
                                                    Word word, PyObject *const *frame, Form live) {
    if (is_reused(*place, word, how))
        return 0;
    if (must_exit(call, *place, how, frame, live))
        return -1;
    PyObject *value = object_to_store(word, how);
    if (!value)
        return failure(how);
    PyObject *old = *place;
    *place = value;
    drop_object(old);
    return 0;
}

/* Overwrites a place that holds an object. The stores give 0 if they are done. Otherwise nothing is
   stored: one that MAY_EXIT must do so, and any other has set an error.

   Most put an object that exists in place of one that lives on, and need no call. */
static inline Py_ALWAYS_INLINE int pijit_replace(Call *call, PyObject **place, int64_t how,
                                                 Word word, PyObject *const *frame, Form live) {
    PyObject *old = *place, *value = word.object;
    if (how & (IS_REAL | IS_INTEGER)) {
        if (how & (IS_REAL | IS_NUMPY) || !is_cached_int(word.integer))
            return replace_slowly(call, place, how, word, frame, live);
        value = cached_int(word.integer);
    } else if (!pijit_may_have_cycles && PyType_IS_GC(Py_TYPE(value))) {
        return replace_slowly(call, place, how, word, frame, live);
    }
    int is_unseen = !(how & MAY_EXIT) ||
                    is_safe_to_drop(call, frame, live, old, DISPLACED | (how & OWNS_INPUTS)) ||
                    is_plain(old);
    if (Py_REFCNT(old) == 1 || !is_unseen)
        return replace_slowly(call, place, how, word, frame, live);
    *place = Py_NewRef(value);
    Py_DECREF(old);
    return 0;
}

static inline void fill(Site *site, PyObject *owner, PyObject **place, PyObject *value) {
    PyDictObject *dict;
    *place = value;
    if (site->home == IN_INSTANCE)
        _PyDictValues_AddToInsertionOrder(values_of(owner, &dict), site->shared_position);
}

static __attribute__((noinline)) int set_slowly(Call *call, Site *site, PyObject *owner, Word word,
                                                PyObject *const *frame, Form live) {
    int64_t how = site->how;
    PyDictObject *dict;
    PyObject *name = call->objects[site->name], **place = place_of(site, owner, name, &dict);
    if (LIKELY(place && *place && (!dict || is_open_to_stores(dict))))
        return pijit_replace(call, place, how, word, frame, live);
    int is_in_dict = place && *place;
    if (is_in_dict && is_reused(*place, word, how))
        return 0;
    PyObject *old = place ? *place : find_attribute(owner, name);
    if (old && must_exit(call, old, how, frame, live))
        return -1;
    PyObject *value = object_to_store(word, how);
    if (value && place && !dict) {
        fill(site, owner, place, value);
        return 0;
    }
    int was_collecting = pause_collector();
    int status = !value       ? -1
                 : is_in_dict ? PyDict_SetItem((PyObject *)dict, name, value)
                              : PyObject_GenericSetAttr(owner, name, value);
    resume_collector(was_collecting);
    Py_XDECREF(value);
    return status < 0 ? failure(how) : 0;
}

static int pijit_set_attribute(Call *call, Site *site, PyObject *owner, Word word,
                               PyObject *const *frame, Form live) {
    PyObject **place = known_place(site, owner);
    PyDictObject *dict = NULL;
    if (place && site->home == IN_INSTANCE)
        values_of(owner, &dict);
    else if (!place && (dict = known_dict(site, owner)))
        place = known_entry(call, site, dict);
    if (LIKELY(place && *place && (!dict || is_open_to_stores(dict))))
        return pijit_replace(call, place, site->how, word, frame, live);
    return set_slowly(call, site, owner, word, frame, live);
}

/* As pijit_replace, for a dict's entry, which may be a new one. Finding it runs no Python. */
static int pijit_set_entry(Call *call, PyObject *dict, PyObject *key, int64_t how, Word word,
                           PyObject *const *frame, Form live) {
    PyObject **place = pijit_value_place(dict, key);
    if (place)
        return pijit_replace(call, place, how, word, frame, live);
    PyObject *old = pijit_dict_item(dict, key);
    if (old && is_reused(old, word, how))
        return 0;
    if (old && must_exit(call, old, how, frame, live))
        return -1;
    PyObject *value = object_to_store(word, how);
    note_store(key);
    int status = value ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(value);
    return status < 0 ? failure(how) : 0;
}

static __attribute__((noinline)) int initialise(Call *call, Site *site, PyObject *made, Word word) {
    PyObject *value = object_for(word, site->how), *name = call->objects[site->name];
    if (!value)
        return -1;
    PyDictObject *dict;
    PyObject **place = place_of(site, made, name, &dict);
    if (LIKELY(place && !*place && !dict)) {
        fill(site, made, place, value);
        return 0;
    }
    int was_collecting = pause_collector(), status = PyObject_GenericSetAttr(made, name, value);
    resume_collector(was_collecting);
    Py_DECREF(value);
    return status;
}

/* `words` has the value for each site. */
static PyObject *pijit_make_instance(Call *call, PyTypeObject *type, Site *sites, int64_t count,
                                     const Word *words) {
    PyObject *made = pijit_new_instance(type);
    count_birth(call);
    PyDictObject *dict;
    int has_values = made && type->tp_flags & Py_TPFLAGS_MANAGED_DICT;
    PyDictValues *values = has_values ? values_of(made, &dict) : NULL;
    int64_t at = 0;
    for (; made && at < count && sites[at].version == type->tp_version_tag; at++) {
        Site *site = &sites[at];
        PyObject **place = (PyObject **)((char *)made + site->offset);
        if (site->home == IN_INSTANCE && site->shared_position >= 0 && values)
            place = &values->values[site->shared_position];
        else if (site->home != IN_SLOT)
            break;
        if (*place)
            break;
        if (!(*place = object_for(words[at], site->how)))
            Py_CLEAR(made);
        else if (site->home == IN_INSTANCE)
            _PyDictValues_AddToInsertionOrder(values, site->shared_position);
    }
    for (; made && at < count; at++)
        if (initialise(call, &sites[at], made, words[at]) < 0)
            Py_CLEAR(made);
    return made;
}

#define MOST_REFILLED 16

/* Whether an instance has just the sites' attributes, in their order, and each is a number. If so,
   this fills `places`. */
static int has_only_numbers(PyObject *old, Site *sites, int64_t count, PyObject ***places) {
    PyTypeObject *type = Py_TYPE(old);
    InsertionOrder order = {0};
    PyDictValues *values = NULL;
    if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT) {
        PyDictObject *dict;
        if (!(values = values_of(old, &dict)) || dict)
            return 0;
        order = insertion_order(values);
    } else if (type->tp_dictoffset) {
        return 0;
    }
    int64_t slots_left = (type->tp_basicsize - sizeof(PyObject)) / sizeof(PyObject *),
            in_values = 0;
    slots_left -= type->tp_weaklistoffset > 0;
    for (int64_t at = 0; at < count; at++) {
        Site *site = &sites[at];
        if (site->version != type->tp_version_tag ||
            (site->home != IN_SLOT && site->shared_position < 0))
            return 0;
        if (site->home == IN_SLOT) {
            places[at] = (PyObject **)((char *)old + site->offset);
            slots_left--;
        } else if (in_values < order.count &&
                   order.positions[order.step * in_values++] == site->shared_position) {
            places[at] = &values->values[site->shared_position];
        } else {
            return 0;
        }
        PyObject *held = *places[at];
        if (!held || !(PyFloat_CheckExact(held) || PyLong_CheckExact(held) ||
                       Py_IS_TYPE(held, &PyDoubleArrType_Type)))
            return 0;
    }
    return !slots_left && in_values == order.count;
}

/* Stores a new instance whose attributes are numbers. If it would displace one like itself, which
   nothing else holds or watches, that one is given the numbers instead. */
static int pijit_set_instance(Call *call, Site *site, PyObject *owner, PyTypeObject *type,
                              Site *sites, int64_t count, const Word *words,
                              PyObject *const *frame, Form live) {
    PyDictObject *dict;
    PyObject **place = place_of(site, owner, call->objects[site->name], &dict);
    PyObject *old = place ? *place : NULL, **places[MOST_REFILLED];
    int is_spare = old && Py_IS_TYPE(old, type) && Py_REFCNT(old) == 1 && count <= MOST_REFILLED &&
                   !type->tp_finalize &&
                   !(type->tp_weaklistoffset && *(void **)((char *)old + type->tp_weaklistoffset));
    if (is_spare && has_only_numbers(old, sites, count, places)) {
        for (int64_t at = 0; at < count; at++)
            if (pijit_replace(call, places[at], sites[at].how, words[at], frame, live) < 0)
                return -1;
        return 0;
    }
    Word made = {.object = pijit_make_instance(call, type, sites, count, words)};
    if (!made.object)
        return failure(site->how);
    int status = pijit_set_attribute(call, site, owner, made, frame, live);
    drop_object(made.object);
    return status;
}

const Export pijit_instance_exports[] = {
    EXPORT(pijit_attribute),     EXPORT(pijit_set_attribute), EXPORT(pijit_replace),
    EXPORT(pijit_make_instance), EXPORT(pijit_set_instance),  EXPORT(pijit_set_entry),
    {0}};

/* A layout is a class and a tuple of the names of attributes. */
static int check_layout(PyObject *layout) {
    if (PyTuple_CheckExact(layout) && PyTuple_GET_SIZE(layout) == 2 &&
        PyType_Check(PyTuple_GET_ITEM(layout, 0)) &&
        PyTuple_CheckExact(PyTuple_GET_ITEM(layout, 1)))
        return 0;
    PyErr_SetString(PyExc_TypeError, "expected a class and a tuple of names");
    return -1;
}

static PyObject *new_instance(PyObject *module, PyObject *layout) {
    if (check_layout(layout) < 0)
        return NULL;
    return pijit_new_instance((PyTypeObject *)PyTuple_GET_ITEM(layout, 0));
}

static PyObject *fill_instance(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (check_layout(count < 2 ? Py_None : args[1]) < 0)
        return NULL;
    PyObject *names = PyTuple_GET_ITEM(args[1], 1);
    if (PyTuple_GET_SIZE(names) != count - 2)
        return PyErr_Format(PyExc_TypeError, "expected a value for each name");
    for (Py_ssize_t at = 2; at < count; at++)
        if (PyObject_GenericSetAttr(args[0], PyTuple_GET_ITEM(names, at - 2), args[at]) < 0)
            return NULL;
    Py_RETURN_NONE;
}

static PyObject *own_attribute(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !PyUnicode_CheckExact(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected an object, a name and a default");
    PyObject *found = pijit_own_attribute(args[0], args[1], &(int){0});
    return Py_NewRef(found ? found : args[2]);
}

static PyObject *own_names(PyObject *module, PyObject *owner) {
    PyObject *names = PyList_New(0); /* first, since it may start the collector */
    PyDictObject *dict = NULL;
    PyDictValues *values = NULL;
    if (Py_TYPE(owner)->tp_flags & Py_TPFLAGS_MANAGED_DICT)
        values = values_of(owner, &dict);
    else if (_PyObject_GetDictPtr(owner))
        dict = (PyDictObject *)*_PyObject_GetDictPtr(owner);
    if (names && !values && dict && PyDict_Check(dict))
        Py_SETREF(names, PyDict_Keys((PyObject *)dict));
    InsertionOrder order = values ? insertion_order(values) : (InsertionOrder){0};
    for (int at = 0; names && at < order.count; at++) {
        int position = order.positions[order.step * at];
        if (PyList_Append(names, DK_UNICODE_ENTRIES(shared_keys(owner))[position].me_key) < 0)
            Py_CLEAR(names);
    }
    return names;
}

static PyMethodDef functions[] = {
    {"own_names", own_names, METH_O, "list(vars(owner)), without making the instance a dict."},
    {"new_instance", new_instance, METH_O, "An instance of the layout's class, with nothing set."},
    {"fill_instance", (PyCFunction)(void (*)(void))fill_instance, METH_FASTCALL,
     "Set the layout's attributes, as object.__setattr__ does."},
    {"own_attribute", (PyCFunction)(void (*)(void))own_attribute, METH_FASTCALL,
     "vars(owner).get(name, default), without making the instance a dict."},
    {NULL},
};

PyLongObject *pijit_cached_zero;

int pijit_instances_init(PyObject *module) {
    pijit_cached_zero = (PyLongObject *)PyLong_FromLong(0);
    return PyModule_AddFunctions(module, functions);
}
