// A State in borrowed memory, which one part of the keys after another is merged into.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/attention/run.hpp"
#include "attile/kernels/rowwise.hpp"

namespace attile::detail::ranks::inline ATTILE_BUILD {

template <class Real>
struct Partial {
  View<Real, 4> weighted;      ///< [batch, heads, queries, value_dim], with dense rows
  View<Real, 4> maximum, sum;  ///< [batch, heads, queries, 1]

  static Index bytes(const Shape<4>& shape) {
    return checked_size("Partial", with_columns(shape, shape[3] + 2)) * Index{sizeof(Real)};
  }
  /// finish() reads whole vectors, so this much more memory must follow.
  static constexpr Index slack = cache_line;

  /// A record for each row: its weighted values, maximum and sum. Any run of those can be sent.
  static Partial as_records(void* memory, const Shape<4>& shape) {
    const Index dim = shape[3];
    const View<Real, 4> all(static_cast<Real*>(memory), with_columns(shape, dim + 2));
    return {all.slice(3, 0, dim), all.slice(3, dim, dim + 1), all.slice(3, dim + 1, dim + 2)};
  }
  /// Three arrays, which keeps the rows on whole cache lines.
  static Partial as_arrays(void* memory, const Shape<4>& shape) {
    const View<Real, 4> values(static_cast<Real*>(memory), shape);
    const View<Real, 4> maxima(values.data() + values.size(), with_columns(shape, 1));
    return {values, maxima, {maxima.data() + maxima.size(), maxima.shape()}};
  }

  Partial slice(std::size_t axis, Range range) const {
    const auto part = [&](const View<Real, 4>& view) { return view.slice(axis, range.begin, range.end); };
    return {part(weighted), part(maximum), part(sum)};
  }

  /// The state of having seen nothing.
  void clear() const {
    weighted.fill(0);
    maximum.fill(minus_infinity<Real>());
    sum.fill(0);
  }

  /// The job, with this state as its result.
  kernels::Job receiving(kernels::Job job) const {
    job.result = kernels::Result::state;
    job.out = weighted;
    job.maximum = maximum;
    job.sum = sum;
    return job;
  }

  void merge(const Partial& other) const {
    const Index queries = sum.shape(2), at_once = sum.stride(2) == 1 && other.sum.stride(2) == 1 ? queries : 1;
    for_each_head([&](Index i, Index head) {
      for (Index query = 0; query < queries; query += at_once) {
        kernels::merge_states(row(i, head, query), other.row(i, head, query), at_once, weighted.shape(3));
      }
    });
  }

  /// Applies the sinks, one for each head or null, and writes the output. That uses the state up; `weighted` may be
  /// `out` itself.
  void finish(const AnyView& out, const float* sinks) const {
    if (weighted.empty()) return;
    const PlaneCopies<Real> copies = kernels::plane_copies<Real>(active_isa());
    const bool is_in_place = out.data == reinterpret_cast<std::byte*>(weighted.data());
    for_each_head([&](Index i, Index head) {
      for (Index query = 0; query < sum.shape(2); ++query) {
        const kernels::States<Real> state = row(i, head, query);
        Eigen::Map<Eigen::ArrayX<Real>>(state.weighted, weighted.shape(3)) *=
            kernels::normalizer(*state.maximum, *state.sum, sinks ? sinks + head : nullptr);
      }
      if (!is_in_place) copies.write(row(i, head, 0).weighted, weighted.stride(2), Plane::of(out, i, head));
    });
  }

 private:
  template <class Visit>
  void for_each_head(const Visit& visit) const {
    for_each_index(Shape<2>{sum.shape(0), sum.shape(1)}, [&](const Shape<2>& at) { visit(at[0], at[1]); });
  }
  kernels::States<Real> row(Index i, Index head, Index query) const {
    Real* const values = weighted.shape(3) > 0 ? &weighted(i, head, query, 0) : nullptr;
    return {&maximum(i, head, query, 0), &sum(i, head, query, 0), values, weighted.stride(2)};
  }
};

/// Writes the state of the real queries of q over plain keys and values.
template <class Real, class Stored>
void attend_part(const char* function, const Partial<Real>& state, const AnyView& q, const AnyView& k, const AnyView& v,
                 const Options& options) {
  const Extents extents = check_attention(function, q, k, v, options);
  run_attention<Real, Stored>(state.receiving(make_job({}, q, {k}, {v}, options)), extents);
}

}  // namespace attile::detail::ranks::inline ATTILE_BUILD
