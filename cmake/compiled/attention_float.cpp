#define ATTILE_COMPILING
#include "attile/attention/backward_run.hpp"

namespace attile::detail {

template void run_attention<float, float>(const kernels::Job&, const Extents&);
template void run_scores<float, float>(const kernels::Job&, const Extents&, bool);
template void run_backward<float, float>(const kernels::BackwardJob&, const Extents&);
template void run_attention<float, bf16>(const kernels::Job&, const Extents&);
template void run_scores<float, bf16>(const kernels::Job&, const Extents&, bool);
template void run_backward<float, bf16>(const kernels::BackwardJob&, const Extents&);
template void run_attention<float, f16>(const kernels::Job&, const Extents&);
template void run_scores<float, f16>(const kernels::Job&, const Extents&, bool);
template void run_backward<float, f16>(const kernels::BackwardJob&, const Extents&);

}  // namespace attile::detail
