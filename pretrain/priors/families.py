"""Families of tables. Each draws `n` inliers and `m` outliers with `d` columns."""

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from pretrain.priors.draws import (
    Tables,
    activate,
    log_integer,
    log_uniform,
    mixing,
    some_columns,
    standardised,
    uneven_labels,
)


def gaussians(rng: Generator, d: int, n: int, m: int) -> Tables:
    """A Gaussian mixture. Outliers inflate a subspace, or form a cluster of their own."""
    clusters = int(rng.integers(1, 6))
    means = rng.uniform(-5, 5, (clusters, d)) * log_uniform(rng, 0.1, 1)
    deviations = np.sqrt(rng.uniform(0.1, 5, (clusters, d)))
    noise, columns = rng.normal(size=(n + m, d)), some_columns(rng, d)
    if rng.random() < 0.5:
        noise[n:, columns] *= rng.uniform(2, 4)
    else:
        noise[n:] *= log_uniform(rng, 0.5, 1.5)
        noise[n:, columns] += rng.normal(size=len(columns)) * rng.uniform(1.5, 4)
    cluster = uneven_labels(rng, clusters, n + m)
    x = means[cluster] + deviations[cluster] * noise
    if rng.random() < 0.7:
        rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
        x = x @ (rotation * rng.uniform(0.1, 1, d) * rng.choice([-1, 1], d)) @ rotation.T
    return x[:n], x[n:]


def classes(rng: Generator, d: int, n: int, m: int) -> Tables:
    """Classes in a small hidden space, seen through a random network. Outliers are classes held out."""
    hidden = min(d, log_integer(rng, 1.5, 16))
    known, novel = int(rng.integers(1, 9)), int(rng.integers(1, 4))
    means = rng.normal(size=(known + novel, hidden)) * rng.uniform(0.3, 2)
    means[known:] = means[rng.integers(0, known, novel)] + rng.normal(size=(novel, hidden)) * rng.uniform(1, 2.5)
    label = np.r_[uneven_labels(rng, known, n), rng.integers(known, known + novel, m)]
    h = rng.normal(size=(n + m, hidden))
    for index, mean in enumerate(means):
        h[label == index] = mean + h[label == index] @ mixing(rng, hidden, hidden) * rng.lognormal(0, 0.35)
    for _ in range(rng.integers(0, 3)):
        width = max(2 * hidden, 16)
        h = activate(rng, h / (h[:n].std() + 1e-9) @ mixing(rng, h.shape[1], width) + rng.normal(0, 0.5, width))
    x = standardised(h @ (mixing(rng, h.shape[1], d) * (rng.random((h.shape[1], d)) < rng.uniform(0.3, 1))), n)
    x += rng.normal(size=x.shape) * log_uniform(rng, 0.02, 0.7) * rng.lognormal(0, 0.5, d)
    return x[:n], x[n:]


def _causal_graph(rng: Generator, nodes: int, n: int, m: int, disturbed: np.ndarray) -> np.ndarray:
    """Each node is a noisy function of earlier ones. In the last `m` rows the `disturbed` nodes misbehave."""
    x = np.zeros((nodes, n + m))
    noise_level, fault = log_uniform(rng, 0.05, 1), rng.choice(["noise", "shift", "decouple"])
    for node in range(nodes):
        noise = rng.normal(size=n + m) if rng.random() < 0.7 else rng.laplace(size=n + m)
        root = node == 0 or rng.random() < 0.15
        if not root:
            parents = rng.permutation(node)[: rng.integers(1, 4)]
            x[node] = standardised(activate(rng, rng.normal(size=len(parents)) @ x[parents]), n)
        if node in disturbed:
            if fault == "noise":
                noise[n:] *= rng.uniform(3, 6)
            elif fault == "shift" or root:
                noise[n:] += rng.choice([-1, 1]) * rng.uniform(2, 5)
            else:
                rng.shuffle(x[node, n:])
        x[node] += noise * (1 if root else noise_level * rng.lognormal(0, 0.4))
    return x.T


