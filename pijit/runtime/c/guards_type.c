/* The Python type that holds a program of guards. */
#include "guards.h"

#include <structmember.h>

#define AS_TEXT(name) #name,
static const char *const kind_names[] = {LOADS(AS_TEXT) TESTS(AS_TEXT)};

static Py_ssize_t *read_numbers(PyObject *tuple) {
    Py_ssize_t *numbers = PyMem_Calloc(PyTuple_GET_SIZE(tuple) + 1, sizeof *numbers);
    if (!numbers)
        return (Py_ssize_t *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        numbers[i] = PyNumber_AsSsize_t(PyTuple_GET_ITEM(tuple, i), PyExc_OverflowError);
        if (numbers[i] == -1 && PyErr_Occurred()) {
            PyMem_Free(numbers);
            return NULL;
        }
    }
    return numbers;
}

static int read_step(Guards *guards, GuardStep *step, PyObject *description) {
    const char *name;
    PyObject *operands, *objects, *numbers;
    if (!PyArg_ParseTuple(description, "siO!O!O!", &name, &step->target, &PyTuple_Type, &operands,
                          &PyTuple_Type, &objects, &PyTuple_Type, &numbers) ||
        !PyArg_ParseTuple(operands, "|ii", &step->operands[0], &step->operands[1]) ||
        !PyArg_ParseTuple(objects, "|OOO", &step->objects[0], &step->objects[1],
                          &step->objects[2]) ||
        !(step->numbers = read_numbers(numbers)))
        return -1;
    while (strcmp(name, kind_names[step->kind]))
        if (++step->kind == GUARD_END) {
            PyErr_Format(PyExc_ValueError, "no guard is called %s", name);
            return -1;
        }
    guards->register_count = Py_MAX(guards->register_count, step->target + 1);
    if (step->kind == GUARD_argument)
        guards->argument_count = Py_MAX(guards->argument_count, step->numbers[0] + 1);
    return 0;
}

static void note_class(GuardProgram *program, PyObject *class) {
    for (Py_ssize_t i = 0; i < program->class_count; i++)
        if ((PyObject *)program->classes[i].class == class)
            return;
    program->classes[program->class_count++].class = (PyTypeObject *)class;
}

/* Copies the steps, less the tests that a class's version settles and the loads that only those
   need. The copies share their `numbers`. */
static void abridge(const Guards *guards, GuardProgram *program) {
    PyObject *class_of[guards->register_count + 1];
    char is_needed[guards->register_count + 1];
    memset(class_of, 0, sizeof class_of);
    memset(is_needed, 0, sizeof is_needed);
    for (Py_ssize_t i = 0; i < guards->input_count; i++)
        is_needed[guards->inputs[i]] = 1;
    char is_settled[program->length + 1];
    for (Py_ssize_t i = 0; i < program->length; i++) {
        const GuardStep *step = &program->steps[i];
        GuardKind kind = step->kind;
        if (kind == GUARD_class_attribute)
            class_of[step->target] = step->objects[1];
        int is_identity = kind == GUARD_is || kind == GUARD_missing || kind == GUARD_present;
        if ((is_settled[i] = is_identity && class_of[step->operands[0]]))
            note_class(program, class_of[step->operands[0]]);
        else
            is_needed[step->operands[0]] = is_needed[step->operands[1]] = 1;
    }
    GuardStep *copy = program->brief;
    for (Py_ssize_t i = 0; i <= program->length; i++) {
        const GuardStep *step = &program->steps[i];
        int is_idle = step->kind == GUARD_class_attribute && !is_needed[step->target];
        if (i == program->length || !(is_settled[i] || is_idle))
            *copy++ = *step;
    }
}

