"""Solves -∇²u = f in a cube, with u = 0 on its faces, on a curved mesh of spectral elements.

No matrix is stored. Conjugate gradients only needs its product with a vector, which is a few small
tensor contractions in each element.
"""

import timeit

import matplotlib.pyplot as plt
import numpy as np

import fmatic as fm


@fm.kernel(fastmath=True)
def stiffness(u, nodes, d, metric):
    """`nodes[e]` numbers element e's points, and `d` differentiates along one of its axes."""
    total = np.zeros_like(u)
    for e in range(len(nodes)):
        local, g = u[nodes[e]], metric[e]
        ur = np.einsum("il,ljk->ijk", d, local)
        us = np.einsum("jl,ilk->ijk", d, local)
        ut = np.einsum("kl,ijl->ijk", d, local)
        result = (
            np.einsum("li,ljk->ijk", d, g[0] * ur + g[1] * us + g[2] * ut)
            + np.einsum("lj,ilk->ijk", d, g[1] * ur + g[3] * us + g[4] * ut)
            + np.einsum("lk,ijl->ijk", d, g[2] * ur + g[4] * us + g[5] * ut)
        )
        np.add.at(total, nodes[e], result)
    return total


def along_axes(d, r, s, t):
    """Applies `d` along the first, second and third axis of each element, through BLAS."""
    n = len(d)
    products = d @ r.reshape(-1, n, n * n), d @ s, t.reshape(-1, n) @ d.T
    return [product.reshape(r.shape) for product in products]


def numpy_stiffness(u, nodes, d, metric):
    """The same for all elements at once."""
    local, g = u[nodes], metric.swapaxes(0, 1)
    ur, us, ut = along_axes(d, local, local, local)
    r, s, t = along_axes(
        d.T.copy(),
        g[0] * ur + g[1] * us + g[2] * ut,
        g[1] * ur + g[3] * us + g[4] * ut,
        g[2] * ur + g[4] * us + g[5] * ut,
    )
    return np.bincount(nodes.ravel(), (r + s + t).ravel())


def lobatto(degree):
    """The Gauss-Lobatto points of [-1, 1], their weights, and their differentiation matrix."""
    legendre = np.polynomial.Legendre.basis(degree)
    points = np.array([-1, *legendre.deriv().roots(), 1])
    values = legendre(points)
    d = values[:, None] / values / (points[:, None] - points + np.eye(degree + 1))
    return points, 2 / (degree * (degree + 1) * values**2), d - np.diag(d.sum(axis=1))


def discretise(elements, degree):
    """The points of the mesh, their share of the volume, and the arguments of `stiffness`."""
    points, weights, d = lobatto(degree)
    line = np.append((np.arange(elements)[:, None] + (points[:-1] + 1) / 2) / elements, 1)
    xyz = np.array(np.meshgrid(line, line, line, indexing="ij"))
    xyz += 0.05 * np.sin(2 * np.pi * xyz[:2]).prod(axis=0) * np.sin(np.pi * xyz[2])

    numbers = np.arange(xyz[0].size, dtype=np.int32).reshape(xyz[0].shape)
    blocks = np.lib.stride_tricks.sliding_window_view(numbers, (degree + 1,) * 3)
    nodes = blocks[::degree, ::degree, ::degree].reshape(-1, *blocks.shape[3:])

    jacobian = np.array([along_axes(d, x, x, x) for x in xyz.reshape(3, -1)[:, nodes]])
    jacobian = np.moveaxis(jacobian, (0, 1), (-2, -1))
    volume = np.linalg.det(jacobian) * np.einsum("i,j,k", weights, weights, weights)
    tensor = np.linalg.inv(jacobian.mT @ jacobian)
    pairs = zip(*np.triu_indices(3), strict=True)
    metric = np.stack([volume * tensor[..., a, b] for a, b in pairs], axis=1)
    mass = np.bincount(nodes.ravel(), volume.ravel()).reshape(numbers.shape)
    return xyz, mass, (nodes, d, np.ascontiguousarray(metric))


def solve(stiffness, mesh, load):
    """Conjugate gradients on the inner points. Gives u, and the residual at each step."""
    inner = np.pad(np.ones(np.subtract(load.shape, 2)), 1).ravel()
    residual = inner * load.ravel()
    u, direction, squares = np.zeros(load.size), residual.copy(), [residual @ residual]
    while squares[-1] > 1e-18 * squares[0]:
        product = stiffness(direction, *mesh)
        product *= inner
        step = squares[-1] / (direction @ product)
        u += step * direction
        residual -= step * product
        squares.append(residual @ residual)
        direction *= squares[-1] / squares[-2]
        direction += residual
    return u.reshape(load.shape), np.sqrt(squares / squares[0])


def plot(xyz, u, degree, residuals, path):
    figure, (field, history) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
    x, y, _, u = np.array([*xyz, u])[..., u.shape[2] // 2]
    figure.colorbar(field.pcolormesh(x, y, u, shading="gouraud", cmap="RdBu_r"), label="u")
    field.plot(x[::degree].T, y[::degree].T, "k", x[:, ::degree], y[:, ::degree], "k", lw=0.4)
    field.set(title="The middle layer, and its elements", xlabel="x", ylabel="y", aspect="equal")
    history.semilogy(residuals)
    history.set(title="Conjugate gradients", xlabel="step", ylabel="relative residual")
    figure.savefig(path)
    plt.close(figure)


def main(elements=8, degree=7, tolerance=1e-7, path="poisson.png"):
    xyz, mass, mesh = discretise(elements, degree)
    waves = np.pi * np.array([2, 2, 1])
    exact = np.sin(waves[:, None, None, None] * xyz).prod(axis=0)
    load = mass * (waves @ waves) * exact
    u, residuals = solve(stiffness, mesh, load)
    plot(xyz, u, degree, residuals, path)
    print(f"Solved for {u.size:,} points in {len(residuals) - 1} steps. The plot is {path}.")

    error = np.abs(u - exact).max()
    assert error < tolerance, error
    v = u.ravel()
    np.testing.assert_allclose(stiffness(v, *mesh), numpy_stiffness(v, *mesh), atol=1e-12)
    print(f"It is within {error:.1e} of the exact solution. NumPy gives the same product.")

    ours = timeit.timeit(lambda: solve(stiffness, mesh, load), number=1)
    numpys = timeit.timeit(lambda: solve(numpy_stiffness, mesh, load), number=1)
    print(f"The solve: fmatic {ours:.2f} s, NumPy {numpys:.2f} s, {numpys / ours:.1f}×")


if __name__ == "__main__":
    main()
