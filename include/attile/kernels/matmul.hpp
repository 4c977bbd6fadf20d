// The kernel of one block of a matrix product, out = a * b.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/plane.hpp"
#include "attile/kernels/tile_shapes.hpp"
#include "attile/runtime/scratch.hpp"

namespace attile::detail {

/// Finished sums, still in cache and not yet rounded. One of the two steps is 1, and that axis is padded to whole
/// vectors.
template <class Real>
struct SumTile {
  Real* sums;
  Index first_row, first_column, rows, columns;
  Index row_step, column_step;
};

/// Changes each tile before it is written: a scale, a bias, an activation. It is called from every thread.
template <class Real>
struct TileHook {
  void (*call)(const void* context, const SumTile<Real>& tile) = nullptr;
  const void* context = nullptr;
};

enum class ProductMethod : std::uint8_t {
  panels,      // b is packed, for many rows of a
  by_rows,     // few rows of a, and b's rows are dense
  by_columns,  // few rows of a, and b's columns are dense
};

/// The largest block of a task, and how much of the depth is taken at a time.
struct ProductBlocking {
  ProductMethod method;
  Index rows, columns, depth;
};

template <class Real>
struct ProductBlock {
  Plane out, a, b;
  ProductBlocking blocking;
  TileHook<Real> hook;
  Index first_row, first_column;
  bool transposed;  // whether the caller asked for the transpose of this product, and the hook must see that
};

template <class Real>
struct ProductScratch {
  /// Rows of a that are converted, and finished, together.
  static constexpr Index strip = 16;

  Index a_step, sum_step;
  Real *a, *b, *sums;

  ProductScratch(Arena& arena, const ProductBlocking& blocking)
      : a_step(round_up(blocking.depth, strip) + strip),
        sum_step(round_up(blocking.columns, strip)),
        a(arena.take<Real>(strip * a_step)),
        b(arena.take<Real>(blocking.method == ProductMethod::panels ? a_step * sum_step : 0)),
        sums(arena.take<Real>(blocking.rows * sum_step)) {}
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
using ProductKernel = void (*)(const detail::ProductBlock<Real>&, std::byte* scratch);

template <class Real>
ProductKernel<Real> product_kernel(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/plane_copies.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/matmul.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
ProductKernel<Real> product_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, multiply_block<Real>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
