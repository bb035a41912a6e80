#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace ckpt {

/// Of the addresses, offsets and sizes of direct I/O.
constexpr std::size_t kDirectAlignment = 4096;

/// An open file. Its operations retry when they are cut short, and throw I/O errors naming `label`.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes over `number`, which may be -1.
  Descriptor(int number, std::string label) : number_(number), label_(std::move(label)) {}
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  static Descriptor open(const std::string& path, int flags);

  int number() const { return number_; }
  const std::string& label() const { return label_; }
  bool is_open() const { return number_ >= 0; }
  /// Whether its file system is known to be on this machine: not a network's, nor FUSE.
  bool is_local() const;
  bool is_fuse() const;

  /// The same file, whatever became of its name. Not open if that cannot be had.
  Descriptor reopened_for_direct_reads() const;

  void read_at(std::span<std::byte> out, std::uint64_t offset) const;
  /// Turns direct output off if the file system refuses it.
  void write_at(std::span<const std::byte> data, std::uint64_t offset) const;
  void flush() const;
  /// Reports what only closing finds out, as on NFS.
  void close();

 private:
  int number_ = -1;
  std::string label_;
};

}  // namespace ckpt
