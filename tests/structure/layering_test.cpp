// Holds the folders of include/attile/ to their order.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>

namespace {

/// A folder may include itself and the folders of lower rows.
const std::map<std::string, int> rows{
    {"tensor", 0},    {"runtime", 1},   {"io", 2},       {"pattern", 3},      {"kernels", 4},  {"ops", 5},
    {"positions", 5}, {"attention", 6}, {"cache", 7},    {"layers", 8},       {"variants", 9}, {"reference", 10},
    {"models", 11},   {"training", 11}, {"inspect", 11}, {"distributed", 11}, {"attile", 12}};

/// A header that gathers a folder, such as layers.hpp, counts as part of it.
std::string folder_of(const std::string& header) { return header.substr(0, header.find_first_of("/.")); }

/// The attile header that a line includes, or names in a macro for later inclusion; otherwise empty.
std::string included_by(const std::string& line) {
  const std::size_t start = line.find("attile/");
  if (!line.starts_with('#') || start == std::string::npos) return "";
  const std::string rest = line.substr(start + std::string_view("attile/").size());
  return rest.substr(0, rest.find_first_of("\">"));
}

/// The rule that a line of this header breaks; otherwise empty.
std::string broken_rule(const std::string& header, const std::string& line) {
  const std::string code = line.substr(0, line.find("//"));
  const std::string from = folder_of(header);
  if (!rows.contains(from)) return "its folder has no row";
  for (const char* intrinsic : {"intrin.h", "arm_neon.h", "_mm_", "_mm256_", "_mm512_", "__m128", "__m256", "__m512"}) {
    if (code.find(intrinsic) != std::string::npos && !header.starts_with("kernels/simd/")) {
      return "intrinsics belong in kernels/simd/";
    }
  }
  if (code.starts_with("#include") && code.find("../") != std::string::npos) return "includes start with attile/";

  const std::string to = folder_of(included_by(code));
  if (to.empty() || to == from) return "";
  if (!rows.contains(to) || rows.at(to) >= rows.at(from)) return "a folder includes only lower rows";
  if (from == "reference" && (to == "kernels" || to == "ops" || to == "attention")) {
    return "reference/ shares no arithmetic with the fast path";
  }
  return "";
}

std::vector<std::string> lines_of(const std::string& header) {
  std::ifstream file(ATTILE_HEADER_FOLDER "/" + header);
  EXPECT_TRUE(file.is_open()) << header;
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

TEST(Layering, TheRulesCatchWhatTheyShould) {
  EXPECT_EQ(broken_rule("ops/a.hpp", R"(#include "attile/kernels/b.hpp")"), "");
  EXPECT_EQ(broken_rule("kernels/simd/a.hpp", "#include <immintrin.h>"), "");
  EXPECT_NE(broken_rule("kernels/a.hpp", "#include <attile/ops/b.hpp>"), "");
  EXPECT_NE(broken_rule("kernels/a.hpp", R"(#define SOURCE "attile/ops/b.inl")"), "");
  EXPECT_NE(broken_rule("kernels/a.hpp", R"(#include "../ops/b.hpp")"), "");
  EXPECT_NE(broken_rule("ops/a.hpp", R"(#include "attile/positions/b.hpp")"), "");
  EXPECT_NE(broken_rule("reference/a.hpp", R"(#include "attile/ops/b.hpp")"), "");
  EXPECT_NE(broken_rule("kernels/a.inl", "  x = _mm256_add_ps(x, y);"), "");
  EXPECT_NE(broken_rule("misc/a.hpp", ""), "");
}

TEST(Layering, EveryHeaderKeepsTheRules) {
  int checked = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(ATTILE_HEADER_FOLDER)) {
    if (!entry.is_regular_file()) continue;
    const std::string header = entry.path().lexically_relative(ATTILE_HEADER_FOLDER).generic_string();
    for (const std::string& line : lines_of(header)) EXPECT_EQ(broken_rule(header, line), "") << header << ": " << line;
    ++checked;
  }
  EXPECT_GT(checked, 0);
}

TEST(Layering, TheMainHeaderNeedsEigenAlone) {
  std::set<std::string> seen{""};
  std::vector<std::string> waiting{"attile.hpp"};
  while (!waiting.empty()) {
    const std::string header = waiting.back();
    waiting.pop_back();
    for (const std::string& line : lines_of(header)) {
      EXPECT_FALSE(line.starts_with("#include <nlohmann") || line.starts_with("#include <mpi")) << header;
      if (seen.insert(included_by(line)).second) waiting.push_back(included_by(line));
    }
  }
  EXPECT_TRUE(seen.contains("tensor/view.hpp"));
}

}  // namespace
