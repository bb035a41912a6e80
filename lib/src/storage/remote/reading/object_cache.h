#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "storage/remote/object_store.h"
#include "storage/remote/reading/read_history.h"

// Pieces of remote objects, under one memory budget for the whole process. Whoever misses a piece
// fetches it, so no thread runs in the background.

namespace ckpt {

constexpr std::size_t kObjectCacheBudget = std::size_t{28} << 20;

class ObjectCache;
struct CachedPiece;
using PiecePosition = std::list<CachedPiece>::iterator;

/// Keeps a piece in the cache. It must not outlive the piece's object.
class PieceHold {
 public:
  PieceHold() = default;
  PieceHold(PiecePosition piece, bool must_fetch) : piece_(piece), must_fetch_(must_fetch) {}
  PieceHold(PieceHold&& other) noexcept { *this = std::move(other); }
  PieceHold& operator=(PieceHold&& other) noexcept;
  ~PieceHold();

  explicit operator bool() const { return piece_.has_value(); }
  ByteRange range() const;
  /// The piece is new, and other readers wait for this holder to fetch it.
  bool must_fetch() const { return must_fetch_; }
  void fetch(std::size_t requests = 1);
  /// Waits for the piece. False if its fetcher gave up; throws if the store failed it.
  bool copy(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  CachedPiece& piece() const;

  std::optional<PiecePosition> piece_;
  bool must_fetch_ = false;
};

/// One version of an object. All who have it open share its pieces.
class CachedObject : public std::enable_shared_from_this<CachedObject> {
 public:
  /// Given the uncached range around an offset, and the memory to be had, it gives the range of a
  /// new piece there, or an empty one. It runs under the cache's lock, which guards the history.
  using Choice = std::function<ByteRange(ByteRange gap, std::uint64_t room, ReadHistory& history)>;

  static std::shared_ptr<CachedObject> open(StorePtr store, ObjectInfo info, std::string_view head);
  /// Whether the process has any.
  static bool any_is_open();

  CachedObject(StorePtr store, ObjectInfo info);
  CachedObject(const CachedObject&) = delete;
  CachedObject& operator=(const CachedObject&) = delete;
  ~CachedObject();

  const ObjectStore& store() const { return *store_; }
  const ObjectInfo& info() const { return info_; }
  std::uint64_t size() const { return info_.size; }
  /// Objects that were opened later have higher ones.
  std::uint64_t serial() const { return serial_; }

  /// The piece that has this byte. Empty if there is none, and none is chosen or there is no room.
  PieceHold piece_at(std::uint64_t offset, const Choice& choose);
  /// Past the cache, in so many requests at once.
  void fetch(std::uint64_t offset, std::span<std::byte> out, std::size_t requests = 1) const;

 private:
  friend class ObjectCache;

  StorePtr store_;
  ObjectInfo info_;
  std::uint64_t serial_;
  ReadHistory history_;
  std::map<std::uint64_t, PiecePosition> pieces_;  // By where they end. None overlap.
};

/// Like `parallel_for`, for tasks that only wait for a store. However many threads call it, the
/// process starts only a few dozen more.
void request_together(std::size_t count, const std::function<void(std::size_t)>& task);

}  // namespace ckpt
