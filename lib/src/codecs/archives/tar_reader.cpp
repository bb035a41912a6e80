#include "codecs/archives/tar_reader.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "codecs/cursor.h"
#include "runtime/job.h"

namespace ckpt {
namespace {

constexpr std::size_t kTarBlock = 512;
constexpr std::size_t kMostTarHeaders = 2'000'000;
constexpr std::uint64_t kLongestTarExtension = kMiB;
constexpr std::uint64_t kMostTarNameBytes = 256 * kMiB;

std::string_view up_to_nul(std::string_view field) {
  return field.substr(0, field.find('\0'));
}

bool is_all_zeros(std::string_view bytes) {
  return bytes.find_first_not_of('\0') == std::string_view::npos;
}

// Octal, or from 8 GiB on, GNU's base 256.
std::optional<std::uint64_t> number_in_header(std::string_view field) {
  if (field[0] == '\x80' && field.size() == 12 && is_all_zeros(field.substr(1, 4)))
    return __builtin_bswap64(load<std::uint64_t>(&field[4]));
  const std::string_view digits = trim(up_to_nul(field));
  std::uint64_t number = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, number, 8).ptr != end) return std::nullopt;
  return number;
}

[[noreturn]] void fail_sparse_member(std::string_view name) {
  fail_unsupported("the tar member {} is sparse, which ckpt does not read; unpack the archive",
                   quote(name));
}

/// What the records before a header say in its place.
struct TarOverrides {
  std::optional<std::string> name;
  std::optional<std::string> target;
  std::optional<std::string> size;
  std::optional<std::string> sparse_name;

  bool any() const { return name || target || size || sparse_name; }

  static void set(std::optional<std::string>& slot, std::string_view text) {
    if (slot) fail_damaged("a tar member has two names or sizes");
    if (text.size() > kLongestMemberName)
      fail(ErrorKind::limit, "a tar member's name is longer than {} bytes", kLongestMemberName);
    slot = text;
  }

  // Each is "LENGTH KEY=VALUE\n".
  void add_pax_records(std::string_view records) {
    while (!is_all_zeros(records)) {
      const std::size_t space = records.find(' ');
      const auto length =
          static_cast<std::size_t>(parse_integer(records.substr(0, space)).value_or(0));
      const std::size_t equals = records.substr(0, length).find('=');
      if (length > records.size() || equals == records.npos || records[length - 1] != '\n')
        fail_damaged("a PAX record of the tar file is corrupt");
      const std::string_view key = records.substr(space + 1, equals - space - 1);
      const std::string_view value = records.substr(equals + 1, length - equals - 2);
      if (key == "path") set(name, value);
      if (key == "linkpath") set(target, value);
      if (key == "size") set(size, value);
      if (key.starts_with("GNU.sparse.") && !sparse_name) sparse_name.emplace();
      if (key == "GNU.sparse.name") sparse_name = value;
      records.remove_prefix(length);
    }
  }
};

class TarReader {
 public:
  explicit TarReader(const SourcePtr& file) : in_(file) {}

  TarListing run() && {
    for (std::size_t headers = 0; read_header(); ++headers) {
      throw_if_job_cancelled();
      if (headers == kMostTarHeaders || name_bytes_ > kMostTarNameBytes) {
        fail(ErrorKind::limit, "the tar file has over {} headers, or over {} of names",
             kMostTarHeaders, format_size(kMostTarNameBytes));
      }
    }
    const std::uint64_t rest = in_.remaining();
    while (in_.remaining() > 0 && listing_.unread_bytes == 0) {
      if (!is_all_zeros(in_.take(std::min(in_.remaining(), 64 * kKiB))))
        listing_.unread_bytes = rest;
    }
    return std::move(listing_);
  }

 private:
  using Type = ArchiveMember::Type;

