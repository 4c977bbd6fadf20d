// The vector operations that are the same in every instruction set.

inline constexpr TileShape tile = tile_shape(isa);

template <class Real>
using Vec = Vector<Real, tile.vector_bytes>;
template <class Real>
inline constexpr Index lanes = tile.vector_bytes / Index{sizeof(Real)};
/// A vector's bits as integers, and the result of comparing vectors.
template <class Real>
using Bits = Vector<IntOf<Real>, tile.vector_bytes>;
/// 32 bits for each lane of a Vec<Real>.
template <class Real>
using Words = Vector<std::uint32_t, 4 * lanes<Real>>;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class Real>
ATTILE_INLINE Vec<Real> splat(Real value) {
  return value - Vec<Real>{};
}

/// Any vector type, from memory of any alignment and type.
template <class V>
ATTILE_INLINE V load_as(const void* from) {
  V vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

/// An element in every lane, moved as bits, since it may be a pair of narrower ones.
template <class Real>
ATTILE_INLINE Vec<Real> splat_bits(const Real* from) {
  return Vec<Real>(Bits<Real>{} + load_as<IntOf<Real>>(from));
}

template <class V>
ATTILE_INLINE void store_as(void* to, V vector) {
  std::memcpy(to, &vector, sizeof vector);
}

/// One vector of elements, widened to their accumulator's type.
template <class T>
ATTILE_INLINE Vec<Accumulator<T>> load(const T* from) {
  if constexpr (std::is_floating_point_v<T>) {
    return load_as<Vec<T>>(from);
  } else {
    return widen(from);
  }
}

/// Rounds to nearest where T is narrower.
template <class T>
ATTILE_INLINE void store(T* to, Vec<Accumulator<T>> vector) {
  if constexpr (std::is_same_v<T, f16>) {
    narrow(to, vector);
  } else if constexpr (std::is_same_v<T, bf16>) {
    const auto bits = Words<Accumulator<T>>(vector);
    const auto is_nan = Words<Accumulator<T>>(Bits<Accumulator<T>>(bits & 0x7FFF'FFFFU) > 0x7F80'0000);
    const auto rounded = (bits + 0x7FFFU + (bits >> 16 & 1U)) | is_nan;  // all ones is a NaN
    if constexpr (isa == Isa::avx2) {
      store_high_halves(to, rounded);
    } else {
      store_as(static_cast<void*>(to), ATTILE_CONVERT(rounded >> 16, Vector<std::uint16_t, tile.vector_bytes / 2>));
    }
  } else {
    std::memcpy(to, &vector, sizeof vector);
  }
}

/// At most `count` elements, then zeros. Nothing past them is read.
template <class T>
ATTILE_INLINE Vec<Accumulator<T>> load(const T* from, Index count) {
  if (count >= lanes<Accumulator<T>>) return load(from);
  const Floats bytes = load_bytes(from, count * Index{sizeof(T)});
  return load(reinterpret_cast<const T*>(&bytes));
}

/// At most `count` elements.
template <class T>
ATTILE_INLINE void store(T* to, Vec<Accumulator<T>> vector, Index count) {
  if (count >= lanes<Accumulator<T>>) return store(to, vector);
  Floats bytes{};
  store(reinterpret_cast<T*>(&bytes), vector);
  store_bytes(to, bytes, count * Index{sizeof(T)});
}

/// 0, 1, 2, ...
template <class Real>
ATTILE_INLINE Words<Real> lane_indices() {
  constexpr std::uint32_t indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_as<Words<Real>>(indices);
}

/// Words read as signed integers.
template <class Real>
ATTILE_INLINE Vec<Real> to_real(Words<Real> words) {
  return ATTILE_CONVERT((Vector<std::int32_t, sizeof words>(words)), Vec<Real>);
}

/// `condition` is a comparison of Vecs, Bits or Words.
template <class Condition, class V>
ATTILE_INLINE V select(Condition condition, V if_true, V if_false) {
  return ATTILE_BLEND(ATTILE_CONVERT(condition, Bits<LaneOf<V>>), if_true, if_false);
}

/// Hides a value's origin from -ffast-math, which would otherwise regroup a difference or assume away an infinity.
template <class V>
ATTILE_INLINE V opaque(V value) {
#if ATTILE_FAST_MATH
  ATTILE_THROUGH_MEMORY(value);
#endif
  return value;
}

/// A product that is rounded here, and not fused into the sum that it goes into.
template <class V>
ATTILE_INLINE V rounded(V product) {
#if ATTILE_X86 && !defined(ATTILE_EMULATE_AVX512)
  asm("" : "+v"(product));
#else
  ATTILE_THROUGH_MEMORY(product);
#endif
  return product;
}

/// Keeps g++ from loading a vector again for each instruction that uses it, where loads are what binds.
template <class V>
ATTILE_INLINE V loaded_once(V vector) {
  if constexpr (isa == Isa::avx2) return rounded(vector);
  return vector;
}

// Infinities are made and recognised as integers, which -ffast-math cannot assume away.
template <class Real>
inline constexpr IntOf<Real> sign_bit = std::numeric_limits<IntOf<Real>>::min();
template <class Real>
inline constexpr IntOf<Real> exponent_bits =
    IntOf<Real>{2 * std::numeric_limits<Real>::max_exponent - 1} << (std::numeric_limits<Real>::digits - 1);
template <class Real>
ATTILE_INLINE Bits<Real> minus_infinity_bits() {
  return opaque(Bits<Real>{} + (sign_bit<Real> | exponent_bits<Real>));
}
template <class Real>
ATTILE_INLINE Vec<Real> minus_infinity() {
  return Vec<Real>(minus_infinity_bits<Real>());
}
template <class V, class Real = LaneOf<V>>
ATTILE_INLINE Bits<Real> is_minus_infinity(V x) {
  return Bits<Real>(x) == minus_infinity_bits<Real>();
}
template <class V, class Real = LaneOf<V>>
ATTILE_INLINE Bits<Real> is_finite(V x) {
  return (Bits<Real>(opaque(x)) & exponent_bits<Real>) != exponent_bits<Real>;
}
/// `result`, which came from x through min or max. -ffast-math may swap their operands, and so lose a NaN.
template <class V, class Real = LaneOf<V>>
ATTILE_INLINE V keeping_nan([[maybe_unused]] V x, V result) {
#if ATTILE_FINITE_MATH
  return V(Bits<Real>(result) | ((Bits<Real>(opaque(x)) & ~sign_bit<Real>) > exponent_bits<Real>));
#else
  return result;
#endif
}
template <class V, class Real = LaneOf<V>>
ATTILE_INLINE V abs(V x) {
  return V(Bits<Real>(x) & ~sign_bit<Real>);
}
template <class Condition>
ATTILE_INLINE bool any(Condition condition) {
  using Ints = Vector<std::int32_t, tile.vector_bytes>;
  return unequal_lanes(Ints(condition), Ints{}) != 0;
}
