/* Collects cycles of structs, by trial deletion.

   Every reference that a struct holds is taken off its target's count. What is still counted is
   held by the frame, and is alive with all that it reaches. A container is looked into only once
   its count reaches zero, since the frame may hold it too. Containers nest only as deeply as their
   types, so that recursion is shallow. No Python runs, and nothing is allocated. */
#include "structs.h"

/* `marked` is the stack of the live structs that are still to be looked into. */
typedef struct {
    Struct *marked;
    int64_t bytes;
} Trace;

/* The `next` of the struct at the bottom of that stack, and of those that have left it. */
static Struct live;

static void count_references(Trace *trace, const Word *words, Form owners, int count, int change);

static void mark(Trace *trace, Struct *found) {
    if (trace && !found->next) {
        found->next = trace->marked;
        trace->marked = found;
    }
}

/* With a trace, each struct that is reached is also marked. */
static void count_reference(Trace *trace, PyObject *target, int change) {
    int is_struct = target && Py_IS_TYPE(target, &pijit_StructTag);
    if (!is_struct && !(target && Py_IS_TYPE(target, &pijit_ContainerTag)))
        return;
    Py_ssize_t before = Py_REFCNT(target);
    Py_SET_REFCNT(target, before + change);
    if (is_struct)
        return mark(trace, (Struct *)target);
    Container *container = (Container *)target;
    Form owners = container->owners;
    if (!owners[0] || (before && before + change))
        return;
    for (int64_t at = 0; at < container->length; at++)
        count_references(trace, container->items + at * container->width, owners + 1, owners[0],
                         change);
    if (trace)
        trace->bytes += container->length * container->width * sizeof(Word);
}

static void count_references(Trace *trace, const Word *words, Form owners, int count, int change) {
    for (int at = 0; at < count; at++)
        count_reference(trace, words[owners[at]].object, change);
}

static inline void count_fields(Trace *trace, Struct *owner, int change) {
    count_references(trace, owner->words, owner->form->owners, owner->form->owner_count, change);
}

/* Afterwards every count is as it was, and only a live struct has a `next`. */
static int64_t mark_live(StructHeap *heap) {
    Trace trace = {&live, 0};
    FOR_EACH_STRUCT(each, heap) count_fields(NULL, each, -1);
    FOR_EACH_STRUCT(root, heap) {
        if (Py_REFCNT(root))
            mark(&trace, root);
        for (Struct *each; (each = trace.marked) != &live;) {
            trace.marked = each->next;
            each->next = &live;
            trace.bytes += chunk->size;
            count_fields(&trace, each, 1);
        }
    }
    return trace.bytes;
}

int64_t pijit_collect_structs(Call *call, int frees_all) {
    StructHeap *heap = call->structs;
    /* Only an inspection boxes a struct before the end of the run, and no collection follows one. */
    int64_t bytes = frees_all ? 0 : mark_live(heap);
    Struct *garbage = NULL;
    FOR_EACH_STRUCT(each, heap) {
        if (frees_all) {
            Py_CLEAR(each->boxed);
        } else if (each->next) {
            each->next = NULL;
            continue;
        } else {
            count_fields(NULL, each, 1);
        }
        Py_SET_REFCNT(each, Py_REFCNT(each) + 1);
        each->next = garbage;
        garbage = each;
    }
    for (Struct *each = garbage; each; each = each->next)
        for (int at = 0; at < each->form->owner_count; at++) {
            PyObject **place = &each->words[each->form->owners[at]].object, *held = *place;
            *place = NULL;
            pijit_release(call, held);
        }
    for (Struct *each; (each = garbage);) {
        garbage = each->next;
        each->next = NULL;
        pijit_drop_struct(call, (PyObject *)each);
    }
    return bytes;
}
