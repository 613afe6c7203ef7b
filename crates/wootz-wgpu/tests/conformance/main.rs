//! The tests that run on an adapter, and those that only translate shaders.

mod adapter;
mod translation;
