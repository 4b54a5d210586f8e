//! The formulas behind a batch's figures. The task is the unit of each, since attempts at one task are not
//! independent.

use std::f64::consts::SQRT_2;

/// The normal quantile of a two-sided 95% interval.
const Z: f64 = 1.959_963_984_540_054;

/// With more differing tasks than this, the permutation test takes the normal approximation.
const MAX_EXACT_TASKS: usize = 100;

/// The exact test counts differences in whole parts of this many, which every number of attempts up to 8 divides.
const PARTS: f64 = 840.0;

/// The unbiased chance that `k` of a task's `checked` attempts hold a pass (Chen et al., 2021).
pub fn pass_at_k(checked: u32, passed: u32, k: u32) -> f64 {
    let failed = checked - passed;
    if failed < k {
        return 1.0;
    }
    let draws = (0..k).map(|drawn| f64::from(failed - drawn) / f64::from(checked - drawn));
    1.0 - draws.product::<f64>()
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let values: Vec<_> = values.into_iter().collect();
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// Wilson's 95% interval for a mean of `count` values from 0 to 1. Values that are all 0 or 1 vary the most, so for
/// any others it errs on the wide side.
pub fn interval(mean: f64, count: usize) -> (f64, f64) {
    let count = count as f64;
    let weight = Z * Z / count;
    let centre = (mean + weight / 2.0) / (1.0 + weight);
    let spread = Z * ((mean * (1.0 - mean) + weight / 4.0) / count).sqrt() / (1.0 + weight);
    (
        (centre - spread).clamp(0.0, mean),
        (centre + spread).clamp(mean, 1.0),
    )
}

/// The chance of a sum at least as far from zero as that of `differences`, if each were as likely to have the other
/// sign. With one attempt at each task, this is McNemar's exact test.
pub fn p_value(differences: &[f64]) -> f64 {
    if differences.len() > MAX_EXACT_TASKS {
        let sum: f64 = differences.iter().sum();
        let variance: f64 = differences
            .iter()
            .map(|difference| difference.powi(2))
            .sum();
        return libm::erfc(sum.abs() / variance.sqrt() / SQRT_2);
    }
    // Scores may be on any scale, and a power of two changes no rate's exactness.
    let largest = differences
        .iter()
        .map(|difference| difference.abs())
        .fold(0.0, f64::max);
    let scale = largest.log2().ceil().exp2();
    let parts: Vec<_> = differences
        .iter()
        .map(|difference| (difference / scale * PARTS).round() as isize)
        .collect();
    let observed = parts.iter().sum::<isize>().unsigned_abs();
    let total: usize = parts.iter().map(|part| part.unsigned_abs()).sum();

    // By index: the chance that the differences which come out positive add up to that.
    let mut chances = vec![0.0; total + 1];
    chances[0] = 1.0;
    for size in parts.iter().map(|part| part.unsigned_abs()) {
        for sum in (0..=total).rev() {
            let with_it = sum.checked_sub(size).map_or(0.0, |rest| chances[rest]);
            chances[sum] = (chances[sum] + with_it) / 2.0;
        }
    }
    let sums = chances.iter().enumerate();
    let as_far = sums.filter(|(positive, _)| (2 * positive).abs_diff(total) >= observed);
    as_far.map(|(_, chance)| chance).sum::<f64>().min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of four attempts that pass, at a task with this chance.
    fn rate(random: &mut fastrand::Rng, chance: f64) -> f64 {
        (0..4).filter(|_| random.f64() < chance).count() as f64 / 4.0
    }

    #[test]
    fn pass_at_k_is_the_share_of_draws_that_hold_a_pass() {
        for passed in 0..=6 {
            for k in 1..=6 {
                let draws: Vec<u32> = (0..64)
                    .filter(|draw: &u32| draw.count_ones() == k)
                    .collect();
                let hits = draws.iter().filter(|draw| draw.trailing_zeros() < passed);
                let share = hits.count() as f64 / draws.len() as f64;
                assert!((pass_at_k(6, passed, k) - share).abs() < 1e-12);
            }
        }
    }

    #[test]
    fn the_interval_is_wilsons() {
        // Newcombe (1998), 81 of 263.
        let (low, high) = interval(81.0 / 263.0, 263);
        assert_eq!(format!("{low:.4} {high:.4}"), "0.2553 0.3662");
        assert_eq!((interval(0.0, 20).0, interval(1.0, 20).1), (0.0, 1.0));
    }

    #[test]
    fn the_interval_holds_the_true_rate_when_tasks_differ_in_difficulty() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut holds = || {
            // The mean of a uniform number's cube is a quarter.
            let rates = (0..20).map(|_| {
                let chance = random.f64().powi(3);
                rate(&mut random, chance)
            });
            let (low, high) = interval(mean(rates).unwrap(), 20);
            (low..=high).contains(&0.25)
        };
        assert!((0..1000).filter(|_| holds()).count() >= 950);
    }

    #[test]
    fn with_one_attempt_the_test_is_mcnemars() {
        let differences = [[1.0; 9].as_slice(), &[-1.0]].concat();
        assert_eq!(p_value(&differences), 22.0 / 1024.0);
        assert_eq!(p_value(&[1e-9; 6]), p_value(&[1e9; 6]));
        assert_eq!(p_value(&[]), 1.0);
        assert_eq!(p_value(&[0.5, -0.25, -0.25]), 1.0);
    }

    #[test]
    fn many_tasks_get_the_normal_approximation() {
        let differences = [[1.0; 220].as_slice(), &[-1.0; 180]].concat();
        assert!((p_value(&differences) - 0.0455).abs() < 1e-4);
    }

    #[test]
    fn equal_batches_seldom_differ_by_more_than_chance() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut is_significant = || {
            let differences = (0..20).map(|_| {
                let chance = random.f64();
                rate(&mut random, chance) - rate(&mut random, chance)
            });
            p_value(&differences.collect::<Vec<_>>()) < 0.05
        };
        assert!((0..200).filter(|_| is_significant()).count() <= 10);
    }
}
