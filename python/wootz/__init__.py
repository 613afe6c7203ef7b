"""Lazy arrays with automatic fusion and composable transforms. Use it as `import wootz.core as mx`."""
