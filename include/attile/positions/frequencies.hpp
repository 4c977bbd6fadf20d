// How fast each pair of dims turns, and the ways to slow it for more tokens than a model was trained on.
#pragma once

#include <cmath>
#include <numbers>
#include <optional>

#include "attile/tensor/shape.hpp"

namespace attile {

/// A checkpoint's rope_scaling. Start from one of the four functions, and set any further fields by name.
struct RopeScaling {
  enum class Kind : std::uint8_t { none, linear, dynamic_ntk, yarn, llama3 };

  Kind kind = Kind::none;
  double factor = 1;
  /// original_max_position_embeddings; for dynamic NTK, max_position_embeddings.
  Index trained_length = 0;
  /// Dynamic NTK: the length to scale for. By default, one more than the call's highest position.
  std::optional<Index> length = {};
  /// YaRN and Llama 3: within the trained length, pairs that make fewer turns than slow_turns (beta_slow,
  /// low_freq_factor) are slowed by the whole factor, and those that make more than fast_turns are left alone.
  double slow_turns = 1, fast_turns = 32;
  /// YaRN: round the ends of the ramp between the two to whole pairs.
  bool truncate = true;
  /// YaRN: multiplies cos and sin. By default it follows from the factor, and from the two mscales if both are set.
  std::optional<double> attention_factor = {};
  double mscale = 0, mscale_all_dim = 0;

  static RopeScaling linear(double factor) { return {.kind = Kind::linear, .factor = factor}; }
  static RopeScaling dynamic_ntk(double factor, Index trained_length) {
    return {.kind = Kind::dynamic_ntk, .factor = factor, .trained_length = trained_length};
  }
  static RopeScaling yarn(double factor, Index trained_length, double beta_slow = 1, double beta_fast = 32) {
    return {Kind::yarn, factor, trained_length, {}, beta_slow, beta_fast};
  }
  static RopeScaling llama3(double factor, Index trained_length, double low_freq_factor = 1,
                            double high_freq_factor = 4) {
    return {Kind::llama3, factor, trained_length, {}, low_freq_factor, high_freq_factor};
  }
};

namespace detail {

inline constexpr double full_turn = 2 * std::numbers::pi;

/// The checked frequencies of `dim` dims, for positions below `length`.
class Frequencies {
  using Kind = RopeScaling::Kind;

 public:
  Frequencies(const char* function, Index dim, double base, const RopeScaling& scaling, Index length)
      : dim_(static_cast<double>(dim)), base_(base), scaling_(scaling) {
    check(function);
    if (scaling.kind == Kind::dynamic_ntk && dim > 2) {
      const double stretch = std::max(static_cast<double>(scaling.length.value_or(length)) / trained_length(), 1.0);
      base_ *= std::pow(scaling.factor * (stretch - 1) + 1, dim_ / (dim_ - 2));
    }
    if (scaling.kind == Kind::yarn) prepare_yarn();
  }

  /// Radians a position, for each pair. A power is the product of a coarse and a fine one, as pow is slow.
  void write(double* frequencies, Index pairs) const {
    constexpr Index group = 8;
    const auto power = [&](Index pair) { return std::pow(base_, -2 * static_cast<double>(pair) / dim_); };
    std::array<double, group> fine{};
    for (Index i = 0; i < std::min(group, pairs); ++i) fine[static_cast<std::size_t>(i)] = power(i);
    for (Index first = 0; first < pairs; first += group) {
      const double coarse = power(first);
      for (Index pair = first; pair < std::min(first + group, pairs); ++pair) {
        const double plain = coarse * fine[static_cast<std::size_t>(pair - first)];
        const double share = slowed_share(pair, plain);
        frequencies[pair] = share > 0 ? plain * (1 - share) + plain / scaling_.factor * share : plain;
      }
    }
  }

  /// What cos and sin are multiplied by.
  double amplitude() const { return amplitude_; }

 private:
  double trained_length() const { return static_cast<double>(scaling_.trained_length); }

  void check(const char* function) const {
    const auto above = [&](const char* name, double value, double least) {
      if (!is_finite(value) || value <= least) fail(function, {name, " is ", value, ", but must be above ", least});
    };
    above("base", base_, 1);
    if (scaling_.kind == Kind::none) return;
    above("scaling.factor", scaling_.factor, 0);
    if (scaling_.kind == Kind::linear) return;
    above("scaling.trained_length", trained_length(), 0);
    above("scaling.slow_turns", scaling_.slow_turns, 0);
    if (scaling_.kind == Kind::llama3 || bits_of(scaling_.fast_turns) != bits_of(scaling_.slow_turns)) {
      above("scaling.fast_turns", scaling_.fast_turns, scaling_.slow_turns);
    }
    above("scaling.attention_factor", scaling_.attention_factor.value_or(1), 0);
    above("scaling.mscale", scaling_.mscale, -1);
    above("scaling.mscale_all_dim", scaling_.mscale_all_dim, -1);
  }

  void prepare_yarn() {
    const auto pair_making = [&](double turns) {
      return dim_ / 2 * std::log(trained_length() / (turns * full_turn)) / std::log(base_);
    };
    const double start = pair_making(scaling_.fast_turns), end = pair_making(scaling_.slow_turns);
    ramp_start_ = std::max(scaling_.truncate ? std::floor(start) : start, 0.0);
    ramp_width_ = std::min(scaling_.truncate ? std::ceil(end) : end, dim_ - 1) - ramp_start_;
    if (ramp_width_ == 0) ramp_width_ = 0.001;

    const auto gain = [&](double mscale) { return 1 + 0.1 * mscale * std::log(std::max(scaling_.factor, 1.0)); };
    const bool has_both = scaling_.mscale != 0 && scaling_.mscale_all_dim != 0;
    amplitude_ =
        scaling_.attention_factor.value_or(has_both ? gain(scaling_.mscale) / gain(scaling_.mscale_all_dim) : gain(1));
  }

  /// From 0, for a pair that keeps its frequency, to 1, for one that is slowed by the whole factor.
  double slowed_share(Index pair, double frequency) const {
    switch (scaling_.kind) {
      case Kind::linear: return 1;
      case Kind::yarn: return std::clamp((static_cast<double>(pair) - ramp_start_) / ramp_width_, 0.0, 1.0);
      case Kind::llama3: {
        const double turns = trained_length() * frequency / full_turn;
        return std::clamp((scaling_.fast_turns - turns) / (scaling_.fast_turns - scaling_.slow_turns), 0.0, 1.0);
      }
      default: return 0;
    }
  }

  double dim_, base_;
  RopeScaling scaling_;
  double ramp_start_ = 0, ramp_width_ = 1, amplitude_ = 1;
};

}  // namespace detail
}  // namespace attile
