// The one check of an attention call's shapes and options. Nothing after it checks again.
#pragma once

#include <limits>

#include "attile/pattern/pattern.hpp"

namespace attile::detail {

/// Indices reach a score rule, and vector lanes, as 32-bit integers.
inline constexpr Index max_tokens = std::numeric_limits<std::int32_t>::max();
inline constexpr Index max_offset = Window::unbounded / 4;

class AttentionCheck {
 public:
  AttentionCheck(const char* function, const AnyView& q, const AnyView& k, const Options& options)
      : function_(function), q_(q.shape), k_(k.shape), options_(options) {}

  void shapes(const AnyView& v) const {
    if (q_[0] != k_[0] && !options_.packed) refuse({"q and k differ in batch size"});
    if (q_[3] != k_[3]) refuse({"q's dim ", q_[3], " differs from k's dim ", k_[3]});
    if (k_[1] == 0 ? q_[1] != 0 : q_[1] % k_[1] != 0) {
      refuse({"q's ", q_[1], " heads are not a multiple of k's ", k_[1], " heads"});
    }
    if (v && (v.shape[0] != k_[0] || v.shape[1] != k_[1] || v.shape[2] != k_[2])) {
      refuse({"v is ", v.shape, ", but must have k's batch size, heads and tokens"});
    }
    if (((q_[0] | q_[1] | q_[2] | q_[3] | k_[2] | v.shape[3]) & ~max_tokens) != 0)
      refuse({"a size is past the limit of ", max_tokens});
  }

  Extents lengths(const Index* held_keys) const {
    Extents extents{k_[0], q_[1], q_[2], k_[2], held_keys};
    const std::vector<Index>& key_lengths = options_.key_lengths;
    const std::vector<Index>& query_lengths = options_.query_lengths;
    if (options_.packed) {
      if (q_[0] != 1 || (!held_keys && k_[0] != 1)) refuse({"packed sequences lie in a batch of 1"});
      if (query_lengths.empty() && (held_keys || key_lengths.empty())) refuse({"packed needs query_lengths"});
      if (!held_keys) extents.sequences = Index(std::max(key_lengths.size(), query_lengths.size()));
    }
    list("key_lengths", key_lengths, extents.sequences, false, {0, k_[2]});
    list("query_lengths", query_lengths, extents.sequences, false, {0, q_[2]});
    list("key_starts", options_.key_starts, extents.sequences, false, {0, k_[2]});
    list("query_offsets", options_.query_offsets, extents.sequences, true, {-max_offset, max_offset});
    list("prefix_lengths", options_.prefix_lengths, extents.sequences, true, {0, std::numeric_limits<Index>::max()});
    if (!options_.packed && !held_keys && options_.key_starts.empty()) return extents;

    Extents longest{extents.sequences, extents.heads, 0, 0, held_keys};
    Index queries = 0;
    Index keys = 0;
    for (Index sequence = 0; sequence < extents.sequences; ++sequence) {
      const Pattern pattern(options_, extents, sequence);
      const Range real = pattern.keys();
      if (real.begin > real.end)
        refuse({"key_starts[", sequence, "] is ", real.begin, ", past its ", real.end, " keys"});
      if (held_keys && real.end > held_keys[sequence]) {
        refuse({"key_lengths[", sequence, "] is ", real.end, ", but its pages hold ", held_keys[sequence], " keys"});
      }
      queries += pattern.queries();
      keys += held_keys ? 0 : real.end;
      longest.queries = std::max(longest.queries, pattern.queries());
      longest.keys = held_keys ? k_[2] : std::max(longest.keys, real.end);
    }
    if (!options_.packed) return extents;
    if (queries > q_[2]) refuse({"the packed query_lengths add up to ", queries, ", past q's tokens"});
    if (keys > k_[2]) refuse({"the packed key_lengths add up to ", keys, ", past k's tokens"});
    return longest;
  }

