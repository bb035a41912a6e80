#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/output_plan.h"

namespace ckpt {

/// Lays out a zip of stored members whose data starts at multiples of 64. Each CRC comes after its
/// data, so the file can be written to a pipe.
class ZipWriter {
 public:
  /// Only the members of a whole file can be lined up for cloning.
  enum class Place { whole_file, inside_a_file };

  explicit ZipWriter(Place place = Place::whole_file) : place_(place) {}

  void add(std::string name, const PlannedBytes& data);
  PlannedBytes finish();

 private:
  struct Entry {
    std::string name;
    std::uint64_t header_offset = 0;
    std::uint64_t size = 0;
    std::size_t checksum = 0;
  };

  void write_common_fields(const Entry& entry);
  void write_central_header(const Entry& entry);

  Place place_;
  PlannedBytes out_;
  std::vector<Entry> entries_;
};

}  // namespace ckpt
