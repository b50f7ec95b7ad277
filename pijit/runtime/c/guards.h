/* A program of guards, which guards_type.c reads from Python and guards.c runs. */
#ifndef PIJIT_GUARDS_H
#define PIJIT_GUARDS_H

#include "front.h"

/* A load gives NULL, never an error, when its operand is not what it needs. */
#define LOADS(X)                                                                                   \
    X(argument) X(constant) X(lookup) X(global) X(cell) X(item) X(attribute) X(class_attribute)    \
    X(member) X(code) X(defaults) X(kwdefaults) X(self)
#define TESTS(X)                                                                                   \
    X(is) X(has_class) X(missing) X(present) X(equals) X(length) X(keys) X(fits_int64)             \
    X(not_int64) X(same) X(array) X(foreign_array) X(size_rule) X(same_size) X(unwatched)    \
    X(schema) X(plain_lookup) X(mro) X(error_mode)

/* Superinstructions: a load, and the test of its result that follows it. */
#define PAIRS(X)                                                                                   \
    X(argument, has_class) X(global, is) X(global, has_class) X(item, has_class)                   \
    X(attribute, has_class) X(attribute, missing) X(lookup, is)

#define AS_ENUM(name) GUARD_##name,
#define PAIR_AS_ENUM(load, test) GUARD_##load##_##test,
typedef enum {
    LOADS(AS_ENUM) TESTS(AS_ENUM) GUARD_END,
    PAIRS(PAIR_AS_ENUM) GUARD_constant_code_is
} GuardKind;

typedef struct {
    GuardKind kind;
    int target; /* negative for a test */
    int tests_before;
    int operands[2];
    PyObject *objects[3];
    Py_ssize_t *numbers;
    unsigned version; /* of the class in which `member` was last looked up */
    PyObject *member; /* borrowed from that class */
    int positions[2]; /* where a key or an attribute was last found, and where a builtin was */
} GuardStep;

typedef struct {
    PyTypeObject *class;
    unsigned version; /* that it had when all the steps last passed, or 0 */
} KnownClass;

/* Many steps only test what some classes hold. While those classes keep their versions, it is
   enough to run the other steps, which are `brief`. */
typedef struct {
    GuardStep *steps, *brief;
    KnownClass *classes;
    Py_ssize_t length, class_count;
} GuardProgram;

/* The part of the guards that is run again during a call. */
typedef struct {
    GuardProgram program;
    Py_ssize_t *pinned; /* for each input, whether the same object must be found again */
} Recheck;

typedef struct {
    PyObject_HEAD
    PyObject *source; /* the constructor's arguments, which own every object that a step names */
    GuardProgram all;
    Recheck stable;  /* after opaque Python */
    Recheck watched; /* at a poll */
    Py_ssize_t register_count, argument_count, input_count;
    Py_ssize_t *inputs; /* the register of each input */
    int conditions;
    int error_mode; /* all that the code is ready for, which may be more than it is entered with */
    char calls_python; /* whether the code makes opaque calls, beneath which a monitor may count */
} Guards;

static inline int meets_conditions(const Guards *guards) {
    return LIKELY(!guards->conditions) ? pijit_rounds_to_nearest()
                                       : pijit_conditions_hold(guards->conditions);
}

extern PyTypeObject pijit_GuardsType;

/* Fills the registers with borrowed references. Gives the first test that fails, or -1. */
Py_ssize_t pijit_first_failure(const GuardProgram *program, PyObject *const *arguments,
                               PyObject **registers);

#endif
