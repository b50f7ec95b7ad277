/* The births and deaths of structs, and the making of their real objects.

   A struct is counted like a Python object, but Python never sees it. Each run has a heap of its
   own, made of chunks, so that all its structs can be found: by the collector of struct_cycles.c,
   and at the end of the run. Neither a death nor a boxing recurs, so a chain may be of any length. */
#include "structs.h"

#define CHUNK_BYTES (32 << 10)
#define MOST_SPARE_CHUNKS 256
/* What may be allocated before a collection, beside twice what the last one left. */
#define FIRST_ALLOWANCE (1 << 20)

PyTypeObject pijit_StructTag = {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "struct"};
uint64_t pijit_allocated_bytes;

static Chunk *spare_chunks;
static int spare_count;

static inline int64_t size_of(const StructForm *form) {
    return sizeof(Struct) + form->width * sizeof(Word);
}

static Chunk *open_chunk(StructHeap *heap, const StructForm *form) {
    Chunk *chunk = spare_chunks ? spare_chunks : PyMem_RawMalloc(CHUNK_BYTES);
    if (!chunk)
        return NULL;
    if (chunk == spare_chunks) {
        spare_chunks = chunk->next;
        spare_count--;
    }
    *chunk = (Chunk){heap->chunks, (char *)(chunk + 1), size_of(form)};
    pijit_allocated_bytes += CHUNK_BYTES;
    return heap->chunks = heap->widths[form->width].open = chunk;
}

static inline Struct *take(StructHeap *heap, const StructForm *form) {
    Struct *made = heap->widths[form->width].free;
    Chunk *chunk = heap->widths[form->width].open;
    if (made) {
        heap->widths[form->width].free = made->next;
    } else if (chunk && chunk->end + chunk->size <= (char *)chunk + CHUNK_BYTES) {
        made = (Struct *)chunk->end;
        chunk->end += chunk->size;
    }
    return made;
}

static inline int is_collection_due(StructHeap *heap, const StructForm *form) {
    return form->may_cycle && (int64_t)(pijit_allocated_bytes - heap->collection_due) > 0;
}

static __attribute__((noinline)) Struct *take_slowly(Call *call, const StructForm *form) {
    StructHeap *heap = call->structs;
    if (!heap) {
        if (!(heap = call->structs = PyMem_RawCalloc(1, sizeof *heap)))
            return NULL;
        heap->collection_due = pijit_allocated_bytes + FIRST_ALLOWANCE;
    }
    if (is_collection_due(heap, form) && !call->inspection) {
        int64_t left = pijit_collect_structs(call, 0);
        heap->collection_due = pijit_allocated_bytes + FIRST_ALLOWANCE + 2 * left;
    }
    Struct *made = take(heap, form);
    return made || !open_chunk(heap, form) ? made : take(heap, form);
}

/* Its owners are empty, and its other words unset. */
static Struct *pijit_struct_new(Call *call, const StructForm *form) {
    StructHeap *heap = call->structs;
    Struct *made = LIKELY(heap && !is_collection_due(heap, form)) ? take(heap, form) : NULL;
    if (UNLIKELY(!made) && !(made = take_slowly(call, form)))
        return (Struct *)PyErr_NoMemory();
    memcpy(made, &(Py_ssize_t){1}, sizeof(Py_ssize_t));
    Py_SET_TYPE(made, &pijit_StructTag);
    made->form = form;
    made->boxed = NULL;
    for (int at = 0; at < form->owner_count; at++)
        made->words[form->owners[at]].object = NULL;
    call->structs->live++;
    return made;
}

void pijit_drop_struct(Call *call, PyObject *owner) {
    StructHeap *heap = call->structs;
    Struct *dead = (Struct *)owner;
    Py_XDECREF(dead->boxed);
    dead->next = heap->dying;
    heap->dying = dead;
    if (heap->is_dropping++)
        return;
    while ((dead = heap->dying)) {
        const StructForm *form = dead->form;
        heap->dying = dead->next;
        for (int at = 0; at < form->owner_count; at++)
            pijit_release(call, dead->words[form->owners[at]].object);
        Py_SET_TYPE(dead, NULL);
        dead->next = heap->widths[form->width].free;
        heap->widths[form->width].free = dead;
        heap->live--;
    }
    heap->is_dropping = 0;
}

