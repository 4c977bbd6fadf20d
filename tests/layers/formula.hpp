// The layers' float64 formulas, compiled once for all of this folder.
#pragma once

#include "attile/layers.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {

using Doubles = Tensor<double, 2>;

double formula(double x, Activation activation);
Doubles formula(const Linear& layer, const Doubles& x);
Doubles formula(const Norm& layer, const Doubles& x);
Doubles formula(const FeedForward& layer, const Doubles& x);
Doubles formula(const MultiHeadAttention& layer, const Doubles& x, const Options& options = {},
                const Doubles& source = {});
Doubles formula(const Stack& stack, const Doubles& x, const Options& options = {}, const Doubles& source = {});
Doubles formula(const Transformer& model, const Doubles& source, const Doubles& target);

/// A new layer's biases are 0 and its norms' weights 1, which would hide mistakes.
template <class Layer>
Layer with_random_vectors(Layer layer) {
  std::uint64_t seed = 100;
  for_each_parameter(layer, [&](const std::string& /*name*/, Parameter& parameter) {
    if (parameter.rank() == 1) parameter.assign(uniform<float>({parameter.columns()}, ++seed, -1, 1));
  });
  return layer;
}

}  // namespace attile::test
