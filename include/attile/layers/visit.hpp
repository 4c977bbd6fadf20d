// The one walk over a layer's parameters. Any type takes part by naming its parts, which may be parameters, layers,
// and vectors or optionals of them:
//
//   static void members(auto& self, auto&& visit) {
//     visit("embedding", self.embedding);
//     visit("blocks", self.blocks);
//   }
#pragma once

#include <string>

#include "attile/layers/parameter.hpp"

namespace attile {

/// Calls visit(name, parameter) for each parameter that is present, in a fixed order. Names are paths, such as
/// "layers.0.attention.query.weight". A const layer gives const parameters.
template <class Part, class Visit>
void for_each_parameter(Part& part, Visit&& visit, const std::string& name = {}) {
  const auto descend = [&](const std::string& member, auto& child) {
    for_each_parameter(child, visit, name.empty() ? member : name + '.' + member);
  };
  if constexpr (std::is_same_v<std::remove_const_t<Part>, Parameter>) {
    if (part) visit(name, part);
  } else if constexpr (requires { part.has_value(); }) {
    if (part) for_each_parameter(*part, visit, name);
  } else if constexpr (requires { part.begin(); }) {
    std::size_t index = 0;
    for (auto& element : part) descend(std::to_string(index++), element);
  } else {
    Part::members(part, descend);
  }
}

/// Parameter::convert for each parameter in turn.
template <class Part>
void convert_parameters(Part& part, Precision precision) {
  for_each_parameter(part, [&](const std::string& /*name*/, Parameter& parameter) { parameter.convert(precision); });
}

template <class Part>
Index count_parameters(const Part& part) {
  Index count = 0;
  for_each_parameter(part, [&](const std::string& /*name*/, const Parameter& p) { count += p.rows() * p.columns(); });
  return count;
}

}  // namespace attile
