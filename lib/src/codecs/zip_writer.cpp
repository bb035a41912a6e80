#include "codecs/zip_writer.h"

#include <algorithm>

#include "base/bytes.h"
#include "codecs/zip_format.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kAlignment = 64;
constexpr std::uint16_t kVersionWithZip64 = 45;
constexpr std::uint16_t kUtf8WithDescriptor = 0x0808;
constexpr std::uint16_t kFirstOfJanuary1980 = 0x21;

bool is_large(std::uint64_t number) {
  return number >= zip::kSeeZip64;
}

std::uint32_t capped(std::uint64_t number) {
  return is_large(number) ? zip::kSeeZip64 : static_cast<std::uint32_t>(number);
}

std::string extra_field(std::uint16_t id, std::string_view body) {
  std::string field;
  append_number(field, id);
  append_number(field, static_cast<std::uint16_t>(body.size()));
  return field.append(body);
}

}  // namespace

void ZipWriter::write_common_fields(const Entry& entry) {
  const bool zip64 = is_large(entry.size) || is_large(entry.header_offset);
  out_.append_number<std::uint16_t>(zip64 ? kVersionWithZip64 : 20);
  out_.append_number(kUtf8WithDescriptor);
  out_.append_number(zip::kStored);
  out_.append_number<std::uint16_t>(0);
  out_.append_number(kFirstOfJanuary1980);
}

void ZipWriter::add(std::string name, const PlannedBytes& data) {
  Entry entry{std::move(name), out_.size(), data.size()};
  const bool large = is_large(entry.size);
  // The zip64 extra tells a streaming reader that the descriptor has 64-bit sizes.
  std::string extras = large ? extra_field(zip::kZip64Extra, std::string(16, '\0')) : "";
  const std::uint64_t unpadded =
      out_.size() + zip::kLocalHeaderSize + entry.name.size() + extras.size() + 4;
  constexpr std::uint16_t kTorchPadding = 'F' | 'B' << 8;
  std::uint64_t start = round_up(unpadded, kAlignment);
  if (place_ == Place::whole_file) start += data.padding_to_line_up(start, kAlignment);
  extras += extra_field(kTorchPadding, std::string(start - unpadded, 'Z'));

  out_.append(zip::kLocalHeader);
  write_common_fields(entry);
  out_.append_number<std::uint32_t>(0);
  for (int i = 0; i < 2; ++i) out_.append_number<std::uint32_t>(large ? zip::kSeeZip64 : 0);
  out_.append_number(static_cast<std::uint16_t>(entry.name.size()));
  out_.append_number(static_cast<std::uint16_t>(extras.size()));
  out_.append(entry.name);
  out_.append(extras);

  const std::uint64_t begin = out_.size();
  out_.append(data);
  entry.checksum = out_.checksum_since(begin);

  out_.append(zip::kDescriptor);
  out_.append_checksum(entry.checksum);
  for (int i = 0; i < 2; ++i)
    large ? out_.append_number(entry.size) : out_.append_number(capped(entry.size));
  entries_.push_back(std::move(entry));
}

void ZipWriter::write_central_header(const Entry& entry) {
  std::string large_numbers;
  for (const std::uint64_t number : {entry.size, entry.size, entry.header_offset}) {
    if (is_large(number)) append_number(large_numbers, number);
  }
  const std::string extras =
      large_numbers.empty() ? "" : extra_field(zip::kZip64Extra, large_numbers);
  out_.append(zip::kCentralHeader);
  out_.append_number(kVersionWithZip64);
  write_common_fields(entry);
  out_.append_checksum(entry.checksum);
  for (int i = 0; i < 2; ++i) out_.append_number(capped(entry.size));
  out_.append_number(static_cast<std::uint16_t>(entry.name.size()));
  out_.append_number(static_cast<std::uint16_t>(extras.size()));
  out_.append(std::string(10, '\0'));  // No comment, disk or attributes.
  out_.append_number(capped(entry.header_offset));
  out_.append(entry.name);
  out_.append(extras);
}

PlannedBytes ZipWriter::finish() {
  const std::uint64_t offset = out_.size();
  for (const Entry& entry : entries_) write_central_header(entry);
  const std::uint64_t end = out_.size();
  const std::uint64_t count = entries_.size();

  // NumPy recognises an archive without members only by the plain end record at its start.
  if (count > 0) {
    out_.append(zip::kEnd64);
    out_.append_number<std::uint64_t>(44);
    for (int i = 0; i < 2; ++i) out_.append_number(kVersionWithZip64);
    for (const std::uint64_t number : {std::uint64_t{0}, count, count, end - offset, offset}) {
      out_.append_number(number);
    }
    out_.append(zip::kEnd64Locator);
    out_.append_number<std::uint32_t>(0);
    out_.append_number(end);
    out_.append_number<std::uint32_t>(1);
  }
  out_.append(zip::kEnd);
  out_.append_number<std::uint32_t>(0);
  for (int i = 0; i < 2; ++i)
    out_.append_number(static_cast<std::uint16_t>(std::min<std::uint64_t>(count, 0xFFFF)));
  out_.append_number(capped(end - offset));
  out_.append_number(capped(offset));
  out_.append_number<std::uint16_t>(0);
  return std::move(out_);
}

}  // namespace ckpt
