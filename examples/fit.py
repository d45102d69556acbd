"""Fits the equation of a damped pendulum to measurements, with SciPy and with PyTorch.

Each measurement is the angle one second after a release from some other angle. The model has no
closed form, so a kernel steps it through time, and the derivatives pass through that loop.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
import torch

import fmatic as fm

STEPS, NOISE = 100, 0.01
TRUTH, GUESS = np.array([9.0, 0.6]), np.array([7.0, 0.2])  # stiffness and damping


@fm.kernel(signature="()->()")
def swing(angle, parameters):
    """`parameters` is beyond the signature, so all releases share it."""
    speed = 0.0
    for _ in range(STEPS):
        speed -= (parameters[0] * np.sin(angle) + parameters[1] * speed) / STEPS
        angle += speed / STEPS
    return angle


def fit_with_scipy(releases, measured):
    slopes = fm.jacobian(swing, argnums=1)  # a row for each release
    return scipy.optimize.least_squares(
        lambda parameters: swing(releases, parameters) - measured,
        GUESS,
        jac=lambda parameters: slopes(releases, parameters),
    ).x


def fit_with_pytorch(releases, measured):
    releases, measured = torch.from_numpy(releases), torch.from_numpy(measured)
    parameters = torch.tensor(GUESS, requires_grad=True)
    optimiser = torch.optim.LBFGS([parameters], max_iter=50, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        error = torch.nn.functional.mse_loss(swing(releases, parameters), measured)
        error.backward()
        return error.detach()

    optimiser.step(loss)
    return parameters.detach().numpy()


def plot(releases, measured, fitted, path):
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(releases, measured, ".", color="silver", label="measured")
    axes.plot(releases, swing(releases, GUESS), "--", label="first guess")
    axes.plot(releases, swing(releases, fitted), label="fitted")
    axes.set(xlabel="angle of release", ylabel="angle after one second")
    axes.legend()
    figure.savefig(path)
    plt.close(figure)


def main(samples=10_000, path="fit.png"):
    releases = np.linspace(0.1, 2.8, samples)
    measured = swing(releases, TRUTH) + np.random.default_rng(0).normal(0, NOISE, samples)
    fits = {
        "SciPy": fit_with_scipy(releases, measured),
        "PyTorch": fit_with_pytorch(releases, measured),
    }
    for name, (stiffness, damping) in {"truth": TRUTH, **fits}.items():
        print(f"{name:<8} stiffness {stiffness:.3f}, damping {damping:.3f}")
    assert np.allclose(fits["SciPy"], TRUTH, rtol=0.02)
    assert np.allclose(fits["PyTorch"], fits["SciPy"], rtol=1e-3)
    plot(releases, measured, fits["SciPy"], path)
    print(f"The plot is {path}.")


if __name__ == "__main__":
    main()
