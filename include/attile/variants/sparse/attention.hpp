// The attention calls, with a sparse pattern before the options:
//
//   auto out = attention(q, k, v, Longformer{.radius = 256, .global_tokens = {{0}}}, {.key_lengths = {4000, 3100}});
#pragma once

#include "attile/attention/attention.hpp"
#include "attile/attention/backward.hpp"
#include "attile/variants/sparse/backward.hpp"
#include "attile/variants/sparse/forward.hpp"

namespace attile {

/// Longformer, Strided, Fixed, BigBird, Chunked, Lsh or TopBlocks. Each one's header has these two functions.
template <class Pattern>
concept SparsePattern = requires(const Pattern& pattern, const detail::sparse::Sequence& sequence) {
  check_pattern(pattern, sequence.call);
  { parts_of(pattern, sequence) } -> std::same_as<detail::sparse::Parts>;
};

namespace detail::sparse::inline ATTILE_BUILD {

/// Every sequence is planned before any is run, so that a refused call writes nothing.
struct Plan {
  std::vector<Sequence> sequences;
  std::vector<Parts> parts;
  Index real_queries = 0;

  template <SparsePattern Pattern>
  Plan(const Call& call, const Pattern& pattern) : sequences(sequences_of(call, check_call(call))) {
    check_pattern(pattern, call);
    for (const Sequence& sequence : sequences) {
      parts.push_back(parts_of(pattern, sequence));
      real_queries += sequence.queries.size();
    }
  }
};

template <class Q, class K, class V, class Pattern, class Real>
void attend(const char* function, const View<ScalarOf<Q>, rank_of<Q>>& out, const Q& q, const K& k, const V& v,
            const Pattern& pattern, const Options& options, SavedState<Real>* saved) {
  check_types<Q, K, V>();
  const Input<Q> queries(q);
  const Input<K> keys(k);
  const Input<V> values(v);
  const FloatModeScope mode(Subnormals::kept);

  const Call call{function, queries.view(), keys.view(), values.view(), options};
  const Plan plan(call, pattern);
  check_output(function, out, call.q, call.k, call.v, options);
  if (saved) make_room(*saved, call.q.shape);
  if (plan.real_queries < call.q.shape[0] * call.q.shape[2]) out.fill(ScalarOf<Q>(0));
  for (std::size_t i = 0; i < plan.parts.size(); ++i) {
    run_parts<Real>(run_attention<Real, ScalarOf<K>>, plan.sequences[i], plan.parts[i], out,
                    saved ? softmaxes_of(*saved) : AnyView{});
  }
}

template <class Q, class K, class V, class Pattern, class Real>
auto attend(const Q& q, const K& k, const V& v, const Pattern& pattern, const Options& options,
            SavedState<Real>* saved) {
  auto out = make_like<Q>(with_columns(shape_of(q), shape_of(v).back()));
  attend("attention", view_of(out), q, k, v, pattern, options, saved);
  return out;
}

template <class Pattern>
constexpr void check_differentiable() {
  static_assert(!depends_on_content<Pattern>, "attile: a pattern that is chosen from q and k has no backward pass");
}

}  // namespace detail::sparse::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

template <Array Q, Array K, Array V, SparsePattern Pattern>
auto attention(const Q& q, const K& k, const V& v, const Pattern& pattern, const Options& options = {}) {
  return detail::sparse::attend(q, k, v, pattern, options, static_cast<SavedStateFor<Q>*>(nullptr));
}

template <Viewable Out, Array Q, Array K, Array V, SparsePattern Pattern>
void attention_into(Out&& out, const Q& q, const K& k, const V& v, const Pattern& pattern,
                    const Options& options = {}) {
  detail::sparse::attend("attention_into", view_of(out), q, k, v, pattern, options,
                         static_cast<SavedStateFor<Q>*>(nullptr));
}

/// These two also fill `saved` for attention_backward.
template <Array Q, Array K, Array V, SparsePattern Pattern>
auto attention(const Q& q, const K& k, const V& v, const Pattern& pattern, const Options& options,
               SavedStateFor<Q>& saved) {
  detail::sparse::check_differentiable<Pattern>();
  return detail::sparse::attend(q, k, v, pattern, options, &saved);
}

template <Viewable Out, Array Q, Array K, Array V, SparsePattern Pattern>
void attention_into(Out&& out, const Q& q, const K& k, const V& v, const Pattern& pattern, const Options& options,
                    SavedStateFor<Q>& saved) {
  detail::sparse::check_differentiable<Pattern>();
  detail::sparse::attend("attention_into", view_of(out), q, k, v, pattern, options, &saved);
}

/// The gradients of q, k and v. `out` and `saved` come from a forward call with the same pattern and options.
template <Array DOut, Array Q, Array K, Array V, Array Out, SparsePattern Pattern>
auto attention_backward(const DOut& d_out, const Q& q, const K& k, const V& v, const Out& out,
                        const SavedStateFor<Q>& saved, const Pattern& pattern, const Options& options = {}) {
  using Real = Accumulator<ScalarOf<Q>>;
  constexpr const char* function = "attention_backward";
  detail::sparse::check_differentiable<Pattern>();
  auto d = detail::gradients_like(q, k, v);
  detail::with_backward_job(
      {view_of(d.q), view_of(d.k), view_of(d.v)}, d_out, q, k, v, out, options, [&](const kernels::BackwardJob& job) {
        detail::check_backward(function, job, saved.shape, std::ssize(saved.values));
        const detail::sparse::Call call{function, job.q, job.k.rows, job.v.rows, options};
        const detail::sparse::Plan plan(call, pattern);
        view_of(d.q).fill(ScalarOf<Q>(0));
        view_of(d.k).fill(ScalarOf<K>(0));
        view_of(d.v).fill(ScalarOf<K>(0));
        for (std::size_t i = 0; i < plan.parts.size(); ++i) {
          detail::sparse::differentiate_parts<Real>(detail::run_backward<Real, ScalarOf<K>>, plan.sequences[i],
                                                    plan.parts[i], job, detail::softmaxes_of(saved));
        }
      });
  return d;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
