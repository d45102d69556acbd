"""Kernels from a dozen fields, written as their users write them for Numba."""

import math

import numpy as np


def option_prices(spot, strike, years, out):
    """Finance: Black-Scholes, for calls and for puts."""
    rate, sigma = 0.03, 0.25
    for i in range(len(spot)):
        root = sigma * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * sigma * sigma) * years[i]) / root
        bond = strike[i] * math.exp(-rate * years[i])
        call = spot[i] * 0.5 * (1 + math.erf(d1 / math.sqrt(2.0)))
        call -= bond * 0.5 * (1 + math.erf((d1 - root) / math.sqrt(2.0)))
        out[i] = call if spot[i] > strike[i] else call - spot[i] + bond


def escape_times(xs, ys, out):
    """Fractals: the Mandelbrot set."""
    for i in range(len(ys)):
        for j in range(len(xs)):
            c = complex(xs[j], ys[i])
            z, steps = 0j, 0
            while z.real * z.real + z.imag * z.imag < 4 and steps < 60:
                z = z * z + c
                steps += 1
            out[i, j] = steps


def pair_forces(position, neighbours, out):
    """Molecular dynamics: Lennard-Jones forces from a neighbour list."""
    for i in range(position.shape[0]):
        force = np.zeros(3)
        for j in neighbours[i]:
            d = position[i] - position[j]
            square = np.sum(d * d)
            if square < 6.25:
                inverse = 1 / square
                sixth = inverse**3
                force += 24 * inverse * sixth * (2 * sixth - 1) * d
        out[i] = force


def true_anomalies(mean, eccentricity, out):
    """Astronomy: Kepler's equation by Newton's method."""
    for i in range(len(mean)):
        e, angle = eccentricity[i], mean[i]
        for _ in range(20):
            step = (angle - e * math.sin(angle) - mean[i]) / (1 - e * math.cos(angle))
            angle -= step
            if abs(step) < 1e-12:
                break
        out[i] = math.atan2(math.sqrt(1 - e * e) * math.sin(angle), math.cos(angle) - e)


def nearest_centres(points, centres, out):
    """Machine learning: the assignment step of k-means."""
    for i in range(points.shape[0]):
        best, label = np.inf, 0
        for c in range(centres.shape[0]):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[c, k]) ** 2
            if distance < best:
                best, label = distance, c
        out[i] = label


def warp(image, xs, ys, out):
    """Imaging: bilinear sampling."""
    height, width = image.shape
    for i in range(len(xs)):
        x, y = min(max(xs[i], 0.0), width - 1.001), min(max(ys[i], 0.0), height - 1.001)
        column, row = int(x), int(y)
        u, v = x - column, y - row
        top = (1 - u) * image[row, column] + u * image[row, column + 1]
        bottom = (1 - u) * image[row + 1, column] + u * image[row + 1, column + 1]
        out[i] = (1 - v) * top + v * bottom


def ray_hits(directions, spheres, out):
    """Graphics: the nearest sphere along each ray from the origin."""
    for r in range(directions.shape[0]):
        nearest = 100.0
        for s in range(spheres.shape[0]):
            centre, radius = spheres[s, :3], spheres[s, 3]
            along = np.sum(centre * directions[r])
            gap = along * along - np.sum(centre * centre) + radius * radius
            if gap > 0:
                t = along - math.sqrt(gap)
                if 0 < t < nearest:
                    nearest = t
        out[r] = nearest


def triangle_stiffness(nodes, triangles, out):
    """Structural mechanics: element matrices of linear finite elements."""
    for e in range(triangles.shape[0]):
        a, b, c = nodes[triangles[e, 0]], nodes[triangles[e, 1]], nodes[triangles[e, 2]]
        dx = np.array([c[0] - b[0], a[0] - c[0], b[0] - a[0]])
        dy = np.array([b[1] - c[1], c[1] - a[1], a[1] - b[1]])
        area = 0.5 * abs(dx[2] * dy[1] - dx[1] * dy[2])
        for i in range(3):
            for j in range(3):
                out[e, i, j] = (dx[i] * dx[j] + dy[i] * dy[j]) / (4 * area)


def limited_fluxes(q, speed, out):
    """Fluid dynamics: upwind fluxes with a minmod limiter."""
    for i in range(2, len(q) - 2):
        left, middle, right = q[i - 1] - q[i - 2], q[i] - q[i - 1], q[i + 1] - q[i]
        upwind = left if speed[i] > 0 else right
        if upwind * middle <= 0:
            slope = 0.0
        elif abs(upwind) < abs(middle):
            slope = upwind
        else:
            slope = middle
        if speed[i] > 0:
            out[i] = speed[i] * (q[i - 1] + 0.5 * slope)
        else:
            out[i] = speed[i] * (q[i] - 0.5 * slope)


def spike_counts(current, leak, out):
    """Neuroscience: leaky integrate-and-fire neurons."""
    for n in range(len(current)):
        voltage, spikes, resting = -65.0, 0, 0
        for _ in range(200):
            if resting > 0:
                resting -= 1
                continue
            voltage += 0.5 * (current[n] - leak[n] * (voltage + 65))
            if voltage > -50:
                voltage, resting = -70.0, 4
                spikes += 1
        out[n] = spikes + voltage / 1000


def column_diffusion(heat, conductivity, out):
    """Climate: an implicit step in each column, by the Thomas algorithm."""
    levels = heat.shape[1]
    for c in range(heat.shape[0]):
        upper, right = np.empty(levels), np.empty(levels)
        upper[0] = -conductivity[c, 0] / (1 + conductivity[c, 0])
        right[0] = heat[c, 0] / (1 + conductivity[c, 0])
        for k in range(1, levels):
            below, above = conductivity[c, k - 1], conductivity[c, k]
            pivot = 1 + below + above + below * upper[k - 1]
            upper[k] = -above / pivot
            right[k] = (heat[c, k] + below * right[k - 1]) / pivot
        out[c, levels - 1] = right[levels - 1]
        for k in range(levels - 2, -1, -1):
            out[c, k] = right[k] - upper[k] * out[c, k + 1]


def rotate(quaternions, vectors, out):
    """Robotics: vectors turned by unit quaternions."""
    for i in range(vectors.shape[0]):
        axis, v = quaternions[i, 1:], vectors[i]
        twice = 2 * np.cross(axis, v)
        out[i] = v + quaternions[i, 0] * twice + np.cross(axis, twice)


def link_scores(starts, sources, weights, scores, out):
    """Networks: a step of PageRank over compressed rows."""
    for page in range(len(out)):
        total = 0.0
        for link in range(starts[page], starts[page + 1]):
            total += weights[link] * scores[sources[link]]
        out[page] = 0.15 + 0.85 * total


def spectrum(energies, weights, out):
    """Particle physics: a weighted histogram."""
    out[:] = 0
    for i in range(len(energies)):
        bin = int(energies[i] * len(out))
        if 0 <= bin < len(out):
            out[bin] += weights[i]
