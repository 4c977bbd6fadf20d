// The kernel of a softmax over each row of a Plane.
#pragma once

#include "attile/kernels/dispatch.hpp"
#include "attile/kernels/plane.hpp"

namespace attile::detail {

enum class SoftmaxMethod : std::uint8_t {
  along,   // dense rows: a row lies in the lanes
  across,  // dense columns: each lane has a row
  staged,  // any other strides: rows are copied to scratch, each padded to whole cache lines
};

/// The most rows that go across at once.
inline constexpr Index softmax_rows_across = 256;

}  // namespace attile::detail

namespace attile::kernels::inline ATTILE_BUILD {

using SoftmaxKernel = void (*)(detail::SoftmaxMethod, detail::Plane x, detail::Plane out, std::byte* scratch);

template <class T>
SoftmaxKernel softmax_kernel(Isa isa);

}  // namespace attile::kernels::inline ATTILE_BUILD

#if ATTILE_DEFINE_KERNELS
#include "attile/kernels/plane_copies.hpp"
#define ATTILE_KERNEL_SOURCE "attile/kernels/softmax.inl"
#include "attile/kernels/for_each_isa.inl"

namespace attile::kernels::inline ATTILE_BUILD {

template <class T>
SoftmaxKernel softmax_kernel(Isa isa) {
  return ATTILE_FOR_ISA(isa, softmax_plane<T>);
}

}  // namespace attile::kernels::inline ATTILE_BUILD
#endif
