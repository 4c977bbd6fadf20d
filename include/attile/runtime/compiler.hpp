// Everything that is particular to a compiler.
#pragma once

#include <cfenv>
#include <cfloat>
#include <cstdint>

// g++ and every clang, clang-cl included, have GNU's vector types, attributes and assembly. Any other compiler, such as
// MSVC's cl, gets the portable back end in standard C++. Defining ATTILE_STANDARD_CXX gives that to all.
#if (defined(__GNUC__) || defined(__clang__)) && !defined(ATTILE_STANDARD_CXX)
#define ATTILE_GNU 1
#else
#define ATTILE_GNU 0
#endif

#if ATTILE_GNU
#define ATTILE_PRAGMA(text) _Pragma(#text)
#define ATTILE_INLINE [[gnu::always_inline]] inline
#define ATTILE_NOINLINE [[gnu::noinline]]
#define ATTILE_COLD [[gnu::cold]]
#define ATTILE_FLATTEN [[gnu::flatten]]
#else
#define ATTILE_PRAGMA(text)
#define ATTILE_INLINE inline
#define ATTILE_NOINLINE
#define ATTILE_COLD
#define ATTILE_FLATTEN
#endif

// Gives each shared library its own copy of a class's code and statics, as every Windows DLL has anyway.
#if ATTILE_GNU && !defined(_WIN32)
#define ATTILE_HIDDEN [[gnu::visibility("hidden")]]
#else
#define ATTILE_HIDDEN
#endif

#if defined(__GNUC__) || defined(__clang__)
#define ATTILE_ALLOW_NARROWING_BEGIN                                                \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wconversion\"") \
      _Pragma("GCC diagnostic ignored \"-Wfloat-conversion\"")
#define ATTILE_ALLOW_NARROWING_END _Pragma("GCC diagnostic pop")
#else
#define ATTILE_ALLOW_NARROWING_BEGIN
#define ATTILE_ALLOW_NARROWING_END
#endif

// Whether the compiler may assume that no number is NaN or infinite; and whether it may do that or regroup sums.
#if (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#define ATTILE_FINITE_MATH 1
#else
#define ATTILE_FINITE_MATH 0
#endif
#if ATTILE_FINITE_MATH || defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__)
#define ATTILE_FAST_MATH 1
#else
#define ATTILE_FAST_MATH 0
#endif

// ATTILE_TARGET_BEGIN and _END compile the functions between them for an instruction set, whatever the file's flags.
#if defined(__clang__)
#define ATTILE_UNROLL ATTILE_PRAGMA(unroll)
#define ATTILE_TARGET_BEGIN(features) \
  ATTILE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define ATTILE_TARGET_END ATTILE_PRAGMA(clang attribute pop)
#else
#define ATTILE_UNROLL ATTILE_PRAGMA(GCC unroll 32)
#define ATTILE_TARGET_BEGIN(features) ATTILE_PRAGMA(GCC push_options) ATTILE_PRAGMA(GCC target(features))
#define ATTILE_TARGET_END ATTILE_PRAGMA(GCC pop_options)
#endif

// ATTILE_AVX2 and ATTILE_AVX512 do the same for one function.
#if ATTILE_GNU && defined(__x86_64__)
#define ATTILE_X86 1
#define ATTILE_AVX2_FEATURES "avx2,fma,f16c,bmi,bmi2"
#if defined(ATTILE_EMULATE_AVX512)  // the tests define the AVX-512 intrinsics over AVX2
#define ATTILE_AVX512_FEATURES ATTILE_AVX2_FEATURES
#else
// BF16 and VNNI instructions come from intrinsics alone, and those run only where the CPU has them.
#define ATTILE_AVX512_FEATURES "avx2,fma,f16c,bmi,bmi2,avx512f,avx512dq,avx512bw,avx512vl,avx512bf16,avx512vnni"
#endif
#define ATTILE_AVX2 [[gnu::target(ATTILE_AVX2_FEATURES)]]
#define ATTILE_AVX512 [[gnu::target(ATTILE_AVX512_FEATURES)]]
#else
#define ATTILE_X86 0
#define ATTILE_AVX2
#define ATTILE_AVX512
#endif

// g++ for Windows aligns the stack to 16 bytes, yet moves wider vectors to it with instructions that need more. So have
// the assembler use the unaligned forms, which are as fast. Link-time optimisation may join several copies of this.
#if ATTILE_X86 && defined(_WIN32) && !defined(__clang__)
asm(R"(
.ifndef .Lattile_unaligned_moves
.set .Lattile_unaligned_moves, 1
.macro attile_replace aligned, unaligned
.macro \aligned operands:vararg
\unaligned \operands
.endm
.endm
attile_replace vmovaps, vmovups
attile_replace vmovapd, vmovupd
attile_replace vmovdqa, vmovdqu
attile_replace vmovdqa32, vmovdqu32
attile_replace vmovdqa64, vmovdqu64
.endif
)");
#endif

