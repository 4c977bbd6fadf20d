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
  /// Over an Arena with no memory, this only counts the bytes that so many tokens need.
  LinearBlock(const LinearLoops<Real>& loops, const LinearJob& job, Index most_tokens, Index depth, bool by_dots,
              Arena& arena)
      : loops_(loops),
        job_(job),
        by_dots_(by_dots),
        chunk_(by_dots        ? 1024
               : depth <= 640 ? 128
                              : 64),
        x_step_(round_up(depth, 32)),
        x_(arena.take<Real>(round_up(most_tokens, strip) * x_step_)),
        spare_(arena.take<Real>(by_dots ? round_up(most_tokens, strip) * x_step_ : chunk_ * (longest_slice + strip))),
        sums_{arena.take<Real>(chunk_ * round_up(most_tokens, strip)),
              arena.take<Real>(chunk_ * round_up(most_tokens, strip))},
        strips_(arena.take<Real>((3 * strip + 4) * chunk_)),
        prefetcher_(arena.take<kernels::Prefetcher::Run>(most_runs), most_runs) {}

  /// Writes columns `begin` to `end` of these tokens' out. The residual may have no data.
  void run(const Plane& out, const Plane& x, const Plane& residual, Index begin, Index end) {
    tokens_ = x.rows;
    paired_ = can_pair(x);
    const DenseRows<Real> rows = by_dots_ ? rows_of(x, {x_, x_step_}) : DenseRows<Real>{};
    if (!by_dots_) pack(x);
    // Nothing has asked for the first weights, so chunks start small and double.
    for (Chunk now = chunk_at(begin, by_dots_ ? end : std::min(end, begin + strip)), next{}; now.count > 0;
         now = next) {
      const Index done = now.column + now.count;
      next = chunk_at(done, by_dots_ ? end : std::min(end, 2 * done - begin + strip));
      out_ = out.block(0, now.column, tokens_, now.count);
      residual_ = residual.data ? residual.block(0, now.column, tokens_, now.count) : Plane{};
      for (Index i = operands() - 1; i >= 0; --i) {
        Real* const padding = strips_ + (3 * strip + 2 * i) * chunk_;
        affine_[i].scales = loops_.copies.padded(now.projection[i].scales, now.first, now.count, padding);
        affine_[i].bias = loops_.copies.padded(now.projection[i].bias, now.first, now.count, padding + chunk_);
        if (by_dots_) {
          dot(rows, now.weights(i), i);
        } else {
          multiply(now.weights(i), i > 0 ? now.weights(0) : next.weights(operands() - 1), i);
        }
      }
      if (by_dots_) finish(0, tokens_, 0);
    }
  }

 private:
  static constexpr Index strip = 16, longest_slice = 1024, longest_run = 256, most_runs = 128, tick_steps = 32;

  /// Some columns of out, which all come from one projection.
  struct Chunk {
    const Projection* projection;
    Index column, first, count;  // `first` is the column within the projection

    Plane weights(Index which) const {
      return count > 0 ? projection[which].weights.block(first, 0, count, projection->weights.columns) : Plane{};
    }
  };

  Index operands() const { return job_.gated ? 2 : 1; }

  Chunk chunk_at(Index column, Index end) const {
    if (column == end) return {};
    const Projection* projection = job_.projections.data();
    Index first = column;
    for (; first >= projection->weights.rows; ++projection) first -= projection->weights.rows;
    return {projection, column, first, std::min({chunk_, end - column, projection->weights.rows - first})};
  }

  /// The tokens of the panel that starts at `first`.
  Index panel_width(Index first) const {
    return loops_.rows.lanes * kernels::next_panel_vectors(loops_.isa, ceil_div(tokens_ - first, loops_.rows.lanes));
  }

  bool can_pair(const Plane& x) const {
    return loops_.multiply_pairs && x.holds<bf16>() && x.has_dense_rows() && x.columns % 2 == 0 &&
           x.row_step % 4 == 0 &&
           std::all_of(job_.projections.begin(), job_.projections.end(),
                       [](const Projection& projection) { return projection.weights.holds<bf16>(); });
  }

  /// The rows of x or of the weights: as pairs where they lie, or else as Real.
  DenseRows<Real> rows_of(const Plane& plane, DenseRows<Real> spare) const {
    if (paired_) return {reinterpret_cast<Real*>(plane.data), plane.row_step / 4};
    return loops_.copies.readable(plane, spare);
  }

  /// One operand's sums for a chunk, from few tokens.
  void dot(DenseRows<Real> x, Plane weights, Index operand) const {
    for (Index token = 0; token < tokens_; ++token)
      std::fill_n(sums_[operand] + token * chunk_, round_up(weights.rows, strip), Real(0));
    if (paired_) {
      const DenseRows<Real> pairs = rows_of(weights, {});
      weights = Plane::dense(pairs.data, weights.rows, weights.columns / 2, pairs.step);
    }
    (paired_ ? loops_.dot_pairs : loops_.dot_rows)(x, tokens_, weights, {sums_[operand], chunk_}, spare_);
  }

  /// The panel of token t is [depth][its width] at x_ + t * x_step_. Paired, each float of it holds two bf16.
  void pack(const Plane& x) {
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

  /// One operand's sums for a chunk. Operand 0 comes last, and each of its panels is finished at once.
  void multiply(const Plane& weights, const Plane& next_weights, Index operand) {
    const Index depth = weights.columns, pairing = paired_ ? 2 : 1, lanes = loops_.rows.lanes;
    const Index slices = ceil_div(depth, longest_slice), slice = round_up(ceil_div(depth, slices), 32);
    const Index panels = ceil_div(tokens_, kernels::tile_shape(loops_.isa).vectors * lanes);
    for (Index k = 0; k < depth; k += slice) {
      const bool is_last = k + slice >= depth, finishes = is_last && operand == 0;
      const Plane part = weights.block(0, k, chunk_, slice);
      const Plane next = is_last ? next_weights.block(0, 0, chunk_, slice) : weights.block(0, k + slice, chunk_, slice);
      const DenseRows<Real> a = rows_of(part, {spare_, slice + strip});
      const Index share = ceil_div(next.rows, panels);
      for (Index first = 0, width = 0, asked = 0; first < tokens_; first += width, asked += share) {
        width = panel_width(first);
        prefetcher_.clear();  // each panel asks for a share of the next weights
        if (asked < next.rows) {
          prefetcher_.add(next.row(asked), next.row_step, std::min(share, next.rows - asked),
                          next.columns * next.element_bytes);
        }
        prefetcher_.spread(8, ceil_div(part.rows, 8) * ceil_div(part.columns / pairing, tick_steps), tick_steps);

        const Index place = slices == 1 && !job_.gated ? 0 : first * chunk_;  // sums that need not wait stay in L1
        multiply_in_runs({part.rows, part.columns / pairing, a.data, a.step, 1, sums_[operand] + place, width,
                          k > 0 ? kernels::ones<Real>.data() : nullptr, nullptr, &prefetcher_},
                         {x_ + first * x_step_ + k / pairing * width, width});
        if (finishes) finish(first, width, place);
      }
    }
  }

  /// Each run of the depth is summed from zero and then added: one chain of 768 has over twice PyTorch's error.
  void multiply_in_runs(kernels::Product<Real> product, kernels::Lines<Real> panel) const {
    const Index run = round_up(ceil_div(product.depth, ceil_div(product.depth, longest_run)), tick_steps);
    for (Index left = product.depth; left > 0; left -= product.depth) {
      product.depth = std::min(run, left);
      (paired_ ? loops_.multiply_pairs : loops_.multiply)(product, panel, panel.step / loops_.rows.lanes);
      product.a += product.depth;
      panel.line += product.depth * panel.step;
      product.keep = kernels::ones<Real>.data();
    }
  }

  /// Writes `width` tokens from `first`. Their sums, at `place`, are [token][chunk_] from dot products, and else
  /// [output][width].
  void finish(Index first, Index width, Index place) {
    const PlaneCopies<Real>& copies = loops_.copies;
    for (Index top = 0; top < std::min(width, tokens_ - first); top += strip) {
      const Plane to = out_.block(first + top, 0, std::min(strip, width - top), chunk_);
      for (Index i = 0; i < operands(); ++i) {
        affine_[i].values = {by_dots_ ? sums_[i] + top * chunk_ : strips_ + i * strip * chunk_, chunk_};
        if (by_dots_) continue;
        loops_.rows.lanes_to_rows(sums_[i] + place + top, width, loops_.rows.padded(to.rows), to.columns,
                                  affine_[i].values.data, chunk_, nullptr);
      }
      DenseRows<Real> added;
      if (residual_.data)
        added =
            copies.readable(residual_.block(first + top, 0, to.rows, chunk_), {strips_ + 2 * strip * chunk_, chunk_});
      const DenseRows<Real> rows = copies.writable(to, affine_[0].values);
      loops_.finish({to.rows, to.columns, rows, job_.activation, affine_[0], affine_[1], added});
      copies.commit(rows, to);
    }
  }

  const LinearLoops<Real>& loops_;
  const LinearJob& job_;
  bool by_dots_, paired_ = false;
  Index chunk_;  // the most outputs that are summed together; with the tokens, their weights share L2
  Index x_step_, tokens_ = 0;
  Real *x_, *spare_, *sums_[2], *strips_;
  kernels::Prefetcher prefetcher_;
  // Of the chunk in hand:
  Plane out_{}, residual_{};
  Affine<Real> affine_[2];
};

}  // namespace attile::detail
