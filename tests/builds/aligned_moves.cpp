// What g++ for Windows may emit for a stack that it has not aligned. Each must be assembled as an unaligned move.
#include "attile/runtime/compiler.hpp"

asm(R"(
vmovaps %ymm0, 32(%rsp)
vmovapd -64(%rbp,%rax,8), %zmm1{%k1}{z}
vmovdqa %ymm2, (%rsp)
vmovdqa32 %zmm3, (%rsp){%k2}
vmovdqa64 (%rsp), %zmm4
)");
