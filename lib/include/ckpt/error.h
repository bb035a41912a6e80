#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace ckpt {

enum class ErrorKind {
  usage,        ///< The request is wrong or incomplete.
  io,           ///< The operating system refused, or the work was cancelled.
  damaged,      ///< The input breaks the rules of its format.
  unsupported,  ///< The input is not a checkpoint, or the target cannot hold it.
  limit,        ///< The input is beyond one of the documented limits.
};

std::string_view to_string(ErrorKind kind);

/// The one exception type of the library. `what()` is the place followed by the cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string cause, std::string file = {}, std::string name = {});

  ErrorKind kind() const noexcept { return kind_; }
  const std::string& cause() const noexcept { return cause_; }
  /// The file or folder concerned; may be empty.
  const std::string& file() const noexcept { return file_; }
  /// The tensor or value concerned; may be empty.
  const std::string& name() const noexcept { return name_; }

 private:
  ErrorKind kind_;
  std::string cause_;
  std::string file_;
  std::string name_;
};

/// Something that the user should know, but that stops nothing.
struct Warning {
  std::string kind;  ///< A stable word for scripts, such as "stray-file".
  std::string name;  ///< The tensor, value or file concerned; may be empty.
  std::string message;
};

}  // namespace ckpt
