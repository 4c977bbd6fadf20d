// Tensors, attention, positions and the cache, which need only Eigen. So does layers.hpp, which is kept apart for its
// compile time. The headers in io/, models/ and training/ are included by name.
#pragma once

// windows.h makes min and max macros.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "attile/attention/attention.hpp"
#include "attile/attention/backward.hpp"
#include "attile/attention/paged.hpp"
#include "attile/attention/state.hpp"
#include "attile/attention/weights.hpp"
#include "attile/cache/attend.hpp"
#include "attile/ops/matmul.hpp"
#include "attile/ops/softmax.hpp"
#include "attile/pattern/masks.hpp"
#include "attile/positions/absolute.hpp"
#include "attile/positions/alibi.hpp"
#include "attile/positions/relative_bias.hpp"
#include "attile/positions/rope.hpp"
#include "attile/reference/attention.hpp"
#include "attile/reference/backward.hpp"
#include "attile/reference/ops.hpp"
#include "attile/reference/positions.hpp"
#include "attile/tensor/copy.hpp"
#include "attile/tensor/heads.hpp"
#include "attile/tensor/print.hpp"
#include "attile/tensor/random.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")
