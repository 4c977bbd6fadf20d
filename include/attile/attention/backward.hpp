// The gradients of attention, in O(n) extra memory.
//
//   SavedState<float> saved;
//   auto out = attention(q, k, v, options, saved);
//   auto [d_q, d_k, d_v] = attention_backward(d_out, q, k, v, out, saved, options);
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/attention/backward_run.hpp"

namespace attile {

/// What a forward call keeps for its backward pass: each query's largest score and its softmax's sum.
/// One that is used again keeps its memory.
template <std::floating_point Real>
struct SavedState {
  Shape<3> shape = {};            ///< [batch, heads, queries]
  std::vector<Real> values = {};  ///< the maximum and the sum of each
};

template <class DQ, class DK, class DV>
struct Gradients {
  DQ q;
  DK k;
  DV v;
};
template <class DQ, class DK, class DV>
Gradients(DQ, DK, DV) -> Gradients<DQ, DK, DV>;

/// Gradients that are worked out only if there is somewhere to write them. Real is the type of the sums.
template <std::floating_point Real>
struct ExtraGradients {
  /// Of Options::bias's shape; an axis of size 1 gets the sum along it. For a relative bias, see one vector for each
  /// head with the same strides, (-1, +1): each of its elements gets the sum over all pairs at that distance.
  std::optional<View<Real, 4>> bias = {};
  std::optional<View<Real, 1>> sinks = {};
};

namespace detail::inline ATTILE_BUILD {

template <class Real>
void point_at(kernels::Job& job, const SavedState<Real>& saved) {
  const auto [batch, heads, queries] = saved.shape;
  const View<const Real, 4> both(saved.values.data(), {batch, heads, queries, 2});
  job.maximum = both.slice(3, 0, 1);
  job.sum = both.slice(3, 1, 2);
  job.result = kernels::Result::output_for_backward;
}

template <class Stored, class Real>
void attend_and_save(const char* function, const AnyView& out, const AnyView& q, const AnyView& k, const AnyView& v,
                     const Options& options, SavedState<Real>& saved) {
  const Extents extents = check_attention(function, q, k, v, options);
  check_output(function, out, q, k, v, options);
  saved.values.assign(static_cast<std::size_t>(2 * q.shape[0] * q.shape[1] * q.shape[2]), 0);
  saved.shape = {q.shape[0], q.shape[1], q.shape[2]};
  kernels::Job job = make_job(out, q, {k}, {v}, options);
  point_at(job, saved);
  run_attention<Real, Stored>(job, extents);
}

/// A sink takes weight from every key, so its gradient is minus its own weight times d_out . out.
template <class Real>
void write_sink_gradients(const kernels::BackwardJob& job, const View<Real, 1>& to) {
  const auto [batch, heads, queries, dim] = job.out.shape;
  const Scratch memory(2 * dim * Index{sizeof(Real)});
  auto* const rows = reinterpret_cast<Real*>(memory.data());
  for (Index head = 0; head < heads; ++head) {
    double total = 0;
    for (Index row = 0; row < batch * queries; ++row) {
      const auto row_of = [&, queries = queries](const AnyView& array) {
        return array.row(row / queries, head, row % queries);
      };
      const Real sum = *reinterpret_cast<const Real*>(row_of(job.sum));
      if (sum == 0) continue;  // padding, or a query that sees nothing
      const kernels::Rescaling<Real> by(*reinterpret_cast<const Real*>(row_of(job.maximum)),
                                        job.options->sinks.data()[head]);
      read_elements(row_of(job.out), job.out.type, job.out.strides[3], dim, rows);
      read_elements(row_of(job.d_out), job.d_out.type, job.d_out.strides[3], dim, rows + dim);
      double delta = 0;
      for (Index i = 0; i < dim; ++i) delta += double{rows[i]} * rows[dim + i];
      total -= delta * by.second / (sum * by.first + by.second);
    }
    to(head) = static_cast<Real>(total);
  }
}

inline void check_same_shape(const char* function, const char* name, const AnyView& array, const char* model,
                             const Shape<4>& shape) {
  if (array.shape != shape)
    fail(function, {name, " is ", array.shape, ", but must have the shape of ", model, ", ", shape});
}

/// Pairs at one distance may share an element, as in a relative bias; no others may.
inline void check_bias_gradient(const char* function, AnyView d_bias, const Options& options) {
  if (!options.bias) fail(function, {"the bias's gradient was asked for, but the options have no bias"});
  check_same_shape(function, "the bias's gradient", d_bias, "the bias", options.bias.shape());
  if (d_bias.strides[2] != 0 && d_bias.strides[2] == -d_bias.strides[3]) {
    d_bias.shape[3] += d_bias.shape[2] - 1;
    d_bias.shape[2] = 1;
  }
  if (overlaps_itself(d_bias))
    fail(function, {"the bias's gradient ", options.bias.shape(), " overlaps itself, and not as a relative bias does"});
}

template <class Stored, class Real>
void check_and_run_backward(const char* function, kernels::BackwardJob job, const SavedState<Real>& saved,
                            const ExtraGradients<Real>& extras) {
  const Options& options = *job.options;
  const Extents extents = check_attention(function, job.q, job.k.rows, job.v.rows, options);
  if (options.score_rule) fail(function, {"the slope of a score_rule is not known, so it cannot be differentiated"});
  const Shape<4> out_shape = with_columns(job.q.shape, job.v.dim());
  check_same_shape(function, "out", job.out, "attention's output", out_shape);
  check_same_shape(function, "d_out", job.d_out, "attention's output", out_shape);
  check_same_shape(function, "d_q", job.d_q, "q", job.q.shape);
  check_same_shape(function, "d_k", job.d_k, "k", job.k.rows.shape);
  check_same_shape(function, "d_v", job.d_v, "v", job.v.rows.shape);
  const Shape<3> rows{out_shape[0], out_shape[1], out_shape[2]};
  if (saved.shape != rows || Index(saved.values.size()) != 2 * rows[0] * rows[1] * rows[2]) {
    fail(function, {"the state was saved for queries ", saved.shape, ", but q is ", job.q.shape});
  }
  if (extras.bias) check_bias_gradient(function, job.d_bias = *extras.bias, options);
  const AnyView d_sinks = extras.sinks ? AnyView(*extras.sinks) : AnyView();
  if (d_sinks && (d_sinks.shape[3] != extents.heads || Index(options.sinks.size()) != extents.heads)) {
    fail(function, {"the sinks' gradient has ", d_sinks.shape[3], " entries, for ", options.sinks.size(), " sinks and ",
                    extents.heads, " heads"});
  }

  using Named = std::pair<const char*, const AnyView*>;
  const std::array<Named, 12> arrays{{{"d_q", &job.d_q},
                                      {"d_k", &job.d_k},
                                      {"d_v", &job.d_v},
                                      {"the sinks' gradient", &d_sinks},
                                      {"the bias's gradient", &job.d_bias},
                                      {"q", &job.q},
                                      {"k", &job.k.rows},
                                      {"v", &job.v.rows},
                                      {"out", &job.out},
                                      {"d_out", &job.d_out},
                                      {"mask", &options.mask.any_view()},
                                      {"bias", &options.bias.any_view()}}};
  for (const Named* written = arrays.data(); written->second != &job.q; ++written) {
    const auto& [name, array] = *written;
    if (array != &job.d_bias && overlaps_itself(*array)) fail(function, {name, " ", array->shape, " overlaps itself"});
    for (const Named* other = written + 1; other != arrays.data() + arrays.size(); ++other) {
      if (overlap(*array, *other->second))
        fail(function, {name, " ", array->shape, " overlaps ", other->first, " ", other->second->shape, " in memory"});
    }
  }

  point_at(job, saved);
  run_backward<Real, Stored>(job, extents);
  if (extras.sinks) write_sink_gradients(job, *extras.sinks);
}

template <class Q, class K, class V, class Out, class DOut, class Real>
void differentiate(const char* function, const std::array<AnyView, 3>& gradients, const DOut& d_out, const Q& q,
                   const K& k, const V& v, const Out& out, const SavedState<Real>& saved, const Options& options,
                   const ExtraGradients<Real>& extras) {
  check_types<Q, K, V>();
  static_assert(std::same_as<ScalarOf<Out>, ScalarOf<Q>> && std::same_as<ScalarOf<DOut>, ScalarOf<Q>> &&
                    rank_of<Out> == rank_of<Q> && rank_of<DOut> == rank_of<Q>,
                "out and d_out must have q's type and rank");
  const Input<Q> queries(q);
  const Input<K> keys(k);
  const Input<V> values(v);
  const Input<Out> output(out);
  const Input<DOut> upstream(d_out);
  const FloatModeScope mode(Subnormals::kept);
  check_and_run_backward<ScalarOf<K>>(function,
                                      {make_job(output.view(), queries.view(), {keys.view()}, {values.view()}, options),
                                       upstream.view(), gradients[0], gradients[1], gradients[2]},
                                      saved, extras);
}

/// The shape of any Array, without evaluating an expression.
template <class X>
Shape<rank_of<X>> shape_of(const X& x) {
  if constexpr (EigenDense<X>) {
    return {x.rows(), x.cols()};
  } else {
    return view_of(x).shape();
  }
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

template <class Q>
using SavedStateFor = SavedState<Accumulator<ScalarOf<Q>>>;
template <class Q>
using ExtraGradientsFor = ExtraGradients<Accumulator<ScalarOf<Q>>>;

/// attention_into, which also fills `saved` for attention_backward.
template <Viewable Out, Array Q, Array K, Array V>
void attention_into(Out&& out, const Q& q, const K& k, const V& v, const Options& options, SavedStateFor<Q>& saved) {
  detail::check_types<Q, K, V>();
  const View<ScalarOf<Q>, rank_of<Q>> result = view_of(out);
  const detail::Input<Q> queries(q);
  const detail::Input<K> keys(k);
  const detail::Input<V> values(v);
  const detail::FloatModeScope mode(detail::Subnormals::kept);
  detail::attend_and_save<ScalarOf<K>>("attention_into", result, queries.view(), keys.view(), values.view(), options,
                                       saved);
}

template <Array Q, Array K, Array V>
auto attention(const Q& q, const K& k, const V& v, const Options& options, SavedStateFor<Q>& saved) {
  auto out = detail::make_like<Q>(detail::with_columns(detail::shape_of(q), detail::shape_of(v).back()));
  attention_into(out, q, k, v, options, saved);
  return out;
}

/// Overwrites d_q, d_k and d_v, which have the types and shapes of q, k and v. `out` and `saved` come from a forward
/// call with the same arrays and options. The gradients of padding and of hidden keys are zeros.
template <Viewable DQ, Viewable DK, Viewable DV, Array DOut, Array Q, Array K, Array V, Array Out>
void attention_backward_into(DQ&& d_q, DK&& d_k, DV&& d_v, const DOut& d_out, const Q& q, const K& k, const V& v,
                             const Out& out, const SavedStateFor<Q>& saved, const Options& options = {},
                             const ExtraGradientsFor<Q>& extras = {}) {
  using ForKeys = View<ScalarOf<K>, rank_of<K>>;
  detail::differentiate("attention_backward_into",
                        {View<ScalarOf<Q>, rank_of<Q>>(view_of(d_q)), ForKeys(view_of(d_k)), ForKeys(view_of(d_v))},
                        d_out, q, k, v, out, saved, options, extras);
}

/// Returns the gradients, each an Eigen matrix if its argument is one, and otherwise a Tensor.
template <Array DOut, Array Q, Array K, Array V, Array Out>
auto attention_backward(const DOut& d_out, const Q& q, const K& k, const V& v, const Out& out,
                        const SavedStateFor<Q>& saved, const Options& options = {},
                        const ExtraGradientsFor<Q>& extras = {}) {
  Gradients gradients{detail::make_like<Q>(detail::shape_of(q)), detail::make_like<K>(detail::shape_of(k)),
                      detail::make_like<V>(detail::shape_of(v))};
  detail::differentiate("attention_backward", {view_of(gradients.q), view_of(gradients.k), view_of(gradients.v)}, d_out,
                        q, k, v, out, saved, options, extras);
  return gradients;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
