// One task of a Linear: some tokens times some rows of the weights, which are [outputs, inputs] and never packed.
//
// Many tokens go in the lanes, as queries do in attention: they are transposed once into panels, and the micro-kernel
// broadcasts the weights. Few tokens take dot products. Either way the sums of a chunk of outputs are finished while
// they are in L1, and out is written once.
#pragma once

#include <span>

#include "attile/kernels/linear.hpp"

namespace attile::detail {

/// x * (weights * scales)^T + bias. The last two are one row each, or have no data.
struct Projection {
  Plane weights, scales, bias;
};

/// out = activation(projections side by side) + residual; or, gated, activation(first) * second + residual.
struct LinearJob {
  std::span<const Projection> projections;
  Activation activation = Activation::none;
  bool gated = false;
};

template <class Real>
class LinearBlock {
 public:
  /// Up to here, dot products beat a vector with empty lanes.
  static Index few_tokens(Index lanes) { return lanes * 3 / 4; }

  /// Over an Arena with no memory, this only counts the bytes that so many tokens need.
  LinearBlock(const LinearLoops<Real>& loops, const LinearJob& job, Index most_tokens, Index depth, bool by_dots,
              Arena& arena)
      : loops_(loops),
        job_(job),
        by_dots_(by_dots),
        x_step_(round_up(depth, 32)),
        sum_step_(round_up(most_tokens, 16)),
        x_(arena.take<Real>(sum_step_ * x_step_)),
        widened_(arena.take<Real>(chunk * (longest_slice + 16))),
        sums_{arena.take<Real>(chunk * sum_step_), arena.take<Real>(chunk * sum_step_)},
        strips_(arena.take<Real>((3 * 16 + 4) * chunk)),
        runs_(arena.take<kernels::Prefetcher::Run>(chunk + 2 * sum_step_)) {}

  /// Writes columns `begin` to `end` of these tokens' out. The residual may have no data.
  void run(const Plane& out, const Plane& x, const Plane& residual, Index begin, Index end) {
    tokens_ = x.rows;
    if (by_dots_) {
      token_rows_ = loops_.copies.readable(x, {x_, x_step_});
    } else {
      pack(x);
    }
    for (Chunk now = chunk_at(begin, end), next{}; now.count > 0; now = next) {
      next = chunk_at(now.column + now.count, end);
      const Plane to = out.block(0, now.column, tokens_, now.count);
      const Plane added = residual.data ? residual.block(0, now.column, tokens_, now.count) : Plane{};
      if (job_.gated) sum(now.weights(1), now.weights(0), {}, {}, sums_[1]);
      sum(now.weights(0), next.weights(job_.gated ? 1 : 0), to, added, sums_[0]);
      finish(now, to, added);
    }
  }

 private:
  static constexpr Index chunk = 64, longest_slice = 1024;

  /// Up to `chunk` columns of out, which all come from one projection.
  struct Chunk {
    const Projection* projection;
    Index column, first, count;  // `first` is the column within the projection

    Plane weights(Index which) const {
      return count > 0 ? projection[which].weights.block(first, 0, count, projection->weights.columns) : Plane{};
    }
  };

  Chunk chunk_at(Index column, Index end) const {
    if (column == end) return {};
    const Projection* projection = job_.projections.data();
    Index first = column;
    for (; first >= projection->weights.rows; ++projection) first -= projection->weights.rows;
    return {projection, column, first, std::min({chunk, end - column, projection->weights.rows - first})};
  }

  /// The tokens of the panel that starts at `first`. The last two share theirs, since a panel of one vector is slow.
  Index panel_width(Index first) const {
    const Index lanes = loops_.rows.lanes, left = ceil_div(tokens_ - first, lanes);
    return lanes * (left == loops_.panel_vectors + 1 ? (left + 1) / 2 : std::min(left, loops_.panel_vectors));
  }

  /// The panel of token t is [depth][its width] at x_ + t * x_step_. Paired, each float of it holds two bf16.
  void pack(const Plane& x) {
    paired_ = loops_.multiply_pairs && sizeof(Real) == 4 && x.holds<bf16>() && x.has_dense_rows() &&
              x.columns % 2 == 0 && x.row_step % 4 == 0 &&
              std::all_of(job_.projections.begin(), job_.projections.end(),
                          [](const Projection& projection) { return projection.weights.holds<bf16>(); });
    for (Index first = 0, width = 0; first < tokens_; first += width) {
      width = panel_width(first);
      Real* const panel = x_ + first * x_step_;
      if (!paired_ && !loops_.copies.is_direct(x)) {
        loops_.copies.read(x.block(first, 0, width, x.columns).transposed(), panel, width);
        continue;
      }
      for (Index lane = 0; lane < width; lane += loops_.rows.lanes) {
        loops_.rows.transpose(reinterpret_cast<const Real*>(x.row(first + lane)), x.row_step / Index{sizeof(Real)},
                              tokens_ - first - lane, paired_ ? x.columns / 2 : x.columns, panel + lane, width);
      }
    }
  }

