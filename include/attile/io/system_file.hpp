// The operating system's side of files: reading by mapping, and writing all or nothing. POSIX.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

#include "attile/io/file_error.hpp"

namespace attile::detail {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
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
  const FileContext context{function, path.string()};
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // a pipe must not hang the call
  struct stat status {};
  context.check(file.number() >= 0 && ::fstat(file.number(), &status) == 0, "open it");
  if (!S_ISREG(status.st_mode)) context.fail({"it is not a regular file"});
  if (status.st_size == 0) context.fail({"it is empty"});

  const auto size = static_cast<std::size_t>(status.st_size);
  void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  context.check(start != MAP_FAILED, "map it");
  const std::shared_ptr<void> owner(start, [size](void* mapped) { ::munmap(mapped, size); });
  return {context, {static_cast<const char*>(start), size}, owner};
}

/// For what map_file() gave, and nothing else. The bytes stay valid: they are read from the file again when touched.
inline void release_pages(const FileBytes& mapped) {
  ::madvise(const_cast<char*>(mapped.bytes.data()), mapped.bytes.size(), MADV_DONTNEED);
}

/// Writes under a temporary name. Until commit() succeeds, whatever was at the path stays as it was.
class AtomicFile {
 public:
  AtomicFile(const char* function, const std::filesystem::path& path) : context_{function, path.string()} {
    std::error_code error;
    path_ = std::filesystem::weakly_canonical(path, error);  // writes through a link, as a plain write would
    if (error) context_.fail({"cannot create it: ", error.message()});
    struct stat old {};
    const bool replaces = ::stat(path_.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) context_.fail({"it exists and is not a regular file"});

    for (int attempt = 0; !stream_; ++attempt) {
      temporary_ = path_.parent_path() / (".attile-" + std::to_string(::getpid()) + "-" + std::to_string(attempt));
      stream_ = std::fopen(temporary_.c_str(), "wbxe");
      context_.check(stream_ || errno == EEXIST, "create it");
    }
    if (replaces) ::fchmod(::fileno(stream_), old.st_mode & 0777);  // some file systems have no permissions to keep
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    std::fclose(stream_);
    if (!committed_) ::unlink(temporary_.c_str());
  }

  void write(std::string_view bytes) {
    context_.check(std::fwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size(), "write it");
  }

  void commit() {
    context_.check(std::fflush(stream_) == 0 && ::fsync(::fileno(stream_)) == 0, "write it");
    context_.check(std::rename(temporary_.c_str(), path_.c_str()) == 0, "put it in place");
    committed_ = true;
    // Makes the new name durable too. The file is in place by now, so a folder that cannot be synced is no failure.
    const Descriptor folder(::open(path_.has_parent_path() ? path_.parent_path().c_str() : ".", O_RDONLY | O_CLOEXEC));
    ::fsync(folder.number());
  }

 private:
  FileContext context_;
  std::filesystem::path path_, temporary_;
  std::FILE* stream_ = nullptr;
  bool committed_ = false;
};

}  // namespace attile::detail
