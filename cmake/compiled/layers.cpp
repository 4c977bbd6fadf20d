// The kernels of Linear, the norms and the activations, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/linear.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template detail::PlaneCopies<float> plane_copies<float>(Isa);
template FinishKernel<float> finish_kernel<float>(Isa);
template NormKernel<float> norm_kernel<float>(Isa);
template detail::LinearLoops<float> linear_loops<float>(Isa);

template detail::PlaneCopies<double> plane_copies<double>(Isa);
template FinishKernel<double> finish_kernel<double>(Isa);
template NormKernel<double> norm_kernel<double>(Isa);
template detail::LinearLoops<double> linear_loops<double>(Isa);

}  // namespace attile::kernels::inline ATTILE_BUILD
