/* Runs the loads and tests that runtime/guards.py builds, without allocating or running Python. */
#include "instances.h"

#include "guards.h"

#include <structmember.h>

static Py_NO_INLINE PyObject *search(PyObject *dict, PyObject *key, int *hint) {
    return hinted_lookup(dict, key, hint);
}

static inline Py_ALWAYS_INLINE PyObject *lookup(PyObject *dict, PyObject *key, int *hint) {
    if (UNLIKELY(!dict || !PyDict_Check(dict)))
        return NULL;
    PyDictKeysObject *keys = ((PyDictObject *)dict)->ma_keys;
    if (LIKELY(keys->dk_kind == DICT_KEYS_UNICODE && *hint < keys->dk_nentries)) {
        PyDictUnicodeEntry *entry = &DK_UNICODE_ENTRIES(keys)[*hint];
        if (LIKELY(entry->me_key == key))
            return entry->me_value;
    }
    return search(dict, key, hint);
}

/* A class loses its version when it or a base is changed, and no version is given twice. */
static inline PyObject *class_lookup(PyTypeObject *class, PyObject *name, GuardStep *step) {
    if (UNLIKELY(!class->tp_version_tag || class->tp_version_tag != step->version)) {
        step->member = _PyType_Lookup(class, name);
        step->version = class->tp_version_tag;
    }
    return step->member;
}

/* Where an object keeps the slot of this name, if its class has one. */
static inline PyObject **find_member(PyObject *owner, PyObject *name, GuardStep *step) {
    PyObject *found = class_lookup(Py_TYPE(owner), name, step);
    if (!found || !Py_IS_TYPE(found, &PyMemberDescr_Type) ||
        !PyObject_TypeCheck(owner, PyDescr_TYPE(found)))
        return NULL;
    PyMemberDef *member = ((PyMemberDescrObject *)found)->d_member;
    int is_object = member->type == T_OBJECT || member->type == T_OBJECT_EX;
    return is_object ? (PyObject **)((char *)owner + member->offset) : NULL;
}

static inline PyObject *or_none(PyObject *value) { return value ? value : Py_None; }

static PyObject *load_member(PyObject *owner, PyObject *name, GuardStep *step) {
    PyObject **slot = find_member(owner, name, step);
    return slot ? or_none(*slot) : NULL;
}

static inline PyObject *load_attribute(PyObject *owner, PyObject *name, GuardStep *step) {
    int *hint = step->positions;
    if (PyModule_CheckExact(owner))
        return lookup(*(PyObject **)((char *)owner + PyModule_Type.tp_dictoffset), name, hint);
    PyObject **slot = find_member(owner, name, step);
    if (slot)
        return *slot;
    if (Py_TYPE(owner)->tp_flags & Py_TPFLAGS_MANAGED_DICT)
        return pijit_own_attribute(owner, name, hint);
    PyObject **dict = _PyObject_GetDictPtr(owner);
    return dict ? lookup(*dict, name, hint) : NULL;
}

static PyObject *load_item(PyObject *sequence, Py_ssize_t index) {
    if (!PyTuple_Check(sequence) && !PyList_Check(sequence))
        return NULL;
    Py_ssize_t length = Py_SIZE(sequence), position = index < 0 ? index + length : index;
    return position >= 0 && position < length ? PySequence_Fast_ITEMS(sequence)[position] : NULL;
}

