/* The parts of native lists and dicts that generated code does not do inline. */
#include "support.h"

#define FIRST_SLOT_BITS 3
/* Below these sizes, growing in big steps wastes little. */
#define SHORT_LENGTH 1024
#define FEW_SLOT_BITS 16

PyTypeObject pijit_ContainerTag = {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "container"};

/* Short lists are kept for reuse with their storage, whose size in words is their capacity. */
#define SPARE_LISTS 16
#define MOST_SPARE_WORDS 512
static Container *spares[SPARE_LISTS];
static int spare_count;

static int index_entries(Container *dict, int bits);

/* The form is the width, the key's width or -1 for a list, the owners, and then the item's form. */
static Container *pijit_container_new(Call *call, Form form) {
    int is_spare = spare_count && form[1] < 0 && form[0];
    Container *made = is_spare ? spares[--spare_count] : PyMem_Malloc(sizeof *made);
    if (!made)
        return (Container *)PyErr_NoMemory();
    Word *storage = is_spare ? made->storage : NULL;
    /* Field by field, since clearing the whole would take longer than all the rest. */
    made->ob_base.ob_refcnt = 1;
    made->ob_base.ob_type = &pijit_ContainerTag;
    made->items = made->storage = storage;
    made->capacity = !is_spare      ? 0
                     : form[0] == 1 ? made->capacity
                                    : (int32_t)made->capacity / form[0];
    made->length = made->count = made->slot_bits = 0;
    made->width = form[0];
    made->key_width = form[1];
    made->owners = form + 2;
    made->form = form + 3 + form[2];
    made->boxed = NULL;
    made->slots = NULL;
    made->gaps = NULL;
    if (made->key_width >= 0 && index_entries(made, FIRST_SLOT_BITS) < 0) {
        PyMem_Free(made);
        return NULL;
    }
    return made;
}

void pijit_drop_container(Call *call, Container *container) {
    Form owners = container->owners;
    for (int64_t at = 0; owners[0] && at < container->length; at++)
        for (int field = 1; field <= owners[0]; field++)
            pijit_release(call, container->items[at * container->width + owners[field]].object);
    Py_XDECREF(container->boxed);
    int64_t words = container->items - container->storage + container->capacity * container->width;
    if (container->key_width < 0 && words <= MOST_SPARE_WORDS && spare_count < SPARE_LISTS) {
        container->capacity = words;
        spares[spare_count++] = container;
        return;
    }
    PyMem_Free(container->storage);
    PyMem_Free(container->slots);
    PyMem_Free(container->gaps);
    PyMem_Free(container);
}

static int64_t room_in_front(Container *list) {
    return (list->items - list->storage) / list->width;
}

/* Makes room for more items at the back, and leaves `front` free places before the first. */
static int reserve(Container *list, int64_t front) {
    int64_t size = list->width * sizeof(Word), before = room_in_front(list);
    int64_t more = list->length < SHORT_LENGTH ? 3 * list->length + 4 : list->length / 2;
    int64_t total = before + list->capacity, wanted = front + list->length + more;
    Word *storage = list->storage;
    if (wanted > total && !(storage = PyMem_Realloc(storage, (total = wanted) * size))) {
        PyErr_NoMemory();
        return -1;
    }
    pijit_allocated_bytes += more * size;
    list->storage = storage;
    list->items = storage + front * list->width;
    list->capacity = total - front;
    if (front != before)
        memmove(list->items, storage + before * list->width, list->length * size);
    return 0;
}

static int pijit_list_grow(Container *list) { return reserve(list, 0); }

/* Opens a place for an item by moving the nearer end. */
static Word *pijit_list_open(Container *list, int64_t position) {
    int64_t width = list->width;
    if (2 * position < list->length) {
        if (!room_in_front(list) && reserve(list, list->length / 2 + 4) < 0)
            return NULL;
        list->items -= width;
        list->capacity++;
        memmove(list->items, list->items + width, position * width * sizeof(Word));
    } else {
        if (list->length == list->capacity && reserve(list, 0) < 0)
            return NULL;
        Word *place = list->items + position * width;
        memmove(place + width, place, (list->length - position) * width * sizeof(Word));
    }
    list->length++;
    return list->items + position * width;
}

static void pijit_list_close(Container *list, int64_t position) {
    int64_t width = list->width;
    Word *place = list->items + position * width;
    if (2 * position < --list->length) {
        memmove(list->items + width, list->items, position * width * sizeof(Word));
        list->items += width;
        list->capacity--;
    } else {
        memmove(place, place + width, (list->length - position) * width * sizeof(Word));
    }
}

/* Generated code, as codegen/ops/container_layout.py describes it. */
typedef void (*Merge)(Call *, Word *items, Word *left, int64_t half, int64_t length);

static void merge_sort(Merge merge, Word *items, int64_t length, int64_t width, Word *spare) {
    int64_t half = length / 2;
    if (half > 1)
        merge_sort(merge, items, half, width, spare);
    if (length - half > 1)
        merge_sort(merge, items + half * width, length - half, width, spare);
    merge(NULL, items, spare, half, length);
}

static int pijit_list_sort(Container *list, Merge merge) {
    if (list->length < 2)
        return 0;
    Word *spare = PyMem_Malloc(list->length / 2 * list->width * sizeof(Word));
    if (!spare) {
        PyErr_NoMemory();
        return -1;
    }
    merge_sort(merge, list->items, list->length, list->width, spare);
    PyMem_Free(spare);
    return 0;
}

