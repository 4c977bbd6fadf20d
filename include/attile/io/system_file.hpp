// The operating system's side of files: reading by mapping, and writing all or nothing.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>
#include <utility>

#include "attile/io/file_error.hpp"
#include "attile/io/posix_calls.hpp"
#include "attile/io/windows_calls.hpp"

namespace attile::detail {

/// Messages and indexes hold paths as UTF-8. On Windows, path::string() has only the characters of one code page.
inline std::string to_utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}
inline std::filesystem::path from_utf8(std::string_view text) { return std::u8string(text.begin(), text.end()); }

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) os::close(number_);
  }
  int number() const { return number_; }

 private:
  int number_;
};

/// A whole file's bytes, valid while a copy of `owner` lives.
struct FileBytes {
  FileContext context;
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

inline FileBytes map_file(const char* function, const std::filesystem::path& path) {
  const FileContext context{function, to_utf8(path)};
  const Descriptor file(os::open_to_read(path));
  context.check(file.number() >= 0, "open it");
  const std::int64_t size = os::size_of(file.number());
  if (size < 0) context.fail({"it is not a regular file"});
  if (size == 0) context.fail({"it is empty"});

  const std::shared_ptr<const void> owner = os::map(context, file.number(), static_cast<std::size_t>(size));
  return {context, {static_cast<const char*>(owner.get()), static_cast<std::size_t>(size)}, owner};
}

/// For what map_file() gave, and nothing else. The bytes stay valid: they are read from the file again when touched.
inline void release_pages(const FileBytes& mapped) {
  os::release_pages(const_cast<char*>(mapped.bytes.data()), mapped.bytes.size());
}

/// Writes under a temporary name. Until commit() succeeds, whatever was at the path stays as it was.
class AtomicFile {
 public:
  AtomicFile(const char* function, const std::filesystem::path& path) : context_{function, to_utf8(path)} {
    std::error_code error;
    path_ = std::filesystem::weakly_canonical(path, error);  // writes through a link, as a plain write would
    if (error) context_.fail({"cannot create it: ", error.message()});
    const std::filesystem::file_status old = std::filesystem::status(path_, error);
    if (exists(old) && !is_regular_file(old)) context_.fail({"it exists and is not a regular file"});

    for (int attempt = 0; !stream_; ++attempt) {
      temporary_ =
          path_.parent_path() / (".attile-" + std::to_string(os::process_id()) + "-" + std::to_string(attempt));
      stream_ = os::create(temporary_);
      context_.check(stream_ || errno == EEXIST, "create it");
    }
    if (exists(old)) os::set_permissions(stream_, old.permissions());
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (stream_) std::fclose(stream_);
    std::error_code ignored;
    if (!committed_) std::filesystem::remove(temporary_, ignored);
  }

  void write(std::string_view bytes) {
    context_.check(std::fwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size(), "write it");
  }

  /// The last call on this object.
  void commit() {
    context_.check(std::fflush(stream_) == 0 && os::sync(stream_), "write it");
    context_.check(std::fclose(std::exchange(stream_, nullptr)) == 0, "write it");  // Windows renames no open file
    const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
    std::error_code error;
    std::filesystem::rename(temporary_, path_, error);
    if (error) context_.fail({"cannot put it in place: ", error.message()});
    committed_ = true;
    // Makes the new name durable too. The file is in place by now, so a folder that cannot be synced is no failure.
    os::sync_folder(folder);
  }

 private:
  FileContext context_;
  std::filesystem::path path_, temporary_;
  std::FILE* stream_ = nullptr;
  bool committed_ = false;
};

}  // namespace attile::detail
