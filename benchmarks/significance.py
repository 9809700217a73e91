"""How often the table's test calls equal arms different, in a simulation. See docs/sweeps.md."""

import argparse

import numpy as np

from nmt.config.schema import BleuConfig
from nmt.evaluation.scores import sacrebleu_scorers
from nmt.evaluation.significance import SIGNIFICANCE_LEVEL, Difference, Resampled, holm, paired_p_value

BLEU = sacrebleu_scorers(BleuConfig(True, "13a"), None)["bleu"]
SENTENCES = 100  # in each fold


def simulated_test_set(
    rng: np.random.Generator, arms: int, seeds: int, spread: float, gain: float
) -> list[list[Resampled]]:
    """Returns each arm's outputs. Sentences differ in difficulty, runs in skill by `spread`, and each has its luck."""
    lengths, difficulty = rng.integers(5, 20, (SENTENCES, 1)), rng.normal(0, 1, (SENTENCES, 1))
    written = lengths - np.arange(4)

    def output(skill: float) -> Resampled:
        luck = rng.normal(skill, spread) + rng.normal(0, 0.7, (SENTENCES, 1))
        matched = rng.binomial(written, (1 / (1 + np.exp(difficulty - 1 - luck))) ** np.arange(1, 5))
        return Resampled.of(BLEU, np.hstack([lengths, lengths, matched, written]))

    return [[output(gain if arm else 0.0) for _ in range(seeds)] for arm in range(arms)]


def alarms(trials: int, arms: int, seeds: int, folds: int, corpora: int, spread: float, gain: float = 0.0) -> float:
    """Returns how often any arm's mean over the corpora is called different from the first's."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(trials):
        sets = [[simulated_test_set(rng, arms, seeds, spread, gain) for _ in range(folds)] for _ in range(corpora)]
        differences = [
            Difference.mean_of(
                [Difference.over_splits([Difference.of(x[arm], x[0]) for x in corpus]) for corpus in sets]
            )
            for arm in range(1, arms)
        ]
        count += min(holm([difference.p_value for difference in differences])) < SIGNIFICANCE_LEVEL
    return count / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, spreads = parser.parse_args().trials, (0.0, 0.3)
    print("arms, seeds, folds and corpora: false alarms where runs vary little, and much")
    for case in (
        (2, 2, 1, 1),
        (2, 3, 1, 1),
        (6, 3, 1, 1),
        (2, 1, 3, 1),
        (2, 1, 5, 1),
        (2, 2, 3, 1),
        (2, 3, 1, 3),
        (2, 1, 3, 3),
    ):
        print(case, *(f"{alarms(trials, *case, spread):.1%}" for spread in spreads), flush=True)
    rng = np.random.default_rng(0)
    pairs = (simulated_test_set(rng, 2, 1, spreads[1], 0.0) for _ in range(trials))
    naive = np.mean([paired_p_value(a, b) < SIGNIFICANCE_LEVEL for (a,), (b,) in pairs])
    print(f"The usual bootstrap of one run each, where runs vary much: {naive:.1%}")


if __name__ == "__main__":
    main()
