/* What generated arithmetic calls: ufuncs' inner loops, the cold path that works out the kinds of
   floating-point errors, and integer helpers. Nothing here needs the GIL. */
#include "support.h"

#include <stdarg.h>

/* How to call one inner loop. Operand n, and the result last, lie at n * pitch in one buffer. */
typedef struct {
    npy_intp index, count, pitch;
    npy_intp steps[];
} LoopPlan;

static inline void run_span(PyUFuncObject *ufunc, const LoopPlan *plan, char *memory,
                            npy_intp first, npy_intp count) {
    char *operands[NPY_MAXARGS];
    for (int n = 0; n < ufunc->nargs; n++)
        operands[n] = memory + n * plan->pitch + first * plan->steps[n];
    void *data = ufunc->data ? ufunc->data[plan->index] : NULL;
    ufunc->functions[plan->index](operands, &count, plan->steps, data);
}

static int run_loop(PyUFuncObject *ufunc, const LoopPlan *plan, char *memory) {
    run_span(ufunc, plan, memory, 0, plan->count);
    return 0;
}

/* A loop of one or two real scalars. NumPy passes a scalar with a step of zero, which changes what
   `power` gives, but only slows down the loops of one operand. */
#define DEFINE_APPLY(name, Real)                                                                   \
    static Real name(PyUFuncObject *ufunc, npy_intp index, Real a, Real b) {                       \
        enum { PITCH = 128 / sizeof(Real) };                                                       \
        static const npy_intp count = 1, unary[] = {sizeof(Real), sizeof(Real)};                   \
        static const npy_intp binary[] = {sizeof(Real), 0, sizeof(Real)};                          \
        _Alignas(64) Real slots[3][PITCH];                                                         \
        char *operands[] = {(char *)slots[0], (char *)slots[1], (char *)slots[2]};                 \
        slots[0][0] = a;                                                                           \
        slots[1][0] = b;                                                                           \
        ufunc->functions[index](operands, &count, ufunc->nin == 1 ? unary : binary,                \
                                ufunc->data ? ufunc->data[index] : NULL);                          \
        return slots[ufunc->nin][0];                                                               \
    }

DEFINE_APPLY(apply_float32, float)
DEFINE_APPLY(apply_float64, double)

/* Runs the active lanes as NumPy does, between clearing the status flags and reading them. Some
   loops clear the flags themselves, so they are read after every call. */
static int run_lanes(PyUFuncObject *ufunc, const LoopPlan *plan, char *memory, const char *active) {
    int kinds = 0;
    clear_fp_flags();
    for (npy_intp first = 0, end; first < plan->count; first = end + 1) {
        for (end = first; end < plan->count && active[end]; end++)
            ;
        if (end == first)
            continue;
        run_span(ufunc, plan, memory, first, end - first);
        kinds |= fp_kinds_raised();
    }
    return kinds;
}

/* One real op, as the slots that hold its values. Infinity from finite operands is a division by
   zero where the pole is zero, and otherwise an overflow. */
typedef struct {
    uint8_t result, operands[3], pole;
} Step;

#define NO_POLE 255

/* A slot holds `lanes` values, and 16 bytes past the last one may be read. Data with gaps in it
   comes here on every iteration, so the first loop only asks whether some step made a value worse
   than its operands: the bits of a magnitude rise from finite through infinite to NaN. */
#define DEFINE_CLASSIFY(name, Real, Integer, BYTES, TARGET)                                        \
    static TARGET int name(const Step *steps, int64_t count, const Real *slots, int64_t lanes,     \
                           const char *active) {                                                   \
        typedef Real Reals __attribute__((vector_size(BYTES), aligned(sizeof(Real))));             \
        typedef Integer Flags __attribute__((vector_size(BYTES)));                                 \
        enum { WIDTH = sizeof(Reals) / sizeof(Real) };                                             \
        const Flags magnitude = ~(Flags)(-(Reals){0}), infinity = (Flags)((Reals){0} + INFINITY);  \
        Flags worse = {0};                                                                         \
        for (const Step *step = steps; step < steps + count; step++)                               \
            for (int64_t first = 0; first < lanes; first += WIDTH) {                               \
                Flags result = SIZE(step->result);                                                 \
                worse |= ~(result - infinity) & (SIZE(step->operands[0]) - result) &               \
                         (SIZE(step->operands[1]) - result) & (SIZE(step->operands[2]) - result);  \
            }                                                                                      \
        Integer any = 0;                                                                           \
        for (int lane = 0; lane < WIDTH; lane++)                                                   \
            any |= worse[lane];                                                                    \
        int kinds = 0;                                                                             \
        for (int64_t first = 0; any < 0 && first < lanes; first += WIDTH) {                        \
            Flags found = {0};                                                                     \
            for (const Step *step = steps; step < steps + count; step++) {                         \
                Reals result = SLOT(step->result), a = SLOT(step->operands[0]);                    \
                Reals b = SLOT(step->operands[1]), c = SLOT(step->operands[2]);                    \
                Flags number = result == result;                                                   \
                Flags infinite = number & (result - result != 0);                                  \
                infinite &= (a - a) + (b - b) + (c - c) == 0;                                      \
                Flags pole = step->pole == NO_POLE ? (Flags){0} : SLOT(step->pole) == 0;           \
                found |= ~number & (a == a) & (b == b) & (c == c) & NPY_FPE_INVALID;               \
                found |= infinite & ((pole & NPY_FPE_DIVIDEBYZERO) | (~pole & NPY_FPE_OVERFLOW));  \
            }                                                                                      \
            for (int64_t lane = first; lane < lanes && lane < first + WIDTH; lane++)               \
                kinds |= !active || active[lane] ? (int)found[lane - first] : 0;                   \
        }                                                                                          \
        return kinds;                                                                              \
    }
