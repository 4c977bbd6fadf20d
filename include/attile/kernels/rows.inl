// The vector loops of rows.hpp.

template <class Real>
constexpr Index padded(Index count) {
  return (count + lanes<Real> - 1) & -lanes<Real>;
}

inline void point(std::byte** starts, std::byte* first, Index step, Index count) {
  using Addresses = Vector<std::uintptr_t, tile.vector_bytes>;
  constexpr Index together = tile.vector_bytes / Index{sizeof first};
  constexpr std::uintptr_t indices[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  Addresses addresses = load_as<Addresses>(indices) * std::uintptr_t(step) + reinterpret_cast<std::uintptr_t>(first);
  for (Index i = 0; i < count; i += together, addresses += std::uintptr_t(together * step)) {
    std::memcpy(static_cast<void*>(starts + i), &addresses, sizeof addresses);
  }
}

template <class Real>
ATTILE_NOINLINE void rows_to_lanes(const std::byte* const* rows, Index columns, Real* to, Index to_step,
                                   const Real* keep) {
  Vec<Real> tails[lanes<Real>];
  const std::byte* tail_rows[lanes<Real>];
  for (Index first = 0; columns > 0; first += lanes<Real>, columns -= lanes<Real>) {
    if (columns < lanes<Real>) {  // the last columns go through a padded copy
      for (Index i = 0; i < lanes<Real>; ++i) {
        tails[i] = Vec<Real>(load_bytes(rows[i] + first * Index{sizeof(Real)}, columns * Index{sizeof(Real)}));
        tail_rows[i] = reinterpret_cast<const std::byte*>(tails + i);
      }
      rows = tail_rows;
      first = 0;
    }
    const Real* lines[lanes<Real>];
    ATTILE_UNROLL
    for (Index i = 0; i < lanes<Real>; ++i) lines[i] = reinterpret_cast<const Real*>(rows[i]) + first;
    Vec<Real> square[lanes<Real>];
    load_transposed(square, lines);
    if (keep) {
      const Vec<Real> factor = splat(*keep);
      const Real* line = to;
      ATTILE_UNROLL
      for (Index i = 0; i < lanes<Real>; ++i, line += to_step) square[i] = multiply_add(load(line), factor, square[i]);
    }
    ATTILE_UNROLL
    for (Index i = 0; i < lanes<Real>; ++i, to += to_step) store(to, square[i]);
  }
}

/// It finishes a vector's worth of rows before the next, since far-apart rows share few cache sets.
template <class Real>
ATTILE_NOINLINE void lanes_to_rows(const Real* from, Index from_step, Index count, Index columns, Real* to,
                                   Index to_step, const Real* scales) {
  for (Index row = 0; row < count; row += lanes<Real>) {
    for (Index first = 0; first < columns; first += lanes<Real>) {
      const Real* lines[lanes<Real>] = {from + first * from_step + row};
      ATTILE_UNROLL
      for (Index i = 1; i < lanes<Real>; ++i) lines[i] = lines[i - 1] + (i < columns - first ? from_step : 0);
      Vec<Real> square[lanes<Real>];
      load_transposed(square, lines);
      if (scales) {
        ATTILE_UNROLL
        for (Index i = 0; i < lanes<Real>; ++i) square[i] *= scales[row + i];
      }
      Real* line = to + row * to_step + first;
      ATTILE_UNROLL
      for (Index i = 0; i < lanes<Real>; ++i, line = detail::in_register(line + to_step)) store(line, square[i]);
    }
  }
}

template <class T, class Real>
ATTILE_INLINE void read_dense_rows(const RowList& from, Real* to, Index to_step) {
  const auto [starts, count, columns, step, type] = from;
  for (Index row = 0; row < count; ++row, to += to_step) {
    const T* source = reinterpret_cast<const T*>(starts[row]);
    Index i = 0;
    for (; i + lanes<Real> <= columns; i += lanes<Real>) store(to + i, load(source + i));
    if (i < columns) store(to + i, load(source + i, columns - i));
  }
}

template <class T, class Real>
ATTILE_INLINE void write_dense_rows(const Real* from, Index from_step, const Real* factors, const RowList& to) {
  const auto [starts, count, columns, step, type] = to;
  for (Index row = 0; row < count; ++row, from += from_step) {
    T* target = reinterpret_cast<T*>(starts[row]);
    const Real factor = factors[row];
    Index i = 0;
    for (; i + lanes<Real> <= columns; i += lanes<Real>) store(target + i, load(from + i) * factor);
    if (i < columns) store(target + i, load(from + i) * factor, columns - i);
  }
}

template <class Real, class... Types>
bool read_dense(const RowList& from, Real* to, Index to_step) {
  return ((from.type == element_type_of<Types> && (read_dense_rows<Types>(from, to, to_step), true)) || ...);
}

template <class Real, class... Types>
bool write_dense(const Real* from, Index from_step, const Real* factors, const RowList& to) {
  return ((to.type == element_type_of<Types> && (write_dense_rows<Types>(from, from_step, factors, to), true)) || ...);
}

/// With vector loops for Real, and with `Halves` for bf16 and f16 too. A call with no half type need not compile them.
template <class Real, bool Halves = std::is_same_v<Real, float>>
inline constexpr RowLoops<Real> row_loops{
    lanes<Real>, point, rows_to_lanes<Real>, lanes_to_rows<Real>, read_dense<Real, Real>, write_dense<Real, Real>};
template <class Real>
inline constexpr RowLoops<Real> row_loops<Real, true>{lanes<Real>,
                                                      point,
                                                      rows_to_lanes<Real>,
                                                      lanes_to_rows<Real>,
                                                      read_dense<Real, Real, bf16, f16>,
                                                      write_dense<Real, Real, bf16, f16>};

template <class Real>
ATTILE_INLINE void read_rows(const RowList& from, Real* to, Index to_step) {
  row_loops<Real>.read(from, to, to_step);
}
template <class Real>
ATTILE_INLINE void write_rows(const Real* from, Index from_step, const Real* factors, const RowList& to) {
  row_loops<Real>.write(from, from_step, factors, to);
}
template <class Real>
ATTILE_INLINE void transpose_rows(const Real* from, Index from_step, Index count, Index columns, Real* to,
                                  Index to_step) {
  row_loops<Real>.transpose(from, from_step, count, columns, to, to_step);
}
