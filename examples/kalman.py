"""Follows 100,000 aircraft with one Kalman filter each, from noisy positions that are often missed.

A track's state `x` is its position and velocity in three dimensions, with covariance `p`.
"""

import timeit

import matplotlib.pyplot as plt
import numpy as np

import fmatic as fm

STEP = 1.0  # seconds between scans
GUSTS = 3.0  # the standard deviation of the acceleration, in m/s²
MISSED = 0.2  # the share of scans that give no position

MOTION = np.kron([[1, STEP], [0, 1]], np.eye(3))
PUSH = GUSTS * np.kron([[STEP**2 / 2], [STEP]], np.eye(3))
MOTION_NOISE = PUSH @ PUSH.T
SENSOR_NOISE = np.array([[900.0, 300, 0], [300, 900, 0], [0, 0, 2500]])


def predict(x, p):
    return MOTION @ x, MOTION @ p @ MOTION.T + MOTION_NOISE


def update(x, p, position):
    gain = np.linalg.solve(p[:3, :3] + SENSOR_NOISE, p[:3]).T
    return x + gain @ (position - x[:3]), p - gain @ p[:3]


@fm.kernel(signature="(n),(n,n),(m)->(n),(n,n)")
def scan(x, p, position):
    x, p = predict(x, p)
    if not np.isnan(position[0]):
        x, p = update(x, p, position)
    return x, p


def numpy_scan(x, p, position):
    """The same for all tracks at once. The prediction is arranged as two large calls of BLAS."""
    x = x @ MOTION.T
    p = (p.reshape(-1, 36) @ np.kron(MOTION, MOTION).T).reshape(p.shape) + MOTION_NOISE
    seen = ~np.isnan(position[:, 0])
    rows = p[seen, :3]
    gain = np.linalg.solve(rows[:, :, :3] + SENSOR_NOISE, rows).mT
    x[seen] += (gain @ (position[seen] - x[seen, :3])[:, :, None])[:, :, 0]
    p[seen] -= gain @ rows
    return x, p


def simulate(tracks, scans, spread):
    """The true states at each scan, and the positions that the sensor reports."""
    rng = np.random.default_rng(0)
    states = [spread * rng.standard_normal((tracks, 6))]
    for _ in range(scans):
        states.append(states[-1] @ MOTION.T + rng.standard_normal((tracks, 3)) @ PUSH.T)
    truth = np.array(states[1:])
    positions = truth[..., :3] + rng.multivariate_normal([0, 0, 0], SENSOR_NOISE, (scans, tracks))
    positions[rng.random((scans, tracks)) < MISSED] = np.nan
    return truth, positions


def follow(scan, positions, spread):
    """The estimated states at each scan, and the last covariances."""
    tracks = positions.shape[1]
    x, p = np.zeros((tracks, 6)), np.tile(np.diag(spread**2), (tracks, 1, 1))
    estimates = []
    for position in positions:
        x, p = scan(x, p, position)
        estimates.append(x)
    return np.array(estimates), p


def plot(truth, positions, estimates, path):
    figure, (paths, errors) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
    styles = {"true": (truth, "k-"), "measured": (positions, "C1."), "filtered": (estimates, "C0-")}
    for label, (states, style) in styles.items():
        paths.plot(states[:, :6, 0], states[:, :6, 1], style, lw=1, ms=4)[0].set_label(label)
        if states is not truth:
            squares = ((states[..., :3] - truth[..., :3]) ** 2).sum(axis=2)
            errors.plot(np.sqrt(np.nanmean(squares, axis=1)), style, label=label)
    paths.set(title="Six tracks", xlabel="east (m)", ylabel="north (m)", aspect="equal")
    errors.set(title="Position error of all tracks", xlabel="scan", ylabel="RMS (m)", ylim=0)
    paths.legend()
    errors.legend()
    figure.savefig(path)
    plt.close(figure)


def main(tracks=100_000, scans=30, path="kalman.png"):
    spread = np.array([300.0, 300, 300, 20, 20, 5])  # of the first states
    truth, positions = simulate(tracks, scans, spread)
    estimates, p = follow(scan, positions, spread)
    plot(truth, positions, estimates, path)
    print(f"Followed {tracks:,} tracks for {scans} scans. The plot is {path}.")

    # If the covariances are right, the error measured in them is χ² with six degrees of freedom.
    error = estimates[-1] - truth[-1]
    chi_squared = np.mean(error[:, None] @ np.linalg.solve(p, error[:, :, None]))
    assert abs(chi_squared - 6) < 4 * np.sqrt(12 / tracks)
    np.testing.assert_allclose(estimates, follow(numpy_scan, positions, spread)[0], atol=1e-6)
    print(f"Mean χ² is {chi_squared:.2f}, where 6 is ideal. NumPy gives the same states.")

    last = estimates[-1], p, positions[-1]
    ours = min(timeit.repeat(lambda: scan(*last), number=1))
    numpys = min(timeit.repeat(lambda: numpy_scan(*last), number=1))
    print(
        f"One scan: fmatic {ours * 1e3:.1f} ms, NumPy {numpys * 1e3:.1f} ms, {numpys / ours:.1f}×"
    )


if __name__ == "__main__":
    main()
