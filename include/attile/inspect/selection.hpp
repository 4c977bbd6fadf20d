// Which layers, heads and rows an observer looks at, and the one walk over those rows.
#pragma once

#include <numeric>

#include "attile/inspect/score_block.hpp"

namespace attile {

/// An empty list chooses all.
struct Selection {
  std::vector<AttentionKind> kinds = {};
  /// The layers of each kind are numbered in the order in which they first run.
  std::vector<Index> layers = {};
  std::vector<Index> heads = {};
  /// Queries, counted from a sequence's first real token. -1 is the last of each call, -2 the one before it.
  std::vector<Index> rows = {};
  /// Places in the batch, or with a cache, its ids.
  std::vector<Index> sequences = {};
};

inline const char* name_of(AttentionKind kind) {
  return kind == AttentionKind::self ? "self" : kind == AttentionKind::decoder ? "decoder" : "cross";
}

namespace detail::inline ATTILE_BUILD {

inline std::vector<Index> in_order(std::vector<Index> list) {
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
  return list;
}

inline std::vector<Index> indices_in(Range range) {
  std::vector<Index> all(static_cast<std::size_t>(range.size()));
  std::iota(all.begin(), all.end(), range.begin);
  return all;
}

class Selector {
 public:
  Selector(const char* function, Selection selection) : function_(function), chosen_(std::move(selection)) {
    for (const auto& [name, list] :
         {std::pair{"layers", &chosen_.layers}, {"heads", &chosen_.heads}, {"sequences", &chosen_.sequences}}) {
      *list = in_order(*list);
      if (!list->empty() && list->front() < 0) fail(function, {name, " has ", list->front(), ", but counts from 0"});
    }
  }

  /// The layer's number, if it is chosen.
  std::optional<Index> layer_of(const AttentionCall& call) {
    std::vector<LayerStep>& met = met_[static_cast<std::size_t>(call.kind)];
    const Index layer = std::find(met.begin(), met.end(), LayerStep{call.layer, call.step}) - met.begin();
    if (layer == std::ssize(met)) met.emplace_back(call.layer, call.step);
    return chooses(chosen_.kinds, call.kind) && chooses(chosen_.layers, layer) ? std::optional(layer) : std::nullopt;
  }
  /// Whether that number stands for a later step of the call's own layer.
  bool is_later_step(const AttentionCall& call, AttentionKind kind, Index layer) const {
    const auto [address, step] = met_[static_cast<std::size_t>(kind)].data()[layer];
    return kind == call.kind && address == call.layer && step > call.step;
  }
  void forget_layers() { met_ = {}; }

  bool chooses(const ObservedSequence& sequence) const { return chooses(chosen_.sequences, sequence.id); }

  std::vector<Index> heads_of(const ObservedCall& call) const {
    if (chosen_.heads.empty()) return indices_in({0, call.heads()});
    if (chosen_.heads.back() < call.heads()) return chosen_.heads;
    fail(function_, {"head ", chosen_.heads.back(), " is chosen, but the layer has ", call.heads(), " heads"});
  }

  std::vector<Index> rows_of(const ObservedSequence& sequence) const {
    const Range real = sequence.rows();
    if (chosen_.rows.empty()) return indices_in(real);
    std::vector<Index> rows;
    for (const Index given : chosen_.rows) {
      const Index row = given < 0 ? real.end + given : given;
      if (row >= real.begin && row < real.end) rows.push_back(row);
    }
    return in_order(std::move(rows));
  }

 private:
  using LayerStep = std::pair<const void*, Index>;

  template <class T>
  static bool chooses(const std::vector<T>& list, T value) {
    return list.empty() || std::find(list.begin(), list.end(), value) != list.end();
  }

  const char* function_;
  Selection chosen_;
  std::array<std::vector<LayerStep>, 3> met_;  // for each kind
};

/// One row of one head, as RowWalk shows it.
struct MeasuredRow {
  Index task;
  Index head_place, row_place;  ///< in the walk's lists
  Index head, query;            ///< in the sequence's part of q
  RowMeasures measures;
  double spread;       ///< of its q.k, if the walk was asked for that
  Range keys;          ///< counted from the first real one; the others are hidden
  const float* terms;  ///< exp(score - highest) for each of those, if the row has finite scores
};

/// Some heads and rows of a sequence, as tasks of one head and a block of neighbouring rows. A thread holds the scores
/// of one block, so memory is linear in the keys.
class RowWalk {
 public:
  RowWalk(const ObservedCall& call, const ObservedSequence& sequence, std::span<const Index> heads,
          std::span<const Index> rows)
      : call_(call), sequence_(sequence), heads_(heads), rows_(rows) {
    for (Index place = 0; place < std::ssize(rows); ++place) {
      const bool follows = place > 0 && rows.data()[place] == rows.data()[place - 1] + 1;
      if (!follows || blocks_.back().size() == ScoreBlock::max_rows) blocks_.push_back({place, place});
      ++blocks_.back().end;
      longest_ = std::max(longest_, blocks_.back().size());
    }
  }

  /// They are numbered by head, then by block.
  Index tasks() const { return std::ssize(heads_) * std::ssize(blocks_); }
  Index head_place_of(Index task) const { return task / std::ssize(blocks_); }

  /// Calls visit(MeasuredRow) for each, from many threads. One task's rows come in order on one thread.
  template <class Visit>
  void run(bool finds_spreads, const Visit& visit) const {
    const Range real = sequence_.pattern.keys();
    const ScoreRowLoops<float> loops = kernels::score_row_loops<float>(active_isa());
    Team team({call_.options().threads, call_.options().executor},
              ScoreBlock::bytes(call_, sequence_, longest_, finds_spreads));
    constexpr Index work_for_a_measure = 64;
    const double work =
        double(heads_.size() * rows_.size()) * double(real.size() * (call_.keys().dim() + work_for_a_measure));
    team.run(tasks(), work, [&](Index task, std::byte* scratch) {
      const Range places = blocks_.data()[task % std::ssize(blocks_)];
      const Index head = heads_.data()[head_place_of(task)], first = rows_.data()[places.begin] - sequence_.first_row;
      const ScoreBlock block(call_, sequence_, head, {first, first + places.size()}, finds_spreads, scratch);
      const Range keys =
          block.keys().empty() ? Range{} : Range{block.keys().begin - real.begin, block.keys().end - real.begin};
      for (Index place = places.begin, query = first; place < places.end; ++place, ++query) {
        const double spread = finds_spreads ? loops.spread(block.row(query), block.products(query), keys.size()) : 0;
        const RowMeasures measures =
            loops.measure(block.row(query), keys.size(), double(rows_.data()[place] - keys.begin));
        visit(MeasuredRow{task, head_place_of(task), place, head, query, measures, spread, keys, block.row(query)});
      }
    });
  }

 private:
  const ObservedCall& call_;
  const ObservedSequence& sequence_;
  std::span<const Index> heads_, rows_;
  std::vector<Range> blocks_;  // of places in rows_
  Index longest_ = 0;
};

}  // namespace detail::inline ATTILE_BUILD
}  // namespace attile
