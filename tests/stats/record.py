"""Records rliable's numbers for some made-up scores, with the scores.

Run it under a Python that has rliable 1.2.0, and ``pandas<3``, which its ``arch`` needs::

    python tests/stats/record.py
"""

import importlib
import importlib.metadata
import json
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("rliable-1.2.0.json")


def main():
    if (version := importlib.metadata.version("rliable")) != "1.2.0":
        raise SystemExit(f"expected rliable 1.2.0, got {version}")
    library, metrics = (importlib.import_module(f"rliable.{m}") for m in ("library", "metrics"))
    np.random.seed(0)  # rliable resamples with the global generator

    def estimate(scores, function, reps=20_000):
        values, intervals = library.get_interval_estimates({"": scores}, function, reps=reps)
        return np.vstack([values[""], intervals[""]]).tolist()

    def aggregates(x):
        names = "iqm", "median", "mean"
        gaps = [metrics.aggregate_optimality_gap(x, goal) for goal in (1, 2.5)]
        return np.array([*(getattr(metrics, f"aggregate_{name}")(x) for name in names), *gaps])

    # 35 scores don't divide into quarters, and one decimal makes ties.
    rng, scales = np.random.default_rng(0), np.array([0.3, 0.6, 1, 1.5, 4])
    x, y = ((scales * rng.lognormal(0, 0.6, (runs, 5))).round(1) for runs in (7, 4))
    curves = (np.array([0.1, 0.5, 1])[:, None, None] * rng.gamma(3, scales, (3, 7, 5))).round(2)
    thresholds = [0.0, 0.5, 1.0, 2.0, 5.0]
    profile, band = library.create_performance_profile({"": x}, thresholds, reps=20_000)
    record = {
        "x": x.tolist(),
        "y": y.tolist(),
        "curves": curves.tolist(),
        "thresholds": thresholds,
        "aggregates": estimate(x, aggregates),
        "improvement": estimate((x, y), metrics.probability_of_improvement, 2_000),
        "profile": np.vstack([profile[""], band[""]]).tolist(),
        "curve": estimate(
            np.moveaxis(curves, 0, -1),
            lambda z: np.array([metrics.aggregate_iqm(z[..., t]) for t in range(3)]),
            5_000,
        ),
    }
    lines = (f"{json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in record.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
