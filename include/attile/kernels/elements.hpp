// Strided elements one at a time, for the layouts that vectors cannot reach. One copy serves every instruction set.
#pragma once

#include <array>
#include <cstddef>

#include "attile/runtime/compiler.hpp"
#include "attile/tensor/element.hpp"

namespace attile::detail {

template <class T, std::size_t Count>
constexpr std::array<T, Count> filled(T value) {
  std::array<T, Count> array{};
  array.fill(value);
  return array;
}

/// Masks over a 64-bit word full of elements.
struct FloatFields {
  std::uint64_t exponents, lowest_exponent_bits, signs;
};
constexpr FloatFields float_fields(ElementType type) {
  switch (type) {
    case ElementType::float32: return {0x7F80'0000'7F80'0000, 0x0080'0000'0080'0000, 0x8000'0000'8000'0000};
    case ElementType::float64: return {0x7FF0'0000'0000'0000, 0x0010'0000'0000'0000, 0x8000'0000'0000'0000};
    case ElementType::bfloat16: return {0x7F80'7F80'7F80'7F80, 0x0080'0080'0080'0080, 0x8000'8000'8000'8000};
    default: return {0x7C00'7C00'7C00'7C00, 0x0400'0400'0400'0400, 0x8000'8000'8000'8000};
  }
}

template <class T, class Real>
void read_elements_as(const std::byte* from, Index step, Index count, Real* to) {
  for (Index i = 0; i < count; ++i) to[i] = element_cast<Real>(*reinterpret_cast<const T*>(from + i * step));
}

template <class Real>
ATTILE_NOINLINE void read_elements(const std::byte* from, ElementType type, Index step, Index count, Real* to) {
  switch (type) {
    case ElementType::float32: return read_elements_as<float>(from, step, count, to);
    case ElementType::float64: return read_elements_as<double>(from, step, count, to);
    case ElementType::bfloat16: return read_elements_as<bf16>(from, step, count, to);
    case ElementType::float16: return read_elements_as<f16>(from, step, count, to);
  }
}

template <class T, class Real>
void write_elements_as(const Real* from, Real factor, Index count, std::byte* to, Index step) {
  for (Index i = 0; i < count; ++i) *reinterpret_cast<T*>(to + i * step) = element_cast<T>(from[i] * factor);
}

template <class Real>
ATTILE_NOINLINE void write_elements(const Real* from, Real factor, Index count, std::byte* to, ElementType type,
                                    Index step) {
  switch (type) {
    case ElementType::float32: return write_elements_as<float>(from, factor, count, to, step);
    case ElementType::float64: return write_elements_as<double>(from, factor, count, to, step);
    case ElementType::bfloat16: return write_elements_as<bf16>(from, factor, count, to, step);
    case ElementType::float16: return write_elements_as<f16>(from, factor, count, to, step);
  }
}

}  // namespace attile::detail