void pijit_free_structs(Call *call) {
    StructHeap *heap = call->structs;
    if (heap->live)
        pijit_collect_structs(call, 1);
    for (Chunk *chunk; (chunk = heap->chunks);) {
        heap->chunks = chunk->next;
        if (spare_count == MOST_SPARE_CHUNKS) {
            PyMem_RawFree(chunk);
            continue;
        }
        chunk->next = spare_chunks;
        spare_chunks = chunk;
        spare_count++;
    }
    PyMem_RawFree(heap->unfilled);
    PyMem_RawFree(heap);
}

static PyObject *empty_object(Call *call, const StructForm *form) {
    PyTypeObject *class = (PyTypeObject *)call->objects[form->class];
    if (class == &PyFunction_Type)
        return PyFunction_New(call->objects[form->code], call->objects[form->globals]);
    return class == &PyCell_Type ? PyCell_New(NULL) : pijit_new_instance(class);
}

static int set_field(PyObject *object, PyObject *name, PyObject *value) {
    int is_closure = PyFunction_Check(object) && !PyUnicode_CompareWithASCIIString(name, "__closure__");
    return is_closure ? PyFunction_SetClosure(object, value)
                      : PyObject_GenericSetAttr(object, name, value);
}

/* Sets the fields that have this stamp, or with 0 those that have none. Gives how many, or -1. */
static int fill_stamped(Call *call, Struct *owner, int64_t stamp) {
    const StructForm *form = owner->form;
    const StructField *field = (const StructField *)(form->owners + form->owner_count);
    int count = 0;
    for (int left = form->field_count; left--; field = (void *)(field->form + field->form_length)) {
        if (field->stamp < 0 ? stamp : !stamp || owner->words[field->stamp].integer != stamp)
            continue;
        int is_none = field->flag >= 0 && owner->words[field->flag].integer;
        PyObject *value = is_none ? Py_NewRef(Py_None)
                                  : pijit_box_words(call, field->form, owner->words + field->start);
        int status = value ? set_field(owner->boxed, call->objects[field->name], value) : -1;
        Py_XDECREF(value);
        if (status < 0)
            return -1;
        count++;
    }
    return count;
}

static int fill(Call *call, Struct *owner) {
    int count = fill_stamped(call, owner, 0), left = owner->form->field_count - count;
    for (int64_t stamp = 1; count >= 0 && stamp <= left; stamp++)
        count = fill_stamped(call, owner, stamp);
    return count;
}

/* An empty object, which waits to be filled. */
static PyObject *begin_object(Call *call, PyObject *owner) {
    StructHeap *heap = call->structs;
    if (heap->unfilled_count == heap->unfilled_capacity) {
        int64_t capacity = 2 * heap->unfilled_capacity + 64;
        Struct **room = PyMem_RawRealloc(heap->unfilled, capacity * sizeof *room);
        if (!room)
            return PyErr_NoMemory();
        heap->unfilled = room;
        heap->unfilled_capacity = capacity;
    }
    PyObject *made = empty_object(call, ((Struct *)owner)->form);
    if (made)
        heap->unfilled[heap->unfilled_count++] = (Struct *)owner;
    return made;
}

PyObject *pijit_box_once(Call *call, PyObject *owner, PyObject **boxed,
                         PyObject *(*make)(Call *, PyObject *)) {
    StructHeap *heap = call->structs;
    if (*boxed)
        return Py_NewRef(*boxed);
    if (!heap)
        return Py_XNewRef(*boxed = make(call, owner));
    int is_outermost = !heap->boxing_depth++, was_collecting = is_outermost && pause_collector();
    PyObject *made = *boxed = make(call, owner);
    while (is_outermost && heap->unfilled_count) {
        Struct *next = heap->unfilled[--heap->unfilled_count];
        if (made && fill(call, next) < 0)
            made = NULL;
    }
    heap->boxing_depth--;
    resume_collector(was_collecting);
    return Py_XNewRef(made);
}

PyObject *pijit_box_struct(Call *call, PyObject *owner) {
    return pijit_box_once(call, owner, &((Struct *)owner)->boxed, begin_object);
}

const Export pijit_struct_exports[] = {EXPORT(pijit_struct_new), {0}};
