#include "formula.hpp"

#include "attile/reference/layers.hpp"

namespace attile::test {
namespace {

template <class Layer>
Doubles attending(const Layer& layer, const Doubles& x, const Options& options, const Doubles& source) {
  const Eigen::MatrixXd memory = to_matrix(source);
  return Doubles(reference::forward(layer, to_matrix(x), options, source.empty() ? nullptr : &memory));
}

}  // namespace

double formula(double x, Activation activation) { return reference::activate(x, activation); }
Doubles formula(const Linear& layer, const Doubles& x) { return Doubles(reference::forward(layer, to_matrix(x))); }
Doubles formula(const Norm& layer, const Doubles& x) { return Doubles(reference::forward(layer, to_matrix(x))); }
Doubles formula(const FeedForward& layer, const Doubles& x) { return Doubles(reference::forward(layer, to_matrix(x))); }
Doubles formula(const MultiHeadAttention& layer, const Doubles& x, const Options& options, const Doubles& source) {
  return attending(layer, x, options, source);
}
Doubles formula(const Stack& stack, const Doubles& x, const Options& options, const Doubles& source) {
  return attending(stack, x, options, source);
}
Doubles formula(const Transformer& model, const Doubles& source, const Doubles& target) {
  return Doubles(reference::forward(model, to_matrix(source), to_matrix(target)));
}

}  // namespace attile::test