def causal(rng: Generator, d: int, n: int, m: int) -> Tables:
    """A random causal graph, partly observed. Outliers disturb a few nodes, and so whatever depends on them."""
    nodes = d + int(rng.integers(0, d // 2 + 2))
    disturbed = rng.permutation(nodes)[: len(some_columns(rng, max(1, nodes // 2)))]
    x = _causal_graph(rng, nodes, n, m, disturbed)[:, rng.permutation(nodes)[:d]]
    return x[:n], x[n:]


def copula(rng: Generator, d: int, n: int, m: int) -> Tables:
    """Correlated, heavy-tailed columns. Outliers go to the tails, break the dependence or move together."""
    factors = int(rng.integers(1, max(2, d // 2 + 1)))
    x = rng.normal(size=(n + m, factors)) @ mixing(rng, factors, d)
    x += rng.normal(size=x.shape) * log_uniform(rng, 0.1, 1.5)
    if rng.random() < 0.5:
        freedom = rng.uniform(4, 20)
        x /= np.sqrt(rng.chisquare(freedom, (n + m, 1)) / freedom)
    inliers, outliers = np.split(standardised(x, n), [n])
    columns, fault = some_columns(rng, d), rng.choice(["tails", "decouple", "move"])
    if fault == "tails":
        depth = rng.uniform(1, 3) + np.abs(rng.normal(size=(m, len(columns))))
        outliers[:, columns] = rng.choice([-1, 1], len(columns)) * depth
    elif fault == "decouple" and d > 2:
        outliers[:, columns] = rng.permuted(outliers[:, columns], axis=0)
    else:
        move = inliers[rng.integers(n)] * rng.uniform(0.7, 1.5) + rng.normal(size=d) * rng.uniform(0.3, 1.2)
        outliers += move * (rng.random(d) < rng.uniform(0.4, 1))
    return inliers, outliers


def clumps(rng: Generator, d: int, n: int, m: int) -> Tables:
    """Many small, uneven groups, such as repeat customers or machine states. Outliers form new groups."""
    known, novel = log_integer(rng, 3, max(4, n / 3)), log_integer(rng, 1, m)
    hidden = min(d, log_integer(rng, 1.5, 12))
    seeds = rng.normal(size=(known + novel, hidden))
    seeds[known:] = seeds[known:] * log_uniform(rng, 0.7, 1.6) + rng.normal(size=hidden) * rng.uniform(0, 1.2)
    centres = np.tanh(seeds @ mixing(rng, hidden, 16) + rng.normal(0, 0.5, 16)) @ rng.normal(size=(16, d)) / 3
    group = np.r_[uneven_labels(rng, known, n, log_uniform(rng, 0.5, 5)), rng.integers(known, known + novel, m)]
    width = log_uniform(rng, 0.02, 0.6) * rng.lognormal(0, 0.8, d) * (rng.random(d) < rng.uniform(0.5, 1.3))
    x = centres[group] + rng.normal(size=(n + m, d)) * width * rng.lognormal(0, 0.4, (known + novel, 1))[group]
    return x[:n], x[n:]


def rules(rng: Generator, d: int, n: int, m: int) -> Tables:
    """One population, from which a tree-shaped rule on seen and unseen columns picks the outliers."""
    size = int(1.6 * (n + m)) + 4 * m
    nodes = d + int(rng.integers(0, 3))
    x = standardised(_causal_graph(rng, nodes, size, 0, np.empty(0)), size)
    paths = []
    for _ in range(rng.integers(1, 4)):
        tested = rng.permutation(nodes)[: rng.integers(1, 4)]
        margins = x[:, tested] * rng.choice([-1, 1], len(tested), p=[0.35, 0.65]) + rng.normal(0, 0.5, len(tested))
        paths.append(margins.min(1))
    risk = standardised(np.max(paths, axis=0), size) + rng.normal(size=size) * log_uniform(rng, 0.03, 0.7)
    order = np.argsort(risk)
    cut = size - max(m, int(size * log_uniform(rng, 0.03, 0.3)))
    x = x[:, rng.permutation(nodes)[:d]]
    return x[rng.permutation(order[:cut])[:n]], x[rng.permutation(order[cut:])[:m]]


def ledger(rng: Generator, d: int, n: int, m: int) -> Tables:
    """Business records: ids, attributes of a few kinds of entity, amounts and sums of amounts.

    Outliers favour some entities or some stretch of ids, and their amounts are shifted or left at a default.
    """
    size = n + m
    strength = log_uniform(rng, 0.5, 3)
    position = rng.random(size)
    if rng.random() < 0.5:
        bursts = rng.random(log_integer(rng, 1, 30))
        position[n:] = rng.choice(bursts, m) + rng.normal(size=m) * log_uniform(rng, 0.001, 0.2) / len(bursts)
        if rng.random() < 0.5:
            taken = np.abs(position[:n, None] - bursts).min(1) < rng.uniform(0.02, 0.15) / len(bursts)
            position[:n][taken] = rng.choice(position[:n], taken.sum()) + rng.normal(0, 1e-3, taken.sum())
    entities = []
    for _ in range(rng.integers(1, 4)):
        count = log_integer(rng, 2, max(3, n / 2))
        popularity = rng.normal(size=count) * rng.uniform(0.3, 2)
        tilt = popularity * rng.uniform(0, 1) + rng.normal(size=count) * strength * rng.uniform(0, 2)
        shares = np.exp([popularity, tilt])
        shares /= shares.sum(1, keepdims=True)
        entities.append(np.r_[rng.choice(count, n, p=shares[0]), rng.choice(count, m, p=shares[1])])
    factors = rng.normal(size=(size, 3))
    factors[n:] = factors[n:] * log_uniform(rng, 0.5, 2) + rng.normal(0.1, 0.5, 3) * strength
    kinds = rng.choice(["id", "attribute", "amount", "sum"], d, p=rng.dirichlet([1, 2, 4, 1]))
    affected, defaulted = rng.random(d) < rng.uniform(0, 0.6), rng.random(m) < rng.uniform(0.3, 1.5)
    x = np.zeros((d, size))
    for j, kind in enumerate(kinds):
        entity = entities[rng.integers(len(entities))]
        attribute = rng.normal(size=entity.max() + 1)[entity]
        if kind == "id":
            x[j] = position + rng.normal(size=size) * log_uniform(rng, 1e-4, 0.3)
        elif kind == "attribute":
            x[j] = attribute
        elif kind == "sum" and j > 1:
            x[j] = x[rng.integers(j)] + x[rng.integers(j)] * rng.normal()
        else:
            parts = np.c_[factors, attribute, 3 * position, rng.normal(size=size)]
            x[j] = standardised(parts @ (rng.normal(size=6) * rng.lognormal(0, 1, 6)), n)
            if affected[j] and rng.random() < 0.6:
                x[j, n:] += rng.normal(0.3, 1) * strength
            x[j] = np.expm1(x[j].clip(-8, 8) * log_uniform(rng, 0.05, 2))
            if affected[j] and rng.random() < 0.4:
                x[j, np.r_[rng.random(n) < log_uniform(rng, 1e-3, 0.2), defaulted]] = x[j].min()
    return x.T[:n], x.T[n:]


def series(rng: Generator, d: int, n: int, m: int) -> Tables:
    """Correlated sensors, as a stream describes them: levels, surprises and averages. Outliers are a lasting fault."""
    sensors, size = (d + 1) // 2, n + m
    memory = rng.choice([0, 0.5, 0.8, 0.95], sensors)
    factors = int(rng.integers(1, sensors + 1))
    shocks = mixing(rng, sensors, factors) @ rng.normal(size=(factors, size)) * sensors**0.5
    shocks += rng.normal(size=shocks.shape) * log_uniform(rng, 0.1, 3)
    levels = np.stack([lfilter([1], [1, -kept], shock) for kept, shock in zip(memory, shocks, strict=True)], axis=1)
    levels = standardised(levels, n)
    faulty, fault = some_columns(rng, sensors), rng.choice(["shift", "noise", "decouple"])
    if fault == "decouple" and sensors > 1:
        levels[n:, faulty] = levels[rng.integers(n) :][:m, faulty]
    elif fault == "noise":
        levels[n:, faulty] += rng.normal(size=(m, len(faulty))) * rng.uniform(0.7, 3)
    else:
        levels[n:, faulty] += rng.choice([-1, 1], len(faulty)) * rng.uniform(1, 4)
    surprises, averages = levels - memory * np.roll(levels, 1, axis=0), lfilter([0.1], [1, -0.9], levels, axis=0)
    x = np.c_[levels, np.where(memory > 0, surprises, averages)][:, rng.permutation(2 * sensors)[:d]]
    return x[:n], x[n:]
