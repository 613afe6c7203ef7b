// One thin wrapper per PTX instruction that came with Hopper: clusters, mbarrier, TMA and wgmma.
// Requires: sm_90a.
#pragma once
#include "ptx.cuh"

// True in one lane of a converged warp, the same lane every time.
inline bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Orders no memory accesses but those that Barrier::publish_inits has published.
inline void cluster_sync() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

template <int N> void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(N)); }
template <int N> void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(N)); }

// The reverse of load_matrices.
template <bool TRANSPOSE> void store_matrices(u32 line_address, uint4 m) {
  if constexpr (TRANSPOSE)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};"
                 ::"r"(line_address), "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w) : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
                 ::"r"(line_address), "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w) : "memory");
}

// ---- mbarrier

struct Barrier {
  u32 address;

  Barrier operator[](int i) const { return {address + i * 8}; }

  void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  static void publish_inits() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  void arrive_on_peer(int rank) const {
    asm volatile("{ .reg .b32 peer; mapa.shared::cluster.u32 peer, %0, %1;"
                 "  mbarrier.arrive.shared::cluster.b64 _, [peer]; }" ::"r"(address), "r"(rank) : "memory");
  }
  void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
  void wait(u32 parity) const {
    u32 done;
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done) : "r"(address), "r"(parity) : "memory");
    } while (!done);
  }
};

// ---- TMA

// Where a load lands. With MULTICAST it lands at the same address, and signals the same barrier,
// in every block of the cluster whose bit is set in `blocks`.
template <bool MULTICAST> struct Destination {
  u32 address;
  Barrier full;
  u16 blocks;
  Destination operator+(u32 bytes) const { return {address + bytes, full, blocks}; }
};

// A CUtensorMap. It must stay inside the kernel's __grid_constant__ parameter: never copy one.
struct alignas(64) TensorMap {
  u64 opaque[16];

  void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  // One thread copies a box. Coordinates run innermost first, and what lies outside the tensor loads as zero.
  template <bool MULTICAST> void load(Destination<MULTICAST> to, int x, int y, int z) const {
    if constexpr (MULTICAST)
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                   " [%0], [%1, {%3,%4,%5}], [%2], %6;"
                   ::"r"(to.address), "l"(this), "r"(to.full.address), "r"(x), "r"(y), "r"(z), "h"(to.blocks)
                   : "memory");
    else
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                   " [%0], [%1, {%3,%4,%5}], [%2];"
                   ::"r"(to.address), "l"(this), "r"(to.full.address), "r"(x), "r"(y), "r"(z) : "memory");
  }
  void load(Destination<false> to, int c, int x, int y, int z, int n) const {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3,%4,%5,%6,%7}], [%2];"
                 ::"r"(to.address), "l"(this), "r"(to.full.address), "r"(c), "r"(x), "r"(y), "r"(z), "r"(n) : "memory");
  }

  // Copies channels from c on of a run of windows, the first with its corner `at` in image n: of each, the pixel
  // that lies `shift` from the corner.
  template <int DIMS>
  void load_windows(Destination<false> to, int c, const int (&at)[DIMS], int n, const int (&shift)[DIMS]) const {
#define LOAD(RANK, AT, SHIFT)                                                                                   \
  asm volatile("cp.async.bulk.tensor." RANK ".im2col.shared::cluster.global.mbarrier::complete_tx::bytes"       \
               " [%0], [%1, {%3," AT ",%4}], [%2], {" SHIFT "};"                                                \
               ::"r"(to.address), "l"(this), "r"(to.full.address), "r"(c), "r"(n), "r"(at[0]), "r"(at[1 % DIMS]), \
               "r"(at[2 % DIMS]), "h"(u16(shift[0])), "h"(u16(shift[1 % DIMS])), "h"(u16(shift[2 % DIMS])) : "memory")
    if constexpr (DIMS == 1) LOAD("3d", "%5", "%8");
    else if constexpr (DIMS == 2) LOAD("4d", "%5,%6", "%8,%9");
    else LOAD("5d", "%5,%6,%7", "%8,%9,%10");
#undef LOAD
  }
};

// ---- wgmma. The multiply names every accumulator register, so the host writes it out for the N in use.

inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// wgmma reads shared memory through another proxy. Each thread that wrote there calls this before the barrier.
inline void publish_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Keeps the compiler from moving the work on these registers across a fence or a wait.
inline void pin(float& word) { asm volatile("" : "+f"(word)::"memory"); }
inline void pin(u32& word) { asm volatile("" : "+r"(word)::"memory"); }
inline void pin(uint4& words) { pin(words.x), pin(words.y), pin(words.z), pin(words.w); }
template <class Part, int COUNT> __forceinline__ void pin(Part (&parts)[COUNT]) {
#pragma unroll
  for (Part& part : parts) pin(part);
}

template <int SLABS, int N> __forceinline__ void clear_registers(float (&sums)[SLABS][N]) {
#pragma unroll
  for (int i = 0; i < SLABS * N; ++i) sums[i / N][i % N] = 0;
  pin(sums);
}

// Describes an operand in shared memory. Before swizzle<SPAN> of the whole address, element (row, k) lies at
//   SPAN 16:   row / 8 * stride + row % 8 * SPAN + k / 8 * leading + k % 8 * 2, and there is no swizzle
//   K-major:   row / 8 * stride + row % 8 * SPAN + 2 * k
//   MN-major:  row / (SPAN / 2) * leading + k / 8 * stride + k % 8 * SPAN + row % (SPAN / 2) * 2
template <int SPAN> u64 matrix_descriptor(u32 address, u32 leading, u32 stride) {
  constexpr u64 mode = SPAN == 128 ? 1 : SPAN == 64 ? 2 : SPAN == 32 ? 3 : 0;
  return (address & 0x3ffff) >> 4 | u64(leading >> 4) << 16 | u64(stride >> 4) << 32 | mode << 62;
}

// The descriptor of the same layout `bytes` further on.
constexpr u64 advance(u64 descriptor, u32 bytes) { return descriptor >> 32 << 32 | (u32(descriptor) + (bytes >> 4)); }