#define AS_PAIR(load, test)                                                                        \
    if (step->kind == GUARD_##load && step[1].kind == GUARD_##test)                                \
        return GUARD_##load##_##test;

/* The superinstruction that begins with this step, or else its own kind. */
static GuardKind fused(const GuardStep *step) {
    PAIRS(AS_PAIR)
    int tests_code = step->kind == GUARD_constant && PyFunction_Check(step->objects[0]) &&
                     step[1].kind == GUARD_code && step[1].operands[0] == step->target &&
                     step[2].kind == GUARD_is && step[2].operands[0] == step[1].target;
    return tests_code ? GUARD_constant_code_is : step->kind;
}

static int read_program(Guards *guards, GuardProgram *program, PyObject *steps) {
    size_t room = PyTuple_GET_SIZE(steps) + 1;
    if (!(program->steps = PyMem_Calloc(room, sizeof(GuardStep))) ||
        !(program->brief = PyMem_Calloc(room, sizeof(GuardStep))) ||
        !(program->classes = PyMem_Calloc(room, sizeof(KnownClass)))) {
        PyErr_NoMemory();
        return -1;
    }
    program->length = PyTuple_GET_SIZE(steps);
    program->steps[program->length].kind = GUARD_END;
    for (Py_ssize_t i = 0; i < program->length; i++) {
        GuardStep *step = &program->steps[i];
        if (read_step(guards, step, PyTuple_GET_ITEM(steps, i)) < 0)
            return -1;
        step[1].tests_before = step->tests_before + (step->target < 0);
    }
    abridge(guards, program);
    for (GuardStep *step = program->brief; step->kind != GUARD_END; step++)
        step->kind = fused(step);
    return 0;
}

static int read_recheck(Guards *guards, Recheck *recheck, PyObject *steps, PyObject *pinned) {
    if (read_program(guards, &recheck->program, steps) < 0)
        return -1;
    return (recheck->pinned = read_numbers(pinned)) ? 0 : -1;
}

static void free_program(GuardProgram *program) {
    for (Py_ssize_t i = 0; i < program->length; i++)
        PyMem_Free(program->steps[i].numbers);
    PyMem_Free(program->steps);
    PyMem_Free(program->brief);
    PyMem_Free(program->classes);
}

static PyObject *guards_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *all, *inputs, *stable, *pinned, *watched, *unwritten;
    PyTypeObject *tuple = &PyTuple_Type;
    int conditions;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!O!i", tuple, &all, tuple, &inputs, tuple, &stable, tuple,
                          &pinned, tuple, &watched, tuple, &unwritten, &conditions))
        return NULL;
    Guards *self = (Guards *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->source = Py_NewRef(args);
    self->conditions = conditions;
    self->input_count = PyTuple_GET_SIZE(inputs);
    if (!(self->inputs = read_numbers(inputs)) || read_program(self, &self->all, all) < 0 ||
        read_recheck(self, &self->stable, stable, pinned) < 0 ||
        read_recheck(self, &self->watched, watched, unwritten) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static int guards_traverse(Guards *self, visitproc visit, void *arg) {
    Py_VISIT(self->source);
    return 0;
}

static void guards_dealloc(Guards *self) {
    PyObject_GC_UnTrack(self);
    free_program(&self->all);
    free_program(&self->stable.program);
    free_program(&self->watched.program);
    PyMem_Free(self->inputs);
    PyMem_Free(self->stable.pinned);
    PyMem_Free(self->watched.pinned);
    Py_XDECREF(self->source);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *guards_first_failure(Guards *self, PyObject *arguments) {
    if (!PyTuple_Check(arguments) || PyTuple_GET_SIZE(arguments) < self->argument_count)
        return PyErr_Format(PyExc_TypeError, "expected a tuple of %zd arguments",
                            self->argument_count);
    PyObject *registers[self->register_count + 1];
    Py_ssize_t failure = pijit_first_failure(&self->all, pijit_items(arguments), registers);
    return failure < 0 ? Py_NewRef(Py_None) : PyLong_FromSsize_t(failure);
}

static PyObject *guards_inputs(Guards *self, PyObject *arguments) {
    if (!PyTuple_Check(arguments) || PyTuple_GET_SIZE(arguments) < self->argument_count)
        return PyErr_Format(PyExc_TypeError, "expected a tuple of %zd arguments",
                            self->argument_count);
    /* The registers are borrowed, so nothing that may run the collector comes after the guards. */
    PyObject *registers[self->register_count + 1], *inputs = PyTuple_New(self->input_count);
    if (inputs && pijit_first_failure(&self->all, pijit_items(arguments), registers) >= 0)
        Py_SETREF(inputs, Py_NewRef(Py_None));
    else
        for (Py_ssize_t i = 0; inputs && i < self->input_count; i++)
            PyTuple_SET_ITEM(inputs, i, Py_NewRef(registers[self->inputs[i]]));
    return inputs;
}

static PyMethodDef guards_methods[] = {
    {"inputs", (PyCFunction)guards_inputs, METH_O,
     "The inputs that native code would get from these arguments, or None if a test fails."},
    {"first_failure", (PyCFunction)guards_first_failure, METH_O,
     "The number of the first test that these arguments fail, or None."},
    {NULL},
};

static PyMemberDef guards_members[] = {
    {"error_mode", T_INT, offsetof(Guards, error_mode), 0, "All that the code is ready for."},
    {"calls_python", T_BOOL, offsetof(Guards, calls_python), 0, "Whether it makes opaque calls."},
    {NULL},
};

PyTypeObject pijit_GuardsType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Guards",
    .tp_doc = "What must be true of a call for one variant of native code to serve it.",
    .tp_basicsize = sizeof(Guards),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = guards_new,
    .tp_traverse = (traverseproc)guards_traverse,
    .tp_dealloc = (destructor)guards_dealloc,
    .tp_methods = guards_methods,
    .tp_members = guards_members,
};
