//! Collects samples, and prints them as rows of a Markdown table.

use std::time::Instant;

#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    /// Runs `work`, and records how long it took in milliseconds.
    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = work();
        self.0.push(start.elapsed().as_secs_f64() * 1000.0);
        outcome
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) * percent + 50) / 100]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// Prints a row with the median, p10 and p90, and returns the median.
    pub fn show(&self, what: &str, unit: &str) -> f64 {
        let [low, median, high] = [10, 50, 90].map(|percent| three_digits(self.percentile(percent)));
        println!("| {what} | {median} {unit} | {low}–{high} ({}) |", self.0.len());
        self.median()
    }
}

pub fn print_header() {
    println!("| | Median | p10–p90 (samples) |\n| --- | --- | --- |");
}

/// Prints a row with one value.
pub fn show(what: &str, value: f64, unit: &str) {
    println!("| {what} | {} {unit} | |", three_digits(value));
}

/// Formats a number with about three significant digits.
fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    if value == 0.0 { "0".to_owned() } else { format!("{value:.decimals$}") }
}
