// Moving rows between the caller's memory, in any type and layout, and a kernel's scratch.
#pragma once

#include <cstring>

#include "attile/kernels/elements.hpp"
#include "attile/kernels/tile_shapes.hpp"

namespace attile::kernels {

/// Rows of a view: where each starts, and what they have in common.
struct RowList {
  std::byte* const* starts;
  Index count;
  Index columns;
  Index step;  ///< bytes from one element to the next
  ElementType type;

  bool is_dense() const { return step == size_in_bytes(type) || columns <= 1; }
};

/// One instruction set's loops over dense rows (rows.inl), and every other layout built from them.
template <class Real>
struct RowLoops {
  Index lanes;
  /// starts[i] = first + i * step. It may write up to a vector more.
  void (*point)(std::byte** starts, std::byte* first, Index step, Index count);
  /// Transposes one vector's worth of rows: to[column * to_step + i] = rows[i][column], which only moves bits.
  /// Given `keep`, to * *keep is added. `to` must have room for `columns` rounded up to whole vectors.
  void (*rows_to_lanes)(const std::byte* const* rows, Index columns, Real* to, Index to_step, const Real* keep);
  /// The inverse: to[i * to_step + column] = from[column * from_step + i], times scales[i] if given, for whole vectors
  /// of i below `count`. Each row is padded to whole vectors with copies of its last element.
  void (*lanes_to_rows)(const Real* from, Index from_step, Index count, Index columns, Real* to, Index to_step,
                        const Real* scales);
  /// As read and write below. False if the rows' type is not one that they were compiled for.
  bool (*read_dense)(const RowList& from, Real* to, Index to_step);
  bool (*write_dense)(const Real* from, Index from_step, const Real* factors, const RowList& to);

  Index padded(Index count) const { return (count + lanes - 1) & -lanes; }

  /// rows_to_lanes for evenly spaced rows, of which only the first `count` exist; the last stands in for the others.
  ATTILE_NOINLINE void transpose(const Real* from, Index from_step, Index count, Index columns, Real* to,
                                 Index to_step) const {
    std::byte* rows[max_lanes];
    const Index real = std::min(count, lanes);
    point(rows, reinterpret_cast<std::byte*>(const_cast<Real*>(from)), from_step * Index{sizeof(Real)}, real);
    for (Index i = real; i < lanes; ++i) rows[i] = rows[real - 1];
    rows_to_lanes(rows, columns, to, to_step, nullptr);
  }

  /// Converts rows to Real, and pads each with zeros to whole vectors.
  ATTILE_NOINLINE void read(const RowList& from, Real* to, Index to_step) const {
    if (from.is_dense() && read_dense(from, to, to_step)) return;
    for (Index row = 0; row < from.count;) {
      const bool together = side_by_side(from, row);
      if (together) {
        lanes_to_rows(reinterpret_cast<const Real*>(from.starts[row]), from.step / Index{sizeof(Real)}, lanes,
                      from.columns, to, to_step, nullptr);
      } else {
        detail::read_elements(from.starts[row], from.type, from.step, from.columns, to);
      }
      for (const Index end = row + (together ? lanes : 1); row < end; ++row, to += to_step) {
        for (Index i = from.columns; (i & (lanes - 1)) != 0; ++i) to[i] = 0;
      }
    }
  }

  /// Writes each row times its factor, rounded to the view's type. `from` is padded to whole vectors.
  ATTILE_NOINLINE void write(const Real* from, Index from_step, const Real* factors, const RowList& to) const {
    if (to.is_dense() && write_dense(from, from_step, factors, to)) return;
    for (Index row = 0, end = 0; row < to.count; row = end) {
      while (side_by_side(to, end)) end += lanes;
      if (end == row) {
        detail::write_elements(from + row * from_step, factors[row], to.columns, to.starts[row], to.type, to.step);
        ++end;
        continue;
      }
      for (Index column = 0; column < to.columns; column += lanes) {  // so that each cache line is written in one go
        for (Index top = row; top < end; top += lanes) {
          write_square(from + top * from_step + column, from_step, factors + top, to.starts[top] + column * to.step,
                       to.step, std::min(lanes, to.columns - column));
        }
      }
    }
  }

 private:
  /// A vector's worth of rows, into columns that are `to_step` bytes apart.
  void write_square(const Real* from, Index from_step, const Real* factors, std::byte* to, Index to_step,
                    Index columns) const {
    constexpr Index together = 16 / sizeof(Real);
    alignas(64) Real square[max_lanes * max_lanes];
    transpose(from, from_step, lanes, lanes, square, lanes);
    for (Index column = 0; column < columns; ++column, to += to_step) {
      for (Index i = 0; i < lanes; i += together) {  // loads before stores, so that -O2 makes it a vector
        Real scaled[together];
        for (Index j = 0; j < together; ++j) scaled[j] = square[column * lanes + i + j] * factors[i + j];
        std::memcpy(to + i * Index{sizeof(Real)}, scaled, sizeof scaled);
      }
    }
  }

  /// Whether a vector's worth of rows are neighbours in memory, as in a column-major matrix.
  ATTILE_NOINLINE bool side_by_side(const RowList& rows, Index first) const {
    if (rows.type != element_type_of<Real> || first + lanes > rows.count) return false;
    for (Index i = 1; i < lanes; ++i) {
      if (rows.starts[first + i] != rows.starts[first] + i * Index{sizeof(Real)}) return false;
    }
    return true;
  }
};

}  // namespace attile::kernels
