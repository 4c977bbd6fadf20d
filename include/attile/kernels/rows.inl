// Moving rows between the caller's memory, in any type and layout, and a kernel's scratch.

template <class Real>
constexpr Index padded(Index count) {
  return (count + lanes<Real> - 1) & -lanes<Real>;
}

/// Transposes one vector's worth of rows: to[column * to_step + i] = rows[i][column], which only moves bits;
/// or, given `keep`, to = to * *keep + that. `to` must have room for `columns` rounded up to whole vectors.
template <class Real>
ATTILE_NOINLINE void rows_to_lanes(const std::byte* const* rows, Index columns, Real* to, Index to_step,
                                   const Real* keep = nullptr) {
  for (Index first = 0; first < columns; first += lanes<Real>) {
    Vec<Real> square[lanes<Real>];
    if (first + lanes<Real> <= columns) {
      ATTILE_UNROLL
      for (Index i = 0; i < lanes<Real>; ++i) square[i] = load(reinterpret_cast<const Real*>(rows[i]) + first);
    } else {
      Vec<Real> tails[lanes<Real>];
      for (Index i = 0; i < lanes<Real>; ++i)
        tails[i] = load(reinterpret_cast<const Real*>(rows[i]) + first, columns - first);
      ATTILE_UNROLL
      for (Index i = 0; i < lanes<Real>; ++i) square[i] = tails[i];
    }
    transpose<Real>(square);
    Real* line = to + first * to_step;
    if (keep) {
      ATTILE_UNROLL
      for (Index i = 0; i < lanes<Real>; ++i)
        square[i] = multiply_add(load(line + i * to_step), splat(*keep), square[i]);
    }
    ATTILE_UNROLL
    for (Index i = 0; i < lanes<Real>; ++i, line += to_step) store(line, square[i]);
  }
}

/// The same for evenly spaced rows, of which only the first `count` exist; the last stands in for the others.
template <class Real>
ATTILE_NOINLINE void transpose_rows(const Real* from, Index from_step, Index count, Index columns, Real* to,
                                    Index to_step) {
  const std::byte* rows[lanes<Real>];
  for (Index i = 0; i < lanes<Real>; ++i) {
    rows[i] = reinterpret_cast<const std::byte*>(from + std::min(i, count - 1) * from_step);
  }
  rows_to_lanes(rows, columns, to, to_step);
}

/// The inverse: to[i * to_step + column] = from[column * from_step + i], for i below `count`, which is rounded up to
/// whole vectors of rows. Each row is padded to whole vectors with copies of its last element.
template <class Real>
ATTILE_INLINE void lanes_to_rows(const Real* from, Index from_step, Index count, Index columns, Real* to,
                                 Index to_step) {
  for (Index first = 0; first < columns; first += lanes<Real>) {
    transpose_rows(from + first * from_step, from_step, columns - first, count, to + first, to_step);
  }
}

/// Rows of a view: where each starts, and what they have in common.
struct RowList {
  std::byte* const* starts;
  Index count;
  Index columns;
  Index step;  // bytes from one element to the next
  ElementType type;
};

template <class T, class Real>
ATTILE_INLINE void read_dense_rows(const RowList& from, Real* to, Index to_step) {
  const Index columns = from.columns;
  for (Index row = 0; row < from.count; ++row, to += to_step) {
    const T* source = reinterpret_cast<const T*>(from.starts[row]);
    Index i = 0;
    for (; i + lanes<Real> <= columns; i += lanes<Real>) store(to + i, load(source + i));
    if (i < columns) store(to + i, load(source + i, columns - i));
  }
}

template <class T, class Real>
ATTILE_INLINE void write_dense_rows(const Real* from, Index from_step, const Real* factors, const RowList& to) {
  const Index columns = to.columns;
  for (Index row = 0; row < to.count; ++row, from += from_step) {
    T* target = reinterpret_cast<T*>(to.starts[row]);
    const Real factor = factors[row];
    Index i = 0;
    for (; i + lanes<Real> <= columns; i += lanes<Real>) store(target + i, load(from + i) * factor);
    if (i < columns) store(target + i, load(from + i) * factor, columns - i);
  }
}

