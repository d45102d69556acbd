"""The rows that are einsums, or chains of them in a kernel."""

import random
import re
from functools import partial
from math import prod

import numpy as np

import fmatic as fm
from benchmarks.loop_text import C_TYPES, Chain, parse_stage
from benchmarks.problem import Call, Problem, Row, random_array
from fmatic.frontends.einsum.path import contraction_steps
from fmatic.frontends.einsum.subscripts import parse
from fmatic.ir.signature import Element


def _arrays(element, terms, sizes, batch, footprint):
    """An array for each term, and the sizes with the length of the batch that fills `footprint`."""
    item = sum(prod(sizes.get(label, 1) for label in term) for term in terms if batch in term)
    sizes = {**sizes, batch: max(2, footprint // (item * Element[element].size))}
    return [random_array(element, *(sizes[label] for label in term)) for term in terms], sizes


def _chain_problem(chain, arrays, **sides):
    *inputs, out = arrays
    return Problem(
        inputs, out, chain.flops, numba=chain.numba_sources(), c=chain.c_sources(), **sides
    )


def _einsum_stages(text, sizes, batch):
    """The peers get the same order of contraction as fmatic."""
    terms = text.split("->")[0].split(",")
    subscripts = parse(text, list(map(len, terms)))
    steps = contraction_steps(subscripts, subscripts.inputs, sizes)
    tensors = [f"x{n}[{term}]" for n, term in enumerate(terms)]
    tensors += [f"t{n}[{''.join(s.output).replace(batch, '')}]" for n, s in enumerate(steps[:-1])]
    tensors += [f"out[{''.join(subscripts.output)}]"]
    return [
        parse_stage(f"{target} = {' * '.join(tensors[source] for source in step.sources)}")
        for target, step in zip(tensors[len(terms) :], steps, strict=True)
    ]


def _einsum_problem(element, text, sizes, by_matmul, xsmm, footprint):
    terms = re.split(",|->", text)
    batch = terms[-1][0]
    arrays, sizes = _arrays(element, terms, sizes, batch, footprint)
    *inputs, out = arrays
    names = [*(f"x{n}" for n in range(len(inputs))), "out"]
    stages = _einsum_stages(text, sizes, batch)
    chain = Chain(stages, dict(zip(names, terms, strict=True)), sizes, batch, out.dtype)
    path = np.einsum_path(text, *inputs, optimize=("optimal", 2**62))[0]
    numpy = [Call(np.einsum, (text, *inputs), {"out": out, "optimize": path})]
    # NumPy's single loop has no chance where pairs save most of the work.
    if prod(sizes.values()) < 4 * chain.flops:
        numpy.append(Call(np.einsum, (text, *inputs), {"out": out}))
    if by_matmul:
        numpy.append(Call(by_matmul, inputs, {"out": out}))

    def fmatic():
        fm.einsum.forget()
        return Call(fm.einsum, (text, *inputs), {"out": out})

    return _chain_problem(
        chain,
        arrays,
        fmatic=fmatic,
        formula=lambda xp, *operands: xp.einsum(text, *operands, optimize="optimal"),
        numpy=numpy,
        xsmm=_xsmm_sources(xsmm, chain),
    )


def _xsmm_sources(body, chain):
    """`PRODUCT(m, k, n, a, b, c)` multiplies matrices in C order; `N_x` is the extent of `x`."""
    if body is None or chain.dtype.kind == "c":
        return []
    type, letter = C_TYPES[chain.dtype.char], {"f": "s", "d": "d"}[chain.dtype.char]
    extents = "".join(f"#define N_{label} {size}\n" for label, size in chain.sizes.items())
    parameters = ", ".join(f"real *restrict {name}" for name in chain.arguments)
    return [
        f"""{extents}typedef {type} real;
#define PRODUCT(m, k, n, a, b, c) do {{ \\
    static libxsmm_{letter}mmfunction product; \\
    const real one = 1, zero = 0; \\
    const int prefetch = LIBXSMM_PREFETCH_NONE; \\
    if (!product) \\
        product = libxsmm_{letter}mmdispatch(n, m, k, 0, 0, 0, &one, &zero, 0, &prefetch); \\
    product(b, a, c); \\
}} while (0)
#define EACH(i, count) for (long i = 0; i < (count); i++)
#define TRANSPOSE(m, n, from, to) EACH(r, m) EACH(s, n) (to)[s * (m) + r] = (from)[r * (n) + s]
KERNEL({parameters}) {{{body}}}"""
    ]


def einsum_row(name, element, text, sizes, by_matmul=None, xsmm=None):
    """The output's first index is the batch, whose length follows from the footprint."""
    return Row(name, partial(_einsum_problem, element, text, sizes, by_matmul, xsmm))


def stack(element, rows, inner=None, columns=None):
    sizes = {"i": rows, "j": inner or rows, "k": columns or rows}
    xsmm = """EACH(n, N_n)
        PRODUCT(N_i, N_j, N_k, x0 + n * N_i * N_j, x1 + n * N_j * N_k, out + n * N_i * N_k);"""
    name = f"{element}-{'x'.join(map(str, sizes.values()))}"
    return einsum_row(name, element, "nij,njk->nik", sizes, np.matmul, xsmm)


def matrix_vector(element, size):
    def by_matmul(a, x, out):
        np.matmul(a, x[..., None], out=out[..., None])

    xsmm = "EACH(n, N_n) PRODUCT(N_i, N_j, 1, x0 + n * N_i * N_j, x1 + n * N_j, out + n * N_i);"
    sizes = dict.fromkeys("ij", size)
    return einsum_row(f"{element}-matvec-{size}", element, "nij,nj->ni", sizes, by_matmul, xsmm)


def sum_factorisation(element, points):
    def by_matmul(a, b, c, u, out):
        t = b @ (u.reshape(-1, points) @ c.T).reshape(-1, points, points)
        np.matmul(a, t.reshape(len(u), points, -1), out=out.reshape(len(u), points, -1))

    xsmm = """
        enum { P = N_a };
        real ct[P * P], s[P * P * P], t[P * P * P];
        TRANSPOSE(P, P, x2, ct);
        EACH(e, N_e) {
            PRODUCT(P * P, P, P, x3 + e * P * P * P, ct, s);
            EACH(i, P) PRODUCT(P, P, P, x1, s + i * P * P, t + i * P * P);
            PRODUCT(P, P, P * P, x0, t, out + e * P * P * P);
        }"""
    name, sizes = f"{element}-sumfact-{points}", dict.fromkeys("abcijk", points)
    return einsum_row(name, element, "ai,bj,ck,eijk->eabc", sizes, by_matmul, xsmm)


def tensor_product(element):
    sizes = {"u": 8, "v": 8, "w": 8, "i": 3, "j": 3, "k": 3}
    return einsum_row(f"{element}-tensor-product", element, "uvw,ijk,zuvij->zwk", sizes)


def weighted_gram(element):
    sizes = dict.fromkeys("jkl", 3)
    return einsum_row(f"{element}-weighted-gram", element, "i,i,ijk,ilk->ijl", sizes)


def _kernel_problem(function, signature, formula, stages, arguments, sizes, xsmm, footprint):
    arrays, sizes = _arrays("f32", list(arguments.values()), sizes, "n", footprint)
    *inputs, out = arrays
    chain = Chain(list(map(parse_stage, stages)), arguments, sizes, "n", out.dtype)

    def fmatic():
        return Call(fm.kernel(function, signature=signature, fastmath=True), inputs, {"out": out})

    return _chain_problem(
        chain, arrays, fmatic=fmatic, formula=formula, xsmm=_xsmm_sources(xsmm, chain)
    )


def predict(a, p, q):
    return a @ p @ a.T + q


def covariance():
    stages = ["t[ik] = a[nij] * p[njk]", "out[nil] = t[ik] * a[nlk] + q[il]"]
    arguments = {"a": "nij", "p": "njk", "q": "il", "out": "nil"}
    xsmm = """
        real at[36], t[36];
        EACH(n, N_n) {
            TRANSPOSE(6, 6, a + n * 36, at);
            PRODUCT(6, 6, 6, a + n * 36, p + n * 36, t);
            PRODUCT(6, 6, 6, t, at, out + n * 36);
            EACH(i, 36) out[n * 36 + i] += q[i];
        }"""
    problem = partial(
        _kernel_problem,
        predict,
        "(n,n),(n,n),(n,n)->(n,n)",
        lambda xp, a, p, q: a @ p @ xp.swapaxes(a, -1, -2) + q,
        stages,
        arguments,
        dict.fromkeys("ijkl", 6),
        xsmm,
    )
    return Row("f32-covariance", problem)


def infer(x, w1, b1, w2, b2, w3, b3):
    hidden = np.maximum(x @ w1 + b1, 0)
    hidden = np.maximum(hidden @ w2 + b2, 0)
    return hidden @ w3 + b3


def network():
    def formula(xp, x, w1, b1, w2, b2, w3, b3):
        return xp.maximum(xp.maximum(x @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3

    stages = [
        "g[j] = relu x[ni] * w1[ij] + b1[j]",
        "h[k] = relu g[j] * w2[jk] + b2[k]",
        "out[nl] = h[k] * w3[kl] + b3[l]",
    ]
    names = ["x", "w1", "b1", "w2", "b2", "w3", "b3", "out"]
    arguments = dict(zip(names, ["ni", "ij", "j", "jk", "k", "kl", "l", "nl"], strict=True))
    xsmm = """
        enum { B = 32 };
        real g[B * 32], h[B * 32];
        for (long first = 0; first < N_n; first += B) {
            long n = first + B > N_n ? N_n - B : first;
            PRODUCT(B, 16, 32, x + n * 16, w1, g);
            EACH(r, B) EACH(j, 32) g[r * 32 + j] = MAX(g[r * 32 + j] + b1[j], 0);
            PRODUCT(B, 32, 32, g, w2, h);
            EACH(r, B) EACH(k, 32) h[r * 32 + k] = MAX(h[r * 32 + k] + b2[k], 0);
            PRODUCT(B, 32, 4, h, w3, out + n * 4);
            EACH(r, B) EACH(l, 4) out[(n + r) * 4 + l] += b3[l];
        }"""
    signature = "(i),(i,j),(j),(j,k),(k),(k,l),(l)->(l)"
    sizes = {"i": 16, "j": 32, "k": 32, "l": 4}
    problem = partial(_kernel_problem, infer, signature, formula, stages, arguments, sizes, xsmm)
    return Row("f32-network", problem)


# Each with NumPy's `matmul` for it. The plain stack is the likeliest.
_FORMS = {
    "nij,nkj->nik": lambda a, b, out: np.matmul(a, b.mT, out=out),
    "nji,njk->nik": lambda a, b, out: np.matmul(a.mT, b, out=out),
    "ij,njk->nik": np.matmul,
    "nij,jk->nik": lambda a, b, out: np.matmul(
        a.reshape(-1, len(b)), b, out=out.reshape(-1, b.shape[1])
    ),
    "nij,nj->ni": lambda a, x, out: np.matmul(a, x[..., None], out=out[..., None]),
}


def drawn_rows(seed, count):
    """Small products of random forms, types and extents."""
    source, rows = random.Random(seed), {}
    while len(rows) < count:
        text = source.choice([None] * 4 + [*_FORMS])
        element = source.choice(["f32", "f64"] * 4 + ["c64", "c128"])
        most = 8 if element.startswith("c") else source.choice([8, 8, 14, 14, 32])
        sizes = {label: source.randint(2, most) for label in "ijk" if label in (text or label)}
        if text is None:
            row = stack(element, *sizes.values())
        else:
            name = f"{element}:{text}:{','.join(f'{x}={n}' for x, n in sizes.items())}"
            row = einsum_row(name, element, text, sizes, _FORMS[text])
        rows[row.name] = row
    return [*rows.values()]


def spelt_row(name):
    """The row for a name such as `f32-5x7x9` or `f64:nij,nkj->nik:i=4,j=5,k=6`, or None."""
    if found := re.fullmatch(r"(f32|f64|c64|c128)-(\d+)x(\d+)x(\d+)", name):
        return stack(found[1], *map(int, found.groups()[1:]))
    if found := re.fullmatch(r"(f32|f64|c64|c128):([a-z,]+->[a-z]+):(.*)", name):
        sizes = {label: int(size) for label, size in re.findall(r"(\w)=(\d+)", found[3])}
        return einsum_row(name, found[1], found[2], sizes)
    return None