/* Copies each item's first field, a scalar if `ndim` is negative. Gives 0 if sizes differ. */
static int pijit_list_stack(Container *list, char *target, int64_t itemsize, int64_t ndim,
                            const npy_intp *sizes) {
    int64_t row = ndim < 0 ? itemsize : itemsize * PyArray_MultiplyList(sizes, ndim);
    for (int64_t at = 0; at < list->length; at++, target += row) {
        const Span *span = (const Span *)(list->items + at * list->width);
        if (ndim < 0 && itemsize == 8)
            memcpy(target, span, 8);
        else if (ndim < 0)
            memcpy(target, span, itemsize);
        else if (PyArray_CompareLists(span->axes, sizes, ndim))
            pijit_copy_strided(target, span->data, ndim, sizes, span->axes + ndim, itemsize);
        else
            return 0;
    }
    return 1;
}

/* The slot that holds a key's entry, or else the empty one where it belongs. */
static inline __attribute__((always_inline)) int32_t *probe(const Container *dict, const Word *key,
                                                            int64_t key_width) {
    uint64_t hash = 0, mask = ((uint64_t)1 << dict->slot_bits) - 1;
    for (int64_t at = 0; at < key_width; at++)
        hash = (hash ^ hash >> 29 ^ key[at].integer) * 0x9e3779b97f4a7c15;
    for (uint64_t slot = hash >> (64 - dict->slot_bits);; slot = (slot + 1) & mask) {
        int32_t entry = dict->slots[slot];
        if (entry < 0)
            return dict->slots + slot;
        const Word *found = dict->items + entry * dict->width;
        int64_t at = 0;
        while (at < key_width && found[at].integer == key[at].integer)
            at++;
        if (at == key_width && !is_gap(dict, entry))
            return dict->slots + slot;
    }
}

static void close_gaps(Container *dict) {
    int64_t size = dict->width * sizeof(Word), kept = 0;
    for (int64_t entry = 0; entry < dict->length; entry++)
        if (!dict->gaps[entry])
            memmove(dict->items + kept++ * dict->width, dict->items + entry * dict->width, size);
    dict->length = kept;
    PyMem_Free(dict->gaps);
    dict->gaps = NULL;
}

static int index_entries(Container *dict, int bits) {
    int32_t *slots = bits <= 32 ? PyMem_Malloc(sizeof *slots << bits) : NULL;
    if (!slots) {
        PyErr_NoMemory();
        return -1;
    }
    if (dict->gaps)
        close_gaps(dict);
    PyMem_Free(dict->slots);
    dict->slots = memset(slots, -1, sizeof *slots << bits);
    dict->slot_bits = bits;
    for (int64_t entry = 0; entry < dict->length; entry++)
        *probe(dict, dict->items + entry * dict->width, dict->key_width) = entry;
    return 0;
}

static int64_t pijit_dict_find(Container *dict, const Word *key) {
    return *probe(dict, key, dict->key_width);
}

static int64_t pijit_dict_find_1(Container *dict, int64_t key) {
    return *probe(dict, (Word[]){{key}}, 1);
}

static int64_t pijit_dict_find_2(Container *dict, int64_t first, int64_t second) {
    return *probe(dict, (Word[]){{first}, {second}}, 2);
}

/* Adds an entry for a key that is absent, with its value zeroed. Gives its number, or -1. */
static int64_t pijit_dict_add(Container *dict, const Word *key) {
    int more_bits = dict->slot_bits + (dict->slot_bits < FEW_SLOT_BITS ? 2 : 1);
    int bits = 2 * dict->count > dict->length ? more_bits : dict->slot_bits;
    if ((2 * dict->length >> dict->slot_bits && index_entries(dict, bits) < 0) ||
        (dict->length == dict->capacity && reserve(dict, 0) < 0))
        return -1;
    Word *entry = dict->items + dict->length * dict->width;
    for (int64_t at = 0; at < dict->width; at++)
        entry[at].integer = at < dict->key_width ? key[at].integer : 0;
    *probe(dict, key, dict->key_width) = dict->length;
    dict->count++;
    return dict->length++;
}

/* The entry keeps its slot, so that a search goes on past it. */
static int pijit_dict_remove(Call *call, Container *dict, int64_t entry) {
    if (!dict->gaps && !(dict->gaps = PyMem_Calloc((size_t)1 << dict->slot_bits, 1))) {
        PyErr_NoMemory();
        return -1;
    }
    dict->gaps[entry] = 1;
    dict->count--;
    for (int field = 1; field <= dict->owners[0]; field++) {
        PyObject **place = &dict->items[entry * dict->width + dict->owners[field]].object;
        PyObject *held = *place;
        *place = NULL;
        pijit_release(call, held);
    }
    return 0;
}

static int64_t pijit_dict_next(Container *dict, int64_t entry) {
    if (!is_gap(dict, entry))
        return entry;
    return (char *)memchr(dict->gaps + entry, 0, dict->length - entry) - dict->gaps;
}

const Export pijit_container_exports[] = {
    EXPORT(pijit_container_new), EXPORT(pijit_list_grow),   EXPORT(pijit_list_open),
    EXPORT(pijit_list_close),    EXPORT(pijit_list_sort),   EXPORT(pijit_list_stack),
    EXPORT(pijit_dict_find),     EXPORT(pijit_dict_find_1), EXPORT(pijit_dict_find_2),
    EXPORT(pijit_dict_add),      EXPORT(pijit_dict_remove), EXPORT(pijit_dict_next),
    {0}};
