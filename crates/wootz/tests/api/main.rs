//! The public interface. These tests share a program, as each more would have to be compiled and linked.

mod compile;
mod conv;
mod distributed;
mod evaluation;
mod files;
mod fusion;
mod ops;
mod quantized;
mod training;
mod transformer;
mod transforms;
