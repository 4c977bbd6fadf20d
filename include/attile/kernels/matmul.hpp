// The kernel of one block of a matrix product, out = a * b.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/plane.hpp"
#include "attile/kernels/prefetcher.hpp"
#include "attile/kernels/tile_shapes.hpp"
#include "attile/runtime/scratch.hpp"

namespace attile::detail {

enum class ProductMethod : std::uint8_t {
  panels,      // b is packed, for many rows of a
  by_rows,     // few rows of a, and b's rows are dense
  by_columns,  // few rows of a, and b's columns are dense
};

/// The largest block of a task, and how much of the depth is taken at a time.
struct ProductBlocking {
  ProductMethod method;
  Index rows, columns, depth;
  bool may_round_b = false;  // to bf16, if a is bf16 and that is faster
};

struct ProductBlock {
  Plane out, a, b;
  ProductBlocking blocking;
  bool adds = false;  // to what out holds
};

template <class Real>
struct ProductScratch {
  /// Rows of a that are converted, and finished, together.
  static constexpr Index strip = 16;

  static constexpr Index most_runs = 512;

  Index a_step, sum_step;
  Real *a, *b, *sums;
  kernels::Prefetcher::Run* runs;

  ProductScratch(Arena& arena, const ProductBlocking& blocking)
      : a_step(round_up(blocking.depth, strip) + strip),
        sum_step(round_up(blocking.columns, strip)),
        a(arena.take<Real>(strip * a_step)),
        b(arena.take<Real>(a_step * (blocking.method == ProductMethod::panels ? sum_step : strip))),
        sums(arena.take<Real>(blocking.rows * sum_step)),
        runs(arena.take<kernels::Prefetcher::Run>(most_runs)) {}
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

using ProductKernel = void (*)(const detail::ProductBlock&, std::byte* scratch);

template <class Real>
ProductKernel product_kernel(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/dot_rows.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/matmul.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
ProductKernel product_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, multiply_block<Real>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