static inline Py_ALWAYS_INLINE PyObject *load(GuardKind kind, GuardStep *step,
                                              PyObject *const *arguments,
                                              PyObject *const *registers) {
    PyObject *const *objects = step->objects;
    PyObject *value;
    switch (kind) {
    case GUARD_argument: return arguments[step->numbers[0]];
    case GUARD_constant: return objects[0];
    case GUARD_global:
        value = lookup(objects[1], objects[0], &step->positions[0]);
        return value ? value : lookup(objects[2], objects[0], &step->positions[1]);
    case GUARD_class_attribute: return class_lookup((PyTypeObject *)objects[1], objects[0], step);
    default: break;
    }
    if (!(value = registers[step->operands[0]]))
        return NULL;
    switch (kind) {
    case GUARD_lookup: return lookup(value, objects[0], step->positions);
    case GUARD_cell: return PyCell_Check(value) ? PyCell_GET(value) : NULL;
    case GUARD_item: return load_item(value, step->numbers[0]);
    case GUARD_attribute: return load_attribute(value, objects[0], step);
    case GUARD_code: return PyFunction_Check(value) ? PyFunction_GET_CODE(value) : NULL;
    case GUARD_defaults:
        return PyFunction_Check(value) ? or_none(PyFunction_GET_DEFAULTS(value)) : NULL;
    case GUARD_kwdefaults:
        return PyFunction_Check(value) ? or_none(PyFunction_GET_KW_DEFAULTS(value)) : NULL;
    case GUARD_self:
        if (PyCFunction_Check(value))
            return or_none(PyCFunction_GET_SELF(value));
        return load_member(value, objects[0], step);
    default: return load_member(value, objects[0], step);
    }
}

static int equals(PyObject *a, PyObject *b);

static int items_equal(PyObject *const *a, PyObject *const *b, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (!equals(a[i], b[i]))
            return 0;
    return 1;
}

/* Ranges are equal when they give the same items, but a program can also read their bounds. */
static int bounds_equal(PyObject *a, PyObject *b) {
    for (PyMemberDef *member = Py_TYPE(a)->tp_members; member->name; member++)
        if (!equals(*(PyObject **)((char *)a + member->offset),
                    *(PyObject **)((char *)b + member->offset)))
            return 0;
    return 1;
}

static int bits_equal(PyObject *a, PyObject *b) {
    npy_clongdouble bits[2];
    memset(bits, 0, sizeof bits);
    PyArray_ScalarAsCtype(a, &bits[0]);
    PyArray_ScalarAsCtype(b, &bits[1]);
    return !memcmp(&bits[0], &bits[1], sizeof bits[0]);
}

#define SAME_FIELD(type, field, a, b)                                                              \
    !memcmp(&((type *)(a))->field, &((type *)(b))->field, sizeof((type *)(a))->field)

static int equals(PyObject *a, PyObject *b) {
    if (a == b)
        return 1;
    if (Py_TYPE(a) != Py_TYPE(b))
        return 0;
    if (!PyLong_CheckExact(a) && !PyUnicode_CheckExact(a)) {
        if (PyTuple_Check(a))
            return Py_SIZE(a) == Py_SIZE(b) &&
                   items_equal(pijit_items(a), pijit_items(b), Py_SIZE(a));
        if (PyFloat_Check(a))
            return SAME_FIELD(PyFloatObject, ob_fval, a, b);
        if (PyComplex_Check(a))
            return SAME_FIELD(PyComplexObject, cval, a, b);
        if (PySlice_Check(a) || PyRange_Check(a))
            return bounds_equal(a, b);
        if (PyArray_IsScalar(a, Inexact))
            return bits_equal(a, b);
    }
    int equal = PyObject_RichCompareBool(a, b, Py_EQ);
    if (equal < 0)
        PyErr_Clear();
    return equal > 0;
}

static Py_ssize_t length_of(PyObject *value) {
    if (PyTuple_Check(value) || PyList_Check(value) || PyBytes_Check(value))
        return Py_SIZE(value);
    if (PyDict_Check(value))
        return PyDict_GET_SIZE(value);
    if (PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) &&
        !PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_IMMUTABLETYPE))
        return -1; /* its __len__ may be Python code */
    Py_ssize_t length = PyObject_Size(value);
    if (length < 0)
        PyErr_Clear();
    return length;
}

static int has_keys(PyObject *dict, PyObject *keys) {
    if (!PyDict_Check(dict) || PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys))
        return 0;
    PyObject *key;
    for (Py_ssize_t position = 0, i = 0; PyDict_Next(dict, &position, &key, NULL); i++)
        if (!equals(key, PyTuple_GET_ITEM(keys, i)))
            return 0;
    return 1;
}

