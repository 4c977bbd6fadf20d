#define ATTILE_COMPILING
#include "attile/attention/backward_run.hpp"

namespace attile::detail {

template void run_attention<double, double>(const kernels::Job&, const Extents&);
template void run_scores<double, double>(const kernels::Job&, const Extents&, bool);
template void run_backward<double, double>(const kernels::BackwardJob&, const Extents&);

}  // namespace attile::detail
