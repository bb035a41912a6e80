#include "storage/remote/s3/configuration.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/location.h"
#include "storage/text_file.h"

namespace ckpt::s3 {
namespace {

std::string as_local_path(const std::string& path) {
  return path.starts_with('/') ? path : "./" + path;
}

// The AWS CLI too passes over /dev/null, and over a home that belongs to another user.
bool is_visible_file(const std::string& path) {
  try {
    return resolve(as_local_path(path)).type() == PathType::file;
  } catch (const Error&) {
    return false;
  }
}

IniFile load_ini(const Configuration& configuration, std::string_view variable,
                 const std::string& usual_path) {
  const std::string chosen = configuration.variable(variable);
  const std::string path = configuration.expanded_path(chosen.empty() ? usual_path : chosen);
  if (!is_visible_file(path)) return {};
  return in_user_file(path, [&] { return parse_ini(read_local_text(path)); });
}

std::string value_in(const IniFile& file, std::string_view section, std::string_view name) {
  const auto found = file.find(section);
  if (found == file.end()) return {};
  const auto entry = found->second.find(name);
  if (entry == found->second.end()) return {};
  // Such a line was meant as a setting of its own, and may hold a key. So it is not shown.
  if (name != "credential_process" && entry->second.find('\n') != std::string::npos) {
    fail_usage("in AWS's files, {} in [{}] goes on in an indented line; remove that indent", name,
               printable(section));
  }
  return entry->second;
}

}  // namespace

Configuration Configuration::of_process() {
  Configuration configuration;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t sign = text.find('=');
    if (sign != std::string_view::npos && (text.starts_with("AWS_") || text.starts_with("HOME=")))
      configuration.variables.emplace(text.substr(0, sign), trim(text.substr(sign + 1)));
  }
  return configuration.reread();
}

Configuration Configuration::reread() const {
  return {variables, load_ini(*this, "AWS_CONFIG_FILE", "~/.aws/config"),
          load_ini(*this, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")};
}

std::string Configuration::variable(std::string_view name) const {
  const auto found = variables.find(name);
  return found != variables.end() ? found->second : std::string();
}

std::string Configuration::expanded_path(const std::string& path) const {
  return path.starts_with("~/") ? variable("HOME") + path.substr(1) : path;
}

std::string Configuration::profile() const {
  for (const std::string_view origin : {"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}) {
    std::string name = variable(origin);
    if (name.empty()) continue;
    if (name == "default" || has_profile(name)) return name;
    if (config_file.contains(name)) {
      fail_usage(
          "{} names the profile {}, whose section in the AWS config file must be [profile {}]",
          origin, quote(name), printable(name));
    }
    if (credentials_file.contains("profile " + name)) {
      fail_usage("{} names the profile {}, whose section in the AWS credentials file must be [{}]",
                 origin, quote(name), printable(name));
    }
    fail_usage(
        "{} names the profile {}, which is in neither the AWS config file nor the "
        "credentials file",
        origin, quote(name));
  }
  return "default";
}

bool Configuration::has_profile(const std::string& name) const {
  return credentials_file.contains(name) || config_file.contains("profile " + name) ||
         (name == "default" && config_file.contains(name));
}

std::string Configuration::in_config_file(const std::string& profile_name,
                                          std::string_view name) const {
  const std::string section = "profile " + profile_name;
  const bool is_bare = profile_name == "default" && !config_file.contains(section);
  return value_in(config_file, is_bare ? profile_name : section, name);
}

std::string Configuration::in_credentials_file(const std::string& profile_name,
                                               std::string_view name) const {
  return value_in(credentials_file, profile_name, name);
}

std::string Configuration::in_profile(const std::string& profile_name,
                                      std::string_view name) const {
  const std::string value = in_credentials_file(profile_name, name);
  return value.empty() ? in_config_file(profile_name, name) : value;
}

Chosen Configuration::choose(std::initializer_list<std::string_view> variable_names,
                             std::string_view name) const {
  for (const std::string_view each : variable_names) {
    if (Chosen chosen{variable(each), std::string(each)}) return chosen;
  }
  const std::string profile_name = profile();
  return {in_profile(profile_name, name),
          fmt::format("{} of the profile {}", name, quote(profile_name))};
}

bool Configuration::is_on(std::string_view variable_name, std::string_view name) const {
  return lowercase(choose({variable_name}, name).value) == "true";
}

unsigned Configuration::count(std::string_view variable_name, std::string_view name,
                              unsigned usual) const {
  const Chosen chosen = choose({variable_name}, name);
  if (!chosen) return usual;
  const std::int64_t number = parse_integer(chosen.value).value_or(0);
  if (number < 1)
    fail_usage("{} must be a whole number from 1 on, not {}", chosen.origin, quote(chosen.value));
  return static_cast<unsigned>(std::min<std::int64_t>(number, 1'000'000));
}

std::string read_local_text(const std::string& path) {
  return read_text_file(as_local_path(path));
}

}  // namespace ckpt::s3
