#include "formats/torch_ranks/assembly.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "model/tensor.h"
#include "sources/arithmetic/summed.h"
#include "sources/basic.h"
#include "sources/checksummed.h"
#include "sources/element_source.h"

namespace ckpt::torch_ranks {
namespace {

using Copies = std::vector<const StoredPiece*>;
using Places = std::map<Shape, SourcePtr>;

// For copies that differ: otherwise a flipped bit would pass for that.
void require_whole_copies(const std::string& name, const SourcePtr& one, const SourcePtr& other) {
  for (const SourcePtr& bytes : {one, other}) {
    for (const ChecksummedSource* record : records_behind({DType::uint8, {}, {}, 0, bytes}))
      in_tensor(name, [&] { record->check(); });
  }
}

/// Bytes that several ranks have stored. They are compared as they are read, so opening reads none.
class Replicas final : public DerivedSource {
 public:
  Replicas(const Copies& copies, std::string name) : name_(std::move(name)) {
    copies_.reserve(copies.size());
    for (const StoredPiece* copy : copies) copies_.push_back({copy->bytes, copy->rank});
    std::ranges::sort(copies_, {}, &Replica::rank);
  }

  std::uint64_t size() const override { return copies_[0].bytes->size(); }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    copies_[0].bytes->read(offset, out);
    const auto scratch = make_scratch(std::min(out.size(), kScratchBytes));
    for (const Replica& other : std::span(copies_).subspan(1)) {
      for (std::size_t at = 0; at < out.size(); at += kScratchBytes) {
        const std::size_t count = std::min(kScratchBytes, out.size() - at);
        other.bytes->read(offset + at, {scratch.get(), count});
        if (std::memcmp(scratch.get(), out.data() + at, count) != 0) fail_unlike(other);
      }
    }
  }

  Inputs inputs() const override {
    Inputs all;
    for (const Replica& copy : copies_) all.push_back(copy.bytes.get());
    return all;
  }

 private:
  struct Replica {
    SourcePtr bytes;
    std::size_t rank;
  };

  [[noreturn]] void fail_unlike(const Replica& other) const {
    require_whole_copies(name_, copies_[0].bytes, other.bytes);
    fail_at(ErrorKind::damaged,
            say("its copies on rank {} and rank {} differ, as when files come from different saves",
                copies_[0].rank, other.rank, with({Option::exclude}, "leaves it out")),
            {}, name_);
  }

  std::vector<Replica> copies_;
  std::string name_;
};

Places by_place(const std::string& name, std::span<const StoredPiece> pieces) {
  std::map<Shape, Copies> all;
  for (const StoredPiece& piece : pieces) all[*piece.place].push_back(&piece);
  Places places;
  for (const auto& [place, copies] : all) {
    places[place] = copies.size() == 1 || !copies[0]->bytes
                        ? copies[0]->bytes
                        : std::make_shared<Replicas>(copies, name);
  }
  return places;
}

// Counts through the mesh's axes of one kind. False once it has been everywhere.
bool advance_over(MeshAxis::Way way, const Mesh& mesh, Shape& coordinate) {
  for (std::size_t i = mesh.size(); i-- > 0;) {
    if (mesh[i].way != way) continue;
    if (++coordinate[i] < mesh[i].size) return true;
    coordinate[i] = 0;
  }
  return false;
}

// The piece at `coordinate`, or the sum of its terms. Null if it is empty.
SourcePtr bytes_at(Shape coordinate, const std::string& name, const Distribution& whole,
                   const Places& places) {
  std::vector<SourcePtr> terms;
  do {
    const auto found = places.find(coordinate);
    if (found == places.end()) {
      fail_damaged("a rank is missing: it is {}, and no file has the piece at {}", whole.text(),
                   format_shape(coordinate));
    }
    terms.push_back(found->second);
  } while (advance_over(MeshAxis::Way::sum, whole.mesh, coordinate));
  if (terms.size() == 1 || !terms[0]) return terms[0];
  if (!can_sum(whole.dtype)) fail_unsupported("{} cannot be summed", to_string(whole.dtype));
  return summed(whole.dtype, std::move(terms), name);
}

}  // namespace

const StoredPiece* find_unlike_copy(const std::string& name, std::span<const StoredPiece> copies) {
  const auto bytes_of = [](const StoredPiece& copy) {
    return read_string(*copy.bytes, 0, copy.bytes->size());
  };
  const std::string first = bytes_of(copies[0]);
  for (const StoredPiece& other : copies.subspan(1)) {
    if (bytes_of(other) == first) continue;
    require_whole_copies(name, copies[0].bytes, other.bytes);
    return &other;
  }
  return nullptr;
}

Tensor assemble_pieces(const std::string& name, const Distribution& distribution,
                       std::span<const StoredPiece> pieces) {
  const Places places = by_place(name, pieces);
  std::vector<TensorBox> boxes;
  if (distribution.has_offsets) {
    for (const auto& [place, bytes] : places) {
      const auto middle = place.begin() + std::ssize(distribution.shape);
      if (bytes) boxes.push_back({Shape(place.begin(), middle), Shape(middle, place.end()), bytes});
    }
  } else {
    Shape coordinate(distribution.mesh.size());
    do {
      if (const SourcePtr bytes = bytes_at(coordinate, name, distribution, places)) {
        const Share share(distribution.shape, distribution.mesh, coordinate);
        share.add_boxes(make_tensor(distribution.dtype, share.shape(), bytes), boxes);
      }
    } while (advance_over(MeshAxis::Way::shard, distribution.mesh, coordinate));
  }
  if (element_count(distribution.shape) == 0)
    return make_tensor(distribution.dtype, distribution.shape, memory_source({}));
  return concat_boxes(distribution.dtype, distribution.shape, std::move(boxes));
}

}  // namespace ckpt::torch_ranks
