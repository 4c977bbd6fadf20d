// Runs a sequence's parts. After each, its rows hold the output, maximum and sum over the keys so far.
#pragma once

#include "attile/variants/sparse/part_job.hpp"

namespace attile::detail::sparse::inline ATTILE_BUILD {

using ForwardKernel = void (*)(const kernels::Job&, const Extents&);

/// Merges a part's output, which has no sink, into a row's. Each softmax is a maximum and a sum.
template <class Real>
void merge_outputs(Real* out, Real* softmax, const Real* part_out, const Real* part_softmax, const float* sink,
                   Index columns) {
  if (part_softmax[1] == 0) return;
  const kernels::Rescaling<Real> by(softmax[0], part_softmax[0]);
  const Real earlier = softmax[1] * by.first, added = part_softmax[1] * by.second;
  softmax[0] = by.maximum;
  softmax[1] = earlier + added;
  const Real factor = kernels::normalizer(softmax[0], softmax[1], sink);
  const Real sink_weight = sink ? 1 - softmax[1] * factor : 0;
  scale_and_add(out, earlier * factor + sink_weight, part_out, added * factor, columns);
}

/// `softmaxes` is no view at all if nothing will read them.
template <class Real>
void run_part(ForwardKernel kernel, PartJob& part, const AnyView& out, const AnyView& softmaxes) {
  const PartRows& rows = part.queries;
  const bool adds = part.part.adds, is_apart = adds || rows.is_listed();
  const std::vector<float> sinks = adds ? std::exchange(part.options.sinks, {}) : std::vector<float>{};
  const Index columns = out.shape[3];
  const SpareRows own_out(out, rows.shape_if(is_apart, columns));
  const SpareRows own_softmaxes(array_of<Real>(), rows.shape_if(is_apart, 2));
  kernels::Job job = part.job(is_apart ? own_out.view() : rows.in_place(out));
  if (softmaxes) point_at(job, is_apart ? own_softmaxes.view() : rows.in_place(softmaxes));
  kernel(job, part.extents());
  if (!is_apart) return;
  rows.for_each(out, [&](PartRows::Row own, PartRows::Row row) {
    if (adds) {
      merge_outputs(row.in<Real>(out), row.in<Real>(softmaxes), own.in<Real>(own_out.view()),
                    own.in<Real>(own_softmaxes.view()), sinks.empty() ? nullptr : sinks.data() + own.head, columns);
    } else {
      PartRows::copy(out, row, own_out.view(), own);
      if (softmaxes) PartRows::copy(softmaxes, row, own_softmaxes.view(), own);
    }
  });
}

/// Writes the sequence's rows of the call's output, and of `saved` if that is a view.
template <class Real>
void run_parts(ForwardKernel kernel, const Sequence& sequence, const Parts& parts, const AnyView& call_out,
               const AnyView& saved) {
  const AnyView out = sequence.query_rows(call_out);
  const bool merges = std::any_of(parts.begin(), parts.end(), [](const Part& part) { return part.adds; });
  // Half types are rounded once, after the last merge.
  const bool needs_sums = merges && (out.type != element_type_of<Real> || !out.has_dense_rows());
  const SpareRows sums(array_of<Real>(), needs_sums ? out.shape : Shape<4>{});
  const SpareRows unsaved(array_of<Real>(), merges && !saved ? with_columns(out.shape, 2) : Shape<4>{});
  const AnyView softmaxes = saved ? sequence.query_rows(saved) : merges ? unsaved.view() : AnyView{};
  for (std::size_t index = 0; index < parts.size(); ++index) {
    PartJob part(sequence, parts, index);
    run_part<Real>(kernel, part, needs_sums ? sums.view() : out, softmaxes);
  }
  if (needs_sums) write_sums<Real>(out, sums.view(), sequence.call.threading());
}

}  // namespace attile::detail::sparse::inline ATTILE_BUILD
