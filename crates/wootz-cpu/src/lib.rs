//! The CPU back end of wootz.
