#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ckpt/tensor.h"
#include "runtime/packing.h"

// What the ranks of a sharded save tell rank 0, and what it answers.
namespace ckpt::sharded {

/// A `PathKey`.
struct Step {
  std::int64_t index = -1;  ///< Negative for a key of a dict.
  std::string key = {};

  bool operator==(const Step&) const = default;
  static auto fields(auto& self) { return std::tie(self.index, self.key); }
};

/// One piece of a tensor, or one other value, that a rank could write. A tensor of which the rank
/// has no element has one empty piece.
struct Holding {
  std::string name;
  std::vector<Step> path;
  std::string digest = {};          ///< Of a piece, as a manifest has it. Empty for an empty dict.
  std::uint64_t size = 0;           ///< Roughly what it adds to a file.
  std::optional<DType> dtype = {};  ///< This and the rest are those of a piece.
  Shape whole_shape = {};
  Shape offset = {};
  Shape shape = {};

  static auto fields(auto& self) {
    return std::tie(self.name, self.path, self.digest, self.size, self.dtype, self.whole_shape,
                    self.offset, self.shape);
  }
};

struct Offer {
  std::string target;
  std::vector<Holding> holdings;

  static auto fields(auto& self) { return std::tie(self.target, self.holdings); }
};

/// The positions of the holdings that a rank is to write, in order.
using Duties = std::vector<std::size_t>;

/// Where one of them goes in the rank's file.
struct Extent {
  std::uint64_t begin = 0;
  std::uint64_t length = 0;
};

/// For `Folder::join_output`.
struct Invitation {
  std::string home;
  std::string token;
  std::string subfolder;
  bool flush = true;

  static auto fields(auto& self) {
    return std::tie(self.home, self.token, self.subfolder, self.flush);
  }
};

struct WrittenPiece {
  unsigned rank = 0;
  Extent extent;
  Shape offset;
  Shape shape;

  static auto fields(auto& self) {
    return std::tie(self.rank, self.extent, self.offset, self.shape);
  }
};

/// A tensor that no rank has all of, so that its digest has to come from the files.
struct WrittenTensor {
  std::string name;
  DType dtype = DType::uint8;
  Shape shape;
  std::vector<WrittenPiece> pieces;

  static auto fields(auto& self) {
    return std::tie(self.name, self.dtype, self.shape, self.pieces);
  }
};

struct ReadBack {
  bool verify = false;  ///< Compare the rank's own file with its memory.
  std::vector<WrittenTensor> to_digest = {};

  static auto fields(auto& self) { return std::tie(self.verify, self.to_digest); }
};

}  // namespace ckpt::sharded
