// Which instruction set the kernels use.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "attile/runtime/compiler.hpp"
#include "attile/tensor/error.hpp"

namespace attile {

enum class Isa : std::uint8_t { portable, avx2, avx512 };

constexpr const char* name_of(Isa isa) {
  if (isa == Isa::avx512) return "avx512";
  return isa == Isa::avx2 ? "avx2" : "portable";
}

/// The widest instruction set that this CPU and its operating system can run.
inline Isa supported_isa() {
#if ATTILE_X86
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return Isa::portable;
  }
#if !defined(ATTILE_EMULATE_AVX512)
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl")) {
    return Isa::avx2;
  }
#endif
  return Isa::avx512;
#else
  return Isa::portable;
#endif
}

namespace detail {

inline Isa isa_from_environment() {
  const char* text = std::getenv("ATTILE_ISA");  // NOLINT(concurrency-mt-unsafe): read once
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
inline bool has_bf16_dot(Isa isa = active_isa()) {
#if defined(ATTILE_EMULATE_AVX512) || !ATTILE_X86
  return isa == Isa::avx512;
#else
  return isa == Isa::avx512 && __builtin_cpu_supports("avx512bf16");
#endif
}

}  // namespace attile
