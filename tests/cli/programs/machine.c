/* A calculator with the less usual parts of C: jumps of every kind, linkage, and wide types. */
#include <ctype.h>
#include <fenv.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef float four __attribute__((vector_size(16)));
typedef struct { unsigned char r, g, b; } colour;
typedef struct { float a, b, c; } triple;
struct node { struct node *next; long value; };

static jmp_buf recovery;
#ifdef _WIN32
static int depth = 5;
#else
static _Thread_local int depth = 5;
extern char **environ;
#endif
static struct node last = {NULL, 30}, first = {&last, 12};
static double stack[32], *top = stack;
int tentative[3] __attribute__((common));
struct { unsigned low : 3, high : 11; signed char tag; } bits = {5, 1000, -3};
extern int absent(void) __attribute__((weak));

__attribute__((weak)) int fallback(int x) { return x + depth++; }
int another(int) __attribute__((alias("fallback")));
__attribute__((constructor)) static void before(void) { tentative[1] = 7; }
__attribute__((destructor)) static void after(void) { printf("depth %d\n", depth); }

__attribute__((noinline)) four mixed(four a, four b) { return a * b + a; }
__attribute__((noinline)) colour darker(colour c, bool much) { return (colour){c.r / 2, c.g >> much, c.b}; }
__attribute__((noinline)) unsigned char low(unsigned short x, signed char y) { return x + y; }
__attribute__((noinline)) triple crowded(triple a, triple b, triple c, triple d, triple e, float f) {
    return (triple){a.a + b.b * c.c, d.a - e.b, e.c * f};
}
__attribute__((noinline)) __int128 wide(int a, int b, int c, int d, int e, __int128 x, __int128 y) {
    return x / y + x % (a + b + c + d + e);
}

static double pop(void) {
    if (top == stack) longjmp(recovery, 1);
    return *--top;
}

static double evaluate(char *text) {
    static void *const actions[] = {&&add, &&multiply, &&root};
    char *word = strtok(text, " \n");
    for (; word; word = strtok(NULL, " \n")) {
        const char *found = strchr("+*r", *word);
        if (isdigit(*word)) {
            *top++ = strtod(word, NULL);
            continue;
        }
        if (!found) longjmp(recovery, 2);
        double x = pop();
        goto *actions[(*found == '*') + 2 * (*found == 'r')];
    add: x += pop(); goto done;
    multiply: x *= pop(); goto done;
    root: x = __builtin_sqrt(x);
    done: *top++ = x;
    }
    return pop();
}

void duff(short *to, const short *from, int n) {
    int rounds = (n + 3) / 4;
    switch (n % 4) {
    case 0: do { *to++ = *from++;
    case 3: *to++ = *from++ + 1;
    case 2: *to++ = *from++ + 2;
    case 1: *to++ = *from++ + 3;
            } while (--rounds > 0);
    }
}

long listed(int n) {
    struct node *head = &first;
    for (int i = 0; i < n; i++) {
        struct node *fresh = __builtin_alloca(sizeof *fresh + i);
        *fresh = (struct node){head, i * i};
        head = fresh;
    }
    long sum = 0;
    for (; head; head = head->next) sum = 3 * sum + head->value;
    for (int size = 1;; size++) {
        long scratch[size];
        for (int i = 0; i < size; i++) scratch[i] = sum + i;
        if (size > n) return scratch[sum % size];
    }
}

static double rounded(int mode, double a, double b) {
#pragma STDC FENV_ACCESS ON
    fesetround(mode);
    double quotient = a / b + 1.0 / 3.0;
    fesetround(FE_TONEAREST);
    return quotient;
}

int main(void) {
    char line[100];
    volatile int lines = 0;
    long kept = strlen(environ[0]) ? 41 : 0;
    int why = setjmp(recovery);
    if (why) printf("error %d in line %d, %ld\n", why, lines, kept);
    while (top = stack, fgets(line, sizeof line, stdin)) {
        lines++;
        printf("%.17g\n", evaluate(line));
    }
    short from[11] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, to[11];
    for (int n = 8; n < 12; n++) duff(to, from, n), printf("%d %d ", to[0], to[n - 1]);
    bits.high += lines;
    printf("%ld %d %d %d %d\n", listed(lines), bits.low, bits.high, bits.tag, tentative[1]);
    int one = fallback(1);
    printf("%d %d %d\n", one, another(2), absent ? absent() : -1);
    four f = mixed((four){1, 2, 3, lines}, (four){.5, .25, 8, 9});
    colour c = darker((colour){200, 250, lines}, true);
    triple t = {lines, 2, 3};
    t = crowded(t, t, t, t, (triple){4, 5, 6}, 0.5f);
    printf("%g %g %d %d %d %d %g %g %g\n", f[1], f[3], c.r, c.g, c.b, low(65000, -lines), t.a, t.b, t.c);
    __int128 big = wide(1, 2, 3, 4, lines, (__int128)-lines << 100, 12345);
    printf("%lx %lx %g\n", (long)(big >> 64), (long)big, (double)big);
    printf("%a %a\n", rounded(FE_UPWARD, lines, 7), rounded(FE_DOWNWARD, lines, 7));
}
