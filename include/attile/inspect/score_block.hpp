// The masked scores of a few rows of one head, made again by the attention kernel. The block is handed to it as a
// call of its own, with each option cut down to match, so the cost follows the rows that are asked for.
#pragma once

#include "attile/inspect/observed_call.hpp"
#include "attile/kernels/score_rows.hpp"
#include "attile/layers/spare.hpp"

namespace attile::detail::inline ATTILE_BUILD {

class ScoreBlock {
 public:
  /// A whole number of the kernels' panels on every instruction set.
  static constexpr Index max_rows = 48;

  /// The scores; and if they differ from those, the products and a spare row.
  static Index bytes(const ObservedCall& call, const ObservedSequence& sequence, Index rows, bool needs_products) {
    return (has_own_products(call.options(), needs_products) ? 2 * rows + 1 : rows) * sequence.pattern.keys().end *
           Index{sizeof(float)};
  }

  /// `queries` are indices into the sequence's part of q.
  ScoreBlock(const ObservedCall& call, const ObservedSequence& sequence, Index head, Range queries, bool needs_products,
             std::byte* memory)
      : call_(call),
        sequence_(sequence),
        head_(head),
        queries_(queries),
        keys_(reach_of(sequence.pattern, queries)),
        scores_(reinterpret_cast<float*>(memory)),
        products_(scores_) {
    if (keys_.empty()) return;
    const Options& given = call.options();
    const Spare<Options> options;
    set_positions(*options);
    if (has_own_products(given, needs_products)) {
      products_ += queries.size() * keys_.end;
      compute(products_, *options);
    }
    // A rule must be given the whole call's indices. So the kernel then gives the biases alone, and the rule runs here.
    if (given.score_rule) options->scale = options->softcap = options->clip = 0;
    set_biases_and_mask(*options);
    compute(scores_, *options);
    if (given.score_rule) add_ruled_products();
    if (given.block_mask) apply_block_mask();
  }

  /// Outside these, every key is hidden from every row.
  Range keys() const { return keys_; }
  /// One query's scores for keys().
  float* row(Index query) const { return scores_ + (query - queries_.begin) * keys_.end + keys_.begin; }
  /// If they were asked for: the same before any rule or bias, where the score is visible.
  const float* products(Index query) const { return products_ + (row(query) - scores_); }

 private:
  static bool has_own_products(const Options& options, bool needs_products) {
    return options.score_rule || (needs_products && (options.bias || !options.alibi_slopes.empty()));
  }

  static Range reach_of(const Pattern& pattern, Range queries) {
    const Range kept = pattern.kept_run(queries), sliding = pattern.sliding_run(queries);
    if (kept.empty()) return sliding.empty() ? Range{0, 0} : sliding;
    return {kept.begin, sliding.empty() ? kept.end : sliding.end};
  }

  /// With these alone, a visible score is the capped q.k.
  void set_positions(Options& options) const {
    const Options& given = call_.options();
    const Pattern& pattern = sequence_.pattern;
    options = given;
    release(options);
    options.window = call_.window();
    options.prefix_lengths.assign(1, entry(given.prefix_lengths, sequence_.index, 0));
    options.key_lengths.assign(1, keys_.end);
    options.query_lengths.clear();
    options.key_starts.assign(1, pattern.keys().begin);
    options.packed = false;
    options.query_offsets.assign(1, pattern.position(queries_.begin));
    options.alibi_slopes.clear();
    options.sinks.clear();
    options.dropout = {};
    options.threads = 1;
  }

  template <class T>
  View<const T, 4> part_of(const AnyView& array) const {
    constexpr Index size = sizeof(T);
    return {reinterpret_cast<const T*>(array.row(sequence_.index, head_, queries_.begin)),
            {1, 1, queries_.size(), keys_.end},
            {0, 0, array.strides[2] / size, array.strides[3] / size}};
  }

  void set_biases_and_mask(Options& options) const {
    const Options& given = call_.options();
    if (!given.alibi_slopes.empty()) options.alibi_slopes.assign(1, given.alibi_slopes.data()[head_]);
    if (given.mask) options.mask = part_of<bool>(given.mask.any_view());
    if (!given.bias) return;
    switch (const AnyView& bias = given.bias.any_view(); bias.type) {
      case ElementType::float32: options.bias = part_of<float>(bias); break;
      case ElementType::float64: options.bias = part_of<double>(bias); break;
      case ElementType::bfloat16: options.bias = part_of<bf16>(bias); break;
      case ElementType::float16: options.bias = part_of<f16>(bias);
    }
  }

  void compute(float* scores, const Options& options) const {
    AnyView q = call_.call().q;
    q.data = q.row(sequence_.queries.batch, head_, sequence_.queries.token + queries_.begin);
    q.shape = {1, 1, queries_.size(), q.shape[3]};

    kernels::TokenSource k = call_.keys();
    const Index kv_head = head_ / (call_.heads() / k.rows.shape[1]);
    kernels::PageTable pages;
    if (k.table) {
      const Index index = sequence_.index;
      pages = {k.table->pages.slice(0, index, index + 1), k.table->dropped + index, k.table->addresses};
      k.table = &pages;
      k.page_offset += kv_head * k.rows.strides[1];
      k.rows.shape[1] = 1;
    } else {
      k.rows.data = k.rows.row(sequence_.keys.batch, kv_head, sequence_.keys.token);
      k.rows.shape = {1, 1, keys_.end, k.dim()};
    }

    const kernels::Job job = make_job(View<float, 2>(scores, {queries_.size(), keys_.end}), q, k, {}, options);
    const Extents extents{1, 1, queries_.size(), keys_.end};
    if (q.type == ElementType::float64) return run_scores<double, double>(job, extents, false);
    if (k.rows.type == ElementType::float16) return run_scores<float, f16>(job, extents, false);
    if (k.rows.type == ElementType::bfloat16) return run_scores<float, bf16>(job, extents, false);
    run_scores<float, float>(job, extents, false);
  }

  void add_ruled_products() const {
    float* const terms = products_ + queries_.size() * keys_.end;
    const Isa isa = active_isa();
    const auto head = static_cast<std::int32_t>(head_);
    for (auto query = static_cast<std::int32_t>(queries_.begin); query < queries_.end; ++query) {
      std::copy_n(products(query), keys_.size(), terms);
      call_.options().score_rule.apply(
          isa, terms, {false, int(sequence_.index), &head, &query, int(keys_.begin), 1, int(keys_.size()), 0, 1});
      kernels::score_row_loops<float>(isa).add_to_visible(row(query), terms, keys_.size());
    }
  }

  void apply_block_mask() const {
    const BlockMask& mask = call_.options().block_mask;
    for (Index query = queries_.begin; query < queries_.end; ++query) {
      for (Index block = keys_.begin / block_keys; block * block_keys < keys_.end; ++block) {
        const KeySet seen = mask.band_sets(sequence_.index, head_, query, block)[query % BlockMask::band_queries];
        for (KeySet hidden = key_set(keys_, block * block_keys) & ~seen; hidden;) {
          const int first = std::countr_zero(hidden), run = std::countr_one(hidden >> first);
          std::fill_n(row(query) + (block * block_keys + first - keys_.begin), run, minus_infinity<float>());
          hidden &= ~first_keys(first + run);
        }
      }
    }
  }

  const ObservedCall& call_;
  const ObservedSequence& sequence_;
  Index head_;
  Range queries_, keys_;
  float *scores_, *products_;  // [queries, keys_.end]; often one array
};

}  // namespace attile::detail::inline ATTILE_BUILD
