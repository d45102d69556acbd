"""Uses of each library's public interface, at everyday sizes. They decide what is benchmarked."""

from contextlib import suppress

import numpy as np

from benchmarks.libraries.recording import arrays_in


def librosa_analysis(rng):
    import librosa

    time = np.arange(22050 * 10) / 22050
    y = np.sin(2000 * time) * np.exp(-8 * (time % 0.5)) + 0.05 * rng.standard_normal(len(time))
    y = y.astype(np.float32)
    spectrum = librosa.stft(y)
    librosa.istft(spectrum)
    librosa.griffinlim(np.abs(spectrum), n_iter=1, random_state=0)
    librosa.util.abs2(spectrum)
    librosa.beat.beat_track(y=y)
    librosa.onset.onset_detect(y=y, backtrack=True)
    librosa.lpc(y[:8000], order=16)
    librosa.zero_crossings(y)
    librosa.yin(y, fmin=80, fmax=800)
    librosa.cqt(y[:44100], res_type="polyphase")
    librosa.fifths_to_note(unison="C", fifths=3)
    librosa.interval_to_fjs(25 / 16)


def librosa_sequences(rng):
    import librosa

    features, others = rng.random((2, 12, 300))
    librosa.feature.stack_memory(features, n_steps=4)
    librosa.sequence.dtw(features, others)
    librosa.sequence.rqa(features.T @ others * (rng.random((300, 300)) < 0.2))
    librosa.sequence.viterbi(rng.random((40, 300)), librosa.sequence.transition_loop(40, 0.9))
    librosa.util.shear(rng.random((300, 300)))
    librosa.util.localmax(features, axis=1)
    librosa.util.count_unique(rng.integers(0, 20, (100, 100)))
    librosa.util.is_unique(rng.integers(0, 5000, (100, 100)))
    events = np.sort(rng.uniform(0, 100, (2, 400)))
    librosa.util.match_events(*events)
    librosa.util.match_intervals(*events.reshape(2, -1, 2), strict=False)


def umap_metrics(rng):
    import scipy.sparse
    from umap import distances, sparse

    x, y = (rng.random((2, 256)) * (rng.random((2, 256)) < 0.7)).astype(np.float32)
    weights, matrix = rng.uniform(1, 2, 256), np.eye(256) + rng.random((256, 256)) / 256
    extra = {"sigma": weights, "w": weights, "vinv": matrix}
    lengths = {"haversine": 2, "spherical_gaussian": 3, "diagonal_gaussian": 4, "gaussian": 5}
    for table in (distances.named_distances, distances.named_distances_with_gradients):
        for name, metric in table.items():
            if name in distances.DISCRETE_METRICS:
                continue
            length = next((n for start, n in lengths.items() if name.startswith(start)), 256)
            code = metric.py_func.__code__
            named = {n: extra[n] for n in code.co_varnames[: code.co_argcount] if n in extra}
            scale = 0.05 if name == "poincare" else 30 if name == "ll_dirichlet" else 1
            u, v = (x, y) if length == 256 else rng.uniform(0.2, 1, (2, length)).astype(np.float32)
            metric(u * scale, v * scale, **named)
    a, b = (scipy.sparse.random(1, 2000, 0.1, "csr", np.float32, rng) for _ in range(2))
    for name, metric in sparse.sparse_named_distances.items():
        width = [2000] * (name in sparse.sparse_need_n_features)
        metric(a.indices, a.data, b.indices, b.data, *width)


def umap_embeddings(rng):
    import umap

    labels = rng.integers(0, 8, 1000)
    points = (rng.normal(0, 2, (8, 20))[labels] + rng.normal(size=(1000, 20))).astype(np.float32)
    model = umap.UMAP(n_epochs=20, random_state=0).fit(points)
    model.transform(points[:200] + 0.1)
    umap.UMAP(n_epochs=20, random_state=0).fit(points, labels)
    for options in ({"densmap": True}, {"umato": True}, {"optimizer": "adam"}):
        umap.UMAP(n_epochs=20, random_state=0, **options).fit(points)
    umap.UMAP(n_epochs=20, random_state=0, optimizer="momentum").fit(points)


def quantecon_markov(rng):
    import quantecon as qe
    import scipy.sparse

    chain = qe.tauchen(100, 0.9, 0.1)
    chain.simulate(10_000, random_state=0)
    chain.stationary_distributions  # noqa: B018
    path = qe.MarkovChain(scipy.sparse.csr_matrix(chain.P)).simulate(10_000, random_state=0)
    qe.markov.estimate_mc(path)
    qe.markov.fit_discrete_mc(rng.random((2000, 2)), (np.linspace(0, 1, 10),) * 2)
    problem = qe.markov.random_discrete_dp(100, 10, k=20, sa_pair=True, random_state=0)
    for method in ("value_iteration", "policy_iteration", "linear_programming"):
        problem.solve(method)
    problem.to_product_form()
    qe.LinearStateSpace(np.eye(4) * 0.9, np.eye(4), np.eye(4)).simulate(2000, random_state=0)


