// Logsumexp, after exponentials.wgsl. A maximum that is not finite is the result.

fn write_row(row: u32, summary: Total) {
  if member == 0u { output_store(i32(row), select(summary.x, summary.x + log(summary.y), is_finite(summary.x))); }
}
