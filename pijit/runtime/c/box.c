/* Turns the words of native values into Python objects, and objects into machine values. */
#include "instances.h"
#include "support.h"

#define SCALAR_TYPES(X)                                                                            \
    X(BYTE, Byte) X(UBYTE, UByte) X(SHORT, Short) X(USHORT, UShort) X(INT, Int) X(UINT, UInt)      \
    X(LONG, Long) X(ULONG, ULong) X(LONGLONG, LongLong) X(ULONGLONG, ULongLong) X(FLOAT, Float)    \
    X(DOUBLE, Double) X(CFLOAT, CFloat) X(CDOUBLE, CDouble)

/* A table's entry is a word itself, or says where one is. The address of the words that are kept in
   memory is the next argument when the first of them is met. */
enum { NEXT_WORD = INT32_MIN, NEXT_DOUBLE, FIRST_KEPT, LEAST_LITERAL = -(1 << 30) };

typedef struct {
    Call *call;
    Form form;
    const Word *words;
    PyObject *outer; /* the outermost tuple, whose earlier items may be referred to */
    int copies;      /* whether containers are copied, and not given their objects for good */
} Reader;

static PyObject *read_value(Reader *reader);

static PyObject *numpy_scalar(int type_number, const Word *words) {
    switch (type_number) {
#define CASE(NUMBER, Name)                                                                         \
    case NPY_##NUMBER: {                                                                           \
        PyObject *made = PyArrayScalar_New(Name);                                                  \
        if (made)                                                                                  \
            memcpy(&PyArrayScalar_VAL(made, Name), words, sizeof PyArrayScalar_VAL(made, Name));   \
        return made;                                                                               \
    }
        SCALAR_TYPES(CASE)
#undef CASE
    default:
        return Py_NewRef(words->integer ? PyArrayScalar_True : PyArrayScalar_False);
    }
}

/* Integers fill their word, extended as their sign requires. */
static PyObject *python_scalar(int type_number, const Word *words) {
    union {
        double doubles[2];
        float floats[2];
    } parts;
    memcpy(&parts, words, type_number == NPY_CDOUBLE ? 16 : 8);
    switch (type_number) {
    case NPY_BOOL:
        return Py_NewRef(words->integer ? Py_True : Py_False);
    case NPY_UINT64:
        return PyLong_FromUnsignedLongLong(words->integer);
    case NPY_FLOAT:
        return PyFloat_FromDouble(parts.floats[0]);
    case NPY_DOUBLE:
        return pijit_new_float(parts.doubles[0]);
    case NPY_CFLOAT:
        return PyComplex_FromDoubles(parts.floats[0], parts.floats[1]);
    case NPY_CDOUBLE:
        return PyComplex_FromDoubles(parts.doubles[0], parts.doubles[1]);
    default:
        return pijit_new_int(words->integer);
    }
}

static PyObject *read_scalar(Reader *reader, int kind) {
    int type_number = *reader->form++;
    const Word *words = reader->words;
    reader->words += type_number == NPY_CDOUBLE ? 2 : 1;
    if (kind == FORM_EITHER)
        kind = (reader->words++)->integer ? FORM_NUMPY : FORM_PYTHON;
    return (kind == FORM_NUMPY ? numpy_scalar : python_scalar)(type_number, words);
}

static PyObject *list_of_numbers(Container *list, int is_real) {
    PyObject *made = PyList_New(list->length);
    for (int64_t at = 0; made && at < list->length; at++) {
        Word word = list->items[at];
        PyList_SET_ITEM(made, at,
                        is_real ? pijit_new_float(word.real) : pijit_new_int(word.integer));
        if (!PyList_GET_ITEM(made, at))
            Py_CLEAR(made);
    }
    return made;
}

