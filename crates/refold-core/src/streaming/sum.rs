//! Sums of doubles that do not depend on the order or the grouping of their terms, and Java's way
//! of reading and printing doubles.

/// An exact sum, as terms of rising size whose bits do not overlap (Shewchuk's expansions).
#[derive(Default)]
pub(super) struct ExactSum {
    terms: Vec<f64>,
    /// The infinities, overflows and NaNs met, which no finite term can change.
    unbounded: f64,
}

impl ExactSum {
    pub fn add(&mut self, mut carry: f64) {
        let mut kept = 0;
        for index in 0..self.terms.len() {
            let (sum, error) = two_sum(carry, self.terms[index]);
            if error != 0.0 && sum.is_finite() {
                self.terms[kept] = error;
                kept += 1;
            }
            carry = sum;
        }
        self.terms.truncate(kept);
        if carry.is_finite() {
            self.terms.push(carry);
        } else {
            self.unbounded += carry;
        }
    }

    /// Doubles that add up to this sum exactly.
    pub fn terms(&self) -> &[f64] {
        if self.unbounded == 0.0 { &self.terms } else { std::slice::from_ref(&self.unbounded) }
    }

    /// The nearest double, ties to even.
    pub fn rounded(&self) -> f64 {
        let mut terms = self.terms().iter().rev().copied();
        let mut total = 0.0 + terms.next().unwrap_or(0.0);
        while let Some(term) = terms.next() {
            let (sum, error) = two_sum(total, term);
            total = sum;
            if error != 0.0 {
                // An error of exactly half a unit looked like a tie; a smaller term can break it.
                let leans = terms.next().is_some_and(|next| (next < 0.0) == (error < 0.0));
                let beyond = sum + 2.0 * error;
                return if leans && beyond - sum == 2.0 * error { beyond } else { sum };
            }
        }
        total
    }
}

/// `a + b` rounded, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let (large, small) = if a.abs() < b.abs() { (b, a) } else { (a, b) };
    let sum = large + small;
    (sum, small - (sum - large))
}

/// `Double.parseDouble`, less its hexadecimal form.
pub(super) fn parse_java(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    match text.trim_start_matches(['+', '-']) {
        "NaN" | "Infinity" => text.parse().ok(),
        other if other.starts_with(char::is_alphabetic) => None,
        _ => text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok(),
    }
}

/// `Double.toString`.
pub(super) fn print_java(number: f64) -> String {
    if number.is_infinite() {
        return if number < 0.0 { "-Infinity" } else { "Infinity" }.into();
    }
    if number.is_nan() || number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return format!("{number:?}");
    }
    let text = format!("{number:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum(terms: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        terms.iter().for_each(|&term| sum.add(term));
        sum
    }

    proptest! {
        #[test]
        fn any_grouping_gives_the_rounded_true_sum(
            terms in prop::collection::vec((-9..9i128, 0..110u32), 1..20),
            cut in 0..20usize,
        ) {
            let exact: Vec<i128> = terms.iter().map(|(digit, shift)| digit << shift).collect();
            let doubles: Vec<f64> = exact.iter().map(|&term| term as f64).collect();
            let (left, right) = doubles.split_at(cut.min(doubles.len()));

            let regrouped = sum(&[sum(right).terms(), sum(left).terms()].concat());

            prop_assert_eq!(regrouped.rounded(), exact.iter().sum::<i128>() as f64);
        }
    }

    #[test]
    fn doubles_print_as_in_java() {
        let printed = [1.0, 0.001, 0.00099, 1e7, 12345678.9, f64::NEG_INFINITY].map(print_java);
        assert_eq!(printed, ["1.0", "0.001", "9.9E-4", "1.0E7", "1.23456789E7", "-Infinity"]);
    }
}
