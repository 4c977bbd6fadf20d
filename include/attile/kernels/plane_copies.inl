// read_rows and write_rows for evenly spaced rows.

using detail::Plane;

/// Whether there are instructions for two bf16 in each lane, given has_bf16_dot(isa).
template <class Real>
inline constexpr bool can_pair = isa == Isa::avx512&& std::is_same_v<Real, float>;

/// At most `count` elements, from a column on.
template <class Real>
ATTILE_INLINE Vec<Real> load_at(detail::DenseRows<Real> rows, Index row, Index column, Index count) {
  return load(rows.data + row * rows.step + column, count);
}

inline constexpr Index listed_rows = 64;

/// Up to listed_rows rows from `first` on, with their starts kept in `starts`.
inline RowList list_rows(const Plane& plane, Index first, std::byte** starts) {
  const Index count = std::min(listed_rows, plane.rows - first);
  for (Index i = 0; i < count; ++i) starts[i] = plane.row(first + i);
  return {starts, count, plane.columns, plane.step, plane.type};
}

template <class Real>
void read_int8_rows(const RowList& from, Real* to, Index to_step) {
  if constexpr (std::is_same_v<Real, float>) {
    if (from.step == 1) return read_dense_rows<std::int8_t>(from, to, to_step);
  }
  for (Index row = 0; row < from.count; ++row, to += to_step) {
    detail::read_elements_as<std::int8_t>(from.starts[row], from.step, from.columns, to);
    for (Index i = from.columns; i < padded<Real>(from.columns); ++i) to[i] = 0;
  }
}

/// Half types and int8 that lie by columns are widened a square at a time, so that vectors can transpose them.
template <class Real>
void read_narrow_columns(const Plane& from, Real* to, Index to_step);

/// Converts to Real, and pads each row with zeros to whole vectors.
template <class Real>
ATTILE_NOINLINE void read_plane(const Plane& from, Real* to, Index to_step) {
  std::byte* starts[listed_rows];
  Index first = 0;
  if (!from.has_dense_rows() && from.row_step == from.element_bytes && !from.holds<Real>()) {
    first = from.rows & -lanes<Real>;
    read_narrow_columns(from.block(0, 0, first, from.columns), to, to_step);
  }
  for (; first < from.rows; first += listed_rows) {
    const RowList rows = list_rows(from, first, starts);
    (from.element_bytes == 1 ? read_int8_rows<Real> : read_rows<Real>)(rows, to + first * to_step, to_step);
  }
}

template <class Real>
void read_narrow_columns(const Plane& from, Real* to, Index to_step) {
  alignas(64) Real strip[lanes<Real> * listed_rows];
  for (Index left = 0; left < from.columns; left += lanes<Real>) {
    for (Index top = 0; top < from.rows; top += listed_rows) {
      const Plane part = from.block(top, left, listed_rows, lanes<Real>).transposed();
      read_plane(part, strip, listed_rows);
      for (Index i = part.rows * listed_rows; i < lanes<Real> * listed_rows; ++i) strip[i] = 0;
      transpose_rows(strip, listed_rows, lanes<Real>, part.columns, to + top * to_step + left, to_step);
    }
  }
}

/// Rounds to the plane's type. `from` is padded to whole vectors.
template <class Real>
ATTILE_NOINLINE void write_plane(const Real* from, Index from_step, const Plane& to) {
  if constexpr (can_pair<Real>) {
    if (to.holds<bf16>() && to.has_dense_rows() && to.columns % (2 * lanes<Real>) == 0 && has_bf16_dot(isa)) {
      for (Index row = 0, columns = to.columns; row < to.rows; ++row, from += from_step) {
        Real* const pairs = reinterpret_cast<Real*>(to.row(row));
        for (Index i = 0; i < columns; i += 2 * lanes<Real>)
          store(pairs + i / 2, round_both(load(from + i), load(from + i + lanes<Real>)));
      }
      return;
    }
  }
  std::byte* starts[listed_rows];
  if (to.has_dense_rows() || to.row_step != to.element_bytes) {
    for (Index first = 0; first < to.rows; first += listed_rows) {
      write_rows(from + first * from_step, from_step, ones<Real>.data(), list_rows(to, first, starts));
    }
    return;
  }
  alignas(64) Real strip[lanes<Real> * listed_rows];
  for (Index left = 0; left < to.columns; left += lanes<Real>) {
    for (Index top = 0; top < to.rows; top += listed_rows) {
      const Plane part = to.block(top, left, listed_rows, lanes<Real>).transposed();
      lanes_to_rows<Real>(from + top * from_step + left, from_step, lanes<Real>, part.columns, strip, listed_rows,
                          nullptr);
      write_rows(strip, listed_rows, ones<Real>.data(), list_rows(part, 0, starts));
    }
  }
}
