//! The suite's own tests: it passes a back end made of the reference and one that rounds as a real one
//! does, and it catches each fault that is put in.

mod faults;
mod host;
mod legality;
mod rounding;

wootz_conformance::suite!([&host::Host(vec![host::right])]);
