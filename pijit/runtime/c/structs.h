/* Structs, and the heap in which one run keeps them (see structs.c). Include this first. */
#ifndef PIJIT_STRUCTS_H
#define PIJIT_STRUCTS_H

#include "recycling.h"

#define MOST_STRUCT_WORDS 255

/* As codegen/ops/structs.py writes it. `class`, `code` and `globals` are positions in the table of
   objects. The `owners` are the words that hold references, and a StructField for each field
   follows them. */
typedef struct {
    int32_t width, may_cycle, class, code, globals, field_count, owner_count;
    int32_t owners[];
} StructForm;

/* The word `flag`, unless that is -1, is true if the field holds None. The word `stamp` likewise
   is 0 if the field is absent, and otherwise its place among the fields that have one, from 1. */
typedef struct {
    int32_t name, start, flag, stamp, form_length;
    int32_t form[];
} StructField;

/* Its type is NULL while it is free. */
typedef struct Struct {
    PyObject_HEAD
    const StructForm *form;
    union {
        PyObject *boxed;
        struct Struct *next; /* while it is free, dying, or being traced */
    };
    Word words[];
} Struct;

_Static_assert(offsetof(Struct, form) == 16 && offsetof(Struct, words) == 32, "abi.STRUCT_WORDS");

/* Structs of one size follow this header, up to `end`. */
typedef struct Chunk {
    struct Chunk *next;
    char *end;
    int64_t size;
} Chunk;

typedef struct StructHeap {
    Chunk *chunks;
    int64_t live;
    Struct *dying;
    int is_dropping;
    /* A collection is due when `pijit_allocated_bytes` gets to this. */
    uint64_t collection_due;
    /* The structs whose objects are still empty, and how many boxings have not returned. */
    Struct **unfilled;
    int64_t unfilled_count, unfilled_capacity, boxing_depth;
    struct {
        Struct *free;
        Chunk *open;
    } widths[MOST_STRUCT_WORDS + 1];
} StructHeap;

#define FOR_EACH_STRUCT(each, heap)                                                                \
    for (Chunk *chunk = (heap)->chunks; chunk; chunk = chunk->next)                                \
        for (Struct *each = (Struct *)(chunk + 1); (char *)each < chunk->end;                      \
             each = (Struct *)((char *)each + chunk->size))                                        \
            if (Py_TYPE(each))

/* Frees the structs that only hold each other, or else all of them. Gives the bytes of the rest. */
int64_t pijit_collect_structs(Call *call, int frees_all);

#endif