static inline int fits_int64(PyObject *value) {
    if (LIKELY(PyLong_CheckExact(value) && digit_count(value) < WORD_DIGITS))
        return 1;
    int overflow = 1;
    if (PyLong_Check(value))
        PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

/* `numbers` holds the rank, the count of dense axes, writeability, whether the array may be mapped,
   the sizes and the order. */
static inline int layout_matches(PyArrayObject *array, const Py_ssize_t *numbers) {
    int ndim = (int)numbers[0];
    return pijit_may_write(array, numbers[1], numbers + 4 + ndim) == numbers[2] &&
           (numbers[3] || !pijit_is_mapped(array)) &&
           pijit_is_laid_out(array, numbers[1], numbers + 4, numbers + 4 + ndim);
}

static int array_matches(PyObject *value, PyArray_Descr *dtype, const Py_ssize_t *numbers) {
    return pijit_is_array(value, dtype->type_num, (int)numbers[0]) &&
           layout_matches((PyArrayObject *)value, numbers);
}

static int has_unit(PyArray_Descr *dtype, const PyArray_DatetimeMetaData *unit) {
    PyArray_DatetimeMetaData *own =
        &((PyArray_DatetimeDTypeMetaData *)PyDataType_C_METADATA(dtype))->meta;
    return own->base == unit->base && own->num == unit->num;
}

int pijit_is_date_of(PyObject *value, PyArray_Descr *dtype) {
    return Py_IS_TYPE(value, dtype->typeobj) && PyDataType_ISDATETIME(dtype) &&
           has_unit(dtype, &((PyDatetimeScalarObject *)value)->obmeta);
}

int pijit_is_same_dtype(PyArray_Descr *a, PyArray_Descr *b) {
    if (a == b)
        return 1;
    if (a->typeobj != b->typeobj || PyArray_ISNBO(a->byteorder) != PyArray_ISNBO(b->byteorder))
        return 0;
    if (PyDataType_ISDATETIME(a))
        return has_unit(a, &((PyArray_DatetimeDTypeMetaData *)PyDataType_C_METADATA(b))->meta);
    PyArray_ArrayDescr *first = PyDataType_SUBARRAY(a), *second = PyDataType_SUBARRAY(b);
    if (first || second)
        return first && second && equals(first->shape, second->shape) &&
               pijit_is_same_dtype(first->base, second->base);
    PyObject *names = PyDataType_NAMES(a), *others = PyDataType_NAMES(b);
    if (!names || !others)
        return names == others;
    if (PyTuple_GET_SIZE(names) != PyTuple_GET_SIZE(others))
        return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i), *other = PyTuple_GET_ITEM(others, i);
        if (!PyUnicode_Check(name) || !PyUnicode_Check(other) || PyUnicode_Compare(name, other))
            return 0;
        if (!PyUnicode_CheckExact(name) || !PyUnicode_CheckExact(other))
            continue; /* its hash may be Python code */
        PyObject *ours = PyDict_GetItem(PyDataType_FIELDS(a), name);
        PyObject *theirs = PyDict_GetItem(PyDataType_FIELDS(b), other);
        if (!ours || !theirs ||
            !pijit_is_same_dtype((PyArray_Descr *)PyTuple_GET_ITEM(ours, 0),
                                 (PyArray_Descr *)PyTuple_GET_ITEM(theirs, 0)))
            return 0;
    }
    return 1;
}

/* A date with this unit, or an array of any class with this dtype and layout. */
static int has_schema(PyObject *value, PyArray_Descr *dtype, const Py_ssize_t *numbers) {
    PyArrayObject *array = (PyArrayObject *)value;
    if (!PyArray_Check(value))
        return pijit_is_date_of(value, dtype);
    return PyArray_NDIM(array) == numbers[0] && pijit_is_same_dtype(PyArray_DESCR(array), dtype) &&
           layout_matches(array, numbers);
}

