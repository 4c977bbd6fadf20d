// The one check of the linear family's arguments, which makes them a job for the kernel.
#pragma once

#include "attile/kernels/recurrence/task.hpp"
#include "attile/runtime/parallel.hpp"
#include "attile/tensor/overlap.hpp"
#include "attile/variants/linear/options.hpp"

namespace attile::detail {

/// Null for an empty list, which means that every token is real.
inline const Index* checked_lengths(const char* function, const char* name, const std::vector<Index>& list, Index batch,
                                    Index tokens) {
  if (list.empty()) return nullptr;
  if (std::ssize(list) != batch) fail(function, {name, " has ", list.size(), " entries for ", batch, " sequences"});
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (list[i] < 0 || list[i] > tokens) fail(function, {name, "[", i, "] is ", list[i], ", outside 0 to ", tokens});
  }
  return list.data();
}

/// What a function calls its arguments.
struct RecurrenceNames {
  const char* function;
  const char *q = "q", *k = "k", *v = "v";
  const char *log_decay = "log_decay", *rate = "rate";
};

class RecurrenceCall {
 public:
  /// `rank` is that of q, k and v, as they were given.
  RecurrenceCall(const RecurrenceNames& names, std::size_t rank, const AnyView& q, const AnyView& k, const AnyView& v)
      : job{.q = q, .k = k, .v = v}, names_(names), rank_(rank) {
    const Index heads = k.shape[1];
    if (q.shape[0] != k.shape[0] || v.shape[0] != k.shape[0]) refuse_shapes("their batch sizes differ");
    if (q.shape[3] != k.shape[3]) refuse_shapes("the first two differ in dim");
    if (v.shape[2] != k.shape[2]) refuse_shapes("the last two differ in tokens");
    if (std::max({q.shape[1], v.shape[1], k.shape[3], v.shape[3]}) > max_size) {
      refuse_shapes("heads and dims are limited to 65536");
    }
    const auto is_multiple = [&](Index count) {
      return count == heads || (0 < heads && heads < count && count % heads == 0);
    };
    if (!is_multiple(q.shape[1]) || !is_multiple(v.shape[1]) || (q.shape[1] != heads && v.shape[1] != heads)) {
      refuse_shapes("their heads must be equal, except that either the first or the last may have a multiple");
    }
  }

  RecurrenceJob job;
  Threading threading;

  /// In the rank of the arguments.
  template <std::size_t Rank>
  Shape<Rank> out_shape() const {
    const Shape<4> all{job.q.shape[0], std::max(job.q.shape[1], job.v.shape[1]), job.q.shape[2], job.v.shape[3]};
    Shape<Rank> shape{};
    std::copy(all.end() - Rank, all.end(), shape.begin());
    return shape;
  }

  void set(const RecurrenceOptions& options, std::optional<double> default_scale = {}) {
    require_equal_tokens();
    job.feature_map = options.feature_map;
    job.scale = options.scale.value_or(default_scale.value_or(1 / std::sqrt(double(std::max<Index>(job.dim(), 1)))));
    const double largest = job.q.type == ElementType::float64 ? std::numeric_limits<double>::max()
                                                              : double{std::numeric_limits<float>::max()};
    if (!is_finite(job.scale) || std::abs(job.scale) > largest)
      refuse({"scale is ", job.scale, ", but must be finite"});
    job.query_lengths = job.key_lengths = lengths("lengths", options.lengths, job.k);
    set_shared(options.state, {options.threads, options.executor});
  }

  void set(const LinearAttentionOptions& options) {
    job.causal = options.causal;
    job.feature_map = options.feature_map;
    job.normalize = options.normalize;
    job.epsilon = options.epsilon;
    if (!is_finite(job.epsilon) || job.epsilon < 0)
      refuse({"epsilon is ", job.epsilon, ", but must be finite, and 0 or more"});
    job.key_lengths = lengths("key_lengths", options.key_lengths, job.k);
    job.query_lengths = lengths("query_lengths", options.query_lengths, job.q);
    if (job.causal) {
      require_equal_tokens();
      if (job.key_lengths && job.query_lengths && options.key_lengths != options.query_lengths) {
        refuse({"when causal, key_lengths and query_lengths must be equal"});
      }
      job.query_lengths = job.key_lengths = job.key_lengths ? job.key_lengths : job.query_lengths;
    }
    set_shared(options.state, {options.threads, options.executor});
    if (bool(options.key_sums) != (options.normalize && options.state)) {
      refuse({"key_sums must be given when there is a state and normalize is true, and only then"});
    }
    if (!options.key_sums) return;
    const Shape<4> expected{1, job.k.shape[0], job.k.shape[1], job.dim()};
    job.key_sums = swap_axes(with_last_axis(state("key_sums", options.key_sums, expected, rank_ - 1)), 2, 3);
  }

