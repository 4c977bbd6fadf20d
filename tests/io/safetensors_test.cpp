#include "attile/io/safetensors.hpp"

#include "io/folder.hpp"
#include "io/full_disk.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {
namespace {

std::string entry(const std::string& name, const char* type, const char* shape, const char* offsets) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + '}';
}

template <class X>
concept ViewsATemporary = requires(X&& file) {
  std::forward<X>(file)["a"].template view<float, 1>();
};
static_assert(ViewsATemporary<const Safetensors&> && !ViewsATemporary<Safetensors>);

class SafetensorsFiles : public InFolder {
 protected:
  Safetensors open(const std::string& entries, const std::string& data) const {
    return Safetensors(put("a.safetensors", safetensors_bytes('{' + entries + '}', data)));
  }

  /// Tensors a, b and c of 400, 400 and 4,000 bytes, all filled with one value.
  void save_shards(float value) const {
    const auto small = full<float>({100}, value);
    const auto large = full<float>({1000}, value);
    SafetensorsWriter writer;
    writer.add("a", small);
    writer.add("b", small);
    writer.add("c", large);
    writer.set_metadata("format", "pt");
    writer.save_sharded(path("model.safetensors.index.json"), 800);
  }
  void expect_shards_hold(float value) const {
    const Safetensors file(path(""));
    EXPECT_EQ(file.arrays().size(), 3U);
    EXPECT_EQ(file.metadata().at("format"), "pt");
    for (const auto& [name, array] : file.arrays()) {
      EXPECT_TRUE(is_close(array.view<float, 1>(), full<float>({name == "c" ? 1000 : 100}, value), exact)) << name;
    }
  }
};

TEST_F(SafetensorsFiles, LoadsUnalignedEmptyAndScalarTensorsAndMetadata) {
  const std::string entries = entry("odd", "F32", "[2]", "[1,9]") + ',' + entry("flag", "BOOL", "[]", "[0,1]") + ',' +
                              entry("none", "F64", "[3,0]", "[1,1]") + R"(,"__metadata__":{"note":"\u4e2d"})";
  for (std::size_t padding = 0; padding < 4; ++padding) {
    const Safetensors file = open(entries + std::string(padding, ' '), '\2' + bytes_of<float>({1.5F, -2}));
    EXPECT_EQ(values_of(file["odd"].load<float, 1>()), (std::vector<float>{1.5F, -2}));
    EXPECT_TRUE((file["flag"].load<bool, 0>()()));
    EXPECT_FALSE(file["flag"].is_viewable_as<bool>());
    EXPECT_EQ((file["none"].view<double, 2>().shape()), (Shape<2>{3, 0}));
    EXPECT_EQ(file.metadata().at("note"), "中");

    const bool aligned = (8 + entries.size() + 2 + padding + 1) % 4 == 0;
    EXPECT_EQ(file["odd"].is_viewable_as<float>(), aligned);
    EXPECT_EQ(bool(fails_with("not aligned", [&] { file["odd"].view<float, 1>(); })), !aligned);
  }
}

