//! The suite's own tests: it passes a back end made of the reference and one that rounds as a real one
//! does, and it catches each fault that is put in.

mod faults;
mod host;
mod legality;
mod rounding;

use wootz_conformance::{Backend, Effort, Settings, Trial};

wootz_conformance::suite!(by draws_legal_cases_that_the_reference_passes);

fn draws_legal_cases_that_the_reference_passes(name: &str, check: fn(&mut Trial)) {
    let host = host::Host(vec![host::right]);
    let limits = host.limits();
    Trial::survey(name, limits, &|kernel, memory| legality::assert_legal(kernel, memory, limits), check);
    // Here a case takes three runs of the reference. The CPU's tests show that the large ones can be passed.
    let failures =
        Trial::run(name, vec![&host], Settings { effort: Effort::Quick, ..Settings::from_env() }, check);
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
