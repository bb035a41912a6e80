#pragma once

#include <cstddef>
#include <string_view>

// What a file's name and first bytes tell a Python loader about it.
namespace ckpt {

/// How many of the first bytes the functions below need.
constexpr std::size_t kSignatureBytes = 512;

/// Named like a file that is one pickle, or several.
bool is_pickle_name(std::string_view name);
/// Named like something that Python can import.
bool is_code_name(std::string_view name);

constexpr std::string_view kTorchScript = "TorchScript";
constexpr std::string_view kExportedProgram = "ExportedProgram";
constexpr std::string_view kKerasModel = "Keras";

/// What kind of program it is, if loading it makes a framework run what it says; otherwise empty.
std::string_view program_kind(std::string_view name, std::string_view head);
/// Likewise for a zip file that has this record.
std::string_view program_kind_of_record(std::string_view path);

/// What kind of archive it is, if it may hide a pickle and is not looked into; otherwise empty.
std::string_view opaque_archive_kind(std::string_view name, std::string_view head);

}  // namespace ckpt
