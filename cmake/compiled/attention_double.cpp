#define ATTILE_COMPILING
#include "attile/attention/run.hpp"

namespace attile::detail {

template void run_attention<double, double>(const kernels::Job&, const Extents&);
template void run_scores<double, double>(const kernels::Job&, const Extents&, bool);

}  // namespace attile::detail
