#include "attile/io/system_file.hpp"

#include <sys/stat.h>

#include "io/folder.hpp"
#include "io/full_disk.hpp"

namespace attile::test {
namespace {

class SystemFile : public InFolder {
 protected:
  void replace(const std::string& name, const std::string& bytes) const {
    detail::AtomicFile file("test", path(name));
    file.write(bytes);
    file.commit();
  }
};

TEST_F(SystemFile, TheOldFileStaysUntilTheCommit) {
  put("a", "old");
  {
    detail::AtomicFile abandoned("test", path("a"));
    abandoned.write(std::string(100'000, 'x'));
    EXPECT_EQ(contents("a"), "old");
    replace("b", "another writer at the same time");
  }
  EXPECT_EQ(contents("a"), "old");
  EXPECT_EQ(listing(), (std::set<std::string>{"a", "b"}));
}

TEST_F(SystemFile, AFailedWriteLeavesNothingBehind) {
  put("a", "old");
  for (const std::size_t size : {200U, 100'000U}) {  // found when flushing, and when writing
    EXPECT_TRUE(fails_with("cannot write it", [&] {
      const FullDisk full(100);
      replace("a", std::string(size, 'x'));
    }));
  }
  EXPECT_EQ(contents("a"), "old");
  EXPECT_EQ(listing(), std::set<std::string>{"a"});
}

TEST_F(SystemFile, ReplacingKeepsLinksPermissionsAndOpenMappings) {
  namespace fs = std::filesystem;
  fs::permissions(put("a", "old"), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("a", path("link"));
  const detail::FileBytes mapped = detail::map_file("test", path("link"));
  replace("link", "new");
  EXPECT_EQ(contents("a"), "new");
  EXPECT_EQ(fs::status(path("a")).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(mapped.bytes, "old");
}

TEST_F(SystemFile, RefusesWhatIsNoRegularFile) {
  ASSERT_EQ(::mkfifo(path("pipe").c_str(), 0600), 0);
  for (const char* name : {"pipe", "."}) {
    EXPECT_TRUE(fails_with("not a regular file", [&] { detail::map_file("test", path(name)); }));
    EXPECT_TRUE(fails_with("not a regular file", [&] { replace(name, "new"); }));
  }
  EXPECT_TRUE(fails_with("cannot open it: No such file", [&] { detail::map_file("test", path("missing")); }));
  EXPECT_TRUE(fails_with("cannot create it: No such file", [&] { replace("missing/a", "new"); }));
}

}  // namespace
}  // namespace attile::test
