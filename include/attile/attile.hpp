// All of attile that needs only Eigen. The headers in io/ are included by name.
#pragma once

#include "attile/attention/attention.hpp"
#include "attile/attention/paged.hpp"
#include "attile/attention/state.hpp"
#include "attile/attention/weights.hpp"
#include "attile/cache/attend.hpp"
#include "attile/pattern/masks.hpp"
#include "attile/reference/attention.hpp"
#include "attile/tensor/heads.hpp"
#include "attile/tensor/print.hpp"
#include "attile/tensor/random.hpp"
