// Position encodings as their formulas, in double. These check little; the fast calls say what is wrong.
#pragma once

#include <cmath>
#include <numbers>

#include "attile/positions/absolute.hpp"
#include "attile/positions/relative_bias.hpp"
#include "attile/reference/doubles.hpp"

namespace attile::reference {
namespace formula {

template <class PositionedOptions>
Index position(const PositionedOptions& options, Index sequence, Index token) {
  if (options.positions) return options.positions(sequence, token);
  if (options.offsets.empty()) return token;
  return token + options.offsets.at(options.offsets.size() == 1 ? 0 : std::size_t(sequence));
}

/// Radians a position for pair i of d dims, in a call whose positions are below `length`.
inline double frequency(double i, double d, double base, const RopeScaling& scaling, Index length) {
  constexpr double two_pi = 2 * std::numbers::pi;
  const double factor = scaling.factor, trained = double(scaling.trained_length);
  const double plain = std::pow(base, -2 * i / d);
  switch (scaling.kind) {
    case RopeScaling::Kind::linear: return plain / factor;
    case RopeScaling::Kind::dynamic_ntk: {  // a larger base, which slows the slow pairs most
      const double longest = std::max(double(scaling.length.value_or(length)), trained);
      return i == 0 ? 1 : plain / std::pow(factor * longest / trained - factor + 1, 2 * i / (d - 2));
    }
    case RopeScaling::Kind::yarn: {  // a ramp over the pairs, from fast ones, kept, to slow ones, slowed
      double low = d * std::log(trained / scaling.fast_turns / two_pi) / (2 * std::log(base));
      double high = d * std::log(trained / scaling.slow_turns / two_pi) / (2 * std::log(base));
      low = std::max(scaling.truncate ? std::floor(low) : low, 0.0);
      high = std::min(scaling.truncate ? std::ceil(high) : high, d - 1);
      return std::lerp(plain, plain / factor, std::clamp((i - low) / (high == low ? 0.001 : high - low), 0.0, 1.0));
    }
    case RopeScaling::Kind::llama3: {  // a ramp over the turns made within the trained length
      const double turns = trained / (two_pi / plain);
      const double kept = (turns - scaling.slow_turns) / (scaling.fast_turns - scaling.slow_turns);
      return std::lerp(plain / factor, plain, std::clamp(kept, 0.0, 1.0));
    }
    default: return plain;
  }
}

/// YaRN also lengthens q and k, to sharpen a softmax over more keys.
inline double amplitude(const RopeScaling& scaling) {
  if (scaling.kind != RopeScaling::Kind::yarn) return 1;
  if (scaling.attention_factor) return *scaling.attention_factor;
  const double growth = scaling.factor > 1 ? std::log(scaling.factor) / 10 : 0;
  if (scaling.mscale == 0 || scaling.mscale_all_dim == 0) return 1 + growth;
  return (1 + scaling.mscale * growth) / (1 + scaling.mscale_all_dim * growth);
}

}  // namespace formula

/// Each pair of dims is a point in a plane, turned by position * frequency.
template <Array X, class Real = double>
auto rope(const X& input, const RopeOptions& options = {}) {
  Tensor<double, 4> x = formula::doubles<4>(input);
  const Index batch = x.shape(0), heads = x.shape(1), tokens = x.shape(2), dim = x.shape(3);
  const Index pairs = (options.rotary_dim ? options.rotary_dim : dim) / 2;
  Index length = 0;
  detail::for_each_index(Shape<2>{batch, tokens}, [&](const Shape<2>& at) {
    length = std::max(length, formula::position(options, at[0], at[1]) + 1);
  });

  detail::for_each_index(Shape<3>{batch, tokens, pairs}, [&](const Shape<3>& at) {
    const auto [s, t, i] = at;
    const Index p = formula::position(options, s, t);
    const double angle =
        double(p) * formula::frequency(double(i), double(2 * pairs), options.base, options.scaling, length);
    const double cos = options.cos ? options.cos(s, p, i) : formula::amplitude(options.scaling) * std::cos(angle);
    double sin = options.sin ? options.sin(s, p, i) : formula::amplitude(options.scaling) * std::sin(angle);
    if (options.inverse) sin = -sin;
    const Eigen::Matrix2<Real> rotation{{cos, -sin}, {sin, cos}};
    for (Index h = 0; h < heads; ++h) {
      double& a = x.at(s, h, t, options.interleaved ? 2 * i : i);
      double& b = x.at(s, h, t, options.interleaved ? 2 * i + 1 : i + pairs);
      const Eigen::Vector2<Real> turned = rotation * Eigen::Vector2<Real>(a, b);
      a = turned.x();
      b = turned.y();
    }
  });
  return formula::rounded_like<X>(x);
}

template <Element T>
Tensor<T, 2> sinusoidal_encoding(Index positions, Index width, const SinusoidalOptions& options = {}) {
  Tensor<double, 2> table({positions, width});
  const Index sines = (width + 1) / 2;
  for (Index row = 0; row < positions; ++row) {
    for (Index column = 0; column < width; ++column) {
      const Index i = options.interleaved ? column / 2 : column % sines;
      const bool is_sine = options.interleaved ? column % 2 == 0 : column < sines;
      const double angle = double(row + options.offset) / std::pow(options.base, double(2 * i) / double(width));
      table(row, column) = is_sine ? std::sin(angle) : std::cos(angle);
    }
  }
  return table.cast<T>();
}

template <Array X, Array Table>
auto add_positions(const X& input, const Table& table, const PositionOptions& options = {}) {
  auto x = formula::doubles<3>(input);
  const auto rows = formula::doubles<2>(table);
  for (Index s = 0; s < x.shape(0); ++s) {
    for (Index t = 0; t < x.shape(1); ++t) x[s][t].array() += rows[formula::position(options, s, t)].array();
  }
  return formula::rounded_like<X>(x);
}

/// The whole [1, heads, queries, keys] bias, from a table of [buckets, heads].
template <Array Table>
auto relative_bias(const Table& table, Index queries, Index keys, const RelativeBiasOptions& options = {}) {
  const auto weights = formula::doubles<2>(table);
  const Index side = weights.shape(0) / (options.bidirectional ? 2 : 1), exact = side / 2;
  const auto start_of = [&](Index bucket) {  // the shortest distance in a bucket
    const double growth = double(options.max_distance) / double(exact);
    return bucket < exact ? double(bucket)
                          : double(exact) * std::pow(growth, double(bucket - exact) / double(side - exact));
  };
  Tensor<double, 4> bias({1, weights.shape(1), queries, keys});
  for (Index i = 0; i < queries; ++i) {
    for (Index j = 0; j < keys; ++j) {
      const Index behind = i + options.query_offset.value_or(std::max<Index>(keys - queries, 0)) - j;
      const Index distance = options.bidirectional ? std::abs(behind) : std::max<Index>(behind, 0);
      Index bucket = 0;
      while (bucket + 1 < side && start_of(bucket + 1) < double(distance) + 1e-9) ++bucket;
      if (options.bidirectional && behind < 0) bucket += side;
      for (Index head = 0; head < bias.shape(1); ++head) bias(0, head, i, j) = weights(bucket, head);
    }
  }
  return formula::rounded_like<Table, 4>(bias);
}

}  // namespace attile::reference
