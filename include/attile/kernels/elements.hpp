// Plain loops over elements, for odd layouts and rare steps. One copy serves every instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <limits>

#include "attile/runtime/compiler.hpp"
#include "attile/tensor/element.hpp"

namespace attile::detail {

template <class T, std::size_t Count>
constexpr std::array<T, Count> filled(T value) {
  std::array<T, Count> array{};
  array.fill(value);
  return array;
}

/// The double with these bits, made where -ffast-math cannot assume away an infinity or a NaN.
template <class Real>
Real from_bits(std::uint64_t bits) {
  const volatile std::uint64_t hidden = bits;
  return static_cast<Real>(std::bit_cast<double>(std::uint64_t{hidden}));
}
template <class Real>
Real minus_infinity() {
  return from_bits<Real>(infinity_bits | std::uint64_t{1} << 63);
}

/// For sums of a softmax, which are 0, NaN, or at least 1. A row that sums to 0 has nothing to divide, so any factor
/// serves. `count` is a multiple of 4.
template <class Real>
void invert_sums(const Real* sums, Index count, Real* to) {
  for (Index i = 0; i < count; i += 4) {
    Real inverses[4];
    for (Index j = 0; j < 4; ++j) inverses[j] = 1 / (sums[i + j] + std::numeric_limits<Real>::epsilon() / 8);
    for (Index j = 0; j < 4; ++j) to[i + j] = inverses[j];
  }
}

/// a = a * a_factor + b * b_factor
template <class Real>
ATTILE_NOINLINE void scale_and_add(Real* a, Real a_factor, const Real* b, Real b_factor, Index count) {
  Index i = 0;
  for (; i + 4 <= count; i += 4) {  // loads before stores, so that -O2 makes it a vector
    Real sums[4];
    for (Index j = 0; j < 4; ++j) sums[j] = a[i + j] * a_factor + b[i + j] * b_factor;
    for (Index j = 0; j < 4; ++j) a[i + j] = sums[j];
  }
  for (; i < count; ++i) a[i] = a[i] * a_factor + b[i] * b_factor;
}

/// Masks over a 64-bit word full of elements. Adding 1 to an exponent of all ones carries into the sign, which finds
/// every NaN and inf in the word at once.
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

/// Replaces each NaN and inf by zero. The memory is padded to whole words.
inline void zero_not_finite(std::byte* elements, Index bytes, ElementType type) {
  const FloatFields fields = float_fields(type);
  for (Index i = 0; i < bytes; i += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, elements + i, sizeof word);
    const std::uint64_t signs = ((word & fields.exponents) + fields.lowest_exponent_bits) & fields.signs;
    word &= ~(signs | (signs - (signs >> (8 * size_in_bytes(type) - 1))));
    std::memcpy(elements + i, &word, sizeof word);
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
