/* Each exported function takes (n, integers, reals), with 64 of each. */
#include <complex.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define TEST(name) long name(int n, int32_t *k, double *x)
#define APART static __attribute__((noinline))

typedef struct { double x, y, z; char tag; } large;
typedef struct { float a, b; int c; } small;
typedef struct __attribute__((packed)) { char a; double b; unsigned c : 3, d : 17; } packed;
typedef double four __attribute__((vector_size(32), aligned(8)));
typedef float wide __attribute__((vector_size(256), aligned(4)));

APART large moved(large p, double by) { p.x += by; p.tag++; return p; }
APART small swapped(small s) { return (small){s.b, s.a, -s.c}; }
APART signed char narrowed(short a, unsigned char b, bool c) { return c ? a + b : a - b; }
APART double *middle(double *x, int n) { return x + n / 2; }
APART long gcd(long a, long b) { return b ? gcd(b, a % b) : a; }
APART long fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

TEST(structs) {
    large p = {x[0], x[1], x[2], 'a'}, q = moved(moved(p, x[3]), n);
    small s = swapped((small){x[4], x[5], k[0]});
    x[0] = p.x + q.x * q.z, x[1] = s.a - 2 * s.b;
    return q.tag + p.tag + s.c;
}

TEST(fields) {
    packed *p = (packed *)k;
    for (int i = 0; i < n / 4; i++)
        p[i].b = x[i], p[i].c += 5, p[i].d ^= p[i].a;
    return p->d;
}

TEST(calls) {
    *middle(x, n) = narrowed(k[0], k[1], k[2] > 0);
    return gcd(k[3], k[4]) + fibonacci(n % 12);
}

static const struct { short a; float b[2]; char name[4]; } ROWS[] = {
    {1, {0.1f, -INFINITY}, "a\"\\"}, {-2}, {3, {1e-40f, 7}, "xyz"}};

static const double LOW[] = {1, 2, 3}, HIGH[] = {4, 5, 6};
static const double *const BOTH[] = {LOW, HIGH + 1};

TEST(tables) {
    x[1] = BOTH[n & 1][k[2] & 1];
    x[0] = ROWS[n % 3].b[k[0] & 1] + ROWS[2].b[1];
    switch (k[1] & 7) { case 0: return 11; case 1: return 5; case 2: return 90; case 4: return -3; }
    return ROWS[n % 3].a + ROWS[0].name[n % 4];
}

TEST(cases) {
    long total = 0;
    for (int i = 0; i < n; i++)
        switch (k[i] % 6) {
        case 0: total += 3;
        case 1: case -1: x[i] = -x[i]; break;
        case 2: continue;
        case 5: if (total > 20) return i;
        default: total ^= i;
        }
    return total;
}

TEST(search) {
    int i, j = -1;
    for (i = 0; i < n; i++)
        for (j = 0; j < i; j++)
            if (x[i] + x[j] > 1.2) goto found;
    return -1;
found:
    return 100 * i + j;
}

TEST(scratch) {
    long total = 0;
    for (int round = 1; round < 3; round++) {
        double t[n + round];
        memset(t, 0, sizeof t);
        memcpy(t, x, n * sizeof *x);
        memmove(x + 1, x, n / 2 * sizeof *x);
        total += t[n] + 100 * t[n / 2];
    }
    return total;
}

TEST(heap) {
    int32_t *t = calloc(n + 1, sizeof *t);
    for (int i = 0; i < n; i++) t[abs(k[i]) % n]++;
    memcpy(k, t, n * sizeof *t);
    free(t);
    return 0;
}

TEST(large_frame) {
    volatile double t[40000];
    for (int i = 0; i < 40000; i++) t[i] = x[i % 64] * i;
    x[0] = t[abs(k[0]) % 40000];
    return 0;
}

TEST(vectors) {
    four *v = (four *)x;
    v[0] = __builtin_shufflevector(v[1], v[2], 7, 0, 5, 2) * v[3] + v[4][n & 3];
    wide w = __builtin_convertvector(*(int __attribute__((vector_size(256), aligned(4))) *)k, wide);
    *(wide *)k = w * w + 1;
    return 0;
}

TEST(library) {
    for (int i = 0; i < n; i++)
        x[i] = fmax(sqrt(fabs(x[i])), fmin(round(9 * x[i]), 2)) + fma(x[i], x[i], floorf(x[i]));
    return lround(x[0] * 10) + lrint(x[1] * 10) + labs(k[0]) + isnan(x[2]) + !!signbit(x[3]);
}

TEST(pointers) {
    double *p = x, *q = x + n;
    while (p < q) { double t = *p; *p++ = *--q; *q = t; }
    double *rows[2] = {x, x + 8};
    rows[k[0] & 1][1] = creal(conj(x[0] + I * x[1]) + x[2]);
    return p - x;
}

TEST(complex_numbers) {
    static const double parts[] = {0, -2, INFINITY, NAN};
    double complex *z = (double complex *)x;
    float complex w = z[3];
    z[0] = z[1] * z[2] + w * w, z[1] = z[4] / z[5];
    for (int i = 0; i < 256; i++) {
        double complex p = __builtin_complex(parts[i & 3], parts[i >> 2 & 3]);
        double complex q = __builtin_complex(parts[i >> 4 & 3], parts[i >> 6]);
        double complex both[] = {p * q, p / q};
        for (int j = 0; j < 4; j++)
            k[i / 4] = k[i / 4] % 9973 * 5 + fpclassify(((double *)both)[j]);
    }
    return 0;
}

TEST(integers) {
    uint64_t h = 1469598103934665603u;
    int sum = 0;
    for (int i = 0; i < n; i++) sum += i * i;
    for (uint8_t i = 250; i != (uint8_t)n; i++)
        h = (h << 5 | h >> 59) * 1099511628211u + k[i & 63] / 7 + (uint16_t)k[i & 31] % 10;
    return h + sum;
}

TEST(wide_integers) {
    long series = 0;
    for (long i = 0; i < n * 1000003L; i += n) series += i * i;
    unsigned __int128 u = (unsigned __int128)k[0] << 70 | 12345;
    __int128 s = -((__int128)3 << 100);
    for (int i = 0; i < n; i++) {
        u = u * (uint64_t)k[i] + (u >> (k[i] & 127)) - ((u ^ s) << (k[i + 1] & 127));
        s = (s >> (i * 5 & 127)) ^ u;
        k[i] = (s < 0) + 2 * (u > (unsigned __int128)s) + 4 * (u == (unsigned __int128)s);
    }
    memcpy(x, &u, 16), memcpy(x + 2, &s, 16);
    return series;
}

TEST(other_maths) {
    for (int i = 0; i < n; i++) {
        double whole, part = modf(x[i] * 9, &whole);
        x[i] = ldexp(part, k[i] % 9) + frexpf(whole, k + i) + fdim(part, 0.25) + erfc(part);
    }
    return cabs(__builtin_complex(3.0 * n, 4.0 * n)) + 0.5;
}

TEST(cleared_rows) {
    float *f = (float *)k;
    for (int i = 0; i < 3; i++) {
        for (int j = 0; j < n / 3; j++) x[i * 20 + j] = 0;
        for (int j = 0; j < n / 4; j++) x[i * 20 + j] += x[63 - j % 4];
    }
    memcpy(f + 32, f, n / 2 * sizeof *f);
    memset(f + 1, 0, 17 * sizeof *f);
    return 0;
}
