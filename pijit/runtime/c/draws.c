/* Random streams: NumPy's, under their locks, and the draws that no library exports. */
#include "support.h"

#include <math.h>
#include <numpy/random/bitgen.h>

/* A generator's lock is taken at its first draw, and held until other Python code can run. */
void pijit_drop_streams(Call *call) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    while (call->stream_count) {
        Stream stream = call->streams[--call->stream_count];
        call->streams[call->stream_count].generator = NULL;
        Py_XDECREF(PyObject_CallMethod(stream.lock, "release", NULL));
        Py_DECREF(stream.lock);
        Py_DECREF(stream.generator);
    }
    PyErr_Restore(kind, error, traceback);
}

static int acquire(Call *call, PyObject *lock) {
    /* Never wait for one lock while holding another. */
    if (call->stream_count && call->stream_count < HELD_STREAMS) {
        PyObject *taken = PyObject_CallMethod(lock, "acquire", "O", Py_False);
        Py_XDECREF(taken);
        if (taken != Py_False)
            return taken ? 0 : -1;
    }
    pijit_drop_streams(call);
    pijit_yields++;
    PyObject *taken = PyObject_CallMethod(lock, "acquire", NULL);
    Py_XDECREF(taken);
    return taken ? 0 : -1;
}

/* What a RandomState embeds. `self` points at `bits`, which is how it is found. */
typedef struct {
    bitgen_t bits, *self;
    int has_spare;
    double spare;
} Legacy;

static Legacy *legacy_in(PyObject *owner) {
    char *last = (char *)owner + Py_TYPE(owner)->tp_basicsize - sizeof(Legacy);
    for (char *at = (char *)(owner + 1); at <= last; at += sizeof(void *))
        if (((Legacy *)at)->self == &((Legacy *)at)->bits)
            return (Legacy *)at;
    PyErr_SetString(PyExc_SystemError, "a RandomState is not laid out as pijit found it to be");
    return NULL;
}

static __attribute__((noinline)) void *open_stream(Call *call, PyObject *generator, int is_legacy) {
    PyObject *bits =
        PyObject_GetAttrString(generator, is_legacy ? "_bit_generator" : "bit_generator");
    PyObject *capsule = bits ? PyObject_GetAttrString(bits, "capsule") : NULL;
    void *state = NULL;
    if (capsule)
        state = is_legacy ? legacy_in(generator) : PyCapsule_GetPointer(capsule, "BitGenerator");
    PyObject *lock = state ? PyObject_GetAttrString(bits, "lock") : NULL;
    Py_XDECREF(bits);
    Py_XDECREF(capsule);
    if (!lock || acquire(call, lock) < 0) {
        Py_XDECREF(lock);
        return NULL;
    }
    call->streams[call->stream_count++] = (Stream){Py_NewRef(generator), lock, state};
    return state;
}

/* The `bitgen_t` that NumPy's distributions take. Generated code tries the first stream itself. */
static void *pijit_stream(Call *call, PyObject *generator, int64_t is_legacy) {
    for (int at = 0; at < call->stream_count; at++)
        if (LIKELY(call->streams[at].generator == generator))
            return call->streams[at].state;
    return open_stream(call, generator, is_legacy);
}

static inline double unit(Legacy *stream) { return stream->bits.next_double(stream->bits.state); }

