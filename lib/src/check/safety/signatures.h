#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt/tensor.h"

// What a file's name and first bytes tell a Python loader about it.
namespace ckpt {

/// How many of the first bytes the functions below need.
constexpr std::size_t kSignatureBytes = 512;

/// That many from `at` on, unless the file ends first.
std::string head_at(const Source& file, std::uint64_t at);

/// Named like a file that is one pickle, or several.
bool is_pickle_name(std::string_view name);
/// Named like something that Python can import.
bool is_code_name(std::string_view name);

constexpr std::string_view kTorchScript = "TorchScript";
constexpr std::string_view kExportedProgram = "ExportedProgram";
constexpr std::string_view kSavedModel = "SavedModel";

/// The kind of program that a zip file with this record is; empty for any other record.
std::string_view program_marked_by(std::string_view record);

/// What kind of archive it is, if it may hide a pickle and is not looked into; otherwise empty.
std::string_view opaque_archive_kind(std::string_view name, std::string_view head);

}  // namespace ckpt
