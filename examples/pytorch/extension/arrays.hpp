// DLPack arrays as attile's views. An array of any rank is a row of slices, each of its last four axes.
#pragma once

#include <nanobind/ndarray.h>

#include <attile/tensor/view.hpp>
#include <string>

namespace attile::python {

namespace nb = nanobind;

using Input = nb::ndarray<nb::ro>;  // not valid, for None
using Output = nb::ndarray<>;

[[noreturn]] inline void refuse(std::initializer_list<detail::MessagePart> cause) {
  detail::fail("scaled_dot_product_attention", cause);
}

template <class T>
constexpr nb::dlpack::dtype dtype_of() {
  using Code = nb::dlpack::dtype_code;
  if constexpr (std::same_as<T, bf16>) return {static_cast<std::uint8_t>(Code::Bfloat), 16, 1};
  if constexpr (std::same_as<T, f16>) return {static_cast<std::uint8_t>(Code::Float), 16, 1};
  return nb::dtype<T>();
}

inline std::string name_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const std::string bits = std::to_string(type.bits);
  switch (static_cast<Code>(type.code)) {
    case Code::Bool: return "bool";
    case Code::Int: return "int" + bits;
    case Code::UInt: return "uint" + bits;
    case Code::Bfloat: return "bfloat" + bits;
    case Code::Complex: return "complex" + bits;
    default: return "float" + bits;
  }
}

template <class Array>
Index count_slices(const Array& array) {
  Index slices = 1;
  for (std::size_t axis = 0; axis + 4 < array.ndim(); ++axis) slices *= static_cast<Index>(array.shape(axis));
  return slices;
}

/// One place in the axes before [batch, heads, tokens, dim], which all the arrays of a call share.
struct Slice {
  Index index;
  Index count;

  template <class T, class Array>
  View<T, 4> of(const Array& array, const char* name) const {
    constexpr nb::dlpack::dtype expected = dtype_of<std::remove_const_t<T>>();
    if (array.device_type() != nb::device::cpu::value) refuse({name, " is not on the CPU"});
    if (array.dtype() != expected) refuse({name, " is ", name_of(array.dtype()), ", but must be ", name_of(expected)});
    if (count_slices(array) != count) refuse({name, " differs from query in the axes before its last four"});

    Shape<4> shape{1, 1, 1, 1}, strides{};
    Index offset = 0, rest = index;
    for (std::size_t from_end = 0; from_end < array.ndim(); ++from_end) {
      const std::size_t axis = array.ndim() - 1 - from_end;
      const auto size = static_cast<Index>(array.shape(axis));
      if (from_end < 4) {
        shape[3 - from_end] = size;
        strides[3 - from_end] = array.stride(axis);
      } else {
        offset += std::exchange(rest, rest / size) % size * array.stride(axis);
      }
    }
    T* const data = static_cast<T*>(array.data());
    return {data ? data + offset : nullptr, shape, strides};
  }
};

/// Calls visit(T{}), for the T that query's elements have.
template <class Visit>
void with_element_type(const Input& query, const Visit& visit) {
  if (query.dtype() == dtype_of<float>()) return visit(float{});
  if (query.dtype() == dtype_of<double>()) return visit(double{});
  if (query.dtype() == dtype_of<bf16>()) return visit(bf16{});
  if (query.dtype() == dtype_of<f16>()) return visit(f16{});
  refuse({"query is ", name_of(query.dtype()), ", but must be float32, float64, bfloat16 or float16"});
}

}  // namespace attile::python
