/* A whole program whose kernels work on globals. It prints each one's best time, and a checksum. */
#include <stdio.h>
#include <time.h>

#define N 120
#define KERNEL __attribute__((noinline)) void

double a[N][N], b[N][N], c[N][N];
float x[4000], y[4000], z[4000];
int n = N;
long calls;

KERNEL product(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            c[i][j] = 0;
            for (int k = 0; k < N; k++) c[i][j] += a[i][k] * b[k][j];
        }
}

KERNEL triad(void) {
    for (int i = 0; i < 4000; i++) y[i] = z[i] + 2 * x[i];
}

KERNEL jacobi(void) {
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < n - 1; j++)
            b[i][j] = 0.2 * (a[i][j] + a[i - 1][j] + a[i + 1][j] + a[i][j - 1] + a[i][j + 1]);
}

__attribute__((noinline)) long fibonacci(int k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }

KERNEL recursion(void) { calls = fibonacci(n / 6); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

struct { const char *name; void (*volatile run)(void); int times; } kernels[] = {
    {"jacobi", jacobi, 50}, {"product", product, 3}, {"triad", triad, 500}, {"recursion", recursion, 10},
};

int main(void) {
    for (int i = 0; i < 4000; i++) a[i / N][i % N] = x[i] = i % 7, z[i] = i % 5;
    for (int k = 0; k < 4; k++) {
        double best = 1;
        for (int round = 0; round < 30; round++) {
            double start = now();
            for (int left = kernels[k].times; left; left--) kernels[k].run();
            double taken = (now() - start) / kernels[k].times;
            if (taken < best) best = taken;
        }
        printf("%s %g %a\n", kernels[k].name, best, b[3][5] + c[7][9] + y[11] + calls);
    }
}
