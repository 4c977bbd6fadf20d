// One task of attention_scores or attention_weights: up to a panel of rows, and the few, against all their keys.
#pragma once

#include "attile/kernels/attention/few_queries.hpp"
#include "attile/kernels/attention/panels.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

/// A task's rows of scores, whole, which are the one thing in its scratch that grows with the keys.
template <class Real>
class ScoreRows {
 public:
  /// Panels write whole vectors of rows, which `rows` must allow for.
  static Index bytes(Index rows, Index keys) { return rows * step_for(keys) * Index{sizeof(Real)}; }

  ScoreRows(Context<Real>& context, Index keys, std::byte* memory)
      : context_(context), scores_(reinterpret_cast<Real*>(memory)), step_(step_for(keys)), keys_(keys) {
    std::fill_n(scores_, context.rows.count * step_, detail::minus_infinity<Real>());
  }

  /// Applies the score steps to a tile, and copies it to its place.
  void take(const Tile<Real>& tile) const {
    context_.steps.apply(tile);
    const Loops<Real>& loops = context_.loops;
    const auto [begin, end] = tile.keys;
    Real* to = scores_ + tile.rows.begin * step_ + tile.block + begin;
    if (tile.rows_in_lanes) {
      // A transpose writes whole vectors, so the last is filled up with hidden keys.
      const Index keys = loops.rows.padded(end - begin);
      std::fill(tile.scores + end * tile.step, tile.scores + (begin + keys) * tile.step,
                detail::minus_infinity<Real>());
      loops.rows.lanes_to_rows(tile.scores + begin * tile.step, tile.step, tile.rows.size(), keys, to, step_, nullptr);
    } else {
      for (Index row = 0; row < tile.rows.size(); ++row)
        std::copy_n(tile.scores + row * tile.step + begin, end - begin, to + row * step_);
    }
  }

  /// Turns a row into weights, but for the factor that it returns.
  Real exponentiate(Index row) const {
    Real* const scores = scores_ + row * step_;
    const ScoreSteps<Real>& steps = context_.steps;
    Real maximum = detail::minus_infinity<Real>();
    Real sum = 0, keep = 0;
    const States<Real> state{&maximum, &sum, nullptr, 0};
    context_.loops.softmax_rows({scores, step_, false, {row, row + 1}, 0, {0, keys_}}, steps.unit(), state, &keep);
    if (steps.has_dropout()) steps.drop({scores, step_, false, {row, row + 1}, 0, {0, keys_}});
    const std::vector<float>& sinks = context_.job.options->sinks;
    return normalizer(maximum * steps.unit(), sum, sinks.empty() ? nullptr : sinks.data() + context_.rows.head[row]);
  }

  void write(Range keys) const {
    AnyView out = context_.job.out;
    out.data += keys.begin * out.strides[3];
    out.shape[3] = keys.size();
    context_.loops.rows.write(scores_ + keys.begin, step_, context_.memory.factors,
                              context_.rows.in(out, context_.task.sequence->out));
  }

 private:
  /// With room for a transpose to run past a row's end.
  static Index step_for(Index keys) { return whole_vectors(keys) + max_lanes; }

  Context<Real>& context_;
  Real* scores_;
  Index step_, keys_;
};

/// The score rows lie at the start of scratch, and the usual workspace after them.
template <class Real>
void write_scores(const Job& job, const Task<Real>& task, const Loops<Real>& loops, bool as_weights,
                  std::byte* scratch) {
  const Range real = task.sequence->pattern.keys();
  const Index written_rows = task.panels.empty() ? task.rows().size() : whole_vectors(task.rows().size());
  Context<Real> context(job, task, loops, scratch + ScoreRows<Real>::bytes(written_rows, real.end));
  const ScoreRows<Real> scores(context, real.end, scratch);
  Panels<Real> panels(context);
  const FewQueries<Real> few(context);
  const RowList q = context.rows.in(job.q, task.sequence->queries);
  panels.read(q, &Panel<Real>::queries);
  few.read_queries(q);

  Visibility<Real>& visibility = context.visibility;
  while (context.next_block()) {
    for (const Panel<Real>& panel : panels) {
      if (const KeySet keys = visibility.find(panel.rows, true, context.block)) {
        scores.take(panels.scores(panel, panel.rows, context.span_of(keys)));
      }
    }
    if (few.rows().empty()) continue;
    if (const KeySet keys = visibility.find(few.rows(), false, context.block)) scores.take(few.multiply_keys(keys));
  }
  for (Index row = 0; row < context.rows.count; ++row) {
    context.memory.factors[row] = as_weights ? scores.exponentiate(row) : context.steps.unit();
  }
  scores.write(real);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
