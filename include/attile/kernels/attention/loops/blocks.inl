// Loops over the rows of a block of keys, values, mask or bias. loops.hpp says what each does.

/// A vector of bytes, or as many as are left.
ATTILE_INLINE Floats load_up_to(const std::byte* from, Index bytes) {
  return bytes >= tile.vector_bytes ? load_as<Floats>(from) : load_bytes(from, bytes);
}

inline void copy_rows(const RowList& from, std::byte* to, Index to_step) {
  const Index bytes = from.columns * size_in_bytes(from.type);
  for (Index row = 0; row < from.count; ++row, to += to_step) {
    const std::byte* source = from.starts[row];
    for (Index i = 0; i < bytes; i += tile.vector_bytes)
      store(reinterpret_cast<float*>(to + i), load_up_to(source + i, bytes - i));
  }
}

inline bool any_not_finite(std::byte* const* rows, KeySet keys, Index bytes, ElementType type) {
  using Bytes = Vector<std::uint64_t, tile.vector_bytes>;
  const detail::FloatFields fields = detail::float_fields(type);
  Bytes carries{};
  for (KeySet left = keys; left; left &= left - 1) {
    const std::byte* const row = rows[std::countr_zero(left)];
    Index i = 0;
    for (; i + tile.vector_bytes <= bytes; i += tile.vector_bytes)
      carries |= (load_as<Bytes>(row + i) & fields.exponents) + fields.lowest_exponent_bits;
    if (i < bytes) carries |= (Bytes(load_bytes(row + i, bytes - i)) & fields.exponents) + fields.lowest_exponent_bits;
  }
  return any(Bits<float>(carries & fields.signs));
}

inline void keep_true(const RowList& mask, KeySet* sets) {
  KeySet allowed = 0;
  for (Index row = 0; row < mask.count; ++row) {
    if (row == 0 || mask.starts[row] != mask.starts[row - 1]) {  // a broadcast row is read once
      allowed = 0;
      for (Index key = 0; key < mask.columns; key += tile.vector_bytes) {
        const Floats bytes = load_up_to(mask.starts[row] + key, mask.columns - key);
        allowed |= true_bytes(&bytes) << key;
      }
    }
    sets[row] &= allowed;
  }
}

/// As unsigned integers, only NaN is above -inf, so one maximum tells all that most tiles need.
template <class Real>
Contents contents_of(std::byte* const* rows, Index count, Index columns) {
  using Unsigned = Vector<std::make_unsigned_t<IntOf<Real>>, tile.vector_bytes>;
  Unsigned highest{};
  for (Index i = 0; i < columns; i += lanes<Real>) {
    for (Index row = 0; row < count; ++row) {
      const auto bits = Unsigned(load(reinterpret_cast<const Real*>(rows[row]) + i, columns - i));
      highest = ATTILE_BLEND(highest > bits, highest, bits);
    }
    if (any(highest >= Unsigned(minus_infinity_bits<Real>()))) return Contents::maybe_minus_infinity;
  }
  return any(highest) ? Contents::numbers : Contents::zeros;
}

template <class Real>
bool keep_above_minus_infinity(const RowList& entries, Index first_key, KeySet* sets) {
  const auto [starts, count, keys, step, type] = entries;
  const Bits<Real> hiding = minus_infinity_bits<Real>();
  Bits<Real> others{};
  KeySet allowed = 0;
  for (Index row = 0; row < count; ++row) {
    if (row == 0 || starts[row] != starts[row - 1]) {
      allowed = 0;
      for (Index key = 0; key < keys; key += lanes<Real>) {
        const auto bits = Bits<Real>(load(reinterpret_cast<const Real*>(starts[row]) + key, keys - key));
        allowed |= unequal_lanes(bits, hiding) << key;
        others |= bits & (bits != hiding);
      }
    }
    sets[row] &= allowed << first_key;
  }
  return any(others);
}

template <class Real>
void interleave_rows(const RowList& from, Real* to, Index to_step) {
  const auto [starts, count, columns, step, type] = from;
  for (Index row = 0; row < count; row += 2, to += to_step) {
    const std::byte* even = starts[row];
    const std::byte* odd = starts[row + 1 < count ? row + 1 : row];
    Index i = 0;
    for (; i + 2 * lanes<Real> <= columns; i += 2 * lanes<Real>) {
      const auto first = load_as<Vec<Real>>(even + 2 * i);
      const auto second = load_as<Vec<Real>>(odd + 2 * i);
      store(to + i, interleave(first, second, 0));
      store(to + i + lanes<Real>, interleave(first, second, lanes<Real>));
    }
    if (i < columns) {
      const auto first = Vec<Real>(load_up_to(even + 2 * i, 2 * (columns - i)));
      const auto second = Vec<Real>(load_up_to(odd + 2 * i, 2 * (columns - i)));
      store(to + i, interleave(first, second, 0));
      if (i + lanes<Real> < columns) store(to + i + lanes<Real>, interleave(first, second, lanes<Real>));
    }
  }
}