#define SLOT(number) (*(const Reals *)(slots + (number) * lanes + first))
#define SIZE(number) ((Flags)SLOT(number) & magnitude)

/* How to fill a slot whose values the hot path has not kept. `Formula` in recomputation.py has the
   same order. The slot of a LOAD starts with a `Place`. */
enum { LOAD, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, ABSOLUTE, SQRT };

typedef struct {
    uint8_t formula, result, operands[2];
} Recipe;

typedef struct {
    const char *first;
    int64_t stride;
} Place;

#define DEFINE_RECOMPUTE(name, Real, Integer, BYTES, TARGET)                                       \
    static TARGET void name(const Recipe *recipes, int64_t count, Real *slots, int64_t lanes,      \
                            const char *active) {                                                  \
        typedef Real Reals __attribute__((vector_size(BYTES), aligned(1), may_alias));             \
        typedef Integer Flags __attribute__((vector_size(BYTES)));                                 \
        enum { WIDTH = sizeof(Reals) / sizeof(Real) };                                             \
        for (const Recipe *recipe = recipes; recipe < recipes + count; recipe++) {                 \
            Real *result = slots + recipe->result * lanes;                                         \
            const Real *a = slots + recipe->operands[0] * lanes;                                   \
            const Real *b = slots + recipe->operands[1] * lanes;                                   \
            Place place;                                                                           \
            switch (recipe->formula) {                                                             \
            case LOAD:                                                                             \
                memcpy(&place, result, sizeof place);                                              \
                if (!active && place.stride == sizeof(Real))                                       \
                    FILL(PART((const Real *)place.first));                                         \
                for (int64_t lane = 0; lane < lanes; lane++)                                       \
                    if (!active || active[lane])                                                   \
                        memcpy(result + lane, place.first + lane * place.stride, sizeof(Real));    \
                    else                                                                           \
                        result[lane] = 0;                                                          \
                break;                                                                             \
            case ADD:                                                                              \
                FILL(PART(a) + PART(b));                                                           \
            case SUBTRACT:                                                                         \
                FILL(PART(a) - PART(b));                                                           \
            case MULTIPLY:                                                                         \
                FILL(PART(a) * PART(b));                                                           \
            case DIVIDE:                                                                           \
                FILL(PART(a) / PART(b));                                                           \
            case NEGATIVE:                                                                         \
                FILL(-PART(a));                                                                    \
            case ABSOLUTE:                                                                         \
                FILL((Reals)((Flags)PART(a) & ~(Flags)(-(Reals){0})));                             \
            case SQRT:                                                                             \
                for (int64_t lane = 0; lane < lanes; lane++)                                       \
                    result[lane] = a[lane] >= 0 ? (Real)sqrt(a[lane]) : NAN;                       \
            }                                                                                      \
        }                                                                                          \
    }
#define PART(slot) (*(Reals *)((slot) + first))
/* Fills the result, and leaves the switch. The barrier keeps a short copy from becoming a call. */
#define FILL(values)                                                                               \
    {                                                                                              \
        for (int64_t first = 0; first < lanes; first += WIDTH) {                                   \
            PART(result) = (values);                                                               \
            __asm__("" ::: "memory");                                                              \
        }                                                                                          \
        break;                                                                                     \
    }

