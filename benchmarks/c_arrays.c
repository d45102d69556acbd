/* Numerical kernels on two- and three-dimensional arrays. Each is built three times: with arrays of
 * FIXED size, with VARIABLE-length ones, and with those and RESTRICT. The loops always run to n. */
#if defined FIXED
#define N 120
#define ROW 38
#define WIDE 480
#else
#define N n
#define ROW n
#define WIDE (4 * n)
#endif
#if defined RESTRICT
#define R restrict
#else
#define R
#endif

void normal_product(int n, const double a[R N][N], const double x[R N], double t[R N],
                    double y[R N]) {
    for (int i = 0; i < n; i++) {
        t[i] = 0;
        for (int j = 0; j < n; j++)
            t[i] += a[i][j] * x[j];
        for (int j = 0; j < n; j++)
            y[j] += a[i][j] * t[i];
    }
}

void both_products(int n, const double a[R N][N], const double x[R N], double y[R N],
                   double z[R N]) {
    for (int i = 0; i < n; i++) {
        y[i] = 0;
        for (int j = 0; j < n; j++) {
            z[j] += x[i] * a[i][j];
            y[i] += a[i][j] * x[j];
        }
    }
}

void transposed_product(int n, const double a[R N][N], const double x[R N], double y[R N]) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            y[i] += a[j][i] * x[j];
}

void lower_gram(int n, const double a[R N][N], double c[R N][N]) {
    for (int i = 0; i < n; i++)
        for (int k = 0; k < n; k++)
            for (int j = 0; j <= i; j++)
                c[i][j] += a[i][k] * a[j][k];
}

void lower_solve(int n, const double m[R N][N], const double b[R N], double x[R N]) {
    for (int i = 0; i < n; i++) {
        x[i] = b[i];
        for (int j = 0; j < i; j++)
            x[i] -= m[i][j] * x[j];
        x[i] /= m[i][i] + n;
    }
}

void eliminate(int n, const double a[R N][N], double u[R N][N]) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            u[i][j] = a[i][j] + (i == j) * n;
    for (int k = 0; k < n; k++)
        for (int i = k + 1; i < n; i++) {
            u[i][k] /= u[k][k];
            for (int j = k + 1; j < n; j++)
                u[i][j] -= u[i][k] * u[k][j];
        }
}

void relax(int n, const double u[R N][N], double v[R N][N]) {
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < n - 1; j++)
            v[i][j] = 0.2 * (u[i][j] + u[i][j - 1] + u[i][j + 1] + u[i - 1][j] + u[i + 1][j]);
}

void relax_in_place(int n, double u[R N][N]) {
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < n - 1; j++)
            u[i][j] = 0.25 * (u[i][j - 1] + u[i][j + 1] + u[i - 1][j] + u[i + 1][j]);
}

void short_rows(int n, const float u[R ROW][ROW][ROW], float v[R ROW][ROW][ROW]) {
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < n - 1; j++)
            for (int k = 1; k < n - 1; k++)
                v[i][j][k] = u[i][j][k] + 0.125f * (u[i - 1][j][k] + u[i + 1][j][k] +
                                                    u[i][j - 1][k] + u[i][j + 1][k] +
                                                    u[i][j][k - 1] + u[i][j][k + 1]);
}

void down_columns(int n, const float x[R N][WIDE], float y[R N][WIDE]) {
    for (int j = 0; j < 4 * n; j++)
        for (int i = 1; i < n; i++)
            y[i][j] = 0.5f * y[i - 1][j] + x[i][j];
}

void curl(int n, const float h[R N][N], float ex[R N][N], float ey[R N][N]) {
    for (int i = 1; i < n; i++)
        for (int j = 0; j < n; j++)
            ey[i][j] -= 0.5f * (h[i][j] - h[i - 1][j]);
    for (int i = 0; i < n; i++)
        for (int j = 1; j < n; j++)
            ex[i][j] -= 0.5f * (h[i][j] - h[i][j - 1]);
}

void centre(int n, const double a[R N][N], double mean[R N], double b[R N][N]) {
    for (int j = 0; j < n; j++) {
        mean[j] = 0;
        for (int i = 0; i < n; i++)
            mean[j] += a[i][j];
        mean[j] /= n;
    }
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            b[i][j] = a[i][j] - mean[j];
}

void shortest_paths(int n, const float w[R N][N], float d[R N][N]) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            d[i][j] = w[i][j] + 1;
    for (int k = 0; k < n; k++)
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++)
                d[i][j] = d[i][j] < d[i][k] + d[k][j] ? d[i][j] : d[i][k] + d[k][j];
}

void transpose(int n, const double a[R N][N], double b[R N][N]) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            b[j][i] = a[i][j];
}
