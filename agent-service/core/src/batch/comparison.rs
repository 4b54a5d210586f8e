//! Two batches, task by task. Pairing takes the tasks' own difficulty out of the difference.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{Results, statistics};

const SIGNIFICANCE: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// How many tasks have a checked run in both.
    pub tasks: u32,
    /// How many others the batches have.
    pub unpaired: u32,
    /// The second's mean pass rate less the first's.
    pub difference: Option<f64>,
    pub p_value: Option<f64>,
    pub is_significant: bool,
    /// The largest difference first.
    pub differing: Vec<TaskDifference>,
}

/// A task's pass rate in each batch.
#[derive(Debug, Serialize)]
pub struct TaskDifference {
    pub task_id: String,
    pub first: f64,
    pub second: f64,
}

impl TaskDifference {
    fn gain(&self) -> f64 {
        self.second - self.first
    }
}

impl Comparison {
    pub fn of(first: &Results, second: &Results) -> Self {
        let second_rates: HashMap<_, _> = second
            .tasks
            .iter()
            .filter_map(|task| Some((&task.task_id, task.pass_rate()?)))
            .collect();
        let pairs = first.tasks.iter().filter_map(|task| {
            Some(TaskDifference {
                task_id: task.task_id.clone(),
                first: task.pass_rate()?,
                second: *second_rates.get(&task.task_id)?,
            })
        });
        let mut pairs: Vec<_> = pairs.collect();
        let tasks = pairs.len();
        let difference = statistics::mean(pairs.iter().map(TaskDifference::gain));

        pairs.retain(|pair| pair.gain() != 0.0);
        pairs.sort_by(|one, other| other.gain().abs().total_cmp(&one.gain().abs()));
        let gains: Vec<_> = pairs.iter().map(TaskDifference::gain).collect();
        let p_value = (tasks > 0).then(|| statistics::p_value(&gains));

        let all_tasks = first.tasks.iter().chain(&second.tasks);
        let all_ids: HashSet<_> = all_tasks.map(|task| &task.task_id).collect();
        Self {
            tasks: tasks as u32,
            unpaired: (all_ids.len() - tasks) as u32,
            difference,
            p_value,
            is_significant: p_value.is_some_and(|p_value| p_value < SIGNIFICANCE),
            differing: pairs,
        }
    }

    pub(super) fn warning(&self) -> Option<String> {
        (self.unpaired > 0).then(|| {
            format!(
                "the comparison leaves out {} of {} tasks, which lack a checked run in one batch or both",
                self.unpaired,
                self.unpaired + self.tasks
            )
        })
    }
}
