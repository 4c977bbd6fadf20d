// The loops of training: one token's loss with its gradient, a gradient's norm, and AdamW's update.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/softmax.hpp"

namespace attile::detail {

/// A token's loss is hard * cross-entropy + soft * temperature^2 * KL(teacher || student).
struct LossTerms {
  double hard, soft, smoothing, temperature, gradient_scale;
};

template <class Real>
struct LossRow {
  Index classes, target;
  const Real* logits;
  const Real* teacher;  // read only for a soft term
  Real* gradient;       // may be the logits, or null
  Real* spare;          // three rows, each padded to whole vectors
};

/// One step's constants, with the bias corrections folded in.
struct AdamWRule {
  double gradient_scale, beta1, beta2, epsilon;
  double decay;            // multiplies the weight
  double step_size;        // learning rate / (1 - beta1^t)
  double root_correction;  // 1 / sqrt(1 - beta2^t)
};

/// A run of dense elements.
template <class Real>
struct AdamWSpan {
  Index count;
  Real *weights, *gradients, *means, *squares;
};

template <class Real>
struct TrainingLoops {
  double (*loss)(const LossTerms&, const LossRow<Real>&);
  double (*sum_of_squares)(const Real*, Index count);
  void (*adamw)(const AdamWRule&, const AdamWSpan<Real>&);
};

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
detail::TrainingLoops<Real> training_loops(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#define ATTILE_KERNEL_SOURCE "attile/kernels/training.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class Real>
detail::TrainingLoops<Real> training_loops(Isa isa) {
  return {ATTILE_FOR_ISA(isa, loss_of_row<Real>), ATTILE_FOR_ISA(isa, sum_of_squares<Real>),
          ATTILE_FOR_ISA(isa, adamw_update<Real>)};
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
