//! The constants of the cost models of products and convolutions. Each path's formula is beside its planner.
//!
//! Times are in cycles. `examples/cuda_sweep` fits the values to a card's timings, and writes them here.

/// Defines a struct for each group, and [`Costs`] with all of them.
macro_rules! costs {
    ($($group:ident: $Group:ident { $($(#[$doc:meta])* $name:ident: $value:literal,)* })*) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq)]
            pub struct $Group {
                $($(#[$doc])* pub $name: f64,)*
            }
        )*

        /// The constants from which the planners estimate the time of a plan.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Costs {
            $(pub(crate) $group: $Group,)*
        }

        impl Costs {
            /// Those that plans are chosen by.
            pub const FITTED: Costs = Costs { $($group: $Group { $($name: $value,)* },)* };

            /// Every constant with its name, in the order of their definitions.
            pub fn constants(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$($((concat!(stringify!($group), ".", stringify!($name)), &mut self.$group.$name),)*)*]
            }
        }
    };
}

costs! {
    shared: SharedCosts {
        /// What every plan takes to start and to end. It changes no choice.
        launch: 3000.0,
        /// A further launch: the gap before it, and its first trip to memory.
        repack_launch: 4300.0,
        sum_launch: 4270.0,
        /// What each split adds to the chain of the sum.
        each_split: 21.5,
        /// The share of the nominal bandwidth that kernels reach.
        bandwidth_reached: 0.849,
        /// How much faster partial sums move, as they stay in L2.
        partials_speedup: 0.778,
        /// What a byte counts for if it is written, and if it is repacked.
        writing: 1.07,
        repacking: 2.37,
    }
    gemv: GemvCosts {
        start: 300.0,
        round_trip: 1550.0,
        /// What a trip takes longer for each row of multiply-adds, and for each 64 depths on the tensor cores.
        each_row: 20.0,
        tensor_trip: 64.2,
        /// A multiprocessor's own time to start a block.
        block_start: 20.0,
        each_block: 480.0,
        each_warp: 85.8,
        /// The bytes that one multiprocessor can fetch in a cycle.
        sm_bandwidth: 27.5,
        each_instruction: 2.13,
        /// What memory loses when a warp reads less than a cache line at once.
        narrow_reads: 0.0214,
        /// The share of a block's life for which the last ones to start leave memory idle.
        last_blocks: 0.432,
        /// Listing the live blocks along K.
        listing: 1300.0,
        /// The share of a block's life by which the busiest of a single masked wave ends later.
        busiest_block: 0.13,
        /// What memory loses when neighbours that share cache lines across K fall out of step.
        unshared_lines: 0.105,
    }
    wgmma: WgmmaCosts {
        /// Until the first stage has landed, and what a cluster adds to that.
        first_stage: 1790.0,
        cluster_start: 3060.0,
        /// The least that a stage takes, and what a busy card adds to that.
        each_stage: 174.0,
        busy_stage: 91.1,
        /// What a stage adds if one warpgroup multiplies it, and what each tile adds.
        lone_stage: 8.35,
        each_tile: 171.0,
        /// Reading a line from shared memory and writing one, which together bound the arithmetic of a narrow tile.
        each_read: 1.17,
        each_write: 0.495,
        /// The time of the arithmetic over the nominal one, and what a busy card adds: its clock falls.
        arithmetic: 0.912,
        busy_arithmetic: 0.149,
        /// Likewise the time to fetch a line.
        each_line: 0.635,
        busy_line: 0.623,
        /// How much longer lines take that run across K, and the time of one that the cluster's other block fetches.
        lines_across_k: 0.844,
        each_shared_line: 0.309,
        /// What a line takes from the arithmetic of a busy card.
        line_power: 0.382,
        /// What it adds that a line straddles cache lines, and that it straddles their sectors too.
        straddling: 0.569,
        straddling_sectors: 0.877,
        /// TMA is slow to fill a row beyond the matrix with zeros.
        each_missing_row: 4.91,
        /// For 128 outputs: storing them, and what each part of an epilogue's effort adds.
        store: 9.85,
        unvectorised_store: 16.1,
        partial_store: 12.2,
        each_operation: 0.821,
        each_matrix: 10.6,
        each_vector: 3.17,
        swapped_store: 1.0,
        /// How much longer one warpgroup takes over that than two.
        lone_store: 1.22,
        /// The share of the stores that competes with the other consumer's multiplies, in pingpong.
        pingpong_stores: 0.827,
        /// What memory loses to pingpong, whose tiles are written by half as many warps.
        pingpong_memory: 0.038,
        /// What a whole `c` adds in pingpong for 128 outputs, which the multiplies do not hide.
        pingpong_addend: 17.0,
        /// What deferring cannot hide: rounding 128 outputs, and this share of the epilogue's effort.
        rounding: 3.42,
        undeferred: 0.788,
        /// How much of its idle time a partial last wave wins back.
        partial_wave: 0.15,
        /// The share of a tile's time in which memory idles, at the start and the end of a launch.
        exposed_tile: 0.0867,
        /// The share of the shorter of work and traffic that the longer does not hide.
        contention: 0.0689,
    }
    multistage: MultistageCosts {
        /// Filling the ring, and the least that a turn of it takes.
        first_stages: 4690.0,
        each_stage: 482.0,
        /// The bytes that one multiprocessor can fetch in a cycle, and what it adds to transpose an element.
        sm_bandwidth: 27.2,
        each_transposed: 0.19,
        /// For each step: the time of its arithmetic over the nominal one, and of reading a fragment over a product.
        fma_products: 0.791,
        fma_fragment: 7.55,
        mma_products: 0.918,
        mma_fragment: 5.73,
        /// How many warps' worth of work goes into waiting.
        idle_warps: 1.3,
        /// Storing an output, of which other resident blocks hide their share.
        each_store: 0.147,
        /// Finding the source of one copy from a window, and issuing one of less than 16 bytes from a matrix.
        each_window_copy: 0.0719,
        each_narrow_copy: 0.0755,
    }
    items: ItemsCosts {
        /// Listing the tiles, what finding runs adds to that, and ordering the list.
        listing: 7000.0,
        finding_runs: 8000.0,
        ordering: 4000.0,
        /// On wgmma: until the first stage has landed, what each tile adds, and the least that a stage takes.
        first_stage: 3000.0,
        each_tile: 900.0,
        each_stage: 220.0,
        /// What waiting for the product of a single strip adds to that.
        each_strip: 180.0,
        /// The time of the arithmetic over the nominal one, and for single strips.
        arithmetic: 1.2,
        single_strips: 1.5,
        /// The time to fetch a line of 128 bytes, and to store 128 outputs.
        each_line: 3.72,
        store: 7.9,
        contention: 0.05,
    }
    conv: ConvCosts {
        /// A stage of a convolution on wgmma, in the terms of a product's.
        each_stage: 263.0,
        arithmetic: 0.896,
        busy_arithmetic: 0.0883,
        each_line: 0.246,
        busy_line: 1.18,
        line_power: 0.507,
        straddling: 1.6,
        /// What stands for that with fewer than 64 channels.
        short_lines: 1.77,
        /// The time of other lines over that of a window's.
        strip_lines: 1.08,
        strided_lines: 1.19,
        filter_lines: 0.802,
        /// What a launch and a tile add to a product's, and what a line of windows adds in a weight gradient.
        start: 300.0,
        each_tile: 108.0,
        each_gradient_line: 0.271,
        each_missing_row: 11.9,
        /// Reading a line of an operand from shared memory, which bounds the arithmetic of a narrow tile.
        each_read: 1.39,
        /// A trip to memory, which two stages do not hide.
        latency: 2640.0,
        /// What it adds for 128 outputs that they are transposed, and that no other tile is under way meanwhile.
        swapped_store: 5.53,
        lone_store: 8.04,
    }
    small_channel: SmallChannelCosts {
        /// The first patch, and the barrier between two tiles.
        start: 3000.0,
        each_tile: 194.0,
        /// What a warp takes around the segments that it multiplies together.
        each_pass: 15.5,
        /// The bytes that one multiprocessor can fetch in a cycle.
        sm_bandwidth: 20.9,
        /// How many warps' worth of work goes into waiting.
        idle_warps: 1.17,
        /// For 16 pixels: reading one step of them in pairs or else in elements, and storing one filter's outputs from
        /// registers or else by way of shared memory.
        paired_step: 4.42,
        unpaired_step: 9.7,
        direct_store: 0.522,
        staged_store: 2.21,
        /// Reading one step of one filter, for a warp's segments by `mma.sync` and for one of them by `wgmma`.
        mma_filter: 0.29,
        wgmma_filter: 0.103,
        /// Bringing that into shared memory, as each block does.
        staging: 2.06,
        /// How many warps' worth of memory's speed is lost, as few warps keep few stores in flight.
        idle_stores: 0.4,
        /// What memory loses as persistent blocks drift apart, and no longer write neighbouring lines together.
        drift: 0.097,
    }
    few_filters: FewFiltersCosts {
        start: 2590.0,
        round_trip: 1920.0,
        /// For each pixel of a patch: fetching 64 of its channels, and as many of a tap that 32 pixels share.
        each_line: 2.84,
        each_tap_line: 0.141,
        /// Passing one product through shared memory.
        each_product: 0.102,
    }
}