/* Marsaglia's polar method, which makes two values and keeps one for the next draw. */
static double pijit_legacy_standard_normal(Legacy *stream) {
    double x = stream->spare, y, square;
    if (stream->has_spare) {
        stream->has_spare = 0;
        stream->spare = 0;
        return x;
    }
    do {
        x = 2 * unit(stream) - 1;
        y = 2 * unit(stream) - 1;
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    double scale = sqrt(-2 * log(square) / square);
    stream->has_spare = 1;
    stream->spare = scale * x;
    return scale * y;
}

static double pijit_legacy_normal(Legacy *stream, double loc, double scale) {
    return loc + scale * pijit_legacy_standard_normal(stream);
}

static double pijit_legacy_lognormal(Legacy *stream, double mean, double sigma) {
    return exp(pijit_legacy_normal(stream, mean, sigma));
}

static double pijit_legacy_standard_cauchy(Legacy *stream) {
    double top = pijit_legacy_standard_normal(stream);
    return top / pijit_legacy_standard_normal(stream);
}

static double pijit_legacy_standard_exponential(Legacy *stream) { return -log(1 - unit(stream)); }

static double pijit_legacy_exponential(Legacy *stream, double scale) {
    return scale * pijit_legacy_standard_exponential(stream);
}

static double pijit_legacy_weibull(Legacy *stream, double a) {
    return pow(pijit_legacy_standard_exponential(stream), 1 / a);
}

static double pijit_legacy_pareto(Legacy *stream, double a) {
    return exp(pijit_legacy_standard_exponential(stream) / a) - 1;
}

static double pijit_legacy_power(Legacy *stream, double a) {
    return pow(1 - exp(-pijit_legacy_standard_exponential(stream)), 1 / a);
}

static double pijit_legacy_rayleigh(Legacy *stream, double scale) {
    return scale * sqrt(-2 * log1p(-unit(stream)));
}

/* Rejection from a power law joined to an exponential tail. */
static double gamma_below_one(Legacy *stream, double shape) {
    for (;;) {
        double u = unit(stream), limit = pijit_legacy_standard_exponential(stream);
        int is_tail = u > 1 - shape;
        double excess = is_tail ? -log((1 - u) / shape) : 0;
        double x = pow(is_tail ? 1 - shape + shape * excess : u, 1 / shape);
        if (x <= limit + excess)
            return x;
    }
}

/* Marsaglia and Tsang's method: the cube of a normal value, with a squeeze. */
static double pijit_legacy_standard_gamma(Legacy *stream, double shape) {
    if (shape <= 1)
        return shape < 1 ? gamma_below_one(stream, shape) : pijit_legacy_standard_exponential(stream);
    double centre = shape - 1. / 3, width = 1 / sqrt(9 * centre);
    for (;;) {
        double x = pijit_legacy_standard_normal(stream), root = 1 + width * x;
        if (root <= 0)
            continue;
        double cube = root * root * root, u = unit(stream);
        if (u < 1 - 0.0331 * (x * x) * (x * x) ||
            log(u) < 0.5 * x * x + centre * (1 - cube + log(cube)))
            return centre * cube;
    }
}

static double pijit_legacy_gamma(Legacy *stream, double shape, double scale) {
    return scale * pijit_legacy_standard_gamma(stream, shape);
}

static double pijit_legacy_chisquare(Legacy *stream, double df) {
    return pijit_legacy_gamma(stream, df / 2, 2);
}

static double pijit_legacy_standard_t(Legacy *stream, double df) {
    double top = sqrt(df / 2) * pijit_legacy_standard_normal(stream);
    return top / sqrt(pijit_legacy_standard_gamma(stream, df / 2));
}

static double pijit_legacy_f(Legacy *stream, double above, double below) {
    double top = pijit_legacy_chisquare(stream, above) * below;
    return top / (pijit_legacy_chisquare(stream, below) * above);
}

/* For shapes of which one is above 1. */
static double pijit_legacy_beta(Legacy *stream, double a, double b) {
    double first = pijit_legacy_standard_gamma(stream, a);
    return first / (first + pijit_legacy_standard_gamma(stream, b));
}

/* The rate of the Poisson draw that gives a negative binomial one. */
static double pijit_legacy_gamma_rate(Legacy *stream, double n, double p) {
    return pijit_legacy_gamma(stream, n, (1 - p) / p);
}

/* A search of the running total where that is short, and else inversion. */
static int64_t pijit_legacy_geometric(Legacy *stream, double p) {
    double u = unit(stream);
    if (p < 1. / 3)
        return ceil(log1p(-u) / log(1 - p));
    int64_t trials = 1;
    for (double mass = p, total = p; u > total; trials++)
        total += mass *= 1 - p;
    return trials;
}

/* Michael, Schucany and Haas's method: one of the two roots that a squared normal value gives. */
static double pijit_legacy_wald(Legacy *stream, double mean, double scale) {
    double normal = pijit_legacy_standard_normal(stream), y = mean * normal * normal;
    double root = mean + mean / (2 * scale) * (y - sqrt(4 * scale * y + y * y));
    return unit(stream) <= mean / (mean + root) ? root : mean * mean / root;
}

/* For more than one degree of freedom. */
static double pijit_legacy_noncentral_chisquare(Legacy *stream, double df, double shift) {
    double central = pijit_legacy_chisquare(stream, df - 1);
    double last = pijit_legacy_standard_normal(stream) + sqrt(shift);
    return central + last * last;
}

static double pijit_legacy_noncentral_f(Legacy *stream, double above, double below, double shift) {
    double top = pijit_legacy_noncentral_chisquare(stream, above, shift) * below;
    return top / (pijit_legacy_chisquare(stream, below) * above);
}

/* Inversion, for a mean of at most 30. It starts again ten deviations out. */
static int64_t pijit_legacy_binomial(Legacy *stream, int64_t n, double p) {
    if (p > 0.5)
        return n - pijit_legacy_binomial(stream, n, 1 - p);
    double q = 1 - p, none = exp(n * log(q));
    int64_t last = fmin(n, n * p + 10 * sqrt(n * p * q + 1));
    for (;;) {
        double u = unit(stream), mass = none;
        for (int64_t k = 0; k <= last; k++) {
            if (u <= mass)
                return k;
            u -= mass;
            mass = (n - k) * p * mass / ((k + 1) * q);
        }
    }
}

/* Room for the `binomial_t` in which NumPy keeps what it worked out for the last parameters. */
static void *pijit_binomial_setup(void) {
    static _Thread_local double setup[64];
    return setup;
}

enum { WORDS = 624, LAG = 397 };

/* A `random.Random`, which is Matsumoto and Nishimura's MT19937. The GIL is its lock. */
typedef struct {
    PyObject_HEAD
    int used;
    uint32_t words[WORDS];
} Twister;

static inline uint32_t twisted(uint32_t word, uint32_t next, uint32_t far) {
    return far ^ ((word & 0x80000000u) | (next & 0x7fffffffu)) >> 1 ^ (-(next & 1) & 0x9908b0dfu);
}

static __attribute__((noinline)) void refill(Twister *stream) {
    uint32_t *words = stream->words;
    for (int at = 0; at < WORDS - LAG; at++)
        words[at] = twisted(words[at], words[at + 1], words[at + LAG]);
    for (int at = WORDS - LAG; at < WORDS - 1; at++)
        words[at] = twisted(words[at], words[at + 1], words[at + LAG - WORDS]);
    words[WORDS - 1] = twisted(words[WORDS - 1], words[0], words[LAG - 1]);
    stream->used = 0;
}

static inline uint64_t next_word(Twister *stream) {
    if (UNLIKELY(stream->used >= WORDS))
        refill(stream);
    uint32_t word = stream->words[stream->used++];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

static double pijit_python_random(Twister *stream) {
    uint64_t high = next_word(stream) >> 5;
    return (int64_t)(high << 26 | next_word(stream) >> 6) * 0x1p-53;
}

/* For 1 to 63 bits. The low word comes first, and a part of a word is taken from its top. */
static int64_t pijit_python_getrandbits(Twister *stream, int64_t bits) {
    uint64_t low = next_word(stream);
    return bits <= 32 ? low >> (32 - bits) : low | next_word(stream) >> (64 - bits) << 32;
}

const Export pijit_draw_exports[] = {EXPORT(pijit_stream),
                                     EXPORT(pijit_binomial_setup),
                                     EXPORT(pijit_legacy_standard_normal),
                                     EXPORT(pijit_legacy_normal),
                                     EXPORT(pijit_legacy_standard_cauchy),
                                     EXPORT(pijit_legacy_standard_exponential),
                                     EXPORT(pijit_legacy_weibull),
                                     EXPORT(pijit_legacy_pareto),
                                     EXPORT(pijit_legacy_power),
                                     EXPORT(pijit_legacy_rayleigh),
                                     EXPORT(pijit_legacy_standard_gamma),
                                     EXPORT(pijit_legacy_gamma),
                                     EXPORT(pijit_legacy_chisquare),
                                     EXPORT(pijit_legacy_standard_t),
                                     EXPORT(pijit_legacy_f),
                                     EXPORT(pijit_legacy_beta),
                                     EXPORT(pijit_legacy_binomial),
                                     EXPORT(pijit_legacy_gamma_rate),
                                     EXPORT(pijit_legacy_geometric),
                                     EXPORT(pijit_legacy_wald),
                                     EXPORT(pijit_legacy_noncentral_chisquare),
                                     EXPORT(pijit_legacy_noncentral_f),
                                     EXPORT(pijit_legacy_lognormal),
                                     EXPORT(pijit_legacy_exponential),
                                     EXPORT(pijit_python_random),
                                     EXPORT(pijit_python_getrandbits),
                                     {0}};
