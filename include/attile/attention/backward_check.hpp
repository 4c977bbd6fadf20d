// What a backward call asks of its arrays, beyond what the forward one did.
#pragma once

#include "attile/attention/arguments.hpp"
#include "attile/kernels/backward/task.hpp"

namespace attile::detail {

inline void check_gradient_shapes(const char* function, const kernels::BackwardJob& job) {
  const auto check = [&](const char* name, const AnyView& array, const char* model, const Shape<4>& shape) {
    if (array.shape != shape)
      fail(function, {name, " is ", array.shape, ", but must have the shape of ", model, ", ", shape});
  };
  const Options& options = *job.options;
  const Shape<4> out_shape = with_columns(job.q.shape, job.v.dim());
  check("out", job.out, "attention's output", out_shape);
  check("d_out", job.d_out, "attention's output", out_shape);
  check("d_q", job.d_q, "q", job.q.shape);
  check("d_k", job.d_k, "k", job.k.rows.shape);
  check("d_v", job.d_v, "v", job.v.rows.shape);
  if (job.d_bias) {
    if (!options.bias) fail(function, {"the bias's gradient was asked for, but the options have no bias"});
    check("the bias's gradient", job.d_bias, "the bias", options.bias.shape());
  }
  const Index heads = job.q.shape[1];
  if (job.d_sinks && (job.d_sinks.shape[3] != heads || Index(options.sinks.size()) != heads)) {
    fail(function, {"the sinks' gradient has ", job.d_sinks.shape[3], " entries, for ", options.sinks.size(),
                    " sinks and ", heads, " heads"});
  }
}

/// No gradient may overlap itself, another or an input, except that a relative bias's pairs share their diagonal.
inline void check_gradient_memory(const char* function, const kernels::BackwardJob& job) {
  AnyView d_bias_elements = job.d_bias;
  if (job.has_relative_d_bias()) {
    d_bias_elements.shape[3] += d_bias_elements.shape[2] - 1;
    d_bias_elements.shape[2] = 1;
  }
  constexpr std::size_t gradients = 5;
  const std::array<std::pair<const char*, const AnyView*>, 12> arrays{{{"d_q", &job.d_q},
                                                                       {"d_k", &job.d_k},
                                                                       {"d_v", &job.d_v},
                                                                       {"the sinks' gradient", &job.d_sinks},
                                                                       {"the bias's gradient", &job.d_bias},
                                                                       {"q", &job.q},
                                                                       {"k", &job.k.rows},
                                                                       {"v", &job.v.rows},
                                                                       {"out", &job.out},
                                                                       {"d_out", &job.d_out},
                                                                       {"mask", &job.options->mask.any_view()},
                                                                       {"bias", &job.options->bias.any_view()}}};
  for (std::size_t i = 0; i < gradients; ++i) {
    const auto& [name, array] = arrays[i];
    if (overlaps_itself(array == &job.d_bias ? d_bias_elements : *array))
      fail(function, {name, " ", array->shape, " overlaps itself: its strides give two indices the same element"});
    for (std::size_t j = i + 1; j < arrays.size(); ++j) {
      const auto& [other_name, other] = arrays[j];
      if (overlap(*array, *other))
        fail(function, {name, " ", array->shape, " overlaps ", other_name, " ", other->shape, " in memory"});
    }
  }
}

/// `saved_shape` and `saved_values` describe the SavedState.
inline Extents check_backward(const char* function, const kernels::BackwardJob& job, const Shape<3>& saved_shape,
                              Index saved_values) {
  const Extents extents = check_attention(function, job.q, job.k.rows, job.v.rows, *job.options);
  if (job.options->score_rule)
    fail(function, {"the slope of a score_rule is not known, so it cannot be differentiated"});
  check_gradient_shapes(function, job);
  const Shape<3> rows{job.q.shape[0], job.q.shape[1], job.q.shape[2]};
  if (saved_shape != rows || saved_values != 2 * rows[0] * rows[1] * rows[2]) {
    fail(function,
         {"the state holds ", saved_values, " numbers, saved for queries ", saved_shape, ", but q is ", job.q.shape});
  }
  check_gradient_memory(function, job);
  return extents;
}

}  // namespace attile::detail
