#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/message.h"

namespace ckpt {

[[noreturn]] void fail_at(ErrorKind kind, const Message& cause, std::string file = {},
                          std::string name = {}, ErrorCode code = ErrorCode::none);

// These take the arguments of `say`.

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, MessageFormat<Args...> format, Args&&... args) {
  fail_at(kind, say(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail_damaged(MessageFormat<Args...> format, Args&&... args) {
  fail(ErrorKind::damaged, format, std::forward<Args>(args)...);
}

template <class... Args>
[[noreturn]] void fail_usage(MessageFormat<Args...> format, Args&&... args) {
  fail(ErrorKind::usage, format, std::forward<Args>(args)...);
}

template <class... Args>
[[noreturn]] void fail_unsupported(MessageFormat<Args...> format, Args&&... args) {
  fail(ErrorKind::unsupported, format, std::forward<Args>(args)...);
}

/// Damage whose message starts with "truncated: ".
template <class... Args>
[[noreturn]] void fail_truncated(MessageFormat<Args...> format, Args&&... args) {
  fail_at(ErrorKind::damaged, Message("truncated: ") += say(format, std::forward<Args>(args)...),
          {}, {}, ErrorCode::truncated);
}

/// Damage whose message starts with "unfinished: ".
template <class... Args>
[[noreturn]] void fail_unfinished(MessageFormat<Args...> format, Args&&... args) {
  fail_at(ErrorKind::damaged, Message("unfinished: ") += say(format, std::forward<Args>(args)...),
          {}, {}, ErrorCode::unfinished);
}

inline Message cause_of(const Error& error) {
  return Message(error.problems());
}

/// Throws an I/O error such as "PATH: cannot write: No space left on device".
[[noreturn]] void fail_system(std::string_view action, const std::string& path, int error_number);

/// Throws `error` with whichever parts of its place were still unknown.
[[noreturn]] void rethrow_at(const Error& error, std::string_view file, std::string_view name);

template <class Work>
decltype(auto) in_file(std::string_view file, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    rethrow_at(error, file, {});
  }
}

template <class Work>
decltype(auto) in_tensor(std::string_view name, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    rethrow_at(error, {}, name);
  }
}

/// Runs `work`, and returns the message of a "damaged" error instead of throwing it; else empty.
template <class Work>
std::string damage_in(Work&& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return error.what();
  }
  return {};
}

/// For files that users write: what is wrong with them is a usage error, never damage.
template <class Work>
decltype(auto) in_user_file(const std::string& file, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    const ErrorKind kind = error.kind() == ErrorKind::damaged ? ErrorKind::usage : error.kind();
    fail_at(kind, cause_of(error), file, error.name());
  }
}

}  // namespace ckpt
