// The ways past attention's quadratic cost. docs/variants.md says which to choose when.
#pragma once

#include "attile/variants/linear.hpp"
#include "attile/variants/memory.hpp"
#include "attile/variants/sparse.hpp"
