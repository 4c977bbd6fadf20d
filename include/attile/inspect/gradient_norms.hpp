// The size of each layer's gradient, from the gradients that a Tape has filled.
#pragma once

#include "attile/kernels/training.hpp"
#include "attile/layers/visit.hpp"

namespace attile {

struct LayerGradient {
  /// The parameters' path up to its last number, such as "decoder.layers.3"; or with no number, up to their owner.
  std::string name;
  /// The path of the list that the layer is in, such as "decoder.layers"; absent if it is in none.
  std::optional<std::string> stack;
  Index parameters = 0;
  /// Euclidean norms: of the whole, of the query and key weights' part, and of the value weights' part.
  double norm = 0, query_key_norm = 0, value_norm = 0;
};

namespace detail::inline ATTILE_BUILD {

inline LayerGradient layer_of_parameter(const std::string& path) {
  for (std::size_t end = path.size(); end != std::string::npos && end > 0; end = path.rfind('.', end - 1)) {
    const std::size_t start = path.rfind('.', end - 1) + 1;  // npos + 1 is 0
    if (path.find_first_not_of("0123456789", start) >= end)
      return {path.substr(0, end), path.substr(0, start > 0 ? start - 1 : 0)};
  }
  return {path.substr(0, path.rfind('.')), {}};
}

inline double sum_of_squares(const std::string& path, const Parameter& gradient) {
  const Index count = gradient.rows() * gradient.columns();
  if (gradient.precision() == Precision::float32) {
    return kernels::training_loops<float>(active_isa()).sum_of_squares(gradient.view<float>().data(), count);
  }
  if (gradient.precision() != Precision::float64) {
    fail("gradient_norms", {path, " is not float32 or float64, so it is no gradient; see make_gradients"});
  }
  return kernels::training_loops<double>(active_isa()).sum_of_squares(gradient.view<double>().data(), count);
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// `gradients` is any type with members(), as make_gradients gives. Layers come in the order of their parameters,
/// and `name` goes before each path.
template <class Layer>
std::vector<LayerGradient> gradient_norms(const Layer& gradients, const std::string& name = {}) {
  std::vector<LayerGradient> layers;
  for_each_parameter(
      gradients,
      [&](const std::string& path, const Parameter& gradient) {
        LayerGradient owner = detail::layer_of_parameter(path);
        if (layers.empty() || layers.back().name != owner.name) layers.push_back(std::move(owner));
        LayerGradient& layer = layers.back();
        const double norm = std::sqrt(detail::sum_of_squares(path, gradient));
        const auto add = [norm](double& total) { total = std::hypot(total, norm); };
        layer.parameters += gradient.rows() * gradient.columns();
        add(layer.norm);
        if (path.ends_with("query.weight") || path.ends_with("key.weight")) add(layer.query_key_norm);
        if (path.ends_with("value.weight")) add(layer.value_norm);
      },
      name);
  return layers;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
