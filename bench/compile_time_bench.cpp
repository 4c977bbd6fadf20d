// `ratio` is the time to compile one float attention call from the headers, over that to compile Eigen/Core alone.
#include <cstdlib>
#include <stdexcept>

#include "support/timing.hpp"

namespace bench {
namespace {

void compile(const std::string& flags, const std::string& file) {
  const std::string command = "'" ATTILE_COMPILER "' -std=c++20 " + flags +
                              " -I'" ATTILE_EIGEN_FOLDER "' -I'" ATTILE_SOURCE_FOLDER
                              "/include' -c -o '" ATTILE_BUILD_FOLDER "/compile_time.o' '" ATTILE_SOURCE_FOLDER
                              "/bench/compile_time/" +
                              file + "'";
  // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor): one at a time, of our own making
  if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
}

const Registration compile_time_benchmarks([] {
  for (const std::string flags : {"-O2", "-O0", "-O2 -DATTILE_COMPILED"}) {
    add("compile_time/" + flags, [flags](benchmark::State& state) {
      compare(
          state, [&] { compile(flags, "eigen_alone.cpp"); }, [&] { compile(flags, "one_call.cpp"); }, 3);
    });
  }
});

}  // namespace
}  // namespace bench
