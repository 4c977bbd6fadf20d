// How kernel source, written once, becomes one copy for each instruction set, and how a copy is chosen.
//
// A family of kernels is a header with this shape (kernels/cache_rows.hpp is one):
//
//   namespace attile::kernels::inline ATTILE_BUILD {
//   template <class T> Function scale_kernel(Isa isa);        // all that a user of attile::compiled sees
//   }
//   #if ATTILE_DEFINE_KERNELS
//   #include "attile/kernels/building_blocks.hpp"             // the vector layer and the micro-kernel
//   #define ATTILE_KERNEL_SOURCE "attile/kernels/scale.inl"   // bare functions: no namespace, no standard header
//   #include "attile/kernels/for_each_isa.inl"
//   namespace attile::kernels::inline ATTILE_BUILD {
//   template <class T> Function scale_kernel(Isa isa) { return ATTILE_FOR_ISA(isa, scale<T>); }
//   }
//   #endif
//
// and a file in cmake/compiled/ that defines ATTILE_COMPILING and instantiates it. Kernel source has no lambdas and
// no friend functions, since g++ compiles those outside the target region.
#pragma once

#include "attile/runtime/compiler.hpp"
#include "attile/runtime/isa.hpp"

/// The address of a kernel's copy for an instruction set.
#if ATTILE_X86
#define ATTILE_FOR_ISA(isa, ...) \
  ((isa) == Isa::avx512 ? &avx512::__VA_ARGS__ : (isa) == Isa::avx2 ? &avx2::__VA_ARGS__ : &portable::__VA_ARGS__)
#else
#define ATTILE_FOR_ISA(isa, ...) (static_cast<void>(isa), decltype(&portable::__VA_ARGS__){&portable::__VA_ARGS__})
#endif
