// A part as a job for the dense kernels: its rows of q, k and v, and the caller's options as they apply to those.
#pragma once

#include "attile/attention/saved_state.hpp"
#include "attile/variants/sparse/part_rows.hpp"

namespace attile::detail::sparse::inline ATTILE_BUILD {

class PartJob {
 public:
  PartJob(const Sequence& sequence, const Parts& parts, std::size_t index)
      : part(parts[index]),
        queries(sequence.call, part, part.queries, sequence.queries.begin, sequence.call.group()),
        keys(sequence.call, part, part.keys, 0, 1),
        options(without_positions(sequence.call.options)),
        sequence_(sequence),
        given_(sequence.call.options),
        q_(queries, sequence.query_rows(sequence.call.q)),
        k_(keys, sequence.key_rows(sequence.call.k)),
        v_(keys, sequence.key_rows(sequence.call.v)) {
    options.window = part.window;
    options.block_mask = part.mask;
    options.sinks = of_heads(given_.sinks);
    // Parts number their tokens alike, so each needs draws of its own.
    options.dropout.seed = given_.dropout.row_key(sequence.index, Index(index), 0);
    if (given_.score_rule) renumber_rule();
    if (!part.is_listed()) {
      view_pairs();
    } else if (sequence.call.has_pair_arrays()) {
      q_.view().type == ElementType::float64 ? gather_pairs<double>() : gather_pairs<float>();
    }
  }

  kernels::Job job(const AnyView& out) const { return make_job(out, q_.view(), {k_.view()}, {v_.view()}, options); }
  Extents extents() const { return {part.groups, queries.heads.size(), part.queries.count, part.keys.count}; }

  const Part& part;
  const PartRows queries, keys;
  Options options;

 private:
  /// Less whatever names a token, since a part numbers its own.
  static Options without_positions(Options given) {
    given.causal = given.packed = false;
    given.key_lengths = given.query_lengths = given.key_starts = {};
    given.query_offsets = {0};
    given.mask = {};
    given.bias = {};
    given.alibi_slopes = {};
    return given;
  }

  // The caller's indices of the part's query and key.
  Index query(Index i) const { return sequence_.first_query + part.queries[i] - sequence_.queries.begin; }
  Index key(Index j) const { return sequence_.first_key + part.keys[j]; }

  std::vector<float> of_heads(const std::vector<float>& values) const {
    if (values.empty()) return {};
    return {values.begin() + queries.heads.begin, values.begin() + queries.heads.end};
  }

  void renumber_rule() {
    options.score_rule = [this](auto score, int group, int head, int i, int j) {
      const Index shift = group * part.group_step;
      return given_.score_rule(score, sequence_.index, queries.heads.begin + head, query(i) + shift, key(j) + shift);
    };
  }

  void view_pairs() {
    const Index step = part.queries.step;
    options.causal = given_.causal;
    options.query_offsets = {(part.queries.first - part.keys.first) / step};
    options.alibi_slopes = of_heads(given_.alibi_slopes);
    for (float& slope : options.alibi_slopes) slope *= float(step);
    const auto view = [&](AnyView pairs) {
      const auto [batch, head, down, across] = pairs.strides;
      pairs.data = pairs.row(sequence_.index, queries.heads.begin, query(0)) + key(0) * across;
      pairs.shape = queries.shape(part.keys.count);
      pairs.strides = {part.group_step * (down + across), head, step * down, step * across};
      return pairs;
    };
    if (given_.mask) options.mask.borrow(view(given_.mask.any_view()));
    if (given_.bias) options.bias.borrow(view(given_.bias.any_view()));
  }

  /// The mask, the bias and ALiBi of listed tokens, as one bias. An axis along which none of them varies stays 1.
  template <class Real>
  void gather_pairs() {
    const auto size = [&](std::size_t axis, Index full) {
      const bool varies = given_.mask.shape()[axis] > 1 || given_.bias.shape()[axis] > 1;
      return varies || !given_.alibi_slopes.empty() ? full : 1;
    };
    Tensor<Real, 4> bias({1, size(1, queries.heads.size()), size(2, part.queries.count), part.keys.count});
    for_each_index(bias.shape(), [&](const Shape<4>& at) {
      const Index head = queries.heads.begin + at[1], i = query(at[2]), j = key(at[3]);
      double sum = given_.bias ? given_.bias(sequence_.index, head, i, j) : 0;
      if (!given_.alibi_slopes.empty())
        sum -= given_.alibi_slopes.data()[head] * double(std::abs(part.queries[at[2]] - part.keys[at[3]]));
      bias(at) = !given_.mask || given_.mask(sequence_.index, head, i, j) ? Real(sum) : minus_infinity<Real>();
    });
    options.bias = std::move(bias);
  }

  const Sequence& sequence_;
  const Options& given_;
  const PartInput q_, k_, v_;
};

}  // namespace attile::detail::sparse::inline ATTILE_BUILD
