"""Normals of a scanned surface, from the covariance of each point's nearest neighbours.

A range scan of a sphere gives a grid of noisy points. The normal at a point is the direction in
which the patch around it varies least: an eigenvector of a 3×3 matrix, for every point of the scan.
"""

import time

import matplotlib.pyplot as plt
import numpy as np

import fmatic as fm

PATCH, NOISE = 5, 1e-4


def scan(side):
    """Points on the unit sphere, where a point is its own normal."""
    x, y = np.meshgrid(*[np.linspace(-0.6, 0.6, side)] * 2)
    points = np.stack([x, y, np.sqrt(1 - x**2 - y**2)], axis=-1)
    return points + np.random.default_rng(0).normal(0, NOISE, points.shape)


def patches_of(points):
    """The neighbours of each point that is not at the edge, as (points, neighbours, 3)."""
    windows = np.lib.stride_tricks.sliding_window_view(points, (PATCH, PATCH), axis=(0, 1))
    return np.ascontiguousarray(windows.reshape(-1, 3, PATCH * PATCH).mT)


def normals_of(patches, linalg):
    """With `numpy.linalg` or with `fmatic.linalg`."""
    centred = patches - patches.mean(axis=1, keepdims=True)
    normals = linalg.eigh(centred.mT @ centred).eigenvectors[..., 0]
    return normals * np.sign(normals[:, 2:])  # towards the scanner


@fm.kernel(signature="(k,3)->(3)")
def normal_of(patch):
    """The same for one patch, so that no covariance or spare vector reaches memory."""
    centred = patch - patch.mean(axis=0)
    normal = np.linalg.eigh(centred.T @ centred).eigenvectors[:, 0]
    return normal * np.sign(normal[2])


def plot(normals, side, path):
    figure, axes = plt.subplots(layout="constrained")
    axes.imshow((normals.reshape(side - PATCH + 1, -1, 3) + 1) / 2, origin="lower")
    axes.set(title="Each normal's x, y and z, as red, green and blue", xticks=[], yticks=[])
    figure.savefig(path)
    plt.close(figure)


def main(side=400, path="normals.png"):
    patches = patches_of(scan(side))
    truth = patches[:, PATCH * PATCH // 2]
    ways = {
        "numpy.linalg": lambda: normals_of(patches, np.linalg),
        "fmatic.linalg": lambda: normals_of(patches, fm.linalg),
        "one kernel": lambda: normal_of(patches),
    }
    print(f"{len(patches):,} normals")
    for name, way in ways.items():
        way()  # which may compile
        start = time.perf_counter()
        normals = way()
        seconds = time.perf_counter() - start
        degrees = np.degrees(np.linalg.norm(np.cross(normals, truth), axis=1)).mean()
        print(f"{name:<14} {seconds * 1e3:6.1f} ms, mean error {degrees:.2f}°")
        assert degrees < 0.5
    plot(normals, side, path)
    print(f"The plot is {path}.")


if __name__ == "__main__":
    main()
