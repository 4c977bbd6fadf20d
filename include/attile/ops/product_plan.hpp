// Splits a batch of matrix products into blocks, and runs them.
#pragma once

#include "attile/kernels/matmul.hpp"
#include "attile/runtime/parallel.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// out = a * b over [batch, batch, rows, columns], already checked. The batch axes of a and b broadcast.
/// For Real = float they hold float, bf16 or f16, in any mix.
template <class Real>
class ProductPlan {
 public:
  ProductPlan(const AnyView& out, const AnyView& a, const AnyView& b) : out_(out), a_(a), b_(b) {
    const FloatModeScope mode(Subnormals::kept);
    fold_batch(1);
    fold_batch(0);
    if (prefers_transpose()) {
      out_ = swap_axes(out_, 2, 3);
      a_ = swap_axes(std::exchange(b_, swap_axes(a_, 2, 3)), 2, 3);
    }
  }

  /// With `adds`, out += a * b. `may_round_b` is ProductBlocking's.
  void run(const Threading& threading, bool adds = false, bool may_round_b = false) const {
    if (out_.empty()) return;
    const FloatModeScope mode(Subnormals::kept);
    ProductBlocking blocking = largest_block();
    blocking.may_round_b = may_round_b;
    Arena sizing;
    const ProductScratch<Real> unused(sizing, blocking);
    Team team(threading, sizing.used());

    const Index batch = out_.shape[0] * out_.shape[1];
    const auto real = [](Index count) { return static_cast<double>(count); };
    const double work = real(batch * columns()) * real(depth() + 16) * real((rows() + 4) * Index{sizeof(Real)} / 4);
    share_out(blocking, ceil_div(team.threads_for(work), batch));
    const Index down = ceil_div(rows(), blocking.rows), across = ceil_div(columns(), blocking.columns);
    const auto kernel = kernels::product_kernel<Real>(isa_);
    team.run(batch * down * across, work, [&](Index task, std::byte* scratch) {
      const Index left = task % across * blocking.columns, top = task / across % down * blocking.rows;
      const Index i = task / across / down / out_.shape[1], j = task / across / down % out_.shape[1];
      kernel({Plane::of(out_, i, j).block(top, left, blocking.rows, blocking.columns),
              Plane::of(a_, i, j).block(top, 0, blocking.rows, depth()),
              Plane::of(b_, i, j).block(0, left, depth(), blocking.columns), blocking, adds},
             scratch);
    });
  }

 private:
  Index rows() const { return out_.shape[2]; }
  Index columns() const { return out_.shape[3]; }
  Index depth() const { return a_.shape[3]; }
  Index lanes() const { return kernels::tile_shape(isa_).vector_bytes / Index{sizeof(Real)}; }
  Index panel() const { return kernels::tile_shape(isa_).vectors * lanes(); }
  /// Up to a vector of rows gain from reading a large other operand where it lies, unless panels could pair its bf16.
  bool is_few(Index count) const {
    const bool streams = depth() >= 256 && std::max(rows(), columns()) >= 256 && a_.type != ElementType::bfloat16 &&
                         b_.type != ElementType::bfloat16;
    return count <= std::max<Index>(streams ? lanes() : lanes() / 2, 2);
  }

  /// Matrices that share one b, and follow each other evenly, are one taller matrix.
  void fold_batch(std::size_t axis) {
    const auto follows = [&](const AnyView& view) {
      return rows() == 1 || view.strides[axis] == rows() * view.strides[2];
    };
    if (out_.shape[axis] <= 1 || b_.shape[axis] > 1 || !follows(a_) || !follows(out_)) return;
    for (AnyView* view : {&a_, &out_}) {
      if (view->shape[2] == 1) view->strides[2] = view->strides[axis];
      view->shape[2] *= std::exchange(view->shape[axis], 1);
    }
  }

  /// Whether to compute out^T = b^T * a^T, from a rough count of what each way moves beside its multiply-adds.
  bool prefers_transpose() const {
    if (is_few(std::min(rows(), columns()))) return columns() < rows();
    const auto cost = [&](Index height, Index width, bool a_dense, bool b_dense, bool out_dense) {
      const auto share = [](Index cost_each, Index uses) {
        return static_cast<double>(cost_each) / static_cast<double>(uses);
      };
      return share(round_up(width, lanes()), width) + share(b_dense ? 8 : 16, std::min(height, tallest)) +
             share(a_dense ? 0 : 16, std::min(width, widest)) + share(out_dense ? 0 : 8, depth() + 1);
    };
    const auto by_columns = [](const AnyView& view) { return view.strides[2] == view.element_bytes; };
    return cost(columns(), rows(), by_columns(b_), by_columns(a_), by_columns(out_)) <
           cost(rows(), columns(), a_.has_dense_rows(), b_.has_dense_rows(), out_.has_dense_rows());
  }

  /// It depends on the shapes alone, so the order of the sums is the same on any number of threads.
  ProductBlocking largest_block() const {
    if (is_few(rows())) {
      const bool dots = b_.strides[2] == b_.element_bytes && depth() >= lanes();
      if (dots) return {ProductMethod::by_columns, 16, widest, 4096};
      // The sums stay in L1.
      if (b_.has_dense_rows()) return {ProductMethod::by_rows, 16, rows() > 4 ? 2 * widest : 16 * widest, 4096};
    }
    return {ProductMethod::panels, tallest, widest, 256};
  }

  /// Shrinks the blocks to even sizes, of which each matrix has a multiple of `threads`.
  void share_out(ProductBlocking& blocking, Index threads) const {
    Index down = ceil_div(rows(), blocking.rows), across = ceil_div(columns(), blocking.columns);
    if (rows() >= threads * 64 || rows() > columns()) {
      down = round_up(down, threads);
    } else {
      across = round_up(across, threads);
    }
    blocking.rows = std::min(blocking.rows, round_up(ceil_div(rows(), down), ProductScratch<Real>::strip));
    blocking.columns = round_up(ceil_div(columns(), across), columns() < 2 * across * panel() ? lanes() : panel());
  }

  // A slice of b and the sums, 192 and 384 KB, share L2.
  static constexpr Index tallest = 512, widest = 768 / sizeof(Real);

  AnyView out_, a_, b_;
  Isa isa_ = active_isa();
};

}  // namespace attile::detail::inline ATTILE_BUILD
