// The gradients of a sequence's parts. Given the whole softmax's output, maximum and sum, the dense backward kernel
// finds a part's true weights, so the parts' gradients simply add up.
#pragma once

#include "attile/attention/backward_run.hpp"
#include "attile/variants/sparse/part_job.hpp"

namespace attile::detail::sparse::inline ATTILE_BUILD {

using BackwardKernel = void (*)(const kernels::BackwardJob&, const Extents&);

/// `whole` has the call's arrays, and `saved` its maxima and sums. Writes the sequence's rows of each gradient.
template <class Real>
void differentiate_parts(BackwardKernel kernel, const Sequence& sequence, const Parts& parts,
                         const kernels::BackwardJob& whole, const AnyView& saved) {
  const std::array<AnyView, 3> gradients{sequence.query_rows(whole.d_q), sequence.key_rows(whole.d_k),
                                         sequence.key_rows(whole.d_v)};
  std::array<Tensor<Real, 4>, 3> sums;
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = zeros<Real>(gradients[i].shape);
  const SpareRows softmaxes(saved, with_columns(gradients[0].shape, 2));
  write_sums<Real>(softmaxes.view(), sequence.query_rows(saved), sequence.call.threading());

  for (std::size_t index = parts.size(); index-- > 0;) {
    const PartJob part(sequence, parts, index);
    const PartInput out(part.queries, sequence.query_rows(whole.out));
    const PartInput d_out(part.queries, sequence.query_rows(whole.d_out));
    const PartInput part_softmaxes(part.queries, softmaxes.view());
    const SpareRows d_q(array_of<Real>(), part.queries.shape(gradients[0].shape[3]));
    const SpareRows d_k(array_of<Real>(), part.keys.shape(gradients[1].shape[3]));
    const SpareRows d_v(array_of<Real>(), part.keys.shape(gradients[2].shape[3]));
    kernels::BackwardJob job{part.job(out.view()), d_out.view(), d_q.view(), d_k.view(), d_v.view()};
    point_at(job, part_softmaxes.view());
    kernel(job, part.extents());

    const auto add = [](const PartRows& rows, const AnyView& to, const AnyView& from) {
      rows.for_each(to, [&](PartRows::Row own, PartRows::Row row) {
        scale_and_add(row.in<Real>(to), Real(1), own.in<Real>(from), Real(1), to.shape[3]);
      });
    };
    add(part.queries, sums[0].view(), job.d_q);
    add(part.keys, sums[1].view(), job.d_k);
    add(part.keys, sums[2].view(), job.d_v);
    if (part.part.adds) continue;
    // What this part replaced has no weight: beside such a maximum every earlier score's is 0.
    part.queries.for_each(softmaxes.view(), [&](PartRows::Row /*own*/, PartRows::Row row) {
      row.in<Real>(softmaxes.view())[0] = std::numeric_limits<Real>::max();
      row.in<Real>(softmaxes.view())[1] = 0;
    });
  }
  for (std::size_t i = 0; i < sums.size(); ++i)
    write_sums<Real>(gradients[i], sums[i].view(), sequence.call.threading());
}

}  // namespace attile::detail::sparse::inline ATTILE_BUILD
