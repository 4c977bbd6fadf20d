// Which instruction set the kernels use.
#pragma once

#include <algorithm>
#include <atomic>

#include "attile/runtime/compiler.hpp"
#include "attile/runtime/system.hpp"
#include "attile/tensor/error.hpp"

namespace attile {

enum class Isa : std::uint8_t { portable, avx2, avx512 };

constexpr const char* name_of(Isa isa) {
  if (isa == Isa::avx512) return "avx512";
  return isa == Isa::avx2 ? "avx2" : "portable";
}

namespace detail {

struct CpuFeatures {
  Isa widest = Isa::portable;
  bool bf16_dot = false, int16_dot = false;  // in AVX-512
};

#if ATTILE_X86
// By instruction, because __builtin_cpu_supports needs a library that clang-cl does not link.
struct CpuidLeaf {
  unsigned a, b, c, d;
};
inline CpuidLeaf cpuid(unsigned leaf, unsigned part = 0) {
  CpuidLeaf words{};
  asm volatile("cpuid" : "=a"(words.a), "=b"(words.b), "=c"(words.c), "=d"(words.d) : "a"(leaf), "c"(part));
  return words;
}

ATTILE_COLD inline CpuFeatures read_cpu_features() {
  constexpr unsigned fma_osxsave_avx_f16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
  constexpr unsigned bmi_avx2_bmi2 = 1U << 3 | 1U << 5 | 1U << 8;
  constexpr unsigned avx512_f_dq_bw_vl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
  constexpr unsigned avx512_bf16 = 1U << 5, avx512_vnni = 1U << 11;
  constexpr unsigned ymm_registers = 0x06, zmm_registers = 0xE6;
  const auto has = [](unsigned word, unsigned bits) { return (word & bits) == bits; };

  if (cpuid(0).a < 7 || !has(cpuid(1).c, fma_osxsave_avx_f16c)) return {};
  unsigned saved_by_the_system = 0;
  asm volatile("xgetbv" : "=a"(saved_by_the_system) : "c"(0) : "edx");
  const CpuidLeaf extended = cpuid(7);
  if (!has(saved_by_the_system, ymm_registers) || !has(extended.b, bmi_avx2_bmi2)) return {};
#if defined(ATTILE_EMULATE_AVX512)
  return {Isa::avx512, true, true};
#endif
  if (!has(saved_by_the_system, zmm_registers) || !has(extended.b, avx512_f_dq_bw_vl)) return {Isa::avx2};
  return {Isa::avx512, extended.a >= 1 && has(cpuid(7, 1).a, avx512_bf16), has(extended.c, avx512_vnni)};
}

inline CpuFeatures cpu_features() {
  static const CpuFeatures features = read_cpu_features();
  return features;
}
#else
constexpr CpuFeatures cpu_features() { return {}; }
#endif

}  // namespace detail

/// The widest instruction set that this CPU and its operating system can run.
inline Isa supported_isa() { return detail::cpu_features().widest; }

namespace detail {

inline Isa isa_from_environment() {
  const char* text = environment_variable("ATTILE_ISA");
  if (!text || !*text) return supported_isa();
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (std::string_view(text) == name_of(isa)) return std::min(isa, supported_isa());
  }
  fail("active_isa", {"ATTILE_ISA is \"", text, "\", but must be portable, avx2 or avx512"});
}

inline std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa{isa_from_environment()};
  return isa;
}

}  // namespace detail

/// The instruction set in use: the supported one, capped by ATTILE_ISA or by limit_isa.
inline Isa active_isa() { return detail::chosen_isa().load(std::memory_order_relaxed); }

/// Caps the instruction set of later calls, in place of ATTILE_ISA, and returns the one now in use.
inline Isa limit_isa(Isa limit) { return detail::chosen_isa() = std::min(limit, supported_isa()); }

/// Whether bf16 products can use the CPU's bf16 dot-product instruction under this instruction set.
inline bool has_bf16_dot(Isa isa = active_isa()) { return isa == Isa::avx512 && detail::cpu_features().bf16_dot; }

}  // namespace attile