  /// The sums of a chunk: [token][chunk] from dot products, and else [output][sum_step_]. Meanwhile, it asks for the
  /// weights that come next and for the memory that finish() will touch.
  void sum(const Plane& weights, const Plane& next, const Plane& out, const Plane& residual, Real* sums) {
    if (by_dots_) return loops_.dot_rows(token_rows_, tokens_, weights, {sums, chunk});
    const Index depth = weights.columns, pairing = paired_ ? 2 : 1;
    const Index slice = round_up(ceil_div(depth, ceil_div(depth, tune(1, 512) * pairing)), 32);
    for (Index k = 0; k < depth; k += slice) {
      const Plane part = weights.block(0, k, chunk, slice);
      kernels::Prefetcher prefetcher(runs_, chunk + 2 * sum_step_);
      const auto ask_for = [&](const Plane& plane) {
        if (plane.data && plane.has_dense_rows())
          prefetcher.add(plane.data, plane.row_step, plane.rows, plane.columns * plane.element_bytes);
      };
      if (k + slice < depth) {
        ask_for(weights.block(0, k + slice, chunk, slice));
      } else {
        ask_for(out);
        if (residual.data != out.data) ask_for(residual);
        ask_for(next.block(0, 0, chunk, slice));
      }
      const Index panels = ceil_div(tokens_, loops_.panel_vectors * loops_.rows.lanes);
      const Index ticks = panels * ceil_div(part.rows, 8) * ceil_div(part.columns / pairing, tune(7, 32));
      prefetcher.spread(8, ticks, tune(7, 32));

      const DenseRows<Real> a = paired_ ? DenseRows<Real>{reinterpret_cast<Real*>(part.data), part.row_step / 4}
                                        : loops_.copies.readable(part, {widened_, slice + 16});
      const Real* const keep = k > 0 ? kernels::ones<Real>.data() : nullptr;
      for (Index first = 0, width = 0; first < tokens_; first += width) {
        width = panel_width(first);
        (paired_ ? loops_.multiply_pairs : loops_.multiply)(
            {part.rows, part.columns / pairing, a.data, a.step, 1, sums + first, sum_step_, keep, nullptr,
             tune(2, 1) ? &prefetcher : nullptr},
            {x_ + first * x_step_ + k / pairing * width, width}, width / loops_.rows.lanes);
      }
    }
  }

  /// Turns the sums back into rows, 16 tokens at a time, and writes them.
  void finish(const Chunk& part, const Plane& out, const Plane& residual) const {
    const PlaneCopies<Real>& copies = loops_.copies;
    const Index count = part.count, operands = job_.gated ? 2 : 1;
    Affine<Real> affine[2];
    for (Index i = 0; i < operands; ++i) {
      Real* const spare = strips_ + (3 * 16 + 2 * i) * chunk;
      affine[i] = {{by_dots_ ? sums_[i] : strips_ + i * 16 * chunk, chunk},
                   copies.padded(part.projection[i].scales, part.first, count, spare),
                   copies.padded(part.projection[i].bias, part.first, count, spare + chunk)};
    }
    for (Index top = 0; top < tokens_; top += 16) {
      const Plane to = out.block(top, 0, 16, count);
      for (Index i = 0; i < operands && !by_dots_; ++i)
        loops_.rows.lanes_to_rows(sums_[i] + top, sum_step_, loops_.rows.padded(to.rows), count, affine[i].values.data,
                                  chunk);
      DenseRows<Real> added;
      if (residual.data) added = copies.readable(residual.block(top, 0, 16, count), {strips_ + 2 * 16 * chunk, chunk});
      const DenseRows<Real> rows = copies.writable(to, affine[0].values);
      loops_.finish({to.rows, count, rows, job_.activation, affine[0], affine[1], added});
      copies.commit(rows, to);
    }
  }

  const LinearLoops<Real>& loops_;
  const LinearJob& job_;
  bool by_dots_, paired_ = false;
  Index x_step_, sum_step_, tokens_ = 0;
  Real *x_, *widened_, *sums_[2], *strips_;
  kernels::Prefetcher::Run* runs_;
  DenseRows<Real> token_rows_;
};

}  // namespace attile::detail
