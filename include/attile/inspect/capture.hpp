// Capture: an observer that keeps the attention weights of chosen layers, heads and rows.
//
//   Capture capture({.layers = {8}, .rows = {-1}});
//   encoder(x, {}, {.observer = &capture});
//   View<const float, 3> weights = capture.at(8).weights();
#pragma once

#include <map>

#include "attile/inspect/selection.hpp"

namespace attile::inline ATTILE_BUILD {

/// The weights of one layer for one sequence. Rows and keys count from the first real token, so padding is left out.
class LayerWeights {
 public:
  /// From weights that were made elsewhere: all of [heads, queries, keys].
  template <Array X>
  explicit LayerWeights(const X& weights, bool causal = false, AttentionKind kind = AttentionKind::self,
                        Index layer = 0)
      : kind_(kind), layer_(layer), is_causal_(causal) {
    static_assert(rank_of<X> == 2 || rank_of<X> == 3, "attile::LayerWeights: weights are [(heads,) queries, keys]");
    const detail::Input<X> input(weights);
    storage_ = Tensor<float, 3>(input.view().template with_rank<3>());
    keys_ = storage_.shape(2);
    const Index first = kind == AttentionKind::cross ? 0 : std::max<Index>(keys_ - storage_.shape(1), 0);
    heads_ = detail::indices_in({0, storage_.shape(0)});
    rows_ = detail::indices_in({first, first + storage_.shape(1)});
  }

  AttentionKind kind() const { return kind_; }
  Index layer() const { return layer_; }
  Index sequence() const { return sequence_; }
  bool is_causal() const { return is_causal_; }
  /// Which head, and which query, each index of weights() is. Both ascend.
  const std::vector<Index>& heads() const { return heads_; }
  const std::vector<Index>& rows() const { return rows_; }
  /// [heads, rows, keys], before any dropout. It lasts until this layer runs again.
  View<const float, 3> weights() const { return storage_.slice(1, 0, std::ssize(rows_)).slice(2, 0, keys_); }

 private:
  friend class Capture;
  LayerWeights(AttentionKind kind, Index layer, Index sequence) : kind_(kind), layer_(layer), sequence_(sequence) {}

  /// Drops the rows from `restart` on, and gives zeros for some new ones. A cache adds a row and a key at each step,
  /// so the storage grows by a factor.
  View<float, 3> extend(const std::vector<Index>& heads, Index restart, const std::vector<Index>& rows, Index keys) {
    const Index kept = heads == heads_ ? std::lower_bound(rows_.begin(), rows_.end(), restart) - rows_.begin() : 0;
    // After a truncate there are fewer keys, and only rows that saw later tokens still need the old ones.
    if (kept > 0 && !is_causal_) keys = std::max(keys, keys_);
    const Shape<3> needed{std::ssize(heads), kept + std::ssize(rows), keys};
    const auto room = [&](std::size_t axis) {
      const Index now = storage_.shape(axis);
      return kept == 0 ? needed[axis] : needed[axis] <= now ? now : std::max(needed[axis], now + now / 2);
    };
    if (const Shape<3> shape{needed[0], room(1), room(2)}; shape != storage_.shape()) {
      Tensor<float, 3> larger(shape);
      if (kept > 0) detail::copy_elements(larger.slice(1, 0, kept).slice(2, 0, keys_), weights().slice(1, 0, kept));
      storage_ = std::move(larger);
    } else {
      storage_.slice(1, kept, needed[1]).fill(0);
    }
    heads_ = heads;
    rows_.resize(static_cast<std::size_t>(kept));
    rows_.insert(rows_.end(), rows.begin(), rows.end());
    keys_ = needed[2];
    return storage_.slice(1, kept, needed[1]);
  }

  AttentionKind kind_;
  Index layer_, sequence_ = 0, keys_ = 0;
  bool is_causal_ = false;
  std::vector<Index> heads_, rows_;
  Tensor<float, 3> storage_;
};

/// With a cache, each step adds its rows. A call that starts at an earlier token replaces the rows from there on.
/// It serves one call at a time.
class Capture final : public Observer {
 public:
  explicit Capture(Selection selection = {}) : selector_("Capture", std::move(selection)) {}

  /// By kind, then layer.
  std::vector<const LayerWeights*> layers(Index sequence = 0) const {
    std::vector<const LayerWeights*> found;
    for (const auto& [key, layer] : layers_) {
      if (layer.sequence() == sequence) found.push_back(&layer);
    }
    return found;
  }

  const LayerWeights& at(Index layer, AttentionKind kind = AttentionKind::self, Index sequence = 0) const {
    if (const auto found = layers_.find({kind, layer, sequence}); found != layers_.end()) return found->second;
    detail::fail("Capture::at",
                 {"nothing was captured of layer ", layer, "'s ", name_of(kind), " attention in sequence ", sequence});
  }

  /// Forgets the weights and the layers' numbers, as is needed before another model.
  void clear() {
    layers_.clear();
    selector_.forget_layers();
  }

  void observe(const AttentionCall& given) override {
    const std::optional<Index> layer = selector_.layer_of(given);
    std::erase_if(layers_, [&](const auto& old) {  // this call may take fewer steps than the last
      return selector_.is_later_step(given, old.second.kind(), old.second.layer());
    });
    if (!layer) return;
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    const detail::ObservedCall call("Capture", given);
    const std::vector<Index> heads = selector_.heads_of(call);
    for (const detail::ObservedSequence& sequence : call.sequences()) {
      if (!selector_.chooses(sequence)) continue;
      const std::vector<Index> rows = selector_.rows_of(sequence);
      LayerWeights& kept =
          layers_.emplace(Key{given.kind, *layer, sequence.id}, LayerWeights(given.kind, *layer, sequence.id))
              .first->second;
      kept.is_causal_ = call.options().causal && detail::entry(call.options().prefix_lengths, sequence.index, 0) == 0;
      const Index restart = given.keys_have_moved ? 0 : sequence.rows().begin;
      const View<float, 3> to = kept.extend(heads, restart, rows, sequence.pattern.keys().size());
      detail::RowWalk(call, sequence, heads, rows).run(/*finds_spreads=*/false, [&](const detail::MeasuredRow& row) {
        if (row.measures.visible > 0)
          write(&to(row.head_place, row.row_place, row.keys.begin), row, call.options().sinks);
      });
    }
  }

 private:
  using Key = std::tuple<AttentionKind, Index, Index>;  // kind, layer, sequence

  static void write(float* to, const detail::MeasuredRow& row, const std::vector<float>& sinks) {
    Eigen::Map<Eigen::ArrayXf> weights(to, row.keys.size());
    if (row.measures.non_finite > 0) {
      weights = std::numeric_limits<float>::quiet_NaN();
      return;
    }
    const double factor =
        kernels::normalizer(row.measures.highest, row.measures.sum, sinks.empty() ? nullptr : sinks.data() + row.head);
    weights = Eigen::Map<const Eigen::ArrayXf>(row.terms, row.keys.size()) * static_cast<float>(factor);
  }

  detail::Selector selector_;
  std::map<Key, LayerWeights> layers_;
};

}  // namespace attile::inline ATTILE_BUILD
