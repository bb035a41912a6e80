#pragma once

#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "fuzz/targets.h"

// A CRC guards each part of an OCDBT index, so the fuzzer's input is a body, which is framed here.
namespace ckpt::test {

inline std::string ocdbt_frame(std::string_view magic, std::string_view body) {
  std::string frame(magic);
  append_number<std::uint64_t>(frame, body.size() + 18);
  frame.append(2, '\0').append(body);
  append_number(frame, crc32c_of(bytes_of(frame)));
  return frame;
}

inline void write_ocdbt_manifest(const std::string& folder, std::string_view body) {
  std::ofstream(folder + "/manifest.ocdbt", std::ios::binary)
      << ocdbt_frame("\x0C\xDB\x3A\x2A", body);
}

/// Makes this node the root of the folder's index.
inline void write_ocdbt_root(const std::string& folder, std::string_view body) {
  using namespace std::string_literals;
  const std::string node = ocdbt_frame("\x0C\xDB\x20\xDE", body);
  std::ofstream(folder + "/d/root", std::ios::binary) << node;
  // An id and settings, the one file, and the one version: its number, height, file and offset.
  std::string manifest = std::string(21, '\0') + "\1\6\0d/root\1\1"s;
  manifest.append(body.empty() ? "\1" : body.substr(0, 1)).append(2, '\0');
  std::size_t size = node.size();
  for (; size >= 0x80; size >>= 7U) manifest += static_cast<char>(size | 0x80U);
  write_ocdbt_manifest(folder, manifest + static_cast<char>(size));
}

template <void (*write)(const std::string& folder, std::string_view body)>
std::string read_ocdbt_body(const std::string& folder, const std::string& file) {
  std::ostringstream body;
  body << std::ifstream(file, std::ios::binary).rdbuf();
  write(folder, body.view());
  return exercise(folder);
}

}  // namespace ckpt::test