/// Copies a row as it is, and pads it with zeros to whole vectors.
ATTILE_INLINE void copy_padded(const std::byte* from, Index bytes, std::byte* to) {
  Index i = 0;
  for (; i + tile.vector_bytes <= bytes; i += tile.vector_bytes)
    store(reinterpret_cast<float*>(to + i), load_as<Floats>(from + i));
  if (i < bytes) store(reinterpret_cast<float*>(to + i), load_bytes(from + i, bytes - i));
}

/// How many of the first rows lie side by side in memory, as in a column-major matrix.
template <class Real>
ATTILE_INLINE Index adjacent_rows(const RowList& rows, Index first) {
  if (rows.type != element_type_of<Real>) return 0;
  Index count = 1;
  while (first + count < rows.count && rows.starts[first + count] == rows.starts[first] + count * Index{sizeof(Real)})
    ++count;
  return count;
}

/// Converts rows to Real, and pads each with zeros to whole vectors.
template <class Real>
ATTILE_NOINLINE void read_rows(const RowList& from, Real* to, Index to_step) {
  if (from.step == size_in_bytes(from.type) || from.columns <= 1) {
    if (from.type == element_type_of<Real>) return read_dense_rows<Real>(from, to, to_step);
    if constexpr (std::is_same_v<Real, float>) {
      if (from.type == ElementType::bfloat16) return read_dense_rows<bf16>(from, to, to_step);
      if (from.type == ElementType::float16) return read_dense_rows<f16>(from, to, to_step);
    }
  }
  for (Index row = 0; row < from.count;) {
    Index done = adjacent_rows<Real>(from, row) & -lanes<Real>;
    if (done > 0) {
      lanes_to_rows(reinterpret_cast<const Real*>(from.starts[row]), from.step / Index{sizeof(Real)}, done,
                    from.columns, to + row * to_step, to_step);
    } else {
      detail::read_elements(from.starts[row], from.type, from.step, from.columns, to + row * to_step);
      done = 1;
    }
    for (; done > 0; --done, ++row) {
      for (Index i = from.columns; i < padded<Real>(from.columns); ++i) to[row * to_step + i] = 0;
    }
  }
}

/// Writes each row times its factor, rounded to the view's type. `from` is padded to whole vectors.
template <class Real>
ATTILE_NOINLINE void write_rows(const Real* from, Index from_step, const Real* factors, const RowList& to) {
  if (to.step == size_in_bytes(to.type) || to.columns <= 1) {
    if (to.type == element_type_of<Real>) return write_dense_rows<Real>(from, from_step, factors, to);
    if constexpr (std::is_same_v<Real, float>) {
      if (to.type == ElementType::bfloat16) return write_dense_rows<bf16>(from, from_step, factors, to);
      if (to.type == ElementType::float16) return write_dense_rows<f16>(from, from_step, factors, to);
    }
  }
  for (Index row = 0; row < to.count;) {
    if (adjacent_rows<Real>(to, row) < lanes<Real>) {
      detail::write_elements(from + row * from_step, factors[row], to.columns, to.starts[row], to.type, to.step);
      ++row;
      continue;
    }
    for (Index first = 0; first < to.columns; first += lanes<Real>) {
      Vec<Real> square[lanes<Real>];
      transpose_rows(from + row * from_step + first, from_step, lanes<Real>, lanes<Real>,
                     reinterpret_cast<Real*>(square), lanes<Real>);
      for (Index i = first; i < std::min(to.columns, first + lanes<Real>); ++i) {
        store(reinterpret_cast<Real*>(to.starts[row] + i * to.step), square[i - first] * load(factors + row));
      }
    }
    row += lanes<Real>;
  }
}