def quantecon_games(rng):
    import quantecon.game_theory as gt

    game = gt.random_game((30, 30), random_state=0)
    gt.lemke_howson(game)
    gt.mclennan_tourky(gt.random_game((4, 4, 4), random_state=0))
    small = gt.random_game((6, 6), random_state=0)
    gt.support_enumeration(small)
    gt.vertex_enumeration(small)
    gt.blotto_game(4, 8, 0.5, random_state=0)
    gt.ranking_game(100, random_state=0)
    gt.sgc_game(30)
    gt.tournament_game(15, 3, random_state=0)
    dilemma = gt.NormalFormGame(np.array([[9.0, 1], [10, 3]]))
    gt.RepeatedGame(dilemma, 0.9).equilibrium_payoffs()


def quantecon_numerics(rng):
    import numba
    import quantecon as qe
    from quantecon import optimize, quad

    incomes = rng.lognormal(size=1000)
    qe.gini_coefficient(incomes)
    qe.lorenz_curve(incomes)
    qe.cartesian([np.linspace(0, 1, 20)] * 3)
    qe.simplex_grid(5, 12)
    for rule in (quad.qnwcheb, quad.qnwlege, quad.qnwsimp, quad.qnwtrap):
        rule(51, 0.0, 1.0)
    quad.qnwnorm(21)
    quad.qnwbeta(21, 2.0, 3.0)
    quad.qnwgamma(21, 2.0)
    matrix = rng.random((30, 30))
    optimize.linprog_simplex(rng.random(30), A_ub=matrix, b_ub=np.ones(30))
    optimize.minmax(matrix)
    optimize.lcp_lemke(matrix @ matrix.T + np.eye(30), rng.standard_normal(30))
    f, slope, bend, hill, valley = map(numba.njit, (_cubic, _slope, _bend, _hill, _valley))
    optimize.newton(f, 5.0, slope)
    optimize.newton_halley(f, 5.0, slope, bend)
    optimize.newton_secant(f, 5.0)
    optimize.bisect(f, 0.0, 5.0)
    optimize.brentq(f, 0.0, 5.0)
    optimize.brent_max(hill, 0.0, 5.0)
    optimize.nelder_mead(valley, np.array([-2.0, 1.0]))


def _cubic(x):
    return x**3 - 2 * x - 5


def _slope(x):
    return 3 * x**2 - 2


def _bend(x):
    return 6 * x


def _hill(x):
    return x * np.exp(-x)


def _valley(x):
    return -(100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2)


def stumpy_profiles(rng):
    import stumpy

    series, m = rng.standard_normal((3, 1000)).cumsum(axis=1), 50
    for normalize in (True, False):
        stumpy.stump(series[0], m, normalize=normalize)
        stumpy.mass(series[1, :m], series[0], normalize=normalize)
        stumpy.mstump(series[:, :400], m, normalize=normalize)
        stumpy.scrump(series[0], m, pre_scrump=True, normalize=normalize).update()
        stumpy.stumpi(series[0], m, normalize=normalize).update(0.5)


def numbagg_functions(rng):
    import numbagg

    a, b = np.where(rng.random((2, 20, 1000)) < 0.1, np.nan, rng.standard_normal((2, 20, 1000)))
    labels = rng.integers(0, 12, 1000)
    for function in numbagg.AGGREGATION_FUNCS + numbagg.OTHER_FUNCS:
        function(a, *[[0.25, 0.75]] * (function is numbagg.nanquantile), axis=-1)
    for function in numbagg.GROUPED_FUNCS:
        function(a, labels, axis=-1)
    for function in numbagg.MOVE_FUNCS + numbagg.MOVE_EXP_FUNCS:
        operands = (a, b) if function.__name__.endswith(("cov", "corr")) else (a,)
        span = {"window": 20, "min_count": 5} if function in numbagg.MOVE_FUNCS else {"alpha": 0.1}
        function(*operands, **span)
    for function in numbagg.MATRIX_FUNCS:
        function(a)
    for function in numbagg.MOVE_MATRIX_FUNCS:
        function(a[:8].T.copy(), window=20, min_count=5)
    for function in numbagg.MOVE_EXP_MATRIX_FUNCS:
        function(a[:8].T.copy(), alpha=0.1)


def pynndescent_index(rng):
    import scipy.sparse
    from pynndescent import NNDescent, distances, sparse

    x, y = (rng.random((2, 256)) * (rng.random((2, 256)) < 0.7)).astype(np.float32)
    a, b = (scipy.sparse.random(1, 2000, 0.1, "csr", np.float32, rng) for _ in range(2))
    for metric in distances.named_distances.values():
        # An array as a default stands in for weights, and Numba would read past its end.
        if not arrays_in(getattr(metric, "py_func", metric).__defaults__):
            with suppress(Exception):  # some take other arguments
                metric(x, y)
    for name, metric in sparse.sparse_named_distances.items():
        with suppress(Exception):
            metric(
                a.indices,
                a.data,
                b.indices,
                b.data,
                *[2000] * (name in sparse.sparse_need_n_features),
            )
    points = rng.standard_normal((2000, 20)).astype(np.float32)
    NNDescent(points, random_state=0).query(points[:200] + 0.1)


# Nothing in fmatic was tuned to these.
HELD_OUT = {"pynndescent": [pynndescent_index]}
WORKLOADS = {
    "numbagg": [numbagg_functions],
    "quantecon": [quantecon_markov, quantecon_games, quantecon_numerics],
    "librosa": [librosa_analysis, librosa_sequences],
    "umap": [umap_metrics, umap_embeddings],
    "stumpy": [stumpy_profiles],
}
