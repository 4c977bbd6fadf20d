// Diagnostics: an observer that keeps a few numbers for each head, and never holds a queries x keys matrix.
#pragma once

#include <map>

#include "attile/inspect/selection.hpp"

namespace attile {

/// Of the visible scores as the softmax is given them, and of the weights that they make, without sinks or dropout.
struct HeadMeasures {
  AttentionKind kind = AttentionKind::self;
  Index layer = 0, head = 0;
  /// The real queries that see a key, and have only finite scores. The range and the means are of these.
  Index rows = 0;
  double lowest_score = 0, highest_score = 0;

  // Means over the rows.
  double visible_keys = 0;
  double score_spread = 0;  ///< the standard deviation of a row's scores before any rule or bias
  double entropy = 0;       ///< in nats: 0 for one key, and ln(n) for n keys of equal weight
  double largest_weight = 0;
  double mean_distance = 0;  ///< in tokens, under the weights

  /// How many rows have NaN or inf in their query, their scores and their output.
  Index non_finite_queries = 0, non_finite_scores = 0, non_finite_outputs = 0;
};

namespace detail {

/// Makes `total` the measures of both sets of rows.
inline void add_rows(HeadMeasures& total, const HeadMeasures& more) {
  total.non_finite_queries += more.non_finite_queries;
  total.non_finite_scores += more.non_finite_scores;
  total.non_finite_outputs += more.non_finite_outputs;
  if (more.rows == 0) return;
  total.lowest_score = total.rows > 0 ? std::min(total.lowest_score, more.lowest_score) : more.lowest_score;
  total.highest_score = total.rows > 0 ? std::max(total.highest_score, more.highest_score) : more.highest_score;
  total.rows += more.rows;
  const double share = double(more.rows) / double(total.rows);
  for (const auto mean : {&HeadMeasures::visible_keys, &HeadMeasures::score_spread, &HeadMeasures::entropy,
                          &HeadMeasures::largest_weight, &HeadMeasures::mean_distance}) {
    total.*mean += share * (more.*mean - total.*mean);
  }
}

}  // namespace detail

inline namespace ATTILE_BUILD {

/// It adds up all the calls and sequences that it is shown, until clear(), and serves one call at a time. Its numbers
/// do not depend on the threads.
class Diagnostics final : public Observer {
 public:
  explicit Diagnostics(Selection selection = {}) : selector_("Diagnostics", std::move(selection)) {}

  /// Layers are in the order in which they first ran.
  std::vector<HeadMeasures> heads() const { return heads_; }

  /// For what no attention reads, such as a model's output: notes the name if the array holds NaN or inf.
  template <Array X>
  void check_finite(const std::string& name, const X& values) {
    const detail::Input<X> input(values);
    const detail::AnyView all = input.view();
    bool is_finite = true;
    detail::for_each_index(Shape<3>{all.shape[0], all.shape[1], all.shape[2]}, [&](const Shape<3>& at) {
      is_finite = is_finite && has_finite_row(all, {at[0], 0}, at[1], at[2]);
    });
    if (!is_finite) non_finite_arrays_.push_back(name);
  }
  const std::vector<std::string>& non_finite_arrays() const { return non_finite_arrays_; }

  void clear() {
    heads_.clear();
    places_.clear();
    non_finite_arrays_.clear();
    selector_.forget_layers();
  }

  void observe(const AttentionCall& given) override {
    const std::optional<Index> layer = selector_.layer_of(given);
    if (!layer) return;
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    const detail::ObservedCall call("Diagnostics", given);
    const std::vector<Index> heads = selector_.heads_of(call);
    for (const detail::ObservedSequence& sequence : call.sequences()) {
      if (!selector_.chooses(sequence)) continue;
      const std::vector<Index> rows = selector_.rows_of(sequence);
      const detail::RowWalk walk(call, sequence, heads, rows);
      std::vector<HeadMeasures> of_tasks(static_cast<std::size_t>(walk.tasks()));
      walk.run(/*finds_spreads=*/true, [&](const detail::MeasuredRow& row) {
        detail::add_rows(of_tasks.data()[row.task], measures_of(row, given, sequence.queries));
      });
      for (Index task = 0; task < walk.tasks(); ++task) {
        detail::add_rows(total_of(given.kind, *layer, heads.data()[walk.head_place_of(task)]), of_tasks.data()[task]);
      }
    }
  }

 private:
  static bool has_finite_row(const detail::AnyView& array, kernels::Placement at, Index head, Index token) {
    const auto all_finite = kernels::score_row_loops<float>(active_isa()).all_finite;
    const std::byte* const row = array.row(at.batch, head, at.token + token);
    if (array.type == ElementType::float32 && array.has_dense_rows()) {
      return all_finite(reinterpret_cast<const float*>(row), array.shape[3]);
    }
    const detail::Scratch memory(array.shape[3] * Index{sizeof(float)});
    auto* const floats = reinterpret_cast<float*>(memory.data());
    detail::read_elements(row, array.type, array.strides[3], array.shape[3], floats);
    return all_finite(floats, array.shape[3]);
  }

  static HeadMeasures measures_of(const detail::MeasuredRow& row, const AttentionCall& call, kernels::Placement at) {
    const detail::RowMeasures& found = row.measures;
    HeadMeasures one;
    if (found.visible > 0 && found.non_finite == 0) {
      one = {.rows = 1,
             .lowest_score = found.lowest,
             .highest_score = found.highest,
             .visible_keys = double(found.visible),
             .score_spread = row.spread,
             .entropy = found.entropy,
             .largest_weight = 1 / found.sum,
             .mean_distance = found.distance};
    }
    one.non_finite_queries = has_finite_row(call.q, at, row.head, row.query) ? 0 : 1;
    one.non_finite_scores = found.non_finite > 0 ? 1 : 0;
    one.non_finite_outputs = !call.out || has_finite_row(call.out, at, row.head, row.query) ? 0 : 1;
    return one;
  }

  HeadMeasures& total_of(AttentionKind kind, Index layer, Index head) {
    const auto found = places_.find({kind, layer, head});
    if (found != places_.end()) return heads_[found->second];
    heads_.push_back({kind, layer, head});
    places_[{kind, layer, head}] = heads_.size() - 1;
    return heads_.back();
  }

  detail::Selector selector_;
  std::vector<HeadMeasures> heads_;
  std::map<std::tuple<AttentionKind, Index, Index>, std::size_t> places_;  // in heads_, by kind, layer and head
  std::vector<std::string> non_finite_arrays_;
};

/// The measures of each head of attention(q, k, v, options).
template <Array Q, Array K>
std::vector<HeadMeasures> measure_heads(const Q& q, const K& k, const Options& options = {}) {
  detail::check_types<Q, K>();
  const detail::Input<Q> queries(q);
  const detail::Input<K> keys(k);
  Diagnostics diagnostics;
  diagnostics.observe({.q = queries.view(), .k = keys.view(), .options = &options});
  return diagnostics.heads();
}

}  // namespace ATTILE_BUILD
}  // namespace attile
