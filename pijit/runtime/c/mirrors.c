/* Whether two arrays are mirrors: the same memory at different addresses, as two maps of a file
   are.

   Linux lists what lies behind each address in /proc/self/maps. That is slow to read, so the answer
   is kept for as long as the ndarray lives, which holds its memory in place. Where the list cannot
   be had, any two mapped arrays are taken for mirrors. The GIL guards the table. */
#include "support.h"

#include <inttypes.h>

#define SLOTS 1024
#define PROBES 8

/* The bytes of a file that lie behind an array. Private memory has an inode of zero. */
typedef struct {
    int is_known;
    unsigned major, minor;
    uint64_t inode, first, length;
    uint64_t shift; /* from an address to its offset in the file */
} Backing;

typedef struct {
    PyWeakReference *array;
    Backing backing;
} Slot;

static Slot slots[SLOTS];

static void find_span(PyArrayObject *array, uint64_t *low, uint64_t *high) {
    *low = (uintptr_t)PyArray_DATA(array);
    *high = *low + PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        *(reach < 0 ? low : high) += reach;
    }
}

static int is_same_file(const Backing *a, const Backing *b) {
    return a->inode == b->inode && a->major == b->major && a->minor == b->minor;
}

/* An array may lie across several lines of the list, which must then continue one another. */
static Backing read_backing(uint64_t low, uint64_t high) {
    Backing found = {0}, line = {.is_known = 1, .length = high - low};
    FILE *maps = pijit_open_proc("/proc/self/maps");
    if (!maps)
        return found;
    const char *format = "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %x:%x %" SCNu64 "%*[^\n]";
    uint64_t start, end, offset;
    while (fscanf(maps, format, &start, &end, &offset, &line.major, &line.minor, &line.inode) == 6 &&
           start < high) {
        if (end <= low)
            continue;
        line.shift = line.inode ? offset - start : 0;
        line.first = low + line.shift;
        if (found.is_known && !(is_same_file(&found, &line) && found.shift == line.shift)) {
            found.is_known = 0;
            break;
        }
        found = line;
    }
    fclose(maps);
    return found;
}

static Backing backing_of(PyArrayObject *array) {
    size_t home = (uintptr_t)array / 32;
    Slot *vacant = &slots[home % SLOTS];
    for (size_t probe = 0; probe < PROBES; probe++) {
        Slot *slot = &slots[(home + probe) % SLOTS];
        if (slot->array && slot->array->wr_object == (PyObject *)array)
            return slot->backing;
        if (!slot->array || slot->array->wr_object == Py_None)
            vacant = slot;
    }
    uint64_t low, high;
    find_span(array, &low, &high);
    Backing backing = read_backing(low, high);
    PyObject *reference = PyWeakref_NewRef((PyObject *)array, NULL);
    if (!reference)
        PyErr_Clear();
    vacant->backing = backing;
    Py_XSETREF(vacant->array, (PyWeakReference *)reference);
    return backing;
}

/* The ndarray at the bottom of an owner's bases, if its memory is mapped and not empty. */
static PyArrayObject *mapped_root(PyObject *owner) {
    if (!owner || Py_IS_TYPE(owner, &pijit_BufferTag) || !pijit_is_mapped((PyArrayObject *)owner))
        return NULL;
    PyArrayObject *root = pijit_root_array((PyArrayObject *)owner);
    return PyArray_SIZE(root) ? root : NULL;
}

int pijit_are_mirrors(PyObject *owner, PyObject *other) {
    PyArrayObject *first = mapped_root(owner), *second = mapped_root(other);
    if (!first || !second || first == second)
        return 0;
    Backing a = backing_of(first), b = backing_of(second);
    if (!a.is_known || !b.is_known)
        return 1;
    return a.inode && is_same_file(&a, &b) && a.shift != b.shift &&
           a.first < b.first + b.length && b.first < a.first + a.length;
}

static PyObject *are_mirrors(PyObject *module, PyObject *args) {
    PyObject *first, *second;
    if (!PyArg_ParseTuple(args, "O!O!:are_mirrors", &PyArray_Type, &first, &PyArray_Type, &second))
        return NULL;
    return PyBool_FromLong(pijit_are_mirrors(first, second));
}

static PyMethodDef functions[] = {
    {"are_mirrors", are_mirrors, METH_VARARGS,
     "Whether two arrays may be the same memory at different addresses."},
    {NULL},
};

int pijit_mirrors_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
