// PyTorch's signature spells padding, windows and shifted causality as a mask, which each head would read in tiles.
// Most masks are a band cut to each sequence's real tokens, and attile's options can say that with no array.
#pragma once

#include <attile/pattern/options.hpp>

#include "kept_keys.hpp"

namespace attile::python {

/// The tightest band around the kept keys: query i sees i + reach.begin to i + reach.end, within its sequence's keys.
class Band {
 public:
  /// `rows` is [sequences, heads, queries].
  explicit Band(const View<const KeptKeys, 3>& rows) : sequences_(static_cast<std::size_t>(rows.shape(0))) {
    for_each_row(rows, [&](Sequence& sequence, Index query, const KeptKeys& row) {
      const Run kept = row.run;
      if (kept.empty()) return;
      sequence = {sequence.queries ? join(sequence.keys, kept) : kept, std::max(sequence.queries, query + 1)};
      reach_ = join(reach_, {kept.begin - query, kept.end - query});
    });
    for_each_row(rows, [&](const Sequence& sequence, Index query, const KeptKeys& row) {
      if (query >= sequence.queries) return;
      const Run seen{std::max(sequence.keys.begin, query + reach_.begin),
                     std::min(sequence.keys.end, query + reach_.end)};
      is_exact_ = is_exact_ && row.is_solid && seen.same_keys(row.run);
      cuts_left_ = cuts_left_ || seen.begin > sequence.keys.begin;
      cuts_right_ = cuts_right_ || seen.end < sequence.keys.end;
    });
  }

  /// Whether the rows say nothing more than the band does.
  bool is_exact() const { return is_exact_; }

  /// One sequence stands for the whole batch, and unless `has_queries` one row for all the queries.
  void write_to(Options& options, Index batch, bool has_queries) const {
    for (std::size_t index = 0; index < static_cast<std::size_t>(batch); ++index) {
      const Sequence& sequence = sequences_[index % sequences_.size()];
      options.key_starts.push_back(sequence.keys.begin);
      options.key_lengths.push_back(sequence.keys.end);
      if (has_queries) options.query_lengths.push_back(sequence.queries);
    }
    if (cuts_left_ || cuts_right_) {
      options.causal = true;
      options.query_offsets = {reach_.end - 1};
    }
    if (cuts_left_) options.window = Window::last(reach_.end - reach_.begin);
  }

 private:
  struct Sequence {
    Run keys;
    Index queries = 0;  // up to the last that sees a key
  };

  static Run join(Run a, Run b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

  template <class Visit>
  void for_each_row(const View<const KeptKeys, 3>& rows, const Visit& visit) {
    const auto [batch, heads, queries] = rows.shape();
    for (Index index = 0; index < batch; ++index) {
      Sequence& sequence = sequences_[static_cast<std::size_t>(index)];
      for (Index head = 0; head < heads; ++head) {
        for (Index query = 0; query < queries; ++query) visit(sequence, query, rows(index, head, query));
      }
    }
  }

  std::vector<Sequence> sequences_;
  Run reach_{Window::unbounded, -Window::unbounded};
  bool is_exact_ = true, cuts_left_ = false, cuts_right_ = false;
};

/// Makes `options` hide what lies outside the band of a mask or bias, and returns whether that leaves the array nothing
/// to say. One that does not fit the scores is left for attile to refuse.
template <class T>
bool narrow_to_band(Options& options, const View<const T, 4>& array, const Shape<4>& scores) {
  Shape<4> distinct = array.shape();  // without the axes that broadcast
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (distinct[axis] != 1 && distinct[axis] != scores[axis]) return false;
    if (array.stride(axis) == 0) distinct[axis] = 1;
  }
  const auto [batch, heads, queries, keys] = distinct;
  if (array.empty() || keys != scores[3] || array.stride(3) != 1 || (options.causal && queries > 1)) return false;

  // Most biases hide nothing. Two corners of each sequence then show that the band is everything.
  bool may_narrow = std::same_as<T, bool>;
  for (Index index = 0; index < batch && !may_narrow; ++index) {
    may_narrow = are_hidden(&array(index, 0, 0, keys - 1), 0, 1) || are_hidden(&array(index, 0, queries - 1, 0), 0, 1);
  }
  if (!may_narrow) return false;

  const std::vector<KeptKeys> rows =
      kept_keys<T>({array.data(), distinct, array.strides()}, {options.threads, options.executor});
  const Band band({rows.data(), {batch, heads, queries}});
  band.write_to(options, scores[0], queries > 1);
  return band.is_exact();
}

}  // namespace attile::python