  void arrays(const Extents& extents) const {
    const Shape<4> scores{extents.sequences, extents.heads, extents.queries, extents.keys};
    if (options_.mask) broadcasts("mask", options_.mask.shape(), scores, 4);
    if (options_.bias) broadcasts("bias", options_.bias.shape(), scores, 4);
    if (options_.block_mask) broadcasts("block_mask", options_.block_mask.shape(), scores, 2);
    for_each_head("alibi_slopes", options_.alibi_slopes, false);
    for_each_head("sinks", options_.sinks, true);
  }

  void numbers(double largest) const {
    const Options& o = options_;
    if (o.scale) number("scale", *o.scale, true, "finite");
    number("temperature", o.temperature, o.temperature > 0, "finite and above 0");
    number("softcap", o.softcap, o.softcap >= 0, "finite, and 0 or more");
    number("clip", o.clip, o.clip >= 0, "finite, and 0 or more");
    const double drop = o.dropout.probability;
    number("dropout.probability", drop, drop >= 0 && drop < 1, "at least 0 and below 1");
    number("dropout.first_key", double(o.dropout.first_key),
           o.dropout.first_key >= 0 && o.dropout.first_key <= max_offset, "an index");
    number("threads", o.threads, o.threads >= 0, "0 or more");
    if (o.scale || o.temperature != 1) {
      const double scale = scale_of(o, q_[3]);
      number("scale / temperature", scale, std::abs(scale) <= largest, "finite in the type of the sums");
    }
  }

 private:
  [[noreturn]] ATTILE_COLD ATTILE_NOINLINE void refuse(std::initializer_list<MessagePart> parts) const {
    std::string cause;
    for (const MessagePart& part : parts) part.append_to(cause);
    fail(function_, {cause, " (as [batch, heads, tokens, dim], q is ", q_, " and k is ", k_, ")"});
  }

  ATTILE_NOINLINE void list(const char* name, const std::vector<Index>& values, Index sequences, bool one_serves_all,
                            Range allowed) const {
    const auto count = Index(values.size());
    if (count > 0 && count != sequences && (count > 1 || !one_serves_all)) {
      refuse({name, " has ", count, " entries for ", sequences, " sequences"});
    }
    for (Index i = 0; i < count; ++i) {
      const Index value = values.data()[i];
      if (value < allowed.begin || value > allowed.end) {
        refuse({name, "[", i, "] is ", value, ", but must be from ", allowed.begin, " to ", allowed.end});
      }
    }
  }

  ATTILE_NOINLINE void broadcasts(const char* name, const Shape<4>& shape, const Shape<4>& scores,
                                  std::size_t free_axes) const {
    for (std::size_t axis = 0; axis < 4; ++axis) {
      if (shape[axis] == scores[axis] || (shape[axis] == 1 && axis < free_axes)) continue;
      refuse({name, " is ", shape, ", which does not broadcast to [batch, heads, queries, keys] = ", scores});
    }
  }

  ATTILE_NOINLINE void for_each_head(const char* name, const std::vector<float>& values,
                                     bool allows_minus_infinity) const {
    if (!values.empty() && Index(values.size()) != q_[1])
      refuse({name, " has ", values.size(), " entries for ", q_[1], " heads"});
    for (const float value : values) {
      if (!allows_minus_infinity || !is_minus_infinity(value)) number(name, value, true, "finite");
    }
  }

  ATTILE_NOINLINE void number(const char* name, double value, bool allowed, const char* rule) const {
    if (!is_finite(value) || !allowed) refuse({name, " is ", value, ", but must be ", rule});
  }

  const char* function_;
  const Shape<4>& q_;
  const Shape<4>& k_;
  const Options& options_;
};

/// Throws std::invalid_argument unless the call makes sense. `v` may be no view at all.
inline Extents check_attention(const char* function, const AnyView& q, const AnyView& k, const AnyView& v,
                               const Options& options, const Index* held_keys = nullptr) {
  const AttentionCheck check(function, q, k, options);
  check.shapes(v);
  const Extents extents = check.lengths(held_keys);
  check.arrays(extents);
  check.numbers(q.type == ElementType::float64 ? std::numeric_limits<double>::max()
                                               : std::numeric_limits<float>::max());
  return extents;
}

}  // namespace attile::detail
