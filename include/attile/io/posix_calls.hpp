// What system_file.hpp needs from a POSIX system. A call that fails sets errno.
#pragma once

#if !defined(_WIN32)
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>

#include "attile/io/file_error.hpp"

namespace attile::detail::os {

inline int process_id() { return ::getpid(); }

/// A descriptor, or -1. A pipe does not hang the call.
inline int open_to_read(const std::filesystem::path& path) {
  return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}
inline void close(int file) { ::close(file); }

/// -1 for anything but a regular file.
inline std::int64_t size_of(int file) {
  struct stat status {};
  return ::fstat(file, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

inline std::shared_ptr<const void> map(const FileContext& context, int file, std::size_t size) {
  void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  context.check(start != MAP_FAILED, "map it");
  return {start, [size](void* mapped) { ::munmap(mapped, size); }};
}
inline void release_pages(void* start, std::size_t size) { ::madvise(start, size, MADV_DONTNEED); }

/// Null, with EEXIST, if the name is taken.
inline std::FILE* create(const std::filesystem::path& path) { return std::fopen(path.c_str(), "wbxe"); }

/// Some file systems have no permissions to keep, which is no failure.
inline void set_permissions(std::FILE* stream, std::filesystem::perms permissions) {
  ::fchmod(fileno(stream), static_cast<mode_t>(permissions & std::filesystem::perms::all));
}

/// Waits until a flushed file, or a folder's names, are on the disk.
inline bool sync(std::FILE* stream) { return ::fsync(fileno(stream)) == 0; }
inline void sync_folder(const std::filesystem::path& path) {
  const int folder = open_to_read(path);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

}  // namespace attile::detail::os
#endif