static PyObject *read_container(Call *call, Container *container, int copies) {
    Form form = container->form;
    if (!container->slots && form[0] == FORM_PYTHON &&
        (form[1] == NPY_DOUBLE || form[1] == NPY_INT64))
        return list_of_numbers(container, form[1] == NPY_DOUBLE);
    PyObject *made = container->slots ? PyDict_New() : PyList_New(0);
    for (int64_t at = 0; made && at < container->length; at++) {
        if (is_gap(container, at))
            continue;
        Reader reader = {call, container->form, container->items + at * container->width, NULL,
                         copies};
        PyObject *item = read_value(&reader);
        PyObject *value = item && container->slots ? read_value(&reader) : Py_XNewRef(item);
        if (!value ||
            (container->slots ? PyDict_SetItem(made, item, value) : PyList_Append(made, item)) < 0)
            Py_CLEAR(made);
        Py_XDECREF(item);
        Py_XDECREF(value);
    }
    return made;
}

static PyObject *pijit_box_copy(Call *call, Container *container) {
    return read_container(call, container, 1);
}

static PyObject *object_of_container(Call *call, PyObject *owner) {
    return read_container(call, (Container *)owner, 0);
}

static PyObject *pijit_box_owner(Call *call, PyObject *owner) {
    if (Py_IS_TYPE(owner, &pijit_BufferTag))
        return Py_XNewRef(pijit_buffer_array((Buffer *)owner));
    if (Py_IS_TYPE(owner, &pijit_StructTag))
        return pijit_box_struct(call, owner);
    if (Py_IS_TYPE(owner, &pijit_ContainerTag))
        return pijit_box_once(call, owner, &((Container *)owner)->boxed, object_of_container);
    return Py_NewRef(owner);
}

/* Steals the reference to `base`. A view that was made writeable stays so if its base is locked. */
static PyObject *view_of(PyObject *base, Form form, const Span *span, char *data) {
    int type_number = form[0], ndim = form[1], writeable = form[2];
    if (!base)
        return NULL;
    writeable |= span->marks != READ_ONLY && PyArray_ISWRITEABLE((PyArrayObject *)base);
    int flags = writeable ? NPY_ARRAY_WRITEABLE : 0;
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, PyArray_DescrFromType(type_number), ndim,
                                          span->axes, span->axes + ndim, data, flags, NULL);
    if (!view)
        Py_DECREF(base);
    else if (PyArray_SetBaseObject((PyArrayObject *)view, base) < 0)
        Py_CLEAR(view);
    return view;
}

static PyObject *read_array(Reader *reader, int kind) {
    Form form = reader->form;
    int type_number = form[0], ndim = form[1];
    reader->form += 3;
    const Span *span = (const Span *)reader->words;
    reader->words += SPAN_WORDS(ndim);
    if (kind == FORM_VIEW) {
        PyObject *base = Py_NewRef(PyTuple_GET_ITEM(reader->outer, *reader->form++));
        char *data = PyArray_BYTES((PyArrayObject *)base) + (intptr_t)span->data;
        return view_of(base, form, span, data);
    }
    if (span->owner) {
        PyObject *owner = pijit_box_owner(reader->call, span->owner);
        return span->marks == WHOLE ? owner : view_of(owner, form, span, span->data);
    }
    PyArrayObject *copy =
        (PyArrayObject *)PyArray_NewFromDescr(&PyArray_Type, PyArray_DescrFromType(type_number),
                                              ndim, span->axes, span->axes + ndim, NULL, 0, NULL);
    if (copy)
        memcpy(PyArray_DATA(copy), span->data, PyArray_NBYTES(copy));
    return (PyObject *)copy;
}

