/* Kernels as people write them: some with restrict and some without, with sizes that are
 * constants or arguments, and with indices of several types. c_programs.py has their arguments. */
#include <math.h>
#include <stddef.h>

/* Dense linear algebra */

void axpy(int n, float a, const float *x, float *y) {
    for (int i = 0; i < n; i++)
        y[i] += a * x[i];
}

void gemv(int m, int n, const double *restrict a, const double *restrict x, double *restrict y) {
    for (int i = 0; i < m; i++) {
        double s = 0;
        for (int j = 0; j < n; j++)
            s += a[i * n + j] * x[j];
        y[i] = s;
    }
}

void gemv_transposed(size_t m, size_t n, const float *restrict a, const float *restrict x,
                     float *restrict y) {
    for (size_t i = 0; i < m; i++)
        for (size_t j = 0; j < n; j++)
            y[j] += a[i * n + j] * x[i];
}

void rank_one(int m, int n, const double *x, const double *y, double *a) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++)
            a[i * n + j] += x[i] * y[j];
}

void gemm(int m, int n, int k, const double *restrict a, const double *restrict b,
          double *restrict c) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
            double s = 0;
            for (int p = 0; p < k; p++)
                s += a[i * k + p] * b[p * n + j];
            c[i * n + j] = s;
        }
}

void gemm_rows(int n, const float a[restrict n][n], const float b[restrict n][n],
               float c[restrict n][n]) {
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++)
            c[i][j] = 0;
        for (int p = 0; p < n; p++)
            for (int j = 0; j < n; j++)
                c[i][j] += a[i][p] * b[p][j];
    }
}

void gemm_in_place(long n, const double *a, const double *b, double *c) {
    for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++)
            for (long p = 0; p < n; p++)
                c[i * n + j] += a[i * n + p] * b[p * n + j];
}

void gemm_24(const float a[restrict 24][24], const float b[restrict 24][24],
             float c[restrict 24][24]) {
    for (int i = 0; i < 24; i++)
        for (int j = 0; j < 24; j++)
            for (int p = 0; p < 24; p++)
                c[i][j] += a[i][p] * b[p][j];
}

void products_5(int n, const double (*restrict a)[5][5], const double (*restrict b)[5][5],
                double (*restrict c)[5][5]) {
    for (int e = 0; e < n; e++)
        for (int i = 0; i < 5; i++)
            for (int j = 0; j < 5; j++) {
                double s = 0;
                for (int p = 0; p < 5; p++)
                    s += a[e][i][p] * b[e][p][j];
                c[e][i][j] = s;
            }
}

void gram(int n, int k, const float *restrict a, float *restrict c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            float s = 0;
            for (int p = 0; p < k; p++)
                s += a[i * k + p] * a[j * k + p];
            c[i * n + j] = s;
        }
}

void forward_substitution(int n, const double *restrict l, const double *restrict b,
                          double *restrict x) {
    for (int i = 0; i < n; i++) {
        double s = b[i];
        for (int j = 0; j < i; j++)
            s -= l[i * n + j] * x[j];
        x[i] = s / (l[i * n + i] + n);
    }
}

/* Stencils */

void smooth(size_t n, const double *x, double *y) {
    for (size_t i = 1; i + 1 < n; i++)
        y[i] = 0.25 * x[i - 1] + 0.5 * x[i] + 0.25 * x[i + 1];
}

void jacobi(int m, int n, const float *restrict u, float *restrict v) {
    for (int i = 1; i < m - 1; i++)
        for (int j = 1; j < n - 1; j++)
            v[i * n + j] = 0.25f * (u[(i - 1) * n + j] + u[(i + 1) * n + j] + u[i * n + j - 1] +
                                    u[i * n + j + 1]);
}

void heat(const double u[restrict 24][24][24], double v[restrict 24][24][24], double r) {
    for (int i = 1; i < 23; i++)
        for (int j = 1; j < 23; j++)
            for (int k = 1; k < 23; k++)
                v[i][j][k] = (1 - 6 * r) * u[i][j][k] +
                             r * (u[i - 1][j][k] + u[i + 1][j][k] + u[i][j - 1][k] +
                                  u[i][j + 1][k] + u[i][j][k - 1] + u[i][j][k + 1]);
}

/* Filters */

void fir(int n, int taps, const float *restrict x, const float *restrict h, float *restrict y) {
    for (int i = 0; i < n; i++) {
        float s = 0;
        for (int k = 0; k < taps; k++)
            s += h[k] * x[i + k];
        y[i] = s;
    }
}

