//! Lazy arrays with automatic fusion and composable transforms, on any CPU or CUDA GPU.
