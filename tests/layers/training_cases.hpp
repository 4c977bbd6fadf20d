// A layer with its inputs and options, behind one interface, so that each property is written and compiled once.
#pragma once

#include <functional>
#include <string>

#include "attile/layers/backward/pass.hpp"

namespace attile::test {

/// A case's inputs, then its parameters; or the gradients of those.
using Arrays = std::vector<Tensor<double, 3>>;

struct Outcome {
  Tensor<double, 3> out;
  Arrays gradients;
};

struct Trial {
  Pass pass = {};
  Threading threading = {};
  /// With 0, only the forward pass runs.
  int backwards = 1;
};

struct TrainingCase {
  using Run = std::function<Outcome(const Arrays& values, const Tensor<double, 3>& d_out, const Trial&)>;

  std::string name;
  Arrays values;
  std::size_t inputs = 0;
  /// Zero on padding, so that sum(out * d_out) is a loss of the real tokens.
  Tensor<double, 3> d_out;
  /// The last two have float weights.
  Run in_double, in_float, in_bf16;
  /// The layer's ordinary call, in double.
  std::function<Tensor<double, 3>(const Arrays& values)> infer;
};

/// Small ones, of every layer and option.
const std::vector<TrainingCase>& training_cases();
/// A Transformer big enough that every step is shared among threads, and sums go past one slice.
const TrainingCase& large_training_case();

}  // namespace attile::test
