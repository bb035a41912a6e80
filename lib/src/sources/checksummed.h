#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "ckpt/runtime.h"
#include "storage/file_place.h"

namespace ckpt {

enum class CrcKind : std::uint8_t { crc32, crc32c };

/// Data with a recorded CRC. It notes the CRC of each range that is read, so that checking it
/// afterwards costs only the ranges that nobody read.
class ChecksummedSource final : public PlacedSource {
 public:
  ChecksummedSource(SourcePtr data, std::uint32_t recorded, std::string record,
                    std::shared_ptr<const std::string> file = {}, CrcKind kind = CrcKind::crc32);

  std::uint64_t size() const override { return data_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override;
  std::optional<Origin> origin(Certainty certainty) const override {
    return origin_of(*data_, 0, certainty);
  }
  void note_seen(std::uint64_t offset, std::span<const std::byte> data) const override {
    note(offset, data);
  }

  /// It names the record's file, unless that is `checkpoint`.
  std::string mismatch_message(std::string_view checkpoint) const;
  /// Reads what is still unread, and throws a "damaged" error on a mismatch.
  void check(const Runtime& runtime = {}) const;
  /// Whether any of it has been read here.
  bool is_begun() const;
  /// Whether all of it has, so that checking it reads nothing.
  bool is_read_through() const;

  /// Reads what is still unread of each, and returns those whose data does not match its CRC.
  static std::vector<const ChecksummedSource*> find_damaged(
      const std::vector<const ChecksummedSource*>& sources, const Runtime& runtime);

  Inputs inputs() const override { return {data_.get()}; }

 private:
  struct Stretch {
    std::uint64_t end = 0;
    std::uint32_t crc = 0;
  };
  struct Gap {
    const ChecksummedSource* source;
    std::uint64_t begin;
    std::uint64_t end;
  };

  void list_gaps(std::uint64_t begin, std::uint64_t end, std::vector<Gap>& gaps) const;
  void note(std::uint64_t offset, std::span<const std::byte> data) const;
  void insert(std::uint64_t begin, Stretch stretch) const;
  bool matches() const;

  SourcePtr data_;
  std::uint32_t recorded_;
  CrcKind kind_;
  std::string record_;
  std::shared_ptr<const std::string> file_;
  mutable std::mutex mutex_;
  mutable std::map<std::uint64_t, Stretch> noted_;  // By where they begin; none touch.
};

/// Those that hold some of the tensor's data. One may be listed twice.
std::vector<const ChecksummedSource*> records_behind(const Tensor& tensor);

/// `copy`, with the records behind the `original` that it was read from.
SourcePtr with_records_of(const Tensor& original, SourcePtr copy);

}  // namespace ckpt
