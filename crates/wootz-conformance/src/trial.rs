//! One check's run: draws its cases, tries them on every back end, and collects the failures.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use wootz_kernel::{Backend, Kernel, Limits};

use crate::case::Case;
use crate::draw::Draw;
use crate::launch::{Fault, Launcher, catching};
use crate::reference::{self, Outcome};
use crate::subnormals::Concession;
use crate::{Effort, Settings, steps};

/// The size of a sample of plans.
const FEW_PLANS: usize = 3;

/// What a case's results are compared with, and for which plans.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standard {
    /// The reference, for every plan.
    Reference,
    /// The reference, for a sample of plans, because each case is compiled anew.
    ReferenceSampled,
    /// The kernel's separate steps, for every plan.
    Steps,
    /// The separate steps, for a sample of plans, because each is slow to compile.
    StepsSampled,
    /// The separate steps, for plan 0, because other plans may sum in another order.
    StepsFirstPlan,
}

/// Is shown a kernel, and the contents of its buffers.
type Visit<'a> = &'a dyn Fn(&Kernel, &[Vec<u8>]);

/// Whoever looks at a check's kernels in place of running them.
struct Survey<'a> {
    limits: Limits,
    visit: Visit<'a>,
}

/// A check in progress.
pub struct Trial<'a> {
    name: &'a str,
    backends: Vec<&'a dyn Backend>,
    survey: Option<Survey<'a>>,
    /// The trial ends with the first report that holds this.
    sought: Option<&'a str>,
    settings: Settings,
    drawn: usize,
    failures: Vec<String>,
}

impl<'a> Trial<'a> {
    fn new(name: &'a str, backends: Vec<&'a dyn Backend>, settings: Settings) -> Self {
        Trial { name, backends, survey: None, sought: None, settings, drawn: 0, failures: Vec::new() }
    }

    /// Runs `check`, and returns a report for each case that fails on a back end.
    pub fn run(
        name: &'a str,
        backends: Vec<&'a dyn Backend>,
        settings: Settings,
        check: impl FnOnce(&mut Trial),
    ) -> Vec<String> {
        let mut trial = Trial::new(name, backends, settings);
        check(&mut trial);
        trial.failures
    }

    /// Runs `check` until a report holds `symptom`, and returns the reports so far.
    pub fn seek(
        name: &'a str,
        backend: &'a dyn Backend,
        symptom: &'a str,
        check: impl FnOnce(&mut Trial),
    ) -> Vec<String> {
        let mut trial =
            Trial { sought: Some(symptom), ..Trial::new(name, vec![backend], Settings::default()) };
        check(&mut trial);
        trial.failures
    }

    /// Runs `check` with the environment's settings, and panics with its reports if there are any.
    pub fn test(name: &'a str, backends: Vec<&'a dyn Backend>, check: impl FnOnce(&mut Trial)) {
        if backends.is_empty() {
            return announce(format!("{name}: skipped, as this machine has no such back end"));
        }
        let failures = Self::run(name, backends, Settings::from_env(), check);
        assert!(failures.is_empty(), "{} failures\n\n{}\n", failures.len(), failures.join("\n\n"));
    }

    /// Shows `visit` each case that `check` draws for a back end of these limits, and runs none.
    pub fn survey(name: &'a str, limits: Limits, visit: Visit<'a>, check: impl FnOnce(&mut Trial)) {
        let survey = Some(Survey { limits, visit });
        check(&mut Trial { survey, ..Trial::new(name, Vec::new(), Settings::from_env()) });
    }

    /// The limits that all the back ends can meet.
    pub(crate) fn limits(&self) -> Limits {
        let all = self.backends.iter().map(|backend| backend.limits());
        let both = |a: Limits, b: Limits| Limits {
            operands: a.operands.min(b.operands),
            operations: a.operations.min(b.operations),
        };
        let surveyed = self.survey.iter().map(|survey| survey.limits);
        all.chain(surveyed).reduce(both).expect("a trial has a back end")
    }

    /// Tries about `count` cases, more or fewer as the effort says.
    pub(crate) fn cases(&mut self, count: usize, standard: Standard, draw: impl Fn(&mut Draw) -> Case) {
        let count = match self.settings.effort {
            Effort::Quick => count.div_ceil(3),
            Effort::Normal => count,
            Effort::Soak => count * 8,
        };
        for _ in 0..count {
            self.case(standard, &draw);
        }
    }