  void set(const UpdateRule& rule) {
    job.log_decay = gate(names_.log_decay, rule.log_decay, job.dim());
    job.rate = gate(names_.rate, rule.rate, 1);
    job.delta = rule.delta;
  }

  /// A list with an entry for each head of v. An Eigen vector has rank 2.
  AnyView for_each_head(const char* name, AnyView list) const {
    if (list.shape[3] == 1) list = swap_axes(list, 2, 3);
    if (list && list.shape != Shape<4>{1, 1, 1, job.v.shape[1]}) {
      refuse({name, " is ", given(list.shape, list.shape[2] == 1 ? 1 : 2), ", but ", names_.v, " has ", job.v.shape[1],
              " heads"});
    }
    return list;
  }

  /// The last check. Nothing that is written may overlap anything else.
  void set_output(const AnyView& out) {
    const Shape<4> expected = out_shape<4>();
    if (out.shape != expected) refuse({"out is ", given(out.shape), ", but must be ", given(expected)});
    job.out = out;
    const std::pair<const char*, const AnyView*> arrays[] = {
        {"out", &job.out},         {"state", &job.state}, {"key_sums", &job.key_sums},        {names_.q, &job.q},
        {names_.k, &job.k},        {names_.v, &job.v},    {names_.log_decay, &job.log_decay}, {names_.rate, &job.rate},
        {"a", &job.decay_factors}, {"d", &job.skips}};
    for (const auto* written = arrays; written != arrays + 3; ++written) {
      if (!*written->second) continue;
      const Footprint footprint(*written->second);
      if (overlaps_itself(footprint))
        refuse({written->first, " overlaps itself: its strides give two indices the same element"});
      for (const auto* other = written + 1; other != std::end(arrays); ++other) {
        if (*other->second && overlap(footprint, *other->second))
          refuse({written->first, " overlaps ", other->first, " in memory"});
      }
    }
  }

  [[noreturn]] void refuse(std::initializer_list<MessagePart> cause) const { fail(names_.function, cause); }

 private:
  static constexpr Index max_size = 65'536;  ///< so that no size of scratch can overflow

  MessagePart given(const Shape<4>& shape) const { return given(shape, rank_); }
  static MessagePart given(const Shape<4>& shape, std::size_t rank) { return {shape.data() + 4 - rank, rank}; }

  [[noreturn]] void refuse_shapes(const char* cause) const {
    refuse({names_.q, " is ", given(job.q.shape), ", ", names_.k, " is ", given(job.k.shape), " and ", names_.v, " is ",
            given(job.v.shape), ": ", cause});
  }
  void require_equal_tokens() const {
    if (job.q.shape[2] != job.k.shape[2]) refuse_shapes("a causal call needs equal tokens; earlier ones go in `state`");
  }

  /// [1, a, b, c] as [a, b, c, 1].
  static AnyView with_last_axis(const AnyView& view) { return swap_axes(swap_axes(swap_axes(view, 0, 1), 1, 2), 2, 3); }

  const Index* lengths(const char* name, const std::vector<Index>& list, const AnyView& of) const {
    return checked_lengths(names_.function, name, list, of.shape[0], of.shape[2]);
  }

  AnyView gate(const char* name, const Gate& numbers, Index dims) const {
    if (!numbers) return {};
    const bool has_dims = numbers.rank() == rank_;
    const AnyView view = has_dims ? numbers.any_view() : with_last_axis(numbers.any_view());
    const Shape<4> whole{job.v.shape[0], job.v.shape[1], job.v.shape[2], dims};
    bool fits = has_dims || numbers.rank() + 1 == rank_;
    for (std::size_t axis = 0; axis < 4; ++axis)
      fits = fits && (view.shape[axis] == 1 || view.shape[axis] == whole[axis]);
    if (!fits) {
      refuse({name, " is ", given(numbers.shape(), numbers.rank()), ", but must be ",
              MessagePart(whole.data() + 4 - rank_, rank_ - 1), " or ", given(whole), ", where any size may be 1"});
    }
    return view.shape[3] == 0 ? AnyView{} : view;
  }

  AnyView state(const char* name, const StateRef& array, const Shape<4>& expected, std::size_t rank) const {
    AnyView view = array.any_view();
    if (rank == 1 && view.shape[3] == 1) view = swap_axes(view, 2, 3);  // an Eigen vector
    if (view && view.shape != expected) {
      refuse({name, " is ", given(array.any_view().shape, array.rank()), ", but must be ", given(expected, rank)});
    }
    return view;
  }

  void set_shared(const StateRef& matrices, const Threading& threads) {
    job.state = state("state", matrices, {job.v.shape[0], job.v.shape[1], job.dim(), job.v.shape[3]}, rank_);
    check_threading(names_.function, threads);
    threading = threads;
  }

  RecurrenceNames names_;
  std::size_t rank_;
};

}  // namespace attile::detail
