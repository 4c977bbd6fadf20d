// What every kernel stands on, for each instruction set: vectors, their maths, transposes, conversions, the product.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/product.hpp"
#include "attile/kernels/rows.hpp"
#include "attile/kernels/simd/avx2.hpp"
#include "attile/kernels/simd/avx512.hpp"
#include "attile/kernels/simd/portable.hpp"
#include "attile/runtime/scratch.hpp"
#include "attile/tensor/any_view.hpp"

#define ATTILE_KERNEL_SOURCE "attile/kernels/building_blocks.inl"
#include "attile/kernels/for_each_isa.inl"
