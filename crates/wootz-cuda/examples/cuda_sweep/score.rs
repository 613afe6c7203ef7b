//! Plans each recorded row again, and compares the pick with the fastest plan and with the peer.

use std::fmt;

use wootz_cuda::Gpu;

use crate::records::{Case, Sweep};

/// The least share of the peer's speed that a row should reach.
const PEER_FLOOR: f64 = 0.8;

struct Verdict<'a> {
    case: &'a Case,
    picked: (String, f64),
    fastest: (&'a String, f64),
}

impl<'a> Verdict<'a> {
    /// The pick, as an error, if it has no time.
    fn of(case: &'a Case, gpu: &Gpu) -> Result<Verdict<'a>, String> {
        let plan = gpu.plans(&case.kernel).swap_remove(0);
        match case.times.get(&plan).zip(case.fastest()) {
            Some((&time, fastest)) => Ok(Verdict { case, picked: (plan, time), fastest }),
            None => Err(plan),
        }
    }

    fn loss(&self) -> f64 {
        self.picked.1 / self.fastest.1 - 1.0
    }

    fn over_peer(&self) -> Option<f64> {
        self.case.peer.map(|peer| peer / self.picked.1)
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Verdict { case, picked, fastest }, loss) = (self, 100.0 * self.loss());
        writeln!(f, "  {}", case.row)?;
        write!(f, "    {:.1} us by {}; {loss:.0}% over {}", picked.1, picked.0, fastest.0)?;
        self.over_peer().map_or(Ok(()), |ratio| write!(f, "; {ratio:.2} of the peer"))
    }
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}

pub fn report(Sweep { gpu, cases }: &Sweep, worst: usize) {
    for (half, title) in [(Some(false), "fitted"), (Some(true), "held-out"), (None, "other")] {
        let mut verdicts = Vec::new();
        for case in cases.iter().filter(|case| case.is_held_out() == half) {
            case.wrong.iter().for_each(|plan| println!("wrong or failed: {plan} on {}", case.row));
            match Verdict::of(case, gpu) {
                Ok(verdict) => verdicts.push(verdict),
                Err(plan) => println!("picked, but without a time: {plan} on {}", case.row),
            }
        }
        if verdicts.is_empty() {
            continue;
        }
        let (count, loss) = (verdicts.len(), 100.0 * mean(verdicts.iter().map(Verdict::loss)));
        println!("{count} {title} rows: on average the pick takes {loss:.1}% longer than the fastest plan");
        verdicts.sort_by(|x, y| y.loss().total_cmp(&x.loss()));
        verdicts.iter().take(worst).for_each(|verdict| println!("{verdict}"));

        let mut raced =
            Vec::from_iter(verdicts.iter().filter_map(|verdict| Some((verdict.over_peer()?, verdict))));
        if !raced.is_empty() {
            let (count, speed) = (raced.len(), mean(raced.iter().map(|(ratio, _)| ratio.ln())).exp());
            let behind = raced.iter().filter(|(ratio, _)| *ratio < PEER_FLOOR).count();
            println!(
                "{count} of them against the peer: {speed:.2} as a geometric mean, {behind} under {PEER_FLOOR}"
            );
            raced.sort_by(|x, y| x.0.total_cmp(&y.0));
            raced.iter().take(worst).for_each(|(_, verdict)| println!("{verdict}"));
        }
    }
}
