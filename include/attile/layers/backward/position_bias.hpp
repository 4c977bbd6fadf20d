// The gradient of T5's table.
#pragma once

#include "attile/layers/backward/pass.hpp"
#include "attile/layers/position_bias.hpp"

namespace attile::detail {

/// Room for the gradient of the bias that PositionBias::with_bias set, if it did: a number for each diagonal.
template <class Real>
class DiagonalGradients {
 public:
  DiagonalGradients(const std::optional<PositionBias>& layer, const Options& biased)
      : layer_(layer),
        options_(biased),
        shape_(layer ? biased.bias.shape() : Shape<4>{}),
        diagonals_({shape_[0], shape_[1], 0}, shape_[2] + shape_[3] + 1) {}

  /// For attention_backward to overwrite.
  ExtraGradients<Real> extras() const {
    if (!layer_) return {};
    const View<Real, 3>& all = *diagonals_;
    return {View<Real, 4>(all.data() + shape_[2], shape_, {all.stride(0), all.stride(1), -1, 1})};
  }

  /// Adds each diagonal to its bucket.
  void add_to(std::optional<PositionBias>& gradients) const {
    const auto [sets, heads, queries, keys] = shape_;
    if (queries == 0 || keys == 0) return;
    const View<Real, 2> table = gradients->weight.view<Real>();
    for (Index set = 0; set < sets; ++set) {
      const Index offset = std::clamp(entry(options_.query_offsets, set, 0), -max_offset, max_offset);
      for (Index diagonal = 1; diagonal < queries + keys; ++diagonal) {
        const Index bucket = relative_bucket(diagonal - queries - offset, table.shape(0), layer_->options());
        for (Index head = 0; head < heads; ++head) table(bucket, head) += (*diagonals_)(set, head, diagonal);
      }
    }
  }

 private:
  const std::optional<PositionBias>& layer_;
  const Options& options_;
  Shape<4> shape_;  // [sets, heads, queries, keys]
  Activations<Real> diagonals_;
};

}  // namespace attile::detail
