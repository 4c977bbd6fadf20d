// The position encodings' kernels, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/positions.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template RunKernel<detail::Rotation> rotation_kernel<float>(Isa);
template RunKernel<detail::Rotation> rotation_kernel<double>(Isa);
template RunKernel<detail::Rotation> rotation_kernel<bf16>(Isa);
template RunKernel<detail::Rotation> rotation_kernel<f16>(Isa);
template RunKernel<detail::Addition> addition_kernel<float>(Isa);
template RunKernel<detail::Addition> addition_kernel<double>(Isa);
template RunKernel<detail::Addition> addition_kernel<bf16>(Isa);
template RunKernel<detail::Addition> addition_kernel<f16>(Isa);

}  // namespace attile::kernels::inline ATTILE_BUILD
