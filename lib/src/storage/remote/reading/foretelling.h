#pragma once

#include <vector>

#include "base/byte_range.h"
#include "ckpt/tensor.h"

// Which bytes of remote objects a read is going to need. A wrong answer costs only time.

namespace ckpt {

class CachedObject;

/// It lasts only as long as the source that it was foretold of.
struct RemoteRange {
  CachedObject* object = nullptr;
  ByteRange bytes;

  /// By object, and then by place.
  bool operator<(const RemoteRange& other) const;
};

using RemoteRanges = std::vector<RemoteRange>;

/// For a derived source that does not simply read each input from front to back at an even pace.
class Foretelling {
 public:
  virtual ~Foretelling() = default;
  virtual void foretell(ByteRange range, RemoteRanges& ranges) const = 0;
};

/// Adds what reading that range of the source will fetch.
void foretell(const Source& source, ByteRange range, RemoteRanges& ranges);

/// False in a process that works only with local files. It costs nothing to ask.
bool has_remote_sources();
/// Whether any of its bytes come from a remote object.
bool reads_remotely(const Source& source);

/// Sorts them, and joins those that overlap or lie at most `gap` bytes apart.
void join_near_ranges(RemoteRanges& ranges, std::uint64_t gap);

}  // namespace ckpt
