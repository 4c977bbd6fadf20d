// The product of a few rows with a matrix whose rows run along the depth, for each instruction set.
#pragma once

#include "attile/kernels/plane_copies.hpp"

#define ATTILE_KERNEL_SOURCE "attile/kernels/dot_rows.inl"
#include "attile/kernels/for_each_isa.inl"
