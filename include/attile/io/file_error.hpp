// How a file that cannot be read or written is reported.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

#include "attile/tensor/error.hpp"

namespace attile {

/// The message names the file and the cause.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// The public function and the file that an error is about.
struct FileContext {
  const char* function = "";
  std::string name;

  [[noreturn]] void fail(std::initializer_list<MessagePart> cause) const {
    std::string text;
    for (const MessagePart& part : cause) part.append_to(text);
    detail::fail<FileError>(function, {name, ": ", text});
  }

  /// Fails with errno's explanation unless the system call succeeded.
  void check(bool succeeded, const char* action) const {
    if (!succeeded) fail({"cannot ", action, ": ", std::generic_category().message(errno)});
  }

  FileContext about(const std::string& tensor) const { return {function, name + ": tensor \"" + tensor + '"'}; }
};

}  // namespace detail
}  // namespace attile
