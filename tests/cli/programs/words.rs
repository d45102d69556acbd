//! Counts the words of the input, and fits a line to its numbers.
use std::collections::HashMap;
use std::io::{self, BufRead};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

static LINES: AtomicUsize = AtomicUsize::new(0);

trait Model: std::fmt::Debug {
    fn at(&self, x: f64) -> f64;
}

#[derive(Debug)]
struct Line(f64, f64);

impl Model for Line {
    fn at(&self, x: f64) -> f64 {
        self.0 * x + self.1
    }
}

fn fit(y: &[f64]) -> Arc<dyn Model> {
    let n = y.len() as f64;
    let mean = y.iter().sum::<f64>() / n;
    let centred = |i: usize| i as f64 - (n - 1.0) / 2.0;
    let spread: f64 = (0..y.len()).map(|i| centred(i).powi(2)).sum();
    let slope = y.iter().enumerate().map(|(i, v)| centred(i) * v).sum::<f64>() / spread;
    Arc::new(Line(slope, mean + slope * centred(0)))
}

fn main() {
    let (mut numbers, mut words) = (Vec::new(), HashMap::<String, u32>::new());
    for line in io::stdin().lock().lines() {
        LINES.fetch_add(1, Ordering::SeqCst);
        for word in line.unwrap().split(' ') {
            match word.parse::<f64>() {
                Ok(x) => numbers.push(x),
                Err(_) => *words.entry(word.to_string()).or_default() += 1,
            }
        }
    }
    let model = fit(&numbers);
    println!("{:?} {:.6} {}", model.clone(), model.at(2.5), LINES.load(Ordering::Acquire));
    println!("{} {:?}", words.len(), words.iter().max_by_key(|(_, n)| **n));
}
