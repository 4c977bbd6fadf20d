// A fixture with a folder of its own.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <set>

#include "attile/io/file_error.hpp"
#include "attile/tensor/tensor.hpp"
#include "io/framing.hpp"

namespace attile::test {

class InFolder : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + '/' + name; }

  std::string put(const std::string& name, const std::string& bytes) const {
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }
  std::string contents(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(path(name), std::ios::binary).rdbuf()).str();
  }
  std::set<std::string> listing() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) names.insert(entry.path().filename());
    return names;
  }

  /// Succeeds if call() throws a FileError that names a file of this folder, and the cause.
  testing::AssertionResult fails_with(std::string_view cause, const std::function<void()>& call) const {
    try {
      call();
    } catch (const FileError& error) {
      const std::string message = error.what();
      const auto has = [&](std::string_view part) { return message.find(part) != std::string::npos; };
      return testing::AssertionResult(has(folder_) && has(cause)) << "wanted \"" << cause << "\" in: " << message;
    }
    return testing::AssertionFailure() << "nothing was thrown; wanted \"" << cause << '"';
  }

 private:
  std::string folder_ = testing::TempDir() + "attile-XXXXXX";
};

template <class T>
std::string bytes_of(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

template <class T, std::size_t Rank>
std::vector<T> values_of(const Tensor<T, Rank>& tensor) {
  return {tensor.begin(), tensor.end()};
}

}  // namespace attile::test
