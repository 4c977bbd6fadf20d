#include "attile/io/npy.hpp"

#include <numeric>

#include "io/folder.hpp"
#include "support/compare.hpp"

namespace attile::test {
namespace {

std::string npy_header(const std::string& type, const std::string& shape, const std::string& fortran = "False") {
  return "{'descr': '" + type + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
}

class Npy : public InFolder {
 protected:
  StoredArray open(const std::string& type, const std::string& shape, const std::string& data) const {
    return open_npy(put("a.npy", npy_bytes(npy_header(type, shape), data)));
  }
  const Tensor<float, 2> six{{2, 3}, {1, 2, 3, 4, 5, -6}};
  const std::string six_floats = bytes_of<float>({1, 2, 3, 4, 5, -6});
};

TEST_F(Npy, EveryTypeByteOrderAxisOrderAndVersionLoadsTheSameNumbers) {
  const std::vector<std::pair<std::string, std::string>> types{
      {"f2", bytes_of<f16>({f16(1), f16(2), f16(3), f16(4), f16(5), f16(-6)})},
      {"f4", six_floats},
      {"f8", bytes_of<double>({1, 2, 3, 4, 5, -6})},
      {"i1", bytes_of<std::int8_t>({1, 2, 3, 4, 5, -6})},
      {"i2", bytes_of<std::int16_t>({1, 2, 3, 4, 5, -6})},
      {"i4", bytes_of<std::int32_t>({1, 2, 3, 4, 5, -6})},
      {"i8", bytes_of<std::int64_t>({1, 2, 3, 4, 5, -6})}};
  for (const auto& [type, row_major] : types) {
    for (int variant = 0; variant < 12; ++variant) {
      const bool big = variant % 2 == 1;
      const bool fortran = variant / 2 % 2 == 1;
      const std::size_t width = row_major.size() / 6;
      std::string data;
      for (std::size_t i = 0; i < 6; ++i) {
        const std::string element = row_major.substr((fortran ? i % 2 * 3 + i / 2 : i) * width, width);
        data += big ? std::string(element.rbegin(), element.rend()) : element;
      }
      const std::string header = npy_header((big ? ">" : "<") + type, "(2, 3)", fortran ? "True" : "False");
      const std::string file = put("a.npy", npy_bytes(header, data, static_cast<char>(1 + variant / 4)));
      EXPECT_TRUE(is_close(load_npy<float, 2>(file), six, exact)) << header;
    }
  }
}

TEST_F(Npy, ReadsHeadersThatOtherWritersMake) {
  for (const char* header : {R"({"shape":(2,3),"fortran_order":False,"descr":"<f4"})",
                             "{ 'descr' : '=f4' ,\t'fortran_order' : False , 'shape' : ( 2L , 3L , ) }  \r\n"}) {
    EXPECT_TRUE(is_close(load_npy<float, 2>(put("a.npy", npy_bytes(header, six_floats))), six, exact)) << header;
  }
}

TEST_F(Npy, ReadsScalarsAndEmptyArrays) {
  EXPECT_EQ((open("<f8", "()", bytes_of<double>({2.5})).load<float, 0>()()), 2.5F);
  EXPECT_EQ((open("<f4", "(1000000000000, 0)", "").load<float, 2>().shape()), (Shape<2>{1'000'000'000'000, 0}));
}

TEST_F(Npy, WritesWhatNumPyWrites) {
  save_npy(path("a.npy"), six);
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }";
  header.resize(117, ' ');
  EXPECT_EQ(contents("a.npy"), npy_bytes(header + '\n', six_floats));

