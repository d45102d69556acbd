/* Reads bodies from the input, integrates their orbits, and reports. */
#include <assert.h>
#include <complex.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { double x, y, z; } vec;
typedef struct { float u, v; } pair;
typedef struct { int count; double mean; } tally;
typedef struct { char name[13]; vec at, speed; double mass; } body;

double gravity = 0.5;
int steps_taken;
static body bodies[64];
static int count;
static double history[300][300];
const double weights[4] = {0.125, 0.375, 0.375, 0.125};
static const char *const phases[] = {"read", "run", "report"};
static double *latest = &history[1][2];

static void say(const char *format, ...) {
    va_list rest, again;
    va_start(rest, format);
    va_copy(again, rest);
    printf("[%d] ", vsnprintf(NULL, 0, format, again));
    vprintf(format, rest);
    va_end(again);
    va_end(rest);
}

double total(int n, ...) {
    va_list rest;
    double sum = 0;
    va_start(rest, n);
    while (n--) sum = sum * va_arg(rest, int) + va_arg(rest, double);
    sum += va_arg(rest, vec).y;
    va_end(rest);
    return sum;
}

vec scaled(vec a, double s, vec b) { return (vec){a.x * s + b.x, a.y * s + b.y, a.z * s + b.z}; }
pair turned(pair p) { return (pair){-p.v, p.u}; }
tally added(tally t, double x) { return (tally){t.count + 1, t.mean + (x - t.mean) / (t.count + 1)}; }
double complex spun(double complex z, float complex w) { return z * w / (z + 2) + cexp(z); }

static vec pull(int i) {
    vec sum = {0};
    for (int j = 0; j < count; j++) {
        vec d = scaled(bodies[i].at, -1, bodies[j].at);
        double r = sqrt(d.x * d.x + d.y * d.y + d.z * d.z + 0.01);
        sum = scaled(d, gravity * bodies[j].mass / (r * r * r), sum);
    }
    return sum;
}

static void euler(double h) {
    vec pulls[count];
    for (int i = 0; i < count; i++) pulls[i] = pull(i);
    for (int i = 0; i < count; i++) {
        bodies[i].speed = scaled(pulls[i], h, bodies[i].speed);
        bodies[i].at = scaled(bodies[i].speed, h, bodies[i].at);
    }
}

static void weighted(double h) {
    for (int k = 0; k < 4; k++) euler(h * weights[k]);
}

struct { const char *name; void (*step)(double); } methods[] = {{"euler", euler}, {"weighted", weighted}};

static int by_mass(const void *a, const void *b) {
    return (((const body *)a)->mass > ((const body *)b)->mass) * 2 - 1;
}

static const char *size_of(int mass) {
    switch (mass) {
    case 0: return "dust";
    case 1: return "moon";
    case 2: return "planet";
    case 3: return "giant";
    default: return "star";
    }
}

static void farewell(void) { printf("%d steps\n", steps_taken); }

int main(int argc, char **argv) {
    char line[200];
    atexit(farewell);
    say("%s\n", phases[argc - 1]);
    while (fgets(line, sizeof line, stdin)) {
        body *b = &bodies[count];
        if (sscanf(line, "%12s %lf %lf %lf %lf", b->name, &b->mass, &b->at.x, &b->at.y, &b->at.z) != 5) {
            fprintf(stderr, "bad line: %s", line);
            exit(2);
        }
        assert(b->mass > 0);
        b->speed = (vec){sin(b->at.y), cos(b->at.x), exp(-b->mass)};
        count++;
    }
    qsort(bodies, count, sizeof *bodies, by_mass);
    tally heights = {0};
    for (int step = 0; step < 200; step++, steps_taken++) {
        methods[step % 7 == 0].step(0.01);
        for (int i = 0; i < count; i++) history[step][i] = bodies[i].at.z;
        heights = added(heights, bodies[0].at.z);
    }
    for (int i = 0; i < count; i++) {
        body b = bodies[i];
        say("%s %s %.17g %.17g %.17g %g %g %g %g %g %g %d\n", b.name, size_of(b.mass), b.at.x, b.at.y,
            b.at.z, b.speed.x, b.speed.y, b.speed.z, b.mass, *latest, history[199][i], i);
    }
    pair p = turned((pair){bodies[0].at.x, 2});
    double complex z = spun(p.u + p.v * I, heights.mean);
    ldiv_t parts = ldiv(steps_taken, 7);
    printf("%d %a %a %a %a %ld %ld\n", heights.count, p.u, p.v, creal(z), cimag(z), parts.quot, parts.rem);
    printf("%.17g\n", total(9, 1, .1, 2, .2, 3, .3, 4, .4, 5, .5, 6, .6, 7, .7, 8, .8, 9, .9, bodies[1].at));
    errno = 0;
    double undefined = log(-bodies[0].mass);
    printf("%d %d\n", isnan(undefined) != 0, errno == EDOM);
    return 3;
}