static PyObject *read_tuple(Reader *reader) {
    int length = *reader->form++;
    PyObject *tuple = PyTuple_New(length);
    if (!reader->outer)
        reader->outer = tuple;
    for (int at = 0; tuple && at < length; at++) {
        PyObject *item = read_value(reader);
        if (item)
            PyTuple_SET_ITEM(tuple, at, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *read_with_origin(Reader *reader) {
    PyObject *value = read_value(reader);
    if (!value)
        return NULL;
    PyObject *origin = (reader->words++)->object;
    if (origin != Py_None)
        Py_SETREF(value, Py_NewRef(origin));
    return value;
}

static PyObject *read_whole(Reader *reader) {
    PyObject *value = read_value(reader);
    if (value && (reader->words++)->integer) {
        Word whole = {.integer = (int64_t)PyFloat_AS_DOUBLE(value)};
        int is_python = PyFloat_CheckExact(value);
        Py_SETREF(value, (is_python ? python_scalar : numpy_scalar)(NPY_INT64, &whole));
    }
    return value;
}

static PyObject *read_owner(Reader *reader, PyObject *owner) {
    if (reader->copies && Py_IS_TYPE(owner, &pijit_ContainerTag))
        return pijit_box_copy(reader->call, (Container *)owner);
    return pijit_box_owner(reader->call, owner);
}

static PyObject *read_value(Reader *reader) {
    int kind = *reader->form++;
    switch (kind) {
    case FORM_OWNER:
        return read_owner(reader, (reader->words++)->object);
    case FORM_ARRAY:
    case FORM_VIEW:
        return read_array(reader, kind);
    case FORM_REPEAT:
        return Py_NewRef(PyTuple_GET_ITEM(reader->outer, *reader->form++));
    case FORM_CONSTANT:
        return Py_NewRef(reader->call->objects[*reader->form++]);
    case FORM_ORIGIN:
        return read_with_origin(reader);
    case FORM_WHOLE:
        return read_whole(reader);
    case FORM_TUPLE:
        return read_tuple(reader);
    default:
        return read_scalar(reader, kind);
    }
}

/* The table starts with a count and that many words, each given in place or by the next argument.
   Then comes how many of a tuple's first items are only there to be referred to, and the form. */
Form pijit_gather_words(Form table, va_list arguments, Word *words) {
    int count = *table++;
    const Word *kept = NULL;
    for (int at = 0; at < count; at++) {
        if (table[at] >= LEAST_LITERAL) {
            words[at].integer = table[at];
        } else if (table[at] == NEXT_WORD) {
            words[at].integer = va_arg(arguments, int64_t);
        } else if (table[at] == NEXT_DOUBLE) {
            words[at].real = va_arg(arguments, double);
        } else {
            kept = kept ? kept : va_arg(arguments, const Word *);
            words[at] = kept[table[at] - FIRST_KEPT];
        }
    }
    return table + count;
}

PyObject *pijit_box_words(Call *call, Form form, const Word *words) {
    int hidden = *form;
    PyObject *value = read_value(&(Reader){call, form + 1, words, NULL});
    if (value && hidden)
        Py_SETREF(value, PyTuple_GetSlice(value, hidden, PY_SSIZE_T_MAX));
    return value;
}

static PyObject *pijit_box(Call *call, Form table, ...) {
    Word words[*table + 1];
    va_list arguments;
    va_start(arguments, table);
    Form form = pijit_gather_words(table, arguments, words);
    va_end(arguments);
    return pijit_box_words(call, form, words);
}

/* An error that is set goes with the exit, to be thrown where CPython takes over. */
PyObject *pijit_make_exit(Call *call, int64_t number, Form form, const Word *words) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    if (kind) {
        PyErr_NormalizeException(&kind, &error, &traceback);
        if (traceback)
            PyException_SetTraceback(error, traceback);
        Py_DECREF(kind);
        Py_XDECREF(traceback);
    }
    PyObject *values = pijit_box_words(call, form, words);
    Exit *exit = values ? PyObject_GC_New(Exit, &pijit_ExitType) : NULL;
    if (!exit) {
        Py_XDECREF(values);
        Py_XDECREF(error);
        return NULL;
    }
    exit->number = number;
    exit->values = values;
    exit->error = error ? error : Py_NewRef(Py_None);
    exit->inspection = Py_NewRef(call->inspection ? call->inspection : Py_None);
    PyObject_GC_Track(exit);
    return (PyObject *)exit;
}

static PyObject *pijit_exit(Call *call, int64_t number, Form table, ...) {
    pijit_hold_gil(call);
    Word words[*table + 1];
    va_list arguments;
    va_start(arguments, table);
    Form form = pijit_gather_words(table, arguments, words);
    va_end(arguments);
    return pijit_make_exit(call, number, form, words);
}

/* Reads any number as the given type, which it is known to fit. */
static void pijit_read_scalar(PyObject *number, int64_t type_number, void *target) {
    if (type_number == NPY_DOUBLE && PyFloat_Check(number)) {
        *(double *)target = PyFloat_AS_DOUBLE(number);
    } else if (type_number == NPY_INT64 && is_small_int(number)) {
        *(int64_t *)target = small_value(number);
    } else if (type_number == NPY_INT64 && PyLong_CheckExact(number)) {
        *(uint64_t *)target = PyLong_AsUnsignedLongLongMask(number);
    } else if (type_number == NPY_BOOL && PyBool_Check(number)) {
        *(char *)target = number == Py_True;
    } else {
        PyArray_Descr *descr = PyArray_DescrFromType(type_number);
        if (Py_IS_TYPE(number, descr->typeobj))
            memcpy(target, (char *)number + sizeof(PyObject), PyDataType_ELSIZE(descr));
        else if (PyArray_Pack(descr, target, number) < 0)
            PyErr_Clear();
        Py_DECREF(descr);
    }
}

/* These give the value, and whether they failed. */
static Pair pijit_unbox_int(PyObject *number) {
    if (!PyLong_CheckExact(number))
        return (Pair){0, 1};
    int overflow = 0;
    int64_t value;
    if (!read_int(number, &value))
        value = PyLong_AsLongLongAndOverflow(number, &overflow);
    return (Pair){value, overflow != 0};
}

static Pair pijit_unbox_unsigned(PyObject *number) {
    if (!PyLong_CheckExact(number))
        return (Pair){0, 1};
    uint64_t value = PyLong_AsUnsignedLongLong(number);
    int failed = value == UINT64_MAX && PyErr_Occurred();
    if (failed)
        PyErr_Clear();
    return (Pair){value, failed};
}

/* The test of ir.ops.objects.array_matches. The form is the type number, the rank, the count of
   dense axes, whether it must be writeable, whether it may be mapped, the order, and then the
   sizes, with -1 for any. */
static int pijit_array_matches(PyObject *object, const npy_intp *form) {
    PyArrayObject *array = (PyArrayObject *)object;
    return pijit_is_array(object, form[0], form[1]) &&
           (!form[3] || pijit_may_write(array, form[2], form + 5)) &&
           (form[4] || !pijit_is_mapped(array)) &&
           pijit_is_laid_out(array, form[2], form + 5 + form[1], form + 5);
}

static void extent(char *data, int ndim, const npy_intp *sizes, const npy_intp *strides,
                   char **low, char **high) {
    *low = *high = data;
    for (int axis = 0; axis < ndim; axis++)
        *(strides[axis] < 0 ? low : high) += (sizes[axis] - 1) * strides[axis];
}

/* Whether the ndarray behind a span is still what native code takes it for. */
static int pijit_unchanged(const Span *span, int64_t type_number, int64_t ndim, int64_t writeable) {
    PyObject *owner = span->owner;
    if (owner && Py_IS_TYPE(owner, &pijit_BufferTag))
        owner = ((Buffer *)owner)->array;
    if (!owner)
        return 1;
    PyArrayObject *array = (PyArrayObject *)owner;
    if (writeable && !PyArray_ISWRITEABLE(array))
        return 0;
    int empty = !PyArray_MultiplyList(span->axes, ndim);
    if (span->marks != WHOLE) {
        char *low, *high, *first, *last;
        extent(span->data, ndim, span->axes, span->axes + ndim, &low, &high);
        extent(PyArray_BYTES(array), PyArray_NDIM(array), PyArray_DIMS(array),
               PyArray_STRIDES(array), &first, &last);
        return empty ||
               (PyArray_SIZE(array) && first <= low && high < last + PyArray_ITEMSIZE(array));
    }
    if (!pijit_is_array(owner, type_number, ndim) || PyArray_BYTES(array) != span->data)
        return 0;
    for (int axis = 0; axis < ndim; axis++) {
        npy_intp size = span->axes[axis];
        if (PyArray_DIM(array, axis) != size ||
            (!empty && size != 1 && PyArray_STRIDE(array, axis) != span->axes[ndim + axis]))
            return 0;
    }
    return 1;
}

const Export pijit_box_exports[] = {
    EXPORT(pijit_box),            EXPORT(pijit_box_copy),      EXPORT(pijit_box_owner),
    EXPORT(pijit_exit),           EXPORT(pijit_read_scalar),   EXPORT(pijit_unbox_int),
    EXPORT(pijit_unbox_unsigned), EXPORT(pijit_array_matches), EXPORT(pijit_unchanged),
    {0}};
