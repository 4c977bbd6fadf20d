// GNU's vector types in standard C++, for compilers that lack them. Each operation is a short loop of known length,
// which an optimiser can turn into one instruction.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace attile::kernels {

template <class T, std::size_t Lanes>
struct PlainVector {
  /// What a comparison gives: -1 in the lanes where it holds, and 0 in the rest.
  using Mask = PlainVector<std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>, Lanes>;

  T lanes[Lanes];

  PlainVector() = default;
  /// In every lane. It is implicit, so that either operand of an operator may be a scalar.
  template <class Scalar, std::enable_if_t<std::is_arithmetic_v<Scalar>, int> = 0>
  PlainVector(Scalar value) {
    for (T& lane : lanes) lane = static_cast<T>(value);
  }
  template <class... Rest>
  PlainVector(T first, T second, Rest... rest) : lanes{first, second, rest...} {}
  /// The same bits.
  template <class Other, std::size_t OtherLanes>
  explicit PlainVector(const PlainVector<Other, OtherLanes>& other) {
    static_assert(sizeof lanes == sizeof other.lanes);
    std::memcpy(lanes, other.lanes, sizeof lanes);
  }
  /// The same values.
  template <class Other>
  static PlainVector converted(const PlainVector<Other, Lanes>& other) {
    PlainVector result;
    for (std::size_t i = 0; i < Lanes; ++i) result.lanes[i] = static_cast<T>(other.lanes[i]);
    return result;
  }

  T& operator[](std::ptrdiff_t lane) { return lanes[lane]; }
  T operator[](std::ptrdiff_t lane) const { return lanes[lane]; }

#define ATTILE_UNARY(op)                          \
  friend PlainVector operator op(PlainVector x) { \
    for (T & lane : x.lanes) lane = op lane;      \
    return x;                                     \
  }
#define ATTILE_BINARY(op)                                                 \
  friend PlainVector operator op(PlainVector a, PlainVector b) {          \
    for (std::size_t i = 0; i < Lanes; ++i) a.lanes[i] op## = b.lanes[i]; \
    return a;                                                             \
  }                                                                       \
  friend PlainVector& operator op##=(PlainVector& a, PlainVector b) { return a = a op b; }
#define ATTILE_COMPARISON(op)                                                                  \
  friend Mask operator op(PlainVector a, PlainVector b) {                                      \
    Mask mask;                                                                                 \
    for (std::size_t i = 0; i < Lanes; ++i) mask.lanes[i] = a.lanes[i] op b.lanes[i] ? -1 : 0; \
    return mask;                                                                               \
  }
  // clang-format off
  ATTILE_UNARY(-) ATTILE_UNARY(~)
  ATTILE_BINARY(+) ATTILE_BINARY(-) ATTILE_BINARY(*) ATTILE_BINARY(/)
  ATTILE_BINARY(&) ATTILE_BINARY(|) ATTILE_BINARY(^) ATTILE_BINARY(<<) ATTILE_BINARY(>>)
  ATTILE_COMPARISON(==) ATTILE_COMPARISON(!=)
  ATTILE_COMPARISON(<) ATTILE_COMPARISON(<=) ATTILE_COMPARISON(>) ATTILE_COMPARISON(>=)
  // clang-format on
#undef ATTILE_UNARY
#undef ATTILE_BINARY
#undef ATTILE_COMPARISON
};

template <class T, std::size_t Lanes, class... Indices>
PlainVector<T, sizeof...(Indices)> shuffled(PlainVector<T, Lanes> a, PlainVector<T, Lanes> b, Indices... indices) {
  return {(static_cast<std::size_t>(indices) < Lanes ? a : b).lanes[static_cast<std::size_t>(indices) % Lanes]...};
}

template <class T, std::size_t Lanes>
PlainVector<T, Lanes> blended(typename PlainVector<T, Lanes>::Mask condition, PlainVector<T, Lanes> a,
                              PlainVector<T, Lanes> b) {
  for (std::size_t i = 0; i < Lanes; ++i) a.lanes[i] = condition.lanes[i] ? a.lanes[i] : b.lanes[i];
  return a;
}

template <class T, std::size_t Lanes>
void pass_through_memory(PlainVector<T, Lanes>& x) {
  for (T& lane : x.lanes) {
    const volatile T stored = lane;
    lane = stored;
  }
}

}  // namespace attile::kernels
