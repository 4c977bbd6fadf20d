// The sizes of a Mamba-2 mixer, what it keeps between calls, and what a call takes beside x.
#pragma once

#include <vector>

#include "attile/runtime/executor.hpp"
#include "attile/tensor/tensor.hpp"

namespace attile {

struct Mamba2Config {
  /// 0 for as many as make twice the layer's width.
  Index heads = 0;
  Index head_dim = 64;
  Index state_size = 128;
  /// The heads of a group share b and c, and are normalised together.
  Index groups = 1;
  /// How many tokens the convolution sees.
  Index taps = 4;
  /// For the two projections, and for the convolution.
  bool bias = false, convolution_bias = true;
  double epsilon = 1e-5;
  /// The time step is clamped to these.
  double min_step = 0, max_step = std::numeric_limits<double>::max();

  Index inner_width() const { return heads * head_dim; }
  /// x, b and c side by side.
  Index channels() const { return inner_width() + 2 * groups * state_size; }
  /// The gate, the channels and the time steps side by side.
  Index projected_width() const { return inner_width() + channels() + heads; }
};

/// All that a mixer remembers, however many tokens it has seen. Real is float, or double for a double x.
template <std::floating_point Real = float>
struct Mamba2State {
  Tensor<Real, 3> recent;  ///< [batch, taps - 1, channels]: the convolution's last inputs, oldest first
  Tensor<Real, 4> scan;    ///< [batch, heads, state_size, head_dim]
};

struct Mamba2Options {
  /// For each sequence, where its real tokens end. Later ones leave the state alone, and their output is zeros.
  std::vector<Index> lengths = {};
  /// At most this many threads; 0 for the default.
  int threads = 0;
  /// The host's pool. With one, ours never starts.
  Executor* executor = nullptr;
};

}  // namespace attile