  save_npy(path("a.npy"), Tensor<bool, 1>({2}, {true, false}));
  EXPECT_THAT(contents("a.npy"), testing::HasSubstr("{'descr': '|b1', 'fortran_order': False, 'shape': (2,), }"));
}

TEST_F(Npy, SavesAnyLayout) {
  Tensor<float, 3> cube({2, 3, 4});
  std::iota(cube.begin(), cube.end(), 0.0F);
  for (const View<const float, 3>& view : std::initializer_list<View<const float, 3>>{
           cube.permute({2, 0, 1}), cube.reverse(1), cube.slice(2, 1, 4, 2), cube.slice(1, 1, 3), cube.slice(1, 0, 0),
           six.broadcast({5, 2, 3})}) {
    save_npy(path("a.npy"), view);
    EXPECT_TRUE(is_close(load_npy<float, 3>(path("a.npy")), view, exact));
  }
  const Eigen::MatrixXf column_major = six.matrix();
  save_npy(path("a.npy"), column_major);
  EXPECT_TRUE(is_close(load_npy<float, 2>(path("a.npy")), six, exact));
}

TEST_F(Npy, SavesBf16AsFloat) {
  save_npy(path("a.npy"), six.cast<bf16>());
  EXPECT_EQ(open_npy(path("a.npy")).type(), StoredType::float32);
  EXPECT_TRUE(is_close(load_npy<float, 2>(path("a.npy")), six, exact));
}

TEST_F(Npy, ViewsFortranOrderInPlace) {
  std::string header = npy_header("<f4", "(3, 2)", "True");
  header.resize(118, ' ');
  const StoredArray array = open_npy(put("a.npy", npy_bytes(header, six_floats)));
  EXPECT_TRUE(is_close(array.view<float, 2>(), six.transpose(), exact));

  header.replace(header.find('<'), 1, ">");
  const StoredArray big = open_npy(put("b.npy", npy_bytes(header, six_floats)));
  EXPECT_TRUE(fails_with("big-endian", [&] { big.view<float, 2>(); }));
}

TEST_F(Npy, IntegersLoadExactlyOrNotAtAll) {
  const auto as_int8 = [&](const char* type, const std::string& data) {
    return open(type, "()", data).load<std::int8_t, 0>()();
  };
  EXPECT_EQ(as_int8("<f8", bytes_of<double>({-128})), -128);
  EXPECT_EQ(as_int8("<u8", bytes_of<std::uint64_t>({127})), 127);
  for (const double value : {128.0, -129.0, 0.5, 1e300, std::nan("")}) {
    EXPECT_TRUE(fails_with("which int8 cannot", [&] { as_int8("<f8", bytes_of<double>({value})); })) << value;
  }
  EXPECT_TRUE(fails_with("which int8 cannot", [&] { as_int8("<u8", std::string(8, '\xFF')); }));
}

TEST_F(Npy, RefusesBadFilesAndSaysWhy) {
  const auto with = [&](const char* type, const std::string& shape) {
    return npy_bytes(npy_header(type, shape), six_floats);
  };
  std::string ones;
  for (int axis = 0; axis < 64; ++axis) ones += "1,";
  const std::vector<std::pair<std::string, const char*>> cases{
      {"", "empty"},
      {"1.0,2.0,3.0\n", "not an npy file"},
      {"PK\3\4 and so on", ".npz"},
      {npy_bytes(npy_header("<f4", "(6,)"), six_floats, 4), "version 4.0"},
      {npy_bytes(std::string(65'536, ' '), "", 2), "the limit is 65535"},
      {with("<f4", "(7,)"), "cut short: shape [7] of float32 needs 28 bytes of data, and it has 24"},
      {with("<f4", "(5,)"), "too long"},
      {with("<f4", "(4294967296, 4294967296, 6)"), "too many elements"},
      {with("<f4", "(99999999999999999999,)"), "expected a size"},
      {with("<f4", "(-2, -3)"), "expected a size"},
      {with("<f4", "((6,),)"), "expected a size"},
      {with("<f4", "(" + ones + "6)"), "65 axes"},
      {with("<c8", "(3,)"), "type '<c8'"},
      {with("|O", "(3,)"), "type '|O'"},
      {with("<", "(12,)"), "type '<'"},
      {npy_bytes("{'descr': [('x', '<f4')]}", ""), "records"},
      {npy_bytes("{'descr': '<f4', 'shape': (6,)}", six_floats), "needs 'descr', 'fortran_order' and 'shape'"},
      {npy_bytes("{'shape': (6,), 'shape': (6,)}", six_floats), "repeated key, 'shape'"},
      {npy_bytes(npy_header("<f4", "(6,)", "1"), six_floats), "expected False"},
      {npy_bytes(npy_header("<f4", "(6,)") + "x", six_floats), "expected its end"}};
  for (const auto& bad : cases) EXPECT_TRUE(fails_with(bad.second, [&] { open_npy(put("a.npy", bad.first)); }));
  EXPECT_TRUE(fails_with("[6] has rank 1, not 2", [&] { load_npy<float, 2>(put("a.npy", with("<f4", "(6,)"))); }));
}

TEST_F(Npy, RefusesAFileCutAnywhere) {
  const std::string whole = npy_bytes(npy_header("<f4", "(2, 3)"), six_floats);
  for (std::size_t size = 1; size < whole.size(); ++size) {
    EXPECT_TRUE(fails_with("cut short", [&] { open_npy(put("a.npy", whole.substr(0, size))); })) << size;
  }
}

}  // namespace
}  // namespace attile::test
