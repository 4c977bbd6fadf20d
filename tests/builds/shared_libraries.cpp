// Two shared libraries that each hold attile, in one process: used at once, and unloaded while their workers live.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <future>

namespace {

class Plugin {
 public:
  Plugin(const std::string& name, int scope) : handle_(dlopen(path_of(name).c_str(), RTLD_NOW | scope)) {}
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() {
    if (handle_) dlclose(handle_);
  }

  static bool is_loaded(const std::string& name) { return Plugin(name, RTLD_NOLOAD).handle_ != nullptr; }

  /// On a thread of its own, since a library stays loaded while a thread that holds its scratch memory lives.
  std::future<bool> works() const {
    return std::async(std::launch::async,
                      [this] { return handle_ && reinterpret_cast<bool (*)()>(dlsym(handle_, "plugin_works"))(); });
  }

 private:
  static std::string path_of(const std::string& name) { return ATTILE_PLUGIN_FOLDER "/libplugin_" + name + ".so"; }

  void* handle_;
};

/// The library that is used first, and so starts the first workers, is also the first to go.
void use_two(const std::string& stays, const std::string& goes, int scope) {
  const Plugin first(stays, scope);
  for (int turn = 0; turn < 3; ++turn) {
    {
      const Plugin second(goes, scope);
      EXPECT_TRUE(second.works().get());
      std::array at_once{first.works(), second.works()};
      EXPECT_TRUE(at_once[0].get());
      EXPECT_TRUE(at_once[1].get());
    }
    EXPECT_TRUE(first.works().get()) << "after " << goes << " was closed";
  }
}

std::ptrdiff_t count_threads() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST(SharedLibraries, Visible) { use_two("visible_1", "visible_2", RTLD_LOCAL); }
TEST(SharedLibraries, VisibleAndGlobal) { use_two("visible_1", "visible_2", RTLD_GLOBAL); }
TEST(SharedLibraries, OneOfEach) { use_two("visible_1", "hidden_1", RTLD_GLOBAL); }

TEST(SharedLibraries, HiddenOnesUnloadAndTakeTheirWorkersAlong) {
  const std::ptrdiff_t before = count_threads();
  use_two("hidden_1", "hidden_2", RTLD_LOCAL);
  EXPECT_FALSE(Plugin::is_loaded("hidden_1"));
  EXPECT_FALSE(Plugin::is_loaded("hidden_2"));
  // A joined thread may be listed for a moment longer.
  for (int turn = 0; turn < 1000 && count_threads() > before; ++turn) usleep(10'000);
  EXPECT_LE(count_threads(), before);
}

}  // namespace