TEST_F(SafetensorsFiles, EveryTypeComesBackAlignedAndExact) {
  const Tensor<bool, 1> flags({3}, {true, false, true});
  const Tensor<std::int8_t, 1> i8({1}, {-128});
  const Tensor<std::uint8_t, 1> u8({1}, {255});
  const Tensor<std::int32_t, 1> i32({1}, {-2'000'000'001});
  const Tensor<std::int64_t, 1> i64({1}, {0x7FFF'FFFF'FFFF'FFFF});
  const Tensor<float, 2> reals({3, 1}, {1.5F, -2, 0.25F});
  const auto brain = reals.cast<bf16>();
  SafetensorsWriter writer;
  writer.add("bool", flags);
  writer.add("int8", i8);
  writer.add("uint8", u8);
  writer.add("int32", i32);
  writer.add("int64", i64);
  writer.add("float32", reals.reverse(0));
  writer.add("bfloat16", brain);
  writer.save(path("model.safetensors"));

  const Safetensors file(path(""));
  ASSERT_EQ(file.arrays().size(), 7U);
  for (const auto& [name, array] : file.arrays()) EXPECT_EQ(name_of(array.type()), name);
  EXPECT_TRUE(is_close(file["bool"].view<bool, 1>(), flags, exact));
  EXPECT_EQ((file["int8"].view<std::int8_t, 1>()(0)), i8(0));
  EXPECT_EQ((file["uint8"].view<std::uint8_t, 1>()(0)), u8(0));
  EXPECT_EQ((file["int32"].view<std::int32_t, 1>()(0)), i32(0));
  EXPECT_EQ((file["int64"].view<std::int64_t, 1>()(0)), i64(0));
  EXPECT_TRUE(is_close(file["float32"].view<float, 2>(), reals.reverse(0), exact));
  EXPECT_TRUE(is_close(file["bfloat16"].view<bf16, 2>(), reals, exact));
  EXPECT_TRUE(is_close(file["bfloat16"].load<float, 2>(), reals, exact));
  EXPECT_TRUE(fails_with("bfloat16 data cannot be viewed as float32", [&] { file["bfloat16"].view<float, 2>(); }));
  EXPECT_TRUE(fails_with("no tensor \"missing\"", [&] { file["missing"]; }));
}

TEST_F(SafetensorsFiles, AnArrayOutlivesItsFileObject) {
  const StoredArray array = open(entry("a", "U8", "[2]", "[0,2]"), "\7\11")["a"];
  EXPECT_EQ(values_of(array.load<float, 1>()), (std::vector<float>{7, 9}));
}

TEST_F(SafetensorsFiles, AFileMayHoldNothing) {
  SafetensorsWriter().save(path("a.safetensors"));
  EXPECT_TRUE(Safetensors(path("a.safetensors")).arrays().empty());
}

TEST_F(SafetensorsFiles, RefusesBadHeadersAndSaysWhy) {
  const std::string first = entry("a", "F32", "[1]", "[0,4]") + ',';
  const std::vector<std::pair<std::string, const char*>> cases{
      {entry("a", "F32", "[3]", "[0,12]"), "tensor \"a\": it ends at byte 12 of 8"},
      {entry("a", "F32", "[2]", "[0,4]"), "needs 8 bytes, but its offsets are [0, 4]"},
      {entry("a", "F32", "[2]", "[8,0]"), "its offsets are [8, 0]"},
      {entry("a", "F32", "[2]", "[8]"), "its offsets are [8]"},
      {first + entry("b", "F32", "[1]", "[3,7]"), "tensor \"b\": its data overlaps"},
      {first + entry("b", "I16", "[1]", "[6,8]"), "byte 4 of its data is in no tensor"},
      {entry("a", "F32", "[1]", "[0,4]"), "byte 4 of its data is in no tensor"},
      {first + entry("a", "F32", "[2]", "[0,8]"), "one name twice"},
      {entry("a", "F32", "[4611686018427387904,4,2]", "[0,8]"), "too many elements"},
      {entry("a", "F32", "[-2]", "[0,8]"), "\"shape\" must hold integers"},
      {entry("a", "F32", "[2.5]", "[0,8]"), "\"shape\" must hold integers"},
      {entry("a", "F32", "[2]", "[18446744073709551615,7]"), "\"data_offsets\" must hold integers"},
      {entry("a", "F32", "2", "[0,8]"), "\"shape\" is missing or is no array"},
      {entry("a", "F8_E4M3", "[8]", "[0,8]"), "type F8_E4M3"},
      {R"("a":1)", "\"dtype\" is missing"},
      {R"("__metadata__":{"step":1})", "object of strings"},
      {R"("a":1e999)", "malformed"},
      {"\"\xFF\":1", "malformed"},
      {R"("a":)" + std::string(100'000, '['), "deeper than the limit of 16"}};
  for (const auto& bad : cases) EXPECT_TRUE(fails_with(bad.second, [&] { open(bad.first, "12345678"); }));
}

TEST_F(SafetensorsFiles, RefusesOtherFilesAndOversizedHeaders) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"<!DOCTYPE html><html></html>", "not a safetensors file"},
      {"version https://example.com/spec/v1\noid sha256:0\n", "Git LFS pointer"},
      {length_bytes(max_json_bytes + 1, 8) + "{}", "the limit is 33554432"}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with(bad.second, [&] { const Safetensors file(put("a.safetensors", bad.first)); }));
  }
}

TEST_F(SafetensorsFiles, RefusesAFileCutAnywhere) {
  const std::string whole = safetensors_bytes('{' + entry("a", "F32", "[2]", "[0,8]") + '}', "12345678");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    EXPECT_TRUE(fails_with("cut short", [&] { const Safetensors file(put("a", whole.substr(0, size))); })) << size;
  }
}

TEST_F(SafetensorsFiles, ShardsAreReplacedAllOrNothing) {
  save_shards(1);
  const std::set<std::string> first{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                                    "model.safetensors.index.json"};
  EXPECT_EQ(listing(), first);
  expect_shards_hold(1);

  EXPECT_TRUE(fails_with("cannot write it", [&] {
    const FullDisk full(2000);  // the first shard fits, and the second does not
    save_shards(2);
  }));
  EXPECT_EQ(listing(), first);
  expect_shards_hold(1);

  save_shards(3);
  EXPECT_EQ(listing().size(), 3U);
  expect_shards_hold(3);
}

TEST_F(SafetensorsFiles, ASaveRestoresAMissingShard) {
  save_shards(1);
  std::filesystem::remove(path("model-00001-of-00002.safetensors"));
  save_shards(2);
  expect_shards_hold(2);
}

TEST_F(SafetensorsFiles, RefusesBadIndexes) {
  open(entry("a", "U8", "[1]", "[0,1]"), "x");
  const std::vector<std::pair<std::string, const char*>> cases{
      {R"({"weight_map":{"b":"a.safetensors"}})", "tensor \"b\": it is not in its shard, a.safetensors"},
      {R"({"weight_map":{"a":"gone.safetensors"}})", "gone.safetensors: cannot open it"},
      {R"({"weight_map":{"a":"../a.safetensors"}})", "a file beside the index"},
      {R"({"weight_map":{"a":1}})", "a file beside the index"},
      {R"({"model_type":"bert"})", "\"weight_map\" is missing"},
      {"[]", "not an object"}};
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with(bad.second, [&] { const Safetensors file(put("index.json", bad.first)); }));
  }
}

TEST_F(SafetensorsFiles, TheWriterRefusesBadArguments) {
  const Tensor<float, 1> tensor({1});
  SafetensorsWriter writer;
  writer.add("a", tensor);
  EXPECT_TRUE(is_refused([&] { writer.add("a", tensor); }, {"\"a\" was added before"}));
  EXPECT_TRUE(is_refused([&] { writer.add("__metadata__", tensor); }, {"reserved"}));
  EXPECT_TRUE(is_refused([&] { writer.add("\xFF", tensor); }, {"UTF-8"}));
  EXPECT_TRUE(is_refused([&] { writer.set_metadata("a", "\xFF"); }, {"UTF-8"}));
  EXPECT_TRUE(is_refused([&] { writer.save_sharded(path("index.json"), 0); }, {"shard_bytes is 0"}));
  EXPECT_TRUE(is_refused([&] { writer.save_sharded(path("model.safetensors"), 1); }, {".json"}));
  EXPECT_TRUE(listing().empty());
}

}  // namespace
}  // namespace attile::test
