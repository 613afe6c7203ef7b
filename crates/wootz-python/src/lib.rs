//! The Python binding of wootz.
