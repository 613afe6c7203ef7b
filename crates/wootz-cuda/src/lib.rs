//! The CUDA back end of wootz.
