#include "attile/inspect/heat_map.hpp"

#include <gmock/gmock.h>

#include "support/errors.hpp"

namespace attile::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Printable, KeepsTextAndSpellsOutTheRest) {
  for (const char* text : {"", "a<b", "</script>", "猫", "🐈‍⬛", "é", "a\\n", "%s {0} $&"})
    EXPECT_EQ(printable(text), text);
  EXPECT_EQ(printable("a\n\t\rb"), R"(a\n\t\rb)");
  EXPECT_EQ(printable(std::string_view("\0\x1B[2J\x7F", 6)), R"(\x00\x1B[2J\x7F)");
  EXPECT_EQ(printable("\xC2\x9B\xE2\x80\xA8\xEF\xBF\xBF"), R"(\u009B\u2028\uFFFF)");
  EXPECT_EQ(printable(std::string{'\xE2', '\x80', '\xAE'}), R"(\u202E)");
  EXPECT_EQ(printable("\xE7\x8C"), R"(\xE7\x8C)") << "cut short";
  EXPECT_EQ(printable("\xE7<b"), R"(\xE7<b)");
  EXPECT_EQ(printable("\xC0\xBC"), R"(\xC0\xBC)") << "an overlong <";
  EXPECT_EQ(printable("\xED\xA0\x80"), R"(\xED\xA0\x80)") << "a surrogate";
  EXPECT_EQ(printable("\xF4\x90\x80\x80\xFF"), R"(\xF4\x90\x80\x80\xFF)") << "past the last code";
}

TEST(HeatMap, DrawsInTheTerminal) {
  const float hidden = -std::numeric_limits<float>::infinity(), nan = std::numeric_limits<float>::quiet_NaN();
  const Tensor<float, 2> values({2, 3}, {1, 0, hidden, 0.5F, 0.25F, nan});
  EXPECT_EQ(terminal_heat_map(values, {.title = "t\n", .rows = {"猫", "\x1B[0m"}, .columns = {"a", "b", "c"}}),
            "t\\n\n"
            "  ██·     猫\n"
            "  ▒▒░░!!  \\x1B[0m\n"
            "  │ │ └ c\n"
            "  │ └ b\n"
            "  └ a\n"
            "  0 · ░ ░░▒░▒▒▓▒▓▓█▓██ 1\n");
  EXPECT_THAT(terminal_heat_map(values, {.color = true}), testing::StartsWith("  \x1B[48;2;25;40;130m  \x1B[0m"));
}

TEST(HeatMap, ALargeMatrixKeepsItsPeaks) {
  Tensor<float, 2> values({1000, 1000});
  values(499, 999) = 3;
  EXPECT_THAT(terminal_heat_map(values, {.max_rows = 2, .max_columns = 3}),
              testing::StartsWith("  · · ██\n  · · · \n"));
}

TEST(HeatMap, TakesAnyScale) {
  EXPECT_THAT(terminal_heat_map(Tensor<float, 2>({1, 2})), testing::StartsWith("  · · \n"));
  EXPECT_THAT(terminal_heat_map(Tensor<float, 2>({1, 3}, {-9, 2, 9}), {.lowest = 1, .highest = 3}),
              testing::StartsWith("  · ▒▒██\n"));
  EXPECT_THAT(terminal_heat_map(Tensor<double, 2>({1, 2}, {-1.7e308, 1.7e308})), testing::StartsWith("  · ██\n"));
  EXPECT_THAT(svg_heat_map(Tensor<float, 2>({0, 0})), testing::EndsWith("</svg>\n"));
}

TEST(HeatMap, SvgHasEachCellAndLabel) {
  const std::string svg = svg_heat_map(Tensor<float, 2>({1, 2}, {-2, 2}),
                                       {.title = "<!--", .rows = {"</text>&"}, .columns = {"]]>", "\xFF\x01"}});
  EXPECT_THAT(svg, HasSubstr(R"(fill="#962D0A"><title>-2</title>)"));
  EXPECT_THAT(svg, HasSubstr(R"(fill="#192882"><title>2</title>)"));
  for (const char* label : {">&lt;!--<", ">&lt;/text&gt;&amp;<", ">]]&gt;<", R"(>\xFF\x01<)"})
    EXPECT_THAT(svg, HasSubstr(label));
  EXPECT_THAT(svg, Not(HasSubstr("<!--")));
}

TEST(HeatMap, RefusesBadOptions) {
  const Tensor<float, 2> values({2, 3});
  EXPECT_TRUE(is_refused([&] { svg_heat_map(values, {.columns = {"a"}}); }, {"svg_heat_map", "1 labels", "3 columns"}));
  EXPECT_TRUE(is_refused([&] { terminal_heat_map(values, {.lowest = 2, .highest = 1}); }, {"lowest is 2"}));
  EXPECT_TRUE(is_refused([&] { terminal_heat_map(values, {.max_rows = -1}); }, {"max_rows is -1"}));
}

}  // namespace
}  // namespace attile::test
