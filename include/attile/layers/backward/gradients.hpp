// A layer's gradients are a second layer of its type and shapes, so for_each_parameter walks both in step.
#pragma once

#include <cstring>

#include "attile/layers/visit.hpp"

namespace attile {
namespace detail {

/// for_each_parameter without the names, which allocate, and with the absent parameters too.
template <class Part, class Visit>
void for_each_slot(Part& part, const Visit& visit) {
  if constexpr (std::is_same_v<std::remove_const_t<Part>, Parameter>) {
    visit(part);
  } else if constexpr (requires { part.has_value(); }) {
    if (part) for_each_slot(*part, visit);
  } else if constexpr (requires { part.begin(); }) {
    for (auto& element : part) for_each_slot(element, visit);
  } else {
    Part::members(part, [&](const char* /*name*/, auto& child) { for_each_slot(child, visit); });
  }
}

/// What a forward pass notes of a layer's parameters, so that backward can refuse a mismatch before it writes.
template <class Real>
class ParameterShapes {
 public:
  template <class Layer>
  void note(const char* function, const Layer& layer) {
    shapes_.clear();
    for_each_slot(layer, [&](const Parameter& parameter) {
      check_weight(function, parameter);
      shapes_.push_back(parameter.shape());
    });
  }

  template <class Layer>
  void check(const char* function, const Layer& layer, const Layer& gradients) const {
    if (&layer == &gradients) fail(function, {"the gradients are the layer itself; see make_gradients"});
    check_each(function, "the layer", layer, check_weight);
    check_each(function, "the gradients", gradients, check_gradient);
  }

  static void check_weight(const char* function, const Parameter& weight) {
    if (!weight.plane(function).data) return;
    if (weight.precision() == Precision::int8) fail(function, {"int8 weights cannot be trained; convert them first"});
    if ((weight.precision() == Precision::float64) != std::is_same_v<Real, double>) {
      fail(function, {"double activations go with float64 weights, and only they do; see convert_parameters"});
    }
  }
  static void check_gradient(const char* function, const Parameter& gradient) {
    if (gradient.plane(function).data && gradient.precision() != precision_of<Real>) {
      fail(function, {"the gradients must be ", sizeof(Real) == 8 ? "float64" : "float32", "; see make_gradients"});
    }
  }

 private:
  template <class Layer>
  void check_each(const char* function, const char* name, const Layer& layer,
                  void (*check_one)(const char*, const Parameter&)) const {
    std::size_t count = 0;
    for_each_slot(layer, [&](const Parameter& parameter) {
      if (count < shapes_.size() && parameter.shape() != shapes_[count]) {
        fail(function, {"a parameter of ", name, " is ", parameter.shape(), ", but forward's was ", shapes_[count]});
      }
      check_one(function, parameter);
      ++count;
    });
    if (count != shapes_.size()) fail(function, {"the parts of ", name, " are not those of forward's layer"});
  }

  std::vector<Shape<2>> shapes_;
};

}  // namespace detail

/// Backward only ever adds, so call this between steps. It allocates nothing.
template <class Layer>
void zero_gradients(Layer& gradients) {
  detail::for_each_slot(gradients, [](Parameter& gradient) {
    const detail::Plane all = gradient.plane("zero_gradients");
    if (all.data) std::memset(all.data, 0, static_cast<std::size_t>(all.rows * all.row_step));
  });
}

/// Zeros: float64 for float64 weights, and float32 for any others.
template <class Layer>
Layer make_gradients(const Layer& layer) {
  Layer gradients = layer;
  for_each_parameter(gradients, [](const std::string& /*name*/, Parameter& gradient) {
    gradient.precision() == Precision::float64 ? void(gradient.allocate<double>()) : void(gradient.allocate<float>());
  });
  zero_gradients(gradients);
  return gradients;
}

}  // namespace attile