void convolve_3x3(int m, int n, const float *restrict x, const float *restrict w,
                  float *restrict y) {
    for (int i = 0; i < m - 2; i++)
        for (int j = 0; j < n - 2; j++) {
            float s = 0;
            for (int p = 0; p < 3; p++)
                for (int q = 0; q < 3; q++)
                    s += w[3 * p + q] * x[(i + p) * n + j + q];
            y[i * (n - 2) + j] = s;
        }
}

void biquad(int n, const double *c, const double *restrict x, double *restrict y) {
    double z1 = 0, z2 = 0;
    for (int i = 0; i < n; i++) {
        double out = c[0] * x[i] + z1;
        z1 = c[1] * x[i] - 0.25 * c[3] * out + z2;
        z2 = c[2] * x[i] - 0.25 * c[4] * out;
        y[i] = out;
    }
}

static const float SERIES[] = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1};

static float horner(float x) {
    float s = SERIES[0];
    for (int k = 1; k < 8; k++)
        s = s * x + SERIES[k];
    return s;
}

void polynomial(const float *x, const float *end, float *y) {
    while (x != end)
        *y++ = horner(*x++);
}

typedef struct {
    float re, im;
} pair;

void complex_product(unsigned n, const pair *restrict a, const pair *restrict b, pair *restrict c) {
    for (unsigned i = 0; i < n; i++) {
        c[i].re = a[i].re * b[i].re - a[i].im * b[i].im;
        c[i].im = a[i].re * b[i].im + a[i].im * b[i].re;
    }
}

void leaky(int n, float slope, const float *restrict x, float *restrict y) {
    for (int i = 0; i < n; i++) {
        if (x[i] > 0)
            y[i] = x[i];
        else
            y[i] = slope * x[i];
    }
}

/* Reductions */

double dot(size_t n, const double *x, const double *y) {
    double s = 0;
    for (size_t i = 0; i < n; i++)
        s += x[i] * y[i];
    return s;
}

float norm(int n, const float *x) {
    float s = 0;
    for (int i = 0; i < n; i++)
        s = fmaf(x[i], x[i], s);
    return sqrtf(s);
}

double variance(int n, const double *x) {
    double mean = 0, s = 0;
    for (int i = 0; i < n; i++)
        mean += x[i];
    mean /= n;
    for (int i = 0; i < n; i++)
        s += (x[i] - mean) * (x[i] - mean);
    return s / n;
}

float largest_magnitude(int n, const float *x) {
    float largest = 0;
    for (int i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    return largest;
}

void column_sums(int m, int n, const double *restrict a, double *restrict sums) {
    for (int j = 0; j < n; j++) {
        sums[j] = 0;
        for (int i = 0; i < m; i++)
            sums[j] += a[i * n + j];
    }
}

void distances(int m, int n, const float (*restrict p)[3], const float (*restrict q)[3],
               float *restrict d) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
            float s = 0;
            for (int k = 0; k < 3; k++)
                s += (p[i][k] - q[j][k]) * (p[i][k] - q[j][k]);
            d[i * n + j] = s;
        }
}

/* Loops whose iterations are tied together, or seem to be */

void solve_in_place(int n, const double *m, const double *b, double *x) {
    for (int i = 0; i < n; i++) {
        x[i] = b[i];
        for (int j = 0; j < i; j++)
            x[i] -= m[i * n + j] * x[j];
        x[i] /= n;
    }
}

void read_ahead(int n, float *restrict a, const float *restrict b) {
    for (int i = 0; i < n - 1; i++)
        a[i] = a[i + 1] + b[i];
}

void hand_on(int n, float *restrict a, const float *restrict b) {
    float p = 0;
    for (int i = 0; i < n; i++) {
        a[i] = b[i] + p;
        p = b[i];
    }
}

void add_strided(int n, int inc, float *restrict a, const float *restrict b) {
    for (int i = 0; i < n; i++)
        a[i * inc] += b[i];
}

void differences(unsigned n, const float *x, float *y) {
    for (unsigned j = 1; j < n; j++)
        y[j] = x[j] - x[j - 1];
}

void largest_at(int n, const double *x, double *out) {
    int at = 0;
    for (int i = 1; i < n; i++)
        if (x[i] > x[at])
            at = i;
    *out = at;
}
