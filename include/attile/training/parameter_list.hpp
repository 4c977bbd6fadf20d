// A model's parameters as a flat list, and that list as runs of elements for the threads.
#pragma once

#include <span>
#include <vector>

#include "attile/layers/visit.hpp"

namespace attile::detail {

/// P is Parameter or const Parameter.
template <class P>
struct Named {
  std::string name;
  P* parameter;
};

/// Refuses parameters that cannot be trained.
template <class Model, class P = std::conditional_t<std::is_const_v<Model>, const Parameter, Parameter>>
std::vector<Named<P>> list_parameters(const char* function, Model& model) {
  std::vector<Named<P>> list;
  for_each_parameter(model, [&](const std::string& name, P& parameter) {
    if (!parameter.has_values()) fail(function, {"\"", name, "\" has no values: load or assign it first"});
    if (parameter.precision() != Precision::float32 && parameter.precision() != Precision::float64) {
      fail(function, {"\"", name, "\" is too narrow to train: call convert_parameters(model, Precision::float32)"});
    }
    list.push_back({name, &parameter});
  });
  return list;
}

/// Calls visit(Real{}) with the element type of a listed parameter.
template <class Visit>
auto with_real_of(const Parameter& parameter, const Visit& visit) {
  return parameter.precision() == Precision::float64 ? visit(double{}) : visit(float{});
}

/// Some elements of the list's parameter number `index`.
struct Chunk {
  std::size_t index;
  Index first, count;
};

/// They follow from the shapes alone, so sums over them do not depend on the threads.
template <class P>
std::vector<Chunk> chunks_of(const std::vector<Named<P>>& list) {
  constexpr Index most = 32768;
  std::vector<Chunk> chunks;
  for (std::size_t index = 0; index < list.size(); ++index) {
    const Index size = list[index].parameter->rows() * list[index].parameter->columns();
    for (Index first = 0; first < size; first += most) chunks.push_back({index, first, std::min(most, size - first)});
  }
  return chunks;
}

inline double elements_in(std::span<const Chunk> chunks) {
  double total = 0;
  for (const Chunk& chunk : chunks) total += double(chunk.count);
  return total;
}

}  // namespace attile::detail
