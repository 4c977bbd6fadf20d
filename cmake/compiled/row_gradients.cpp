// The kernels of dropout and of the layers' gradients, for attile::compiled.
#define ATTILE_COMPILING
#include "attile/kernels/row_gradients.hpp"

namespace attile::kernels::inline ATTILE_BUILD {

template const detail::GradientLoops<float>& gradient_loops<float>(Isa);
template const detail::GradientLoops<double>& gradient_loops<double>(Isa);

}  // namespace attile::kernels::inline ATTILE_BUILD
