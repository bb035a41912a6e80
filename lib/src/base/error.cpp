#include "base/error.h"

#include <system_error>

#include "base/text.h"
#include "ckpt/files.h"

namespace ckpt {
namespace {

std::string with_place(const std::string& cause, const std::string& file, const std::string& name) {
  std::string message;
  if (!file.empty()) message += printable(without_secrets(file)) + ": ";
  if (!name.empty()) message += quote(name) + ": ";
  return message + cause;
}

}  // namespace

std::string_view to_string(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage: return "usage";
    case ErrorKind::io: return "io";
    case ErrorKind::damaged: return "damaged";
    case ErrorKind::unsupported: return "unsupported";
    case ErrorKind::limit: break;
  }
  return "limit";
}

Error::Error(ErrorKind kind, std::string cause, std::string file, std::string name)
    : std::runtime_error(with_place(cause, file, name)),
      kind_(kind),
      cause_(std::move(cause)),
      file_(std::move(file)),
      name_(std::move(name)),
      problems_(Message(cause_).lines()) {
  file_ = without_secrets(file_);
}

Error::Error(ErrorKind kind, ErrorCode code, Wording problems, std::string file, std::string name)
    : Error(kind, spell(problems), std::move(file), std::move(name)) {
  code_ = code;
  problems_ = std::move(problems);
}

std::string Error::message(const Spelling& spelling) const {
  return with_place(spell(problems_, spelling), file_, name_);
}

void fail_at(ErrorKind kind, const Message& cause, std::string file, std::string name,
             ErrorCode code) {
  throw Error(kind, code, cause.lines(), std::move(file), std::move(name));
}

void fail_system(std::string_view action, const std::string& path, int error_number) {
  throw Error(ErrorKind::io,
              fmt::format("cannot {}: {}", action, std::generic_category().message(error_number)),
              path);
}

void rethrow_at(const Error& error, std::string_view file, std::string_view name) {
  throw Error(error.kind(), error.code(), error.problems(),
              error.file().empty() ? std::string(file) : error.file(),
              error.name().empty() ? std::string(name) : error.name());
}

}  // namespace ckpt
