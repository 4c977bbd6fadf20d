#include <benchmark/benchmark.h>

#include <attile/attile.hpp>
#include <string>

#include "support/machine.hpp"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::AddCustomContext("cpu", bench::cpu_name());
  benchmark::AddCustomContext("instruction_set", attile::name_of(attile::active_isa()));
  benchmark::AddCustomContext("threads", std::to_string(bench::threads()));
  const bool any_ran = benchmark::RunSpecifiedBenchmarks() > 0;
  benchmark::Shutdown();
  return any_ran ? 0 : 1;
}
