#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "ckpt/wording.h"

namespace ckpt {

enum class ErrorKind {
  usage,        ///< The request is wrong or incomplete.
  io,           ///< The operating system refused, or the work was cancelled.
  damaged,      ///< The input breaks the rules of its format.
  unsupported,  ///< The input is not a checkpoint, or the target cannot hold it.
  limit,        ///< The input is beyond one of the documented limits.
};

std::string_view to_string(ErrorKind kind);

/// The causes that callers tell apart. Later releases only add to the end.
enum class ErrorCode : std::uint8_t {
  none,
  truncated,   ///< The data ends too early.
  checksum,    ///< The data does not match its recorded checksum.
  unfinished,  ///< The save never came to its end.
  changed,     ///< Another program changed the input while it was read.
};

/// The one exception type of the library. `what()` is the place followed by the cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string cause, std::string file = {}, std::string name = {});
  Error(ErrorKind kind, ErrorCode code, Wording problems, std::string file, std::string name);

  ErrorKind kind() const noexcept { return kind_; }
  const std::string& cause() const noexcept { return cause_; }
  ErrorCode code() const noexcept { return code_; }
  /// The cause as data. A format that cannot hold a checkpoint gives a line for each reason.
  const Wording& problems() const noexcept { return problems_; }
  /// `what()` in a front end's terms.
  std::string message(const Spelling& spelling) const;
  /// The file or folder concerned; may be empty.
  const std::string& file() const noexcept { return file_; }
  /// The tensor or value concerned; may be empty.
  const std::string& name() const noexcept { return name_; }

 private:
  ErrorKind kind_;
  std::string cause_;
  std::string file_;
  std::string name_;
  ErrorCode code_ = ErrorCode::none;
  Wording problems_;
};

/// Something that the user should know, but that stops nothing.
struct Warning {
  std::string kind;  ///< A stable word for scripts, such as "stray-file".
  std::string name;  ///< The tensor, value or file concerned; may be empty.
  std::string message;
  Wording wording = {};  ///< The message as data, if it names an option.
};

}  // namespace ckpt
