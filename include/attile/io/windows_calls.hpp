// What system_file.hpp needs from Windows. posix_calls.hpp says what each call means.
#pragma once

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <share.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>
#include <memory>

#include "attile/io/file_error.hpp"
#include "attile/runtime/windows.hpp"

namespace attile::detail::os {

inline int process_id() { return _getpid(); }

inline int open(const std::filesystem::path& path, int flags) {
  int file = -1;
  _wsopen_s(&file, path.c_str(), flags | _O_BINARY | _O_NOINHERIT, _SH_DENYNO, _S_IREAD | _S_IWRITE);
  return file;
}
inline int open_to_read(const std::filesystem::path& path) { return open(path, _O_RDONLY); }
inline void close(int file) { _close(file); }

inline std::int64_t size_of(int file) {
  struct _stat64 status {};
  return _fstat64(file, &status) == 0 && (status.st_mode & _S_IFMT) == _S_IFREG ? status.st_size : -1;
}

inline std::shared_ptr<const void> map(const FileContext& context, int file, std::size_t size) {
  constexpr unsigned long page_readonly = 2, file_map_read = 4;
  void* const handle = reinterpret_cast<void*>(_get_osfhandle(file));
  void* const mapping = CreateFileMappingW(handle, nullptr, page_readonly, 0, 0, nullptr);
  void* const start = mapping ? MapViewOfFile(mapping, file_map_read, 0, 0, size) : nullptr;
  const auto error = static_cast<int>(GetLastError());
  if (mapping) CloseHandle(mapping);  // the view keeps it alive
  if (!start) context.fail({"cannot map it: ", std::system_category().message(error)});
  return {start, [](void* view) { UnmapViewOfFile(view); }};
}
/// Unlocking pages that are not locked takes them out of the process's working set.
inline void release_pages(void* start, std::size_t size) { VirtualUnlock(start, size); }

inline std::FILE* create(const std::filesystem::path& path) {
  const int file = open(path, _O_WRONLY | _O_CREAT | _O_EXCL);
  if (file < 0) return nullptr;
  std::FILE* const stream = _fdopen(file, "wb");
  if (!stream) close(file);
  return stream;
}

/// A new file takes its folder's access list.
inline void set_permissions(std::FILE* /*stream*/, std::filesystem::perms /*permissions*/) {}

inline bool sync(std::FILE* stream) { return _commit(_fileno(stream)) == 0; }
inline void sync_folder(const std::filesystem::path& /*path*/) {}

}  // namespace attile::detail::os
#endif
