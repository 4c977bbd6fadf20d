// T5's relative bias as a layer: one learned table, which a stack turns into a bias once for all its layers.
#pragma once

#include "attile/layers/sequence_layer.hpp"
#include "attile/positions/relative_bias.hpp"

namespace attile {

struct PositionBiasConfig {
  Index buckets = 32;
  Index max_distance = 128;
};

class PositionBias {
 public:
  static constexpr const char* name = "PositionBias";

  Parameter weight;  ///< [buckets, heads]

  PositionBias() = default;
  PositionBias(Index heads, bool bidirectional, const PositionBiasConfig& config = {}, const Init& init = {})
      : options_{bidirectional, config.max_distance} {
    relative_bucket(0, config.buckets, options_);  // checks them
    weight = Parameter::matrix(config.buckets, heads, std::sqrt(6 / double(config.buckets + heads)), init);
  }

  static void members(auto& self, auto&& visit) { visit("weight", self.weight); }

  const RelativeBiasOptions& options() const { return options_; }

  /// Calls step(options) with the bias set for self-attention over x's [batch, tokens]. As in RelativeBias, it holds
  /// one number for each diagonal; and one set of them, unless the sequences' queries start at different positions.
  template <class Real, class Step>
  void with_bias(const Shape<3>& x, const Options& given, const Context& context, const Step& step) const {
    if (given.bias) detail::fail(name, {"Options::bias is taken by the relative bias; use a mask or a score_rule"});
    const detail::Sequences sequences(name, x[0], x[1], given, context);
    const auto offset = [&](Index i) {
      return std::clamp(detail::entry(given.query_offsets, i, sequences.past(i)), -detail::max_offset,
                        detail::max_offset);
    };
    Index queries = given.packed ? 0 : x[1], keys = given.packed || context.cache ? 0 : x[1], sets = 1;
    for (Index i = 0; i < sequences.count(); ++i) {
      queries = std::max(queries, sequences.length(i));
      keys = std::max(keys, sequences.past(i) + sequences.length(i));
      if (offset(i) != offset(0)) sets = sequences.count();
    }
    const Index heads = weight.columns();
    const detail::Activations<Real> diagonals({sets, heads, 0}, queries + keys + 1);
    const detail::Activations<double> row({1, 1, 0}, heads);
    for (Index set = 0; set < sets && sequences.count() > 0; ++set) {
      const Index first = -queries - offset(set);
      for (Index diagonal = 0; diagonal < queries + keys; ++diagonal) {
        const bool repeats =
            diagonal > 0 && (first + diagonal <= -options_.max_distance || first + diagonal > options_.max_distance);
        if (!repeats) weight.read_row(relative_bucket(first + diagonal, weight.rows(), options_), (*row).data());
        for (Index head = 0; head < heads; ++head) (*diagonals)(set, head, diagonal) = Real((*row)(0, 0, head));
      }
    }
    const detail::Spare<Options> options;
    *options = given;
    options->bias = View<const Real, 4>((*diagonals).data() + queries, {sets, heads, queries, keys},
                                        {(*diagonals).stride(0), (*diagonals).stride(1), -1, 1});
    step(*options);
  }

 private:
  RelativeBiasOptions options_;
};

}  // namespace attile