static int is_foreign_array(PyObject *value, Py_ssize_t type_number) {
    static const int native[] = {NPY_BOOL,    NPY_INT8,      NPY_INT16,     NPY_INT32,  NPY_INT64,
                                 NPY_UINT8,   NPY_UINT16,    NPY_UINT32,    NPY_UINT64, NPY_FLOAT32,
                                 NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128};
    PyArrayObject *array = (PyArrayObject *)value;
    if (!PyArray_CheckExact(value) || PyArray_TYPE(array) != type_number)
        return 0;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(native); i++)
        if (pijit_is_array(value, native[i], PyArray_NDIM(array)))
            return 0;
    return 1;
}

static inline npy_intp size_on(PyObject *value, Py_ssize_t axis) {
    PyArrayObject *array = (PyArrayObject *)value;
    int has_axis = value && PyArray_Check(value) && axis >= 0 && axis < PyArray_NDIM(array);
    return has_axis ? PyArray_DIM(array, (int)axis) : -1;
}

static inline Py_ALWAYS_INLINE int holds(GuardKind kind, const GuardStep *step,
                                         PyObject *const *registers) {
    if (kind == GUARD_error_mode) /* it comes before any load, since it may run Python code */
        return pijit_error_mode() == step->numbers[0];
    PyObject *value = registers[step->operands[0]], *expected = step->objects[0], *other;
    const Py_ssize_t *numbers = step->numbers;
    npy_intp size;
    if (!value)
        return kind == GUARD_missing;
    switch (kind) {
    case GUARD_is: return value == expected;
    case GUARD_has_class: return (PyObject *)Py_TYPE(value) == expected;
    case GUARD_present: return 1;
    case GUARD_equals: return value == expected || equals(value, expected);
    case GUARD_length: return length_of(value) == numbers[0];
    case GUARD_keys: return has_keys(value, expected);
    case GUARD_fits_int64: return fits_int64(value);
    case GUARD_not_int64: return !fits_int64(value);
    case GUARD_same:
        other = registers[step->operands[1]];
        return other && (value == other) == numbers[0];
    case GUARD_array: return array_matches(value, (PyArray_Descr *)expected, numbers);
    case GUARD_schema: return has_schema(value, (PyArray_Descr *)expected, numbers);
    case GUARD_foreign_array: return is_foreign_array(value, numbers[0]);
    case GUARD_size_rule:
        size = size_on(value, numbers[0]);
        return size >= 0 && size >= numbers[1] && size <= numbers[2] &&
               (numbers[3] <= 1 || size % numbers[3] == numbers[4]);
    case GUARD_same_size:
        size = size_on(value, numbers[0]);
        return size >= 0 && size == size_on(registers[step->operands[1]], numbers[1]);
    case GUARD_plain_lookup: return pijit_is_plain_lookup(value, expected);
    case GUARD_mro: return ((PyTypeObject *)value)->tp_mro == expected;
    case GUARD_unwatched: return !pijit_is_watched(value);
    default: return 0;
    }
}

/* Each kind gets a copy of `load` or `holds` cut down to that kind, ending in a jump of its own to
   the next step. That halves the instructions of a loop round a switch. */
#define AS_LABEL(name) &&run_##name,
#define RUN_LOAD(name)                                                                             \
    run_##name : registers[step->target] = load(GUARD_##name, step, arguments, registers);         \
    goto *labels[(++step)->kind];
#define RUN_TEST(name)                                                                             \
    run_##name : if (UNLIKELY(!holds(GUARD_##name, step, registers))) return step->tests_before;   \
    goto *labels[(++step)->kind];
