#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "storage/remote/s3/ini_file.h"

namespace ckpt::s3 {

/// A value, and where the user set it.
struct Chosen {
  std::string value = {};
  std::string origin = {};  ///< "AWS_REGION", or "region of the profile 'dev'".

  explicit operator bool() const { return !value.empty(); }
};

/// The AWS CLI's variables and files at one moment. What is empty counts as not set.
struct Configuration {
  IniSection variables;  ///< HOME, and those that start with AWS_.
  IniFile config_file = {};
  IniFile credentials_file = {};

  static Configuration of_process();
  /// With the same variables, and the files as they are now.
  Configuration reread() const;

  std::string variable(std::string_view name) const;
  /// With a leading `~` replaced.
  std::string expanded_path(const std::string& path) const;

  /// The one in use. Throws if it was asked for by name and does not exist.
  std::string profile() const;
  bool has_profile(const std::string& name) const;
  /// These three are of a profile. The last prefers the credentials file.
  std::string in_config_file(const std::string& profile_name, std::string_view name) const;
  std::string in_credentials_file(const std::string& profile_name, std::string_view name) const;
  std::string in_profile(const std::string& profile_name, std::string_view name) const;

  /// The first of these variables, else that setting of the profile in use.
  Chosen choose(std::initializer_list<std::string_view> variable_names,
                std::string_view name) const;
  /// Likewise, of a setting that is `true` or `false`.
  bool is_on(std::string_view variable_name, std::string_view name) const;
  /// Likewise, of a whole number from 1 on.
  unsigned count(std::string_view variable_name, std::string_view name, unsigned usual) const;

  bool operator==(const Configuration&) const = default;
};

/// The text of a file on this machine, whatever its name looks like.
std::string read_local_text(const std::string& path);

}  // namespace ckpt::s3
