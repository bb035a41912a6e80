#include "storage/remote/s3/credentials/chain.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/s3/credentials/fields.h"
#include "storage/remote/s3/credentials/metadata.h"
#include "storage/remote/s3/credentials/program.h"
#include "storage/remote/s3/credentials/sts.h"

namespace ckpt::s3 {
namespace {

using MaybeKeys = std::optional<AccessKeys>;

MaybeKeys keys_of_environment(const Configuration& configuration) {
  AccessKeys keys{configuration.variable("AWS_ACCESS_KEY_ID"),
                  configuration.variable("AWS_SECRET_ACCESS_KEY"),
                  configuration.variable("AWS_SESSION_TOKEN"), "the environment"};
  if (keys.id.empty() && keys.secret.empty()) return std::nullopt;
  if (keys.id.empty() || keys.secret.empty()) {
    fail(ErrorKind::io, "{} is not set, though the other of the two keys is",
         keys.id.empty() ? "AWS_ACCESS_KEY_ID" : "AWS_SECRET_ACCESS_KEY");
  }
  if (keys.token.empty()) keys.token = configuration.variable("AWS_SECURITY_TOKEN");
  return checked_keys(std::move(keys));
}

// The sources that one profile names.
class ProfileSources {
 public:
  ProfileSources(const Configuration& configuration, std::string name)
      : configuration_(configuration),
        name_(std::move(name)),
        shown_("the profile " + quote(name_)) {}

  MaybeKeys as_profile_in_use() const {
    if (has_role()) return assume({name_});
    if (MaybeKeys keys = by_web_identity(true)) return keys;
    return held_keys();
  }

 private:
  std::string setting(std::string_view name) const {
    return configuration_.in_profile(name_, name);
  }
  bool has(std::string_view name) const { return !setting(name).empty(); }
  bool has_role() const { return has("role_arn") && !has("web_identity_token_file"); }

  [[noreturn]] void fail_lacking(std::string_view kind) const {
    fail(ErrorKind::io,
         "{} uses {}, which ckpt cannot do; put the keys from `aws configure export-credentials` "
         "in the environment, or make that command the credential_process of another profile",
         shown_, kind);
  }

  // `seen` are the profiles that have led here, and this one.
  AccessKeys assume(const std::set<std::string>& seen) const {
    if (has("mfa_serial")) fail_lacking("a role with MFA");
    if (has("source_profile") == has("credential_source")) {
      fail(ErrorKind::io, "{} has a role_arn, and needs either source_profile or credential_source",
           shown_);
    }
    const AccessKeys keys = has("source_profile") ? keys_of_source_profile(seen) : keys_of_source();
    return assume_role(configuration_,
                       {setting("role_arn"), setting("role_session_name"), setting("external_id"),
                        setting("duration_seconds")},
                       keys);
  }

  AccessKeys keys_of_source_profile(std::set<std::string> seen) const {
    const ProfileSources source(configuration_, setting("source_profile"));
    if (!configuration_.has_profile(source.name_))
      fail(ErrorKind::io, "{}, the source_profile of {}, does not exist", source.shown_, shown_);
    if (source.has_role() && !source.has("aws_access_key_id")) {
      if (!seen.insert(source.name_).second)
        fail(ErrorKind::io, "the source_profile of {} leads in a circle", shown_);
      return source.assume(seen);
    }
    if (MaybeKeys keys = source.by_web_identity(false)) return *keys;
    if (MaybeKeys keys = source.held_keys()) return *keys;
    fail(ErrorKind::io, "{}, the source_profile of {}, has no keys", source.shown_, shown_);
  }

  AccessKeys keys_of_source() const {
    const std::string source = setting("credential_source");
    MaybeKeys keys;
    if (lowercase(source) == "environment") {
      keys = keys_of_environment(configuration_);
    } else if (lowercase(source) == "ecscontainer") {
      keys = keys_of_container(configuration_);
    } else if (lowercase(source) == "ec2instancemetadata") {
      keys = keys_of_instance(configuration_);
    } else {
      fail(ErrorKind::io,
           "credential_source of {} must be Environment, EcsContainer or Ec2InstanceMetadata, not "
           "{}",
           shown_, quote(source));
    }
    if (!keys)
      fail(ErrorKind::io, "{}, the credential_source of {}, gives no keys", source, shown_);
    return *keys;
  }

  MaybeKeys by_web_identity(bool heeds_variables) const {
    const auto choose = [&](std::string_view variable, std::string_view name) {
      const Chosen chosen{configuration_.variable(variable), std::string(variable)};
      return heeds_variables && chosen
                 ? chosen
                 : Chosen{setting(name), fmt::format("{} of {}", name, shown_)};
    };
    const Chosen file = choose("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
    if (!file) return std::nullopt;
    const Role role{choose("AWS_ROLE_ARN", "role_arn").value,
                    choose("AWS_ROLE_SESSION_NAME", "role_session_name").value};
    if (role.arn.empty())
      fail(ErrorKind::io, "{} is set, but neither AWS_ROLE_ARN nor role_arn", file.origin);
    return assume_role_with_token(
        configuration_, role,
        read_token_file(configuration_.expanded_path(file.value), file.origin));
  }

  MaybeKeys held_keys() const {
    if (has("sso_account_id") || has("sso_role_name")) fail_lacking("single sign-on");
    if (MaybeKeys keys = written_in(&Configuration::in_credentials_file)) return keys;
    if (has("login_session")) fail_lacking("a console login");
    if (has("credential_process"))
      return keys_of_program(setting("credential_process"), "the credential_process of " + shown_);
    if (MaybeKeys keys = written_in(&Configuration::in_config_file)) return keys;
    if (has("sso_session") || has("sso_start_url")) fail_lacking("single sign-on");
    return std::nullopt;
  }

  MaybeKeys written_in(decltype(&Configuration::in_config_file) file) const {
    const auto field = [&](std::string_view name) { return (configuration_.*file)(name_, name); };
    AccessKeys keys{field("aws_access_key_id"), field("aws_secret_access_key"),
                    field("aws_session_token"), shown_};
    if (keys.id.empty() && keys.secret.empty()) return std::nullopt;
    if (keys.token.empty()) keys.token = field("aws_security_token");
    return checked_keys(std::move(keys));
  }

  const Configuration& configuration_;
  std::string name_;
  std::string shown_;
};

}  // namespace

AccessKeys find_keys(const Configuration& configuration) {
  if (MaybeKeys keys = keys_of_environment(configuration)) return *keys;
  if (MaybeKeys keys = ProfileSources(configuration, configuration.profile()).as_profile_in_use())
    return *keys;
  if (MaybeKeys keys = keys_of_container(configuration)) return *keys;
  return keys_of_instance(configuration).value_or(AccessKeys());
}

}  // namespace ckpt::s3