#define PAIR_AS_LABEL(load, test) &&run_##load##_##test,
#define RUN_PAIR(first, test)                                                                      \
    run_##first##_##test : registers[step->target] =                                               \
        load(GUARD_##first, step, arguments, registers);                                           \
    if (UNLIKELY(!holds(GUARD_##test, ++step, registers))) return step->tests_before;              \
    goto *labels[(++step)->kind];

static Py_ssize_t run_steps(GuardStep *step, PyObject *const *arguments, PyObject **registers) {
    static const void *const labels[] = {LOADS(AS_LABEL) TESTS(AS_LABEL) &&passed,
                                         PAIRS(PAIR_AS_LABEL) &&same_code};
    goto *labels[step->kind];
    LOADS(RUN_LOAD)
    TESTS(RUN_TEST)
    PAIRS(RUN_PAIR)
same_code:;
    PyObject *function = registers[step->target] = step->objects[0];
    PyObject *code = registers[step[1].target] = PyFunction_GET_CODE(function);
    if (UNLIKELY(code != step[2].objects[0]))
        return step[2].tests_before;
    step += 3;
    goto *labels[step->kind];
passed:
    return -1;
}

static Py_NO_INLINE Py_ssize_t run_all(const GuardProgram *program, PyObject *const *arguments,
                                       PyObject **registers) {
    Py_ssize_t failure = run_steps(program->steps, arguments, registers);
    for (Py_ssize_t i = 0; failure < 0 && i < program->class_count; i++)
        program->classes[i].version = program->classes[i].class->tp_version_tag;
    return failure;
}

Py_ssize_t pijit_first_failure(const GuardProgram *program, PyObject *const *arguments,
                               PyObject **registers) {
    for (Py_ssize_t i = 0; i < program->class_count; i++) {
        const KnownClass *known = &program->classes[i];
        if (UNLIKELY(!known->version || known->version != known->class->tp_version_tag))
            return run_all(program, arguments, registers);
    }
    return run_steps(program->brief, arguments, registers);
}

static inline int still_holds(const Guards *guards, const Recheck *recheck, const Call *call) {
    PyObject *registers[guards->register_count + 1];
    if (pijit_first_failure(&recheck->program, call->arguments, registers) >= 0)
        return 0;
    for (Py_ssize_t i = 0; i < guards->input_count; i++)
        if (recheck->pinned[i] && registers[guards->inputs[i]] != call->inputs[i])
            return 0;
    return 1;
}

static inline int admits_errstate(const Guards *guards) {
    return !(pijit_error_mode() & ~(guards ? guards->error_mode : 0));
}

int pijit_has_traps(const Call *call) { return call->guards && ((Guards *)call->guards)->error_mode; }

int pijit_recheck(Call *call) {
    Guards *guards = (Guards *)call->guards;
    if (call->inspection || !admits_errstate(guards) || pijit_holds_a_dead_input(call))
        return 0;
    return !guards || (meets_conditions(guards) && still_holds(guards, &guards->stable, call));
}

/* Notes what every step gives now, as new references. */
static void observe(Guards *guards, PyObject *const *arguments, PyObject **seen) {
    PyObject *registers[guards->register_count + 1];
    for (Py_ssize_t i = 0; i < guards->all.length; i++) {
        GuardStep *step = &guards->all.steps[i];
        if (step->target < 0) {
            seen[i] = PyBool_FromLong(holds(step->kind, step, registers));
            continue;
        }
        registers[step->target] = load(step->kind, step, arguments, registers);
        seen[i] = Py_XNewRef(registers[step->target]);
    }
}

/* The running code may itself have made a guard false, so a poll looks for any change across its
   own pause. If Python has run at other times too, what the code never writes must be as it was. */
int pijit_poll(Call *call) {
    Guards *guards = (Guards *)call->guards;
    int has_yielded = call->yields != pijit_yields;
    Py_ssize_t length = guards ? guards->all.length : 0;
    PyObject *before[length + 1], *after[length + 1];
    if (guards)
        observe(guards, call->arguments, before);
    PyEval_RestoreThread(PyEval_SaveThread());
    int status = pijit_take_interrupts();
    if (status == 0 && guards) {
        status = !admits_errstate(guards) || !meets_conditions(guards) ||
                 (has_yielded && !still_holds(guards, &guards->watched, call));
        observe(guards, call->arguments, after);
        for (Py_ssize_t i = 0; i < length; i++) {
            status |= before[i] != after[i];
            Py_XDECREF(after[i]);
        }
    }
    for (Py_ssize_t i = 0; i < length; i++)
        Py_XDECREF(before[i]);
    call->yields = pijit_yields;
    return status;
}