  // False at the end.
  bool read_header() {
    const std::uint64_t at = in_.position();
    if (in_.remaining() < kTarBlock)
      fail_truncated("the tar file ends at byte {} without its end mark", at + in_.remaining());
    const std::string block(in_.take(kTarBlock));
    if (is_all_zeros(block) && !ahead_.any()) return false;
    const auto size = number_in_header(std::string_view(block).substr(124, 12));
    if (!starts_like_tar(block) || !size) fail_damaged("the tar header at byte {} is corrupt", at);
    switch (block[156]) {
      case 'L': TarOverrides::set(ahead_.name, up_to_nul(extension(*size))); break;
      case 'K': TarOverrides::set(ahead_.target, up_to_nul(extension(*size))); break;
      case 'x':
      case 'X': ahead_.add_pax_records(extension(*size)); break;
      case 'g': {
        TarOverrides of_all;
        of_all.add_pax_records(extension(*size));
        if (of_all.any()) fail_unsupported("the tar file gives all members one name or size");
        break;
      }
      default: add_member(block, *size);
    }
    return true;
  }

  std::string_view extension(std::uint64_t size) {
    if (size > kLongestTarExtension) {
      fail(ErrorKind::limit, "an extended tar header is larger than {}",
           format_size(kLongestTarExtension));
    }
    return in_.take(round_up(size, kTarBlock)).substr(0, size);
  }

  static std::string name_in(std::string_view block) {
    const std::string_view name = up_to_nul(block.substr(0, 100));
    const bool is_ustar = up_to_nul(block.substr(257, 6)) == "ustar";
    const std::string_view prefix = is_ustar ? up_to_nul(block.substr(345, 155)) : "";
    return prefix.empty() ? std::string(name) : fmt::format("{}/{}", prefix, name);
  }

  static Type type_of(char flag, const std::string& name) {
    switch (flag) {
      case '\0':
      case '0':
      case '7': return name.ends_with('/') ? Type::folder : Type::file;
      case '1': return Type::hard_link;
      case '2': return Type::symbolic_link;
      case '5': return Type::folder;
      case '3':
      case '4':
      case '6': return Type::device;
      case 'S': fail_sparse_member(name);
      default:
        fail_unsupported("the tar member {} has the type {}, which ckpt does not read", quote(name),
                         quote({&flag, 1}));
    }
  }

  void add_member(std::string_view block, std::uint64_t size) {
    const TarOverrides given = std::exchange(ahead_, {});
    ArchiveMember member{.name = given.name.value_or(name_in(block))};
    if (given.sparse_name)
      fail_sparse_member(given.sparse_name->empty() ? member.name : *given.sparse_name);
    member.type = type_of(block[156], member.name);
    if (given.size) {
      const std::int64_t number = parse_integer(*given.size).value_or(-1);
      if (number < 0) fail_damaged("the size of the tar member {} is corrupt", quote(member.name));
      size = static_cast<std::uint64_t>(number);
    }
    // Some programs would skip that data, and others would read headers from it.
    const bool may_be_folder =
        member.type != Type::file ||
        (block[156] == '\0' && up_to_nul(block.substr(0, 100)).ends_with('/'));
    if (may_be_folder && size > 0)
      fail_damaged("the tar member {} is no file, but has data", quote(member.name));
    if (size > in_.remaining() || round_up(size, kTarBlock) > in_.remaining()) {
      fail_truncated("the tar file ends at byte {}, inside its member {}",
                     in_.position() + in_.remaining(), quote(member.name));
    }
    if (member.type == Type::file) member.data = in_.skip(size);
    in_.take(round_up(size, kTarBlock) - size);
    member.target = given.target.value_or(std::string(up_to_nul(block.substr(157, 100))));
    name_bytes_ += member.name.size() + member.target.size();
    listing_.members.push_back(std::move(member));
  }

  Cursor in_;
  TarOverrides ahead_;
  TarListing listing_;
  std::uint64_t name_bytes_ = 0;
};

}  // namespace

bool starts_like_tar(std::string_view head) {
  if (head.size() < kTarBlock) return false;
  constexpr std::size_t kChecksum = 148;
  const auto recorded = number_in_header(head.substr(kChecksum, 8));
  if (!recorded) return false;
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < kTarBlock; ++i)
    sum += static_cast<unsigned char>(i >= kChecksum && i < kChecksum + 8 ? ' ' : head[i]);
  return sum == *recorded;
}

TarListing list_tar(const SourcePtr& file) {
  return TarReader(file).run();
}

}  // namespace ckpt
