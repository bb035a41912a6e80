#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ckpt/io.h"

// What the fuzzer, and the tests of damaged input, do with a file.
namespace ckpt::test {

/// Opens `path` and, if that works, lists it, verifies it and writes it in every single-file
/// format. Returns the first error or finding; empty if there is none. Throws only on a fault of
/// ours: an exception that is not an `Error`, or an output that does not read back equal.
std::string exercise(const std::string& path, const OpenOptions& options = {});

struct FuzzTarget {
  std::string_view name;
  std::string_view file;  ///< The input's path in the folder.
  /// A folder under tests/fixtures whose other files lie beside the input; may be empty.
  std::string_view surroundings;
  /// Returns what the library objects to; empty if nothing. Throws only on a fault of ours.
  std::string (*run)(const std::string& folder, const std::string& file);
  /// A valid input under tests/fixtures. Empty: the one that the surroundings have.
  std::string_view seed = {};
};

std::span<const FuzzTarget> fuzz_targets();

/// A target's files, in a folder that the caller owns. The working folder is tests/.
class FuzzBed {
 public:
  FuzzBed(const FuzzTarget& target, std::string folder);
  std::string feed(std::string_view input) const;
  std::string seed() const;

 private:
  const FuzzTarget& target_;
  std::string folder_;
};

}  // namespace ckpt::test
