// The softmax's kernels, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/softmax.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template SoftmaxKernel softmax_kernel<float>(Isa);
template SoftmaxKernel softmax_kernel<double>(Isa);
template SoftmaxKernel softmax_kernel<bf16>(Isa);
template SoftmaxKernel softmax_kernel<f16>(Isa);

}  // namespace attile::kernels::inline ATTILE_BUILD
