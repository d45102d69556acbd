"""Sources for reports to explain."""

import inspect

import fmatic as fm


def line_of(kernel, words):
    lines, first = inspect.getsourcelines(kernel.py_func)
    return first + next(n for n, line in enumerate(lines) if words in line)


@fm.kernel
def dot(x, y):
    s = 0.0
    for i in range(x.shape[0]):
        s += x[i] * y[i]  # </div><img src="x"><script>document.title = "{{ 6 * 7 }}"</script>
    return s


@fm.kernel
def axpy(a, x, y):
    for i in range(x.shape[0]):
        y[i] += a * x[i]


@fm.kernel
def substitute(a, x):
    for i in range(x.shape[0]):
        for j in range(i):
            x[i] -= a[i, j] * x[j]
        x[i] /= a[i, i]


@fm.kernel
def horner(x, a, b):
    return (a * x + b) * x + a


@fm.kernel
def widen(x, scale, out):
    for i in range(x.shape[0]):
        out[i] = x[i] * scale


@fm.kernel
def collatz(n):
    steps = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@fm.kernel
def crowded(x, y, z):
    a, b, c, d, e = x + y, y + z, z + x, x - y, y - z
    first = a * b * c * d * e
    return (((((first + a) * b + c) * d + e) * x + y) * z) / first
