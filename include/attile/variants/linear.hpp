// The linear family: attention through a state of constant size.
#pragma once

#include "attile/variants/linear/linear_attention.hpp"
#include "attile/variants/linear/mamba2.hpp"
#include "attile/variants/linear/recurrence.hpp"
#include "attile/variants/linear/retention.hpp"
#include "attile/variants/linear/selective_scan.hpp"
