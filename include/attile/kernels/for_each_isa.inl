// Includes ATTILE_KERNEL_SOURCE once for each instruction set, in that set's namespace and target region.

namespace attile::kernels::inline ATTILE_BUILD::portable {
#include ATTILE_KERNEL_SOURCE
}

#if ATTILE_X86
ATTILE_TARGET_BEGIN(ATTILE_AVX2_FEATURES)
namespace attile::kernels::inline ATTILE_BUILD::avx2 {
#include ATTILE_KERNEL_SOURCE
}
ATTILE_TARGET_END

ATTILE_TARGET_BEGIN(ATTILE_AVX512_FEATURES)
namespace attile::kernels::inline ATTILE_BUILD::avx512 {
#include ATTILE_KERNEL_SOURCE
}
ATTILE_TARGET_END
#endif

#undef ATTILE_KERNEL_SOURCE
