#define ATTILE_COMPILING
#include "attile/attention/run.hpp"

namespace attile::detail {

template void run_attention<float, float>(const kernels::Job&, const Extents&);
template void run_scores<float, float>(const kernels::Job&, const Extents&, bool);
template void run_attention<float, bf16>(const kernels::Job&, const Extents&);
template void run_scores<float, bf16>(const kernels::Job&, const Extents&, bool);
template void run_attention<float, f16>(const kernels::Job&, const Extents&);
template void run_scores<float, f16>(const kernels::Job&, const Extents&, bool);

}  // namespace attile::detail