// Target pragmas add to a file's own flags, so two files may compile one kernel differently, and the linker keeps
// either copy. Kernels therefore live in an inline namespace named from the flags that matter.
#if defined(ATTILE_COMPILED)
#define ATTILE_BUILD compiled
#else
#if !ATTILE_GNU
#define ATTILE_BUILD_ISA standard
#elif defined(ATTILE_EMULATE_AVX512)
#define ATTILE_BUILD_ISA emulated
#elif defined(__AVX512F__)
#define ATTILE_BUILD_ISA avx512
#elif defined(__AVX2__)
#define ATTILE_BUILD_ISA avx2
#elif defined(__AVX__)
#define ATTILE_BUILD_ISA avx
#else
#define ATTILE_BUILD_ISA base
#endif
#define ATTILE_JOIN_EXPANDED(a, b) a##b
#define ATTILE_JOIN(a, b) ATTILE_JOIN_EXPANDED(a, b)
#if ATTILE_FAST_MATH
#define ATTILE_BUILD ATTILE_JOIN(fast_math_, ATTILE_BUILD_ISA)
#else
#define ATTILE_BUILD ATTILE_JOIN(exact_math_, ATTILE_BUILD_ISA)
#endif
#endif

// A member function cannot be in another namespace than its class, so it takes the name as a tag. Microsoft's ABI has
// no tags.
#if ATTILE_GNU && !defined(_MSC_VER)
#define ATTILE_QUOTE_EXPANDED(text) #text
#define ATTILE_QUOTE(text) ATTILE_QUOTE_EXPANDED(text)
#define ATTILE_FOR_THIS_BUILD [[gnu::abi_tag(ATTILE_QUOTE(ATTILE_BUILD))]]
#else
#define ATTILE_FOR_THIS_BUILD
#endif

// With attile::compiled, users' files only declare the kernels; that library's own files define ATTILE_COMPILING.
#if !defined(ATTILE_COMPILED) || defined(ATTILE_COMPILING)
#define ATTILE_DEFINE_KERNELS 1
#else
#define ATTILE_DEFINE_KERNELS 0
#endif

namespace attile::detail {

/// One turn of a spin loop.
ATTILE_INLINE void relax_cpu() {
#if ATTILE_X86
  __builtin_ia32_pause();
#elif ATTILE_GNU && defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Keeps a pointer or index that steps through memory in one register. g++ would work out every step's address
/// beforehand.
template <class T>
ATTILE_INLINE T in_register(T position) {
#if ATTILE_GNU
  asm("" : "+r"(position));
#endif
  return position;
}

/// Starts loading a cache line, into the first level of cache or only as far as the second. Any address is safe.
#if ATTILE_GNU
ATTILE_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }
ATTILE_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }
#else
inline void prefetch(const void* /*address*/) {}
inline void prefetch_to_l2(const void* /*address*/) {}
#endif

enum class Subnormals : bool { kept, flushed };

/// While it lives, this thread rounds to nearest and traps nothing, so results don't depend on the thread that ran a
/// task. Tasks also take subnormals as zero, so speed doesn't depend on the values; the code around them keeps
/// subnormals, since a host's pool may start threads there, which would inherit the mode. It restores the caller's
/// modes and flags.
class FloatModeScope {
 public:
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;
#if ATTILE_X86
  explicit FloatModeScope(Subnormals subnormals = Subnormals::flushed) {
    const unsigned ours = subnormals == Subnormals::flushed ? 0x9FC0 : 0x1F80;
    asm volatile("stmxcsr %0\n\tldmxcsr %1" : "+m"(saved_) : "m"(ours) : "memory");
  }
  ~FloatModeScope() { asm volatile("ldmxcsr %0" : : "m"(saved_) : "memory"); }

 private:
  unsigned saved_ = 0;
#elif ATTILE_GNU && defined(__aarch64__)
  explicit FloatModeScope(Subnormals subnormals = Subnormals::flushed) {
    const std::uint64_t ours = subnormals == Subnormals::flushed ? 1U << 24 : 0;
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr\n\tmsr fpcr, %2" : "=&r"(modes_), "=&r"(flags_) : "r"(ours) : "memory");
  }
  ~FloatModeScope() { asm volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(modes_), "r"(flags_) : "memory"); }

 private:
  std::uint64_t modes_ = 0, flags_ = 0;
#elif defined(_WIN32)
  explicit FloatModeScope(Subnormals subnormals = Subnormals::flushed) {
    _controlfp_s(&modes_, 0, 0);
    std::feholdexcept(&saved_);
    set(_MCW_EM | _RC_NEAR | (subnormals == Subnormals::flushed ? _DN_FLUSH : _DN_SAVE));
  }
  ~FloatModeScope() {
    set(modes_);
    std::fesetenv(&saved_);
  }

 private:
  static void set(unsigned modes) { _controlfp_s(&modes, modes, _MCW_EM | _MCW_RC | _MCW_DN); }

  unsigned modes_ = 0;
  std::fenv_t saved_{};
#else  // standard C++ cannot flush subnormals
  explicit FloatModeScope(Subnormals /*subnormals*/ = Subnormals::flushed) {
    std::feholdexcept(&saved_);
    std::fesetround(FE_TONEAREST);
  }
  ~FloatModeScope() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace attile::detail
