// The caller's Options speak of the whole sequence. This turns them into those of a call over one part of it.
#pragma once

#include <span>

#include "attile/distributed/partition.hpp"

namespace attile::detail::ranks {

/// The options whose indices cannot be moved to a part.
inline void check_can_be_split(const char* function, const Options& options) {
  const auto refuse = [&](const char* option, const char* advice) {
    fail(function, {option, " is not supported across ranks", advice});
  };
  if (options.packed) refuse("packed", "; pad the batch and give its lengths, which costs no work");
  if (options.block_mask) refuse("block_mask", "; give a mask");
  if (options.score_rule) refuse("score_rule", "; give a bias");
  if (options.dropout.probability != 0) refuse("dropout", "");
}

inline AnyView narrowed(AnyView view, std::size_t axis, Range range) {
  view.data += range.begin * view.strides[axis];
  view.shape[axis] = range.size();
  return view;
}

template <class T>
View<T, 4> typed(const AnyView& view) {
  Shape<4> steps{};
  for (std::size_t axis = 0; axis < 4; ++axis) steps[axis] = view.strides[axis] / view.element_bytes;
  return {reinterpret_cast<T*>(view.data), view.shape, steps};
}

/// The shape that a slice's array has over the whole sequence, for checks.
inline AnyView with_tokens(AnyView view, Index tokens) {
  view.shape[2] = tokens;
  return view;
}

/// Whether any of these queries may see any of these keys.
inline bool reaches(const Pattern& pattern, Range queries, Range keys) {
  queries = queries.within({0, pattern.queries()});
  if (queries.empty()) return false;
  return !pattern.kept_run(queries).within(keys).empty() || !pattern.sliding_run(queries).within(keys).empty();
}

/// Some real queries of one sequence, and one run of its keys.
struct Pairing {
  Pattern pattern;  ///< of the whole sequence
  Range queries;
  distributed::Run keys;
};

class PartOptions {
 public:
  /// `scores` is where the part's [sequences, heads, queries, keys] lie in the whole call's.
  PartOptions(const Options& whole, const Window& window, const std::array<Range, 4>& scores,
              const Threading& threading)
      : whole_(whole),
        window_(window),
        part_{.causal = whole.causal,
              .scale = whole.scale,
              .temperature = whole.temperature,
              .softcap = whole.softcap,
              .clip = whole.clip,
              .products = whole.products,
              .threads = threading.threads,
              .executor = threading.executor} {
    const float* const slopes = whole.alibi_slopes.data();
    if (!whole.alibi_slopes.empty()) part_.alibi_slopes.assign(slopes + scores[1].begin, slopes + scores[1].end);
    if (whole.mask) part_.mask.borrow(cut(whole.mask.any_view(), scores));
    if (whole.bias) part_.bias.borrow(cut(whole.bias.any_view(), scores));
  }

  /// Calls visit(options) for the calls that cover these pairings, one for each sequence: none if nothing is visible,
  /// and two if a window's kept first keys are, since how many of those are in the part differs by sequence.
  template <class Visit>
  void for_each_call(std::span<const Pairing> pairings, const Visit& visit) {
    const Index kept = window_.left() < Window::unbounded ? window_.first() : 0;
    part_.window = window_;
    if (kept > 0) {
      if (select(pairings, {0, kept}, &Pattern::kept_run)) visit(std::as_const(part_));
      part_.window = window_.keeping_first(0);
    }
    if (select(pairings, {kept, Window::unbounded}, &Pattern::sliding_run)) visit(std::as_const(part_));
  }

 private:
  static AnyView cut(AnyView array, const std::array<Range, 4>& scores) {
    for (std::size_t axis = 0; axis < 4; ++axis) {
      if (array.shape[axis] > 1) array = narrowed(array, axis, scores[axis]);
    }
    return array;
  }

  /// Sets the lists to the keys that are in reach and `among` these, which count from a sequence's first real key.
  /// Returns whether there are any.
  bool select(std::span<const Pairing> pairings, Range among, Range (Pattern::*reach)(Range) const) {
    for (auto* list :
         {&part_.prefix_lengths, &part_.key_lengths, &part_.query_lengths, &part_.key_starts, &part_.query_offsets}) {
      list->clear();
    }
    bool has_keys = false, has_starts = false;
    for (const auto& [pattern, queries, run] : pairings) {
      const Index start = pattern.keys().begin, shift = run.begin - run.first;
      Range keys = (pattern.*reach)(queries).within({run.begin, run.end});
      keys = keys.within({start + among.begin, start + among.end});
      if (queries.empty() || keys.empty()) keys = {shift, shift};
      part_.key_starts.push_back(keys.begin - shift);
      part_.key_lengths.push_back(keys.end - shift);
      part_.query_lengths.push_back(queries.size());
      part_.query_offsets.push_back(pattern.position(queries.begin) - shift);
      const Index prefix = std::min(entry(whole_.prefix_lengths, pattern.sequence(), 0), max_tokens);
      if (!whole_.prefix_lengths.empty())
        part_.prefix_lengths.push_back(std::max<Index>(start + prefix - keys.begin, 0));
      has_keys = has_keys || !keys.empty();
      has_starts = has_starts || keys.begin > shift;
    }
    if (!has_starts) part_.key_starts.clear();  // which lets a cache's sequences share their prefixes
    return has_keys;
  }

  const Options& whole_;
  Window window_;
  Options part_;
};

}  // namespace attile::detail::ranks
