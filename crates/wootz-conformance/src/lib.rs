//! The test suite that holds every wootz back end against the float64 reference.
