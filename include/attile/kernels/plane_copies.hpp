// Copies between a Plane and scratch, for each instruction set.
#pragma once

#include "attile/kernels/building_blocks.hpp"
#include "attile/kernels/plane.hpp"

#define ATTILE_KERNEL_SOURCE "attile/kernels/plane_copies.inl"
#include "attile/kernels/for_each_isa.inl"
