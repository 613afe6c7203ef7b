// The last word of an index report holds the least position found bad so far. It is inverted, as it starts from zero.

const NO_POSITION = 0xffffffffu;

fn flag_position(position: u32) {
  if position != NO_POSITION { atomicMax(&report[args.report_first + 3], ~position); }
}

fn flagged_position() -> u32 { return ~atomicLoad(&report[args.report_first + 3]); }
