// A part's rows of its sequence's arrays: a strided view where they are evenly spaced, and else a gathered copy.
#pragma once

#include "attile/ops/row_blocks.hpp"
#include "attile/variants/sparse/part.hpp"

namespace attile::detail::sparse::inline ATTILE_BUILD {

/// A dense array in the thread's scratch memory, unwritten.
class SpareRows {
 public:
  /// With the element type of `like`.
  SpareRows(const AnyView& like, const Shape<4>& shape)
      : memory_(checked_size("attention", shape) * like.element_bytes), view_(like) {
    view_.data = memory_.data();
    view_.shape = shape;
    view_.strides = contiguous_strides(shape);
    for (Index& stride : view_.strides) stride *= like.element_bytes;
  }
  const AnyView& view() const { return view_; }

 private:
  Scratch memory_;
  AnyView view_;
};

template <class Real>
AnyView array_of() {
  return View<Real, 4>();
}

/// The queries' side of a part, or the keys'. A sequence's arrays are [1, heads, rows, columns], and the part's
/// [groups, its heads, its tokens, columns].
class PartRows {
 public:
  /// The sequence's row 0 is at position `origin`, and it has `group` heads for each K/V head.
  PartRows(const Call& call, const Part& part, const Tokens& tokens, Index origin, Index group)
      : heads(part.kv_head == every_kv_head ? Range{0, call.kv_heads() * group}
                                            : Range{part.kv_head * group, (part.kv_head + 1) * group}),
        part_(part),
        tokens_(tokens),
        origin_(origin),
        threading_(call.threading()) {}

  Shape<4> shape(Index columns) const { return {part_.groups, heads.size(), tokens_.count, columns}; }
  /// The same if the part needs an array of its own, and else an empty one.
  Shape<4> shape_if(bool is_needed, Index columns) const { return is_needed ? shape(columns) : Shape<4>{}; }

  /// Unless the tokens are listed.
  AnyView in_place(AnyView whole) const {
    if (tokens_.count > 0) whole.data = whole.row(0, heads.begin, tokens_.first - origin_);
    whole.shape = shape(whole.shape[3]);
    whole.strides[0] = part_.group_step * whole.strides[2];
    whole.strides[2] *= tokens_.step;
    return whole;
  }

  /// Calls visit(in_part, in_whole) with the two indices of each row, on the call's threads. Listed rows lie anywhere,
  /// so those of `whole`, the array that it will touch, are requested ahead.
  template <class Visit>
  void for_each(const AnyView& whole, const Visit& visit) const {
    constexpr Index task_rows = 256, rows_ahead = 12;
    const Index pieces = ceil_div(tokens_.count, task_rows), lines = part_.groups * heads.size();
    const Index requested = is_listed() && whole.has_dense_rows() ? whole.shape[3] * whole.element_bytes : 0;
    const double work = 32 * double(lines * tokens_.count) * double(whole.shape[3]);
    Team(threading_).run(lines * pieces, work, [&](Index task, std::byte* /*scratch*/) {
      const Index group = task / pieces / heads.size(), head = task / pieces % heads.size();
      const Index first = task % pieces * task_rows, shift = group * part_.group_step - origin_;
      const auto in_whole = [&](Index i) { return Row{0, heads.begin + head, tokens_[i] + shift}; };
      for (Index i = first; i < std::min(first + task_rows, tokens_.count); ++i) {
        const std::byte* const ahead =
            in_whole(std::min(i + rows_ahead, tokens_.count - 1)).template in<std::byte>(whole);
        for (Index byte = 0; byte < requested; byte += cache_line) prefetch(ahead + byte);
        visit(Row{group, head, i}, in_whole(i));
      }
    });
  }

  struct Row {
    Index batch, head, token;

    template <class T>
    T* in(const AnyView& array) const {
      return reinterpret_cast<T*>(array.row(batch, head, token));
    }
  };

  /// Copies one row between arrays of one type.
  static void copy(const AnyView& to, Row to_row, const AnyView& from, Row from_row) {
    const bool dense = to.has_dense_rows() && from.has_dense_rows();
    const Index run = dense ? to.shape[3] : 1;
    for (Index i = 0; i < to.shape[3]; i += run) {
      std::memcpy(to_row.in<std::byte>(to) + i * to.strides[3], from_row.in<std::byte>(from) + i * from.strides[3],
                  static_cast<std::size_t>(run * to.element_bytes));
    }
  }

  bool is_listed() const { return tokens_.is_listed(); }

  const Range heads;

 private:
  const Part& part_;
  const Tokens& tokens_;
  Index origin_;
  Threading threading_;
};

/// A part's rows of an array, to be read.
class PartInput {
 public:
  PartInput(const PartRows& rows, const AnyView& whole)
      : gathered_(whole, rows.shape_if(rows.is_listed(), whole.shape[3])),
        view_(rows.is_listed() ? gathered_.view() : rows.in_place(whole)) {
    if (!rows.is_listed()) return;
    rows.for_each(whole, [&](PartRows::Row own, PartRows::Row row) { PartRows::copy(view_, own, whole, row); });
  }
  const AnyView& view() const { return view_; }

 private:
  SpareRows gathered_;
  AnyView view_;
};

/// Rounds dense sums to an array of any type and strides.
template <class Real>
void write_sums(const AnyView& out, const AnyView& sums, const Threading& threading) {
  const auto bytes = static_cast<std::size_t>(out.shape[3]) * sizeof(Real);
  map_rows(kernels::plane_copies<Real>(active_isa()), out, sums, 16, threading,
           [&](Index rows, DenseRows<Real> to, DenseRows<Real> from) {
             for (Index row = 0; row < rows; ++row)
               std::memmove(to.data + row * to.step, from.data + row * from.step, bytes);
           });
}

}  // namespace attile::detail::sparse::inline ATTILE_BUILD
