"""Trains a 2-32-32-3 network in bfloat16 to tell three spirals apart, then labels a whole image.

Weights and activations are bfloat16. Sums, gradients and the optimiser's copy are float32.
"""

import timeit
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
from ml_dtypes import bfloat16

import fmatic as fm

WIDTHS = 2, 32, 32, 3
BATCH = 64


def layers(x, weights):
    """The two hidden layers, and the score of each class."""
    w1, b1, w2, b2, w3, b3 = weights
    h1 = np.maximum(x @ w1 + b1, 0)
    h2 = np.maximum(h1 @ w2 + b2, 0)
    return h1, h2, h2 @ w3 + b3


@fm.kernel(fastmath=True)
def gradients(x, wanted, weights):
    """The cross entropy of one batch, and its gradient for each of the weights."""
    h1, h2, scores = layers(x, weights)
    odds = np.exp((scores - scores.max(axis=1, keepdims=True)).astype(np.float32))
    chances = odds / odds.sum(axis=1, keepdims=True)
    d3 = (chances - wanted) / len(x)
    d2 = (d3 @ weights[4].T) * (h2 > 0)
    d1 = (d2 @ weights[2].T) * (h1 > 0)
    loss = -np.log((chances * wanted).sum(axis=1)).mean()
    return loss, (x.T @ d1, d1.sum(axis=0), h1.T @ d2, d2.sum(axis=0), h2.T @ d3, d3.sum(axis=0))


@fm.kernel(signature="(n)->()", fastmath=True)
def classify(point, weights):
    return np.argmax(layers(point, weights)[2])


def numpy_classify(points, weights):
    """NumPy's BLAS has no bfloat16, so it is given float32, in blocks that stay in the cache."""
    blocks = np.array_split(points, len(points) // 1024 + 1)
    return np.concatenate([layers(block, weights)[2].argmax(axis=1) for block in blocks])


def spirals(count, rng):
    labels, radius = rng.integers(3, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * (labels / 3 + 0.7 * radius) + rng.normal(0, 0.25, count)
    return (radius * [np.cos(angle), np.sin(angle)]).T.astype(bfloat16, order="C"), labels


def train(steps, rng):
    """Descends with momentum. Gives the weights, and the loss at each step."""
    master = []
    for inputs, outputs in pairwise(WIDTHS):
        master += [rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs)), np.zeros(outputs)]
    master = [w.astype(np.float32) for w in master]
    velocities, losses = [np.zeros_like(w) for w in master], []
    for rate in np.linspace(0.1, 0, steps):
        x, labels = spirals(BATCH, rng)
        wanted = np.eye(3, dtype=np.float32)[labels]
        loss, slopes = gradients(x, wanted, [w.astype(bfloat16) for w in master])
        for w, velocity, slope in zip(master, velocities, slopes, strict=True):
            velocity[...] = 0.9 * velocity - rate * slope
            w += velocity
        losses.append(loss)
    return [w.astype(bfloat16) for w in master], losses


def plot(image, points, labels, losses, path):
    figure, (plane, history) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
    plane.imshow(image, "brg", alpha=0.25, origin="lower", extent=(-1, 1, -1, 1))
    plane.scatter(*points.T.astype(float), s=4, c=labels, cmap="brg")
    plane.set(title="The network's classes, and unseen points", xlabel="x", ylabel="y")
    history.semilogy(losses, lw=0.5)
    history.set(title="Training", xlabel="step", ylabel="cross entropy")
    figure.savefig(path)
    plt.close(figure)


def main(steps=1000, side=512, path="network.png"):
    rng = np.random.default_rng(0)
    weights, losses = train(steps, rng)
    line = np.linspace(-1, 1, side)
    pixels = np.stack(np.meshgrid(line, line), axis=2).reshape(-1, 2).astype(bfloat16)
    image = classify(pixels, weights)
    points, labels = spirals(1000, rng)
    plot(image.reshape(side, side), points, labels, losses, path)
    print(f"Trained for {steps} steps, and labelled {len(pixels):,} pixels. The plot is {path}.")

    wide = pixels.astype(np.float32), [w.astype(np.float32) for w in weights]
    right = np.mean(classify(points, weights) == labels)
    same = np.mean(image == numpy_classify(*wide))
    assert right > 0.97 and same > 0.99, (right, same)
    print(
        f"{right:.1%} of unseen points are right. NumPy in float32 agrees on {same:.1%} of pixels."
    )

    ours = min(timeit.repeat(lambda: classify(pixels, weights), number=1))
    numpys = min(timeit.repeat(lambda: numpy_classify(*wide), number=1))
    print(
        f"The image: fmatic {ours * 1e3:.1f} ms, NumPy {numpys * 1e3:.1f} ms, {numpys / ours:.1f}×"
    )


if __name__ == "__main__":
    main()
