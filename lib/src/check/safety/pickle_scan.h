#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/safety/globals.h"
#include "ckpt/error.h"
#include "ckpt/tensor.h"

// What a pickle would do. The reader of values cannot tell: it keeps only what leads to the result,
// and turns the calls that it knows into what they make.
namespace ckpt {

struct NamedGlobal {
  Global global;
  bool imported = false;  ///< Otherwise it is only fetched from another one, with `getattr`.
  /// How often it is used other than in a call that is known to be harmless.
  std::uint64_t free_uses = 0;
};

/// What is to be kept of the pickles of torch's legacy stream.
enum class PickleDetail { none, storages, texts };

struct PickleFacts {
  std::vector<NamedGlobal> globals;
  /// The files inside it that torch would load, by their place.
  std::map<std::uint64_t, SourcePtr> streams;
  bool declares_protocol = false;
  bool makes_calls = false;
  bool changes_global = false;
  bool changes_shared = false;  ///< It changes a value after using it.
  std::uint64_t opcodes = 0;
  std::uint64_t end = 0;  ///< Just past the STOP opcode.
  /// Why it was not followed to its end. Python fails there too if, and only if, it is "damaged".
  /// The other members then have what came before.
  std::optional<Error> failure;

  std::map<std::string, std::size_t> storage_classes;  ///< By key: a position in `globals`.
  std::vector<std::string> texts;
};

/// A joblib dump is followed both as joblib reads it and as a plain unpickler does.
PickleFacts scan_pickle(const SourcePtr& source, std::uint64_t offset,
                        PickleDetail detail = PickleDetail::none);

}  // namespace ckpt