    /// Tries one case. Its randomness is its own, so it can be run again without the others.
    pub(crate) fn case(&mut self, standard: Standard, draw: impl Fn(&mut Draw) -> Case) {
        let (Settings { effort, seed, only_case }, number) = (self.settings, self.drawn);
        self.drawn += 1;
        let is_found =
            self.sought.zip(self.failures.last()).is_some_and(|(sought, last)| last.contains(sought));
        if is_found || only_case.is_some_and(|only| only != number) {
            return;
        }
        let mut hasher = DefaultHasher::new();
        (seed, self.name, number).hash(&mut hasher);
        let case = draw(&mut Draw::new(hasher.finish(), number.wrapping_add(seed as usize), effort));
        if let Some(survey) = &self.survey {
            return (survey.visit)(&case.kernel, &case.buffers);
        }
        let most_plans = match (standard, effort) {
            (Standard::StepsFirstPlan, _) => 1,
            (_, Effort::Quick) | (Standard::ReferenceSampled | Standard::StepsSampled, Effort::Normal) => {
                FEW_PLANS
            }
            _ => usize::MAX,
        };
        let shared = matches!(standard, Standard::Reference | Standard::ReferenceSampled)
            .then(|| reference::run(&case.kernel, &case.buffers));
        for &backend in &self.backends {
            let verdict = catching(|| {
                // The separate steps have had their concession.
                let (want, concession) = match &shared {
                    Some(want) => (want, Concession::to(backend, &case)),
                    None => (&Ok(steps::separately(backend, &case)?), None),
                };
                self.try_plans(
                    backend,
                    &case,
                    want,
                    concession.as_ref(),
                    most_plans,
                    hasher.finish() as usize,
                )
            });
            if let Err(fault) = verdict {
                let effort = format!("{effort:?}").to_lowercase();
                self.failures.push(format!(
                    "{} on {}\n  WOOTZ_TEST_EFFORT={effort} WOOTZ_TEST_SEED={seed} WOOTZ_TEST_CASE={number}\n  \
                     {fault}\n{case}",
                    self.name,
                    backend.description(),
                ));
            }
        }
    }

    fn try_plans(
        &self,
        backend: &dyn Backend,
        case: &Case,
        want: &Outcome,
        concession: Option<&Concession>,
        most: usize,
        rotation: usize,
    ) -> Result<(), Fault> {
        let plans = backend.plans(&case.kernel);
        if plans.is_empty() {
            return Err("there is no plan".to_owned());
        }
        let (tried, mut launcher) =
            (sample(plans.len(), most, rotation), Launcher::new(backend, case, want, concession)?);
        let mut faults = Vec::new();
        for &plan in &tried {
            if self.settings.only_case.is_some() {
                announce(format!(
                    "{} on {}, plan {plan} ({})\n{case}",
                    self.name,
                    backend.description(),
                    plans[plan]
                ));
            }
            if let Err(fault) = catching(|| launcher.check(plan)) {
                faults.push((plan, fault));
                launcher = Launcher::new(backend, case, want, concession)?; // the inputs may be spoilt
            }
        }
        let Some((plan, fault)) = faults.first() else { return Ok(()) };
        let failing: Vec<_> = faults.iter().map(|(plan, _)| plan).collect();
        Err(format!(
            "plans {failing:?} fail, of {} tried\n  plan {plan} ({}): {fault}",
            tried.len(),
            plans[*plan]
        ))
    }
}

/// Plan 0, which users get, and others evenly spread over the rest: at most `most` in all.
fn sample(count: usize, most: usize, rotation: usize) -> Vec<usize> {
    if count <= most {
        return (0..count).collect();
    }
    let (rest, taken) = (count - 1, most - 1);
    [0].into_iter().chain((0..taken).map(|i| 1 + (rotation % rest + i * rest / taken) % rest)).collect()
}

/// Prints past the test harness, which would swallow `eprintln!`.
fn announce(message: String) {
    writeln!(std::io::stderr(), "{message}").expect("standard error is open");
}
