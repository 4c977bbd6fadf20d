// The matrix product's kernels, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/matmul.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template ProductKernel product_kernel<float>(Isa);
template ProductKernel product_kernel<double>(Isa);

}  // namespace attile::kernels::inline ATTILE_BUILD