#define DEFINE_COLD_PATHS(BYTES, TARGET)                                                           \
    DEFINE_CLASSIFY(classify_float32x##BYTES, float, int32_t, BYTES, TARGET)                       \
    DEFINE_CLASSIFY(classify_float64x##BYTES, double, int64_t, BYTES, TARGET)                      \
    DEFINE_RECOMPUTE(recompute_float32x##BYTES, float, int32_t, BYTES, TARGET)                     \
    DEFINE_RECOMPUTE(recompute_float64x##BYTES, double, int64_t, BYTES, TARGET)

DEFINE_COLD_PATHS(16, )
#ifdef __x86_64__
DEFINE_COLD_PATHS(32, __attribute__((target("avx2"))))
DEFINE_COLD_PATHS(64, __attribute__((target("avx512dq"))))
#endif

static int has_fp_flags(void) {
    return fp_kinds_raised() & (NPY_FPE_DIVIDEBYZERO | NPY_FPE_OVERFLOW | NPY_FPE_INVALID);
}

/* The slots of scalars come as arguments. A float32 has the same class as a double. */
static int classify_scalars(const Step *steps, int64_t count, int64_t slot_count, ...) {
    double slots[NO_POLE];
    va_list values;
    va_start(values, slot_count);
    for (int64_t n = 0; n < slot_count; n++)
        slots[n] = va_arg(values, double);
    va_end(values);
    int kinds = 0;
    for (const Step *step = steps; step < steps + count; step++) {
        double result = slots[step->result], a = slots[step->operands[0]];
        double b = slots[step->operands[1]], c = slots[step->operands[2]];
        if (isnan(result) && !isnan(a) && !isnan(b) && !isnan(c))
            kinds |= NPY_FPE_INVALID;
        else if (isinf(result) && isfinite(a) && isfinite(b) && isfinite(c))
            kinds |= step->pole != NO_POLE && slots[step->pole] == 0 ? NPY_FPE_DIVIDEBYZERO
                                                                     : NPY_FPE_OVERFLOW;
    }
    return kinds;
}

/* What turns division by `divisor` into a multiplication, given the ceiling of its logarithm. */
static uint64_t multiplier(uint64_t divisor, uint64_t shift) {
    unsigned __int128 excess = ((unsigned __int128)1 << (shift & 127)) - divisor;
    return divisor ? (uint64_t)((excess << 64) / divisor) + 1 : 0;
}

static int64_t wide_remainder(int64_t a, int64_t b, int64_t modulus) {
    return modulus ? (int64_t)((__int128)a * b % modulus) : 0;
}

/* Stein's method, which needs no division. */
static uint64_t gcd(uint64_t a, uint64_t b) {
    if (!a || !b)
        return a | b;
    int twos = __builtin_ctzll(a | b);
    a >>= __builtin_ctzll(a);
    b >>= __builtin_ctzll(b);
    while (a != b) {
        uint64_t gap = a > b ? a - b : b - a;
        b = a < b ? a : b;
        a = gap >> __builtin_ctzll(gap);
    }
    return a << twos;
}

/* Generated code names the widest that its processor has. */
#define EXPORT_COLD_PATHS(bytes)                                                                   \
    (pijit_export("pijit_classify_float32x" #bytes, classify_float32x##bytes) ||                   \
     pijit_export("pijit_classify_float64x" #bytes, classify_float64x##bytes) ||                   \
     pijit_export("pijit_recompute_float32x" #bytes, recompute_float32x##bytes) ||                 \
     pijit_export("pijit_recompute_float64x" #bytes, recompute_float64x##bytes))

/* NumPy may list a loop that exists only in its newer interface. */
static PyObject *has_inner_loops(PyObject *module, PyObject *args) {
    PyUFuncObject *ufunc;
    if (!PyArg_ParseTuple(args, "O!:has_inner_loops", &PyUFunc_Type, &ufunc))
        return NULL;
    for (int loop = 0; loop < ufunc->ntypes; loop++) {
        int is_numeric = 1;
        for (int n = 0; n < ufunc->nargs; n++)
            is_numeric &= PyTypeNum_ISNUMBER(ufunc->types[loop * ufunc->nargs + n]);
        if (is_numeric && !(ufunc->functions && ufunc->functions[loop]))
            Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

static PyMethodDef functions[] = {
    {"has_inner_loops", has_inner_loops, METH_VARARGS,
     "Whether each loop that a ufunc lists for numbers can be called."},
    {NULL},
};

int pijit_math_init(PyObject *module) {
    int failed = PyModule_AddFunctions(module, functions) ||
                 pijit_export("pijit_run_loop", run_loop) ||
                 pijit_export("pijit_apply_float32", apply_float32) ||
                 pijit_export("pijit_apply_float64", apply_float64) ||
                 pijit_export("pijit_run_lanes", run_lanes) ||
                 pijit_export("pijit_has_fp_flags", has_fp_flags) ||
                 pijit_export("pijit_clear_fp_flags", clear_fp_flags) ||
                 pijit_export("pijit_classify_scalars", classify_scalars) ||
#ifdef __x86_64__
                 EXPORT_COLD_PATHS(32) || EXPORT_COLD_PATHS(64) ||
#endif
                 EXPORT_COLD_PATHS(16) ||
                 pijit_export("pijit_wide_remainder", wide_remainder) ||
                 pijit_export("pijit_multiplier", multiplier) || pijit_export("pijit_gcd", gcd);
    return failed ? -1 : 0;
}
